"""Copies SQLite archives, and the tokens that they belong to, into PostgreSQL. The source is only ever read."""
