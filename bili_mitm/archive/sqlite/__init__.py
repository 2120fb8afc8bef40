"""What is particular to an archive in a SQLite file."""
