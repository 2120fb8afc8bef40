"""What is particular to an archive in a PostgreSQL schema. It needs the `postgres` extra."""
