"""One Alembic revision for each format. A revision names its tables and columns itself, since `schema` moves on."""
