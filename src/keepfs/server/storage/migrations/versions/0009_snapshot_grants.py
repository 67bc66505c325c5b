"""The one snapshot that a read-only token, and the enrollment that it is traded for, may read."""

from __future__ import annotations

from alembic import op
from sqlalchemy import Column, Text

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    for table in ("enroll_tokens", "enrollments"):
        op.add_column(table, Column("snapshot", Text))
