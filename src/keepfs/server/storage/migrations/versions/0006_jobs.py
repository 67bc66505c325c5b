"""The queue of jobs that extract facts from conversations."""

from __future__ import annotations

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Text, text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "fact_jobs",
        *(Column(name, Text, primary_key=True) for name in ("project", "id")),
        *(Column(name, Text, nullable=False) for name in ("lane", "key_id", "agent", "body")),
        Column("attempts", BigInteger, nullable=False),
        Column("is_running", Boolean, nullable=False),
        Column("created", Double, nullable=False),
        Column("updated", Double, nullable=False),
        Column("due", Double),
    )
    op.create_index("fact_jobs_by_due", "fact_jobs", ["due", "updated"])
    is_open = text("due IS NOT NULL")
    op.create_index(
        "open_fact_jobs", "fact_jobs", ["project", "lane", "created"], sqlite_where=is_open, postgresql_where=is_open
    )
