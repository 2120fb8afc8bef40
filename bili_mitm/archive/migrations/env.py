"""The script that Alembic runs for each of its commands. It works in the transaction that `upgrade` was given."""

from alembic import context

context.configure(context.config.attributes["connection"])
context.run_migrations()
