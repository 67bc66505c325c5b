"""Earlier versions of teams' files, what each file is about, changes of access, and sessions that were signed out."""

from __future__ import annotations

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table("ended_sessions", Column("id", Text, primary_key=True), Column("until", Double, nullable=False))
    op.create_table(
        "project_history",
        Column("project", Text, primary_key=True),
        Column("key", Text, primary_key=True),
        Column("hash", Text, primary_key=True),
        Column("modified", BigInteger, nullable=False),
        Column("ended", Double, nullable=False),
        Column("ended_by", Text, nullable=False),
        Column("deleted", Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.add_column("project_files", Column("memory", Text))
    op.add_column("project_files", Column("affects", Text))
    op.create_table("access_changes", Column("id", Text, primary_key=True), Column("body", Text, nullable=False))
