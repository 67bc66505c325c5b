"""Teams and their projects, and the records of those, of keys and of invitations. None holds a secret."""

from __future__ import annotations

import re
import secrets
import time
from datetime import UTC, datetime
from itertools import count
from typing import Any

from sqlalchemy import Connection, delete, select, update

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError
from keepfs.gate.secrets import find_secrets
from keepfs.model import limits, names
from keepfs.model.value import Value
from keepfs.server.services import Services
from keepfs.server.storage.database import insert_if_absent
from keepfs.server.teams import tables
from keepfs.server.teams.access_log import AccessLog
from keepfs.server.teams.tables import invitations, keys, members, projects, teams

_NO_TEAM = "default"
"""Stands for the team in the full name of a project that was made without one: `shop` is `default/shop`."""
MEMBER = "member"
ADMIN = "admin"
ROLES = (MEMBER, ADMIN)
READ_ONLY = "read-only"
READ_WRITE = "read-write"
ACCESSES = (READ_ONLY, READ_WRITE, ADMIN)
"""What a key can allow, least first."""
THE_TOKEN = "admin token"
"""The maker of what was made with the server's admin token. No member can have this name."""
NAME = "[A-Za-z0-9](?:[A-Za-z0-9._@+-]{0,62}[A-Za-z0-9_@+-])?"

_DEFAULT_QUOTA = 64 << 30  # a million users of 50 memories each


class Team(Value):
    name: str
    created_at: datetime


class Project(Value):
    id: str
    team: str
    name: str
    """The full name: TEAM/PROJECT, or default/PROJECT for a short name. Replicas know the project by it."""
    hosted_mcp: bool
    used_bytes: int
    quota_bytes: int
    created_at: datetime


class Key(Value):
    id: str
    project: Project
    name: str
    """The author of what the key writes on the server. Keys with the same name share that agent's private memories."""
    member: str | None
    """The member who owns the key, if it is a person's."""
    role: str | None
    """That member's role in the team."""
    read_only: bool
    access: str
    """What it allows: `read-only`, `read-write` or `admin`."""
    made_by: str | None
    """A member's name, or `admin token`. None if it was made before the server recorded that."""
    state: str
    """`active`, `expired` or `revoked`."""
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None
    """Accurate to an hour."""
    api: bool = False
    """Whether it may call the memory API."""
    user: str | None = None
    """The one user whom it is bound to. It then serves only the memory API and hosted MCP."""
    client: str | None = None
    """The name that an OAuth client gave itself, if this stands for a grant to one."""
    signed_in_with: str | None = None
    """The id of the key that made that grant."""

    @property
    def is_operators(self) -> bool:
        """Whether it stands for the admin token: see `operator_key`."""
        return not self.id

    @property
    def is_persons(self) -> bool:
        """Whether it is a member's own key, or the operator's. Any other may be in the hands of an agent."""
        return self.is_operators or (self.name == self.member and not self.user)


class Invitation(Value):
    id: str
    project: Project
    member: str
    role: str
    read_only: bool
    access: str
    made_by: str | None
    created_at: datetime
    expires_at: datetime


class Roster:
    """Lists and changes teams and projects, and audits each change. The caller decides who may do so.

    A project is named TEAM/PROJECT, or just PROJECT if it was made so. It then has a team of its own.
    """

    def __init__(self, services: Services) -> None:
        self._database = services.database
        self._audit = services.audit
        self._access_log = AccessLog(services.database, services.blobs)

    def teams(self) -> list[Team]:
        with self._database.reading() as connection:
            rows = connection.execute(select(teams).order_by(teams.c.name))
            return [Team(name=row.name, created_at=moment(row.created)) for row in rows]

    def projects(self, team: str | None = None) -> list[Project]:
        query = select(projects).order_by(projects.c.team, projects.c.name)
        with self._database.reading() as connection:
            return [project_of(row) for row in connection.execute(query.where(*_team_filter(projects, team)))]

    def set_project(self, name: str, *, hosted_mcp: bool | None = None, quota_bytes: int | None = None) -> Project:
        """Creates the project and its team if they are new, and changes the settings that are given."""
        given = {"hosted_mcp": hosted_mcp, "quota": quota_bytes}
        changes = {column: value for column, value in given.items() if value is not None}
        with self._database.writing() as connection:
            is_new = _add_project(connection, name)
            if changes:
                connection.execute(update(projects).where(*_named(name)).values(changes))
            project = project_of(find_project(connection, name))
        if is_new or changes:
            self._audit.record("project.create" if is_new else "project.change", project=project.name, **changes)
        return project

    def delete_project(self, name: str) -> Project:
        """Deletes a project with its keys, invitations and files. Its packs are left dirty, for the caller to erase."""
        with self._access_log.writing() as (connection, watch):
            row = find_project(connection, name, lock=True)
            project = project_of(row)
            watch(project.team)
            for table in (
                keys,
                invitations,
                tables.owners,
                tables.files,
                tables.history,
                tables.commits,
                tables.contents,
            ):
                connection.execute(delete(table).where(table.c.project == project.id))
            connection.execute(update(tables.packs).where(tables.packs.c.project == project.id).values(dirty=True))
            connection.execute(delete(projects).where(projects.c.id == project.id))
            if row.short_name:  # its team was made for it
                _delete_team_if_empty(connection, project.team)
        self._audit.record("project.delete", project=project.name)
        return project

    def delete_team(self, name: str) -> None:
        """Deletes a team, which must have no projects left."""
        with self._access_log.writing() as (connection, watch):
            watch(checked_name("team", name))
            if not _delete_team_if_empty(connection, name):
                raise ConflictError(f"The team {name} still has projects. Delete them first.")
        self._audit.record("team.delete", team=name)


def operator_key(project: Project, name: str) -> Key:
    """A key that is in no table, to open a project for the holder of the admin token, whom no policy binds."""
    return Key(
        id="",
        project=project,
        name=checked_name("visitor", name),
        member=None,
        role=None,
        read_only=False,
        access=ADMIN,
        made_by=None,
        state="active",
        created_at=project.created_at,
        expires_at=None,
        last_used_at=None,
    )


def access_of(role: str | None, read_only: bool) -> str:
    if read_only:
        return READ_ONLY
    return ADMIN if role == ADMIN else READ_WRITE


def checked_name(what: str, name: str) -> str:
    if not (re.fullmatch(NAME, name) and names.is_portable(name)) or find_secrets(name):
        raise InvalidInputError(
            f"{limits.echo(name)} cannot name this {what}. Use up to 64 letters, digits and . _ @ + -, "
            "with a letter or digit first, and no dot last."
        ).about("name" if what == "key" else what, called="")
    return name


def _split_project(name: str) -> tuple[str | None, str]:
    """The team's name, which is None for a short name, and the project's."""
    team, slash, project = name.rpartition("/")
    return checked_name("team", team) if slash and team != _NO_TEAM else None, checked_name("project", project)


def _add_project(connection: Connection, name: str) -> bool:
    """Creates a project and its team unless they exist. Returns whether the project is new."""
    team, own_name = _split_project(name)
    row = {"id": secrets.token_hex(8), "name": own_name, "created": time.time(), "quota": _DEFAULT_QUOTA}
    if team:
        insert_if_absent(connection, teams, name=team, created=time.time())
        return insert_if_absent(connection, projects, team=team, **row)
    if connection.scalar(select(projects.c.id).where(*_named(name))):
        return False
    team = _add_own_team(connection, own_name)
    is_new = insert_if_absent(connection, projects, team=team, short_name=own_name, **row)
    if not is_new:  # another server made it meanwhile
        _delete_team_if_empty(connection, team)
    return is_new


def _add_own_team(connection: Connection, project: str) -> str:
    """Makes a team with the project's name, or NAME-2 if that is taken: no other team's admins may gain the project."""
    candidates = (project if number == 1 else f"{project[:56]}-{number}" for number in count(1))
    allowed = (name for name in candidates if name != _NO_TEAM)
    return next(name for name in allowed if insert_if_absent(connection, teams, name=name, created=time.time()))


def _delete_team_if_empty(connection: Connection, name: str) -> bool:
    """Deletes a team and its members if it has no projects, and returns whether it did."""
    lock_team(connection, name)
    if connection.scalar(select(projects.c.id).where(projects.c.team == name).limit(1)):
        return False
    connection.execute(delete(members).where(members.c.team == name))
    connection.execute(delete(teams).where(teams.c.name == name))
    return True


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)


def project_of(row: Any) -> Project:
    return Project(
        id=row.id,
        team=row.team,
        name=f"{_NO_TEAM if row.short_name else row.team}/{row.name}",
        hosted_mcp=bool(row.hosted_mcp),
        used_bytes=row.used,
        quota_bytes=row.quota,
        created_at=moment(row.created),
    )


def find_project(connection: Connection, name: str, *, lock: bool = False) -> Any:
    query = select(projects).where(*_named(name))
    if not (row := connection.execute(query.with_for_update() if lock else query).first()):
        raise NotFoundError(f"There is no project {name}. `keepfs team project {name}` makes it.")
    return row


def lock_team(connection: Connection, name: str) -> None:
    """Locks a team, so that no key is made for or by a member who is being removed."""
    if not connection.scalar(select(teams.c.name).where(teams.c.name == checked_name("team", name)).with_for_update()):
        advice = "`keepfs team list` shows them."
        if name == _NO_TEAM:
            advice = "Each project with a short name has a team of its own, which `keepfs team projects` shows."
        raise NotFoundError(f"There is no team {name}. {advice}")


def find_member(connection: Connection, team: str, name: str) -> Any:
    """The member's row, or None."""
    named = (members.c.team == team, members.c.name == checked_name("member", name))
    return connection.execute(select(members).where(*named)).first()


def no_such_member(team: str, member: str) -> NotFoundError:
    return NotFoundError(f"The team {team} has no member {member}. `keepfs team members` lists them.")


def _named(project: str) -> tuple[Any, ...]:
    team, name = _split_project(project)
    return (projects.c.team == team, projects.c.name == name) if team else (projects.c.short_name == name,)


def _team_filter(table: Any, team: str | None) -> list[Any]:
    return [] if team is None else [table.c.team == checked_name("team", team)]
