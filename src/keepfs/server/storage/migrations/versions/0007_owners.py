"""Whose each of a project's files is, so that one user's can be read, written and erased alone."""

from __future__ import annotations

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "project_owners",
        Column("project", Text, primary_key=True),
        Column("owner", Text, primary_key=True),
        Column("token", Text, nullable=False),
        Column("epoch", Text, nullable=False),
        Column("unsettled", Boolean, nullable=False),
        Column("used", BigInteger, nullable=False),
        Column("stored", BigInteger, nullable=False),
        Column("loose", BigInteger, nullable=False),
        Column("vectors", Text),
        sqlite_with_rowid=False,
    )
    op.create_index("project_owners_unsettled", "project_owners", ["unsettled", "project"])
    for table in ("files", "history", "contents", "packs"):
        op.add_column(f"project_{table}", Column("owner", Text, nullable=False, server_default=""))
    op.execute("UPDATE project_files SET affects = NULL WHERE affects IS NOT NULL")  # so each is read, for its owner
    op.create_index("project_files_by_owner", "project_files", ["project", "owner", "sequence"])
    op.create_index("project_files_by_hash", "project_files", ["project", "hash"])
    op.create_index("project_files_by_memory", "project_files", ["project", "memory"])
    op.create_index("project_history_by_owner", "project_history", ["project", "owner"])
    op.create_index("project_history_by_hash", "project_history", ["project", "hash"])
    op.create_index("project_contents_by_owner", "project_contents", ["project", "owner"])
    op.drop_index("ix_project_packs_project", "project_packs")
    op.create_index("project_packs_by_owner", "project_packs", ["project", "damaged", "owner"])
    op.create_index("project_packs_dirty", "project_packs", ["dirty", "project"])
