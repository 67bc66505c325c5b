"""Alembic's folder. `schema.migrate` runs it."""
