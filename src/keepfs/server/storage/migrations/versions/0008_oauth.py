"""OAuth's clients and grants, and the two columns that mark a key as a grant."""

from __future__ import annotations

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("project_keys", Column("client", Text))
    op.add_column("project_keys", Column("signer", Text))
    op.create_table(
        "oauth_clients",
        Column("id", Text, primary_key=True),
        Column("secret", Text),
        Column("about", Text, nullable=False),
        Column("used", Double, nullable=False),
    )
    op.create_table(
        "oauth_grants",
        Column("id", Text, primary_key=True),
        Column("signer", Text, nullable=False, index=True),
        Column("client", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("read_only", Boolean, nullable=False),
        Column("terms", Text, nullable=False),
        Column("code", Text, nullable=False, index=True),
        Column("family", Text, index=True),
        Column("refresh", Text),
        Column("access", Text, index=True),
        Column("access_expires", Double),
        Column("former_access", Text, index=True),
        Column("former_access_expires", Double),
        Column("used", Double, nullable=False),
        Column("expires", Double, nullable=False, index=True),
    )
