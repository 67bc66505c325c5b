"""Teams, projects, members, keys and invitations, as the roster gives them. None holds a secret."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.gate.secrets import find_secrets
from keepfs.model import limits, names
from keepfs.model.value import Value

DEFAULT_TEAM = "default"
ROLES = MEMBER, ADMIN = ("member", "admin")
NAME = "[A-Za-z0-9](?:[A-Za-z0-9._@+-]{0,62}[A-Za-z0-9_@+-])?"


class Team(Value):
    name: str
    created_at: datetime


class Project(Value):
    id: str
    team: str
    name: str
    """TEAM/PROJECT."""
    hosted_mcp: bool
    used_bytes: int
    quota_bytes: int
    created_at: datetime


class Member(Value):
    team: str
    name: str
    role: str
    """`member`, or `admin`, who manages the team on the web page."""
    created_at: datetime


class Key(Value):
    id: str
    project: Project
    name: str
    """The author of what it writes on the server. Keys of one name share that agent's private memories there."""
    member: str | None
    """Whose it is, if a person's."""
    role: str | None
    """That member's."""
    read_only: bool
    state: str
    """`active`, `expired` or `revoked`."""
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None
    """To the hour."""


class Invitation(Value):
    id: str
    project: Project
    member: str
    role: str
    read_only: bool
    created_at: datetime
    expires_at: datetime


def visitor_key(project: Project, name: str, *, read_only: bool = False) -> Key:
    """To open a project for someone who was let in by other means. It is in no table."""
    return Key(
        id="",
        project=project,
        name=checked_name("visitor", name),
        member=None,
        role=None,
        read_only=read_only,
        state="active",
        created_at=project.created_at,
        expires_at=None,
        last_used_at=None,
    )


def checked_name(what: str, name: str) -> str:
    if not (re.fullmatch(NAME, name) and names.is_portable(name)) or find_secrets(name):
        raise InvalidInputError(
            f"{limits.echo(name)} cannot name this {what}. Use up to 64 letters, digits and . _ @ + -, "
            "with a letter or digit first, and no dot last."
        )
    return name


def split_project(name: str) -> tuple[str, str]:
    """`shop` is short for `default/shop`."""
    team, slash, project = name.rpartition("/")
    return checked_name("team", team) if slash else DEFAULT_TEAM, checked_name("project", project)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)


def project_of(row: Any) -> Project:
    return Project(
        id=row.id,
        team=row.team,
        name=f"{row.team}/{row.name}",
        hosted_mcp=row.hosted_mcp,
        used_bytes=row.used,
        quota_bytes=row.quota,
        created_at=moment(row.created),
    )
