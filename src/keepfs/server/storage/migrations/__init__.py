"""Alembic's folder. `database.migrate` runs it."""
