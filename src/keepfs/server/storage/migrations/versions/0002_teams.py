"""Teams, their keys, and the replicas of their projects."""

from __future__ import annotations

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Text, UniqueConstraint

revision = "0002"
down_revision = "0001"


def _table(
    name: str, keys: dict[str, Any], required: dict[str, Any], optional: dict[str, Any], *more: Any, **options: Any
) -> None:
    op.create_table(
        name,
        *(Column(column, kind, primary_key=True, autoincrement=False) for column, kind in keys.items()),
        *(Column(column, kind, nullable=False) for column, kind in required.items()),
        *(Column(column, kind) for column, kind in optional.items()),
        *more,
        **options,
    )


def upgrade() -> None:
    _create_teams()
    _create_replicas()
    for table, column in (("keys", "project"), ("invitations", "project"), ("contents", "pack"), ("packs", "project")):
        op.create_index(f"ix_project_{table}_{column}", f"project_{table}", [column])
    op.create_index("project_files_by_sequence", "project_files", ["project", "sequence"])


def _create_teams() -> None:
    _table("teams", {"name": Text}, {"created": Double}, {})
    _table("team_members", {"team": Text, "name": Text}, {"role": Text, "created": Double}, {})
    counts = dict.fromkeys(("quota", "used", "stored", "sequence", "purged"), BigInteger)
    _table(
        "projects",
        {"id": Text},
        {"team": Text, "name": Text, "created": Double, "hosted_mcp": Boolean, **counts},
        {},
        UniqueConstraint("team", "name", name="projects_by_name"),
    )
    granted = {"id": Text, "project": Text, "read_only": Boolean, "created": Double}
    _table(
        "project_keys",
        {"hash": Text},
        {**granted, "name": Text},
        {"member": Text, "expires": Double, "revoked": Double, "last_used": Double, "rested": Double},
        UniqueConstraint("id"),
    )
    _table(
        "project_invitations",
        {"hash": Text},
        {**granted, "member": Text, "role": Text, "expires": Double},
        {},
        UniqueConstraint("id"),
    )


def _create_replicas() -> None:
    _table(
        "project_files",
        {"project": Text, "key": Text},
        {"size": BigInteger, "modified": BigInteger, "past": Text, "sequence": BigInteger, "hosted_only": Boolean},
        {"hash": Text},
        sqlite_with_rowid=False,
    )
    _table(
        "project_commits",
        {"project": Text, "last": BigInteger},
        {"first": BigInteger, "token": Text, "created": Double},
        {},
        sqlite_with_rowid=False,
    )
    _table(
        "project_contents",
        {"project": Text, "hash": Text},
        {"pack": Text, "start": BigInteger, "size": BigInteger},
        {"uploaded": Double},
        sqlite_with_rowid=False,
    )
    _table(
        "project_packs", {"id": Text}, {"project": Text, "size": BigInteger, "encrypted": Boolean, "dirty": Boolean}, {}
    )
