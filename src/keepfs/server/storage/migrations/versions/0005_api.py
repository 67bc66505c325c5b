"""Keys for the memory API, and the writes that were made with an idempotency key."""

from __future__ import annotations

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text, false

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("project_keys", Column("api", Boolean, nullable=False, server_default=false()))
    op.add_column("project_keys", Column("bound_user", Text))
    op.add_column("project_keys", Column("parent", Text))
    op.create_index("project_keys_by_parent", "project_keys", ["parent", "expires"])
    op.create_index("project_keys_by_user", "project_keys", ["bound_user"])
    op.create_table(
        "api_writes",
        Column("id", Text, primary_key=True),
        Column("answer", Text, nullable=False),
        Column("created", Double, nullable=False, index=True),
    )
