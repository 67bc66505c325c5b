"""Whose each of a project's files is, so that one user's can be read, written and erased alone."""

from __future__ import annotations

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Text

revision = "0007"
down_revision = "0006"

# With no statistics, SQLite takes a project to have ten rows, and would rather read them all than use an index. These
# are those of a large project: an index's rows, and then how many share each further column.
_STATISTICS = (
    ("project_files", "project_files", "1000000 1000000 1"),
    ("project_files", "project_files_by_sequence", "1000000 1000000 1"),
    ("project_files", "project_files_by_owner", "1000000 1000000 50 1"),
    ("project_files", "project_files_by_hash", "1000000 1000000 1"),
    ("project_files", "project_files_by_memory", "1000000 1000000 1"),
    ("project_history", "project_history", "100000 100000 2 1"),
    ("project_history", "project_history_by_owner", "100000 100000 5"),
    ("project_history", "project_history_by_hash", "100000 100000 1"),
    ("project_contents", "project_contents", "2000000 2000000 1"),
    ("project_contents", "project_contents_by_owner", "2000000 2000000 100"),
    ("project_contents", "ix_project_contents_pack", "2000000 100"),
    ("project_owners", "project_owners", "20000 20000 1"),
    ("project_owners", "project_owners_unsettled", "20000 10 10"),
)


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
    if (connection := op.get_bind()).dialect.name == "sqlite":
        op.execute("ANALYZE sqlite_master")  # makes the table
        connection.exec_driver_sql("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", [*_STATISTICS])
        op.execute("ANALYZE sqlite_master")  # reads it
