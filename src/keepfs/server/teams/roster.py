"""Teams, their projects and their members."""

from __future__ import annotations

import secrets
import time
from typing import Any

from sqlalchemy import Connection, delete, select, update

from keepfs.errors import ConflictError, NotFoundError
from keepfs.model.fields import one_of
from keepfs.server.services import Services
from keepfs.server.storage.database import insert_if_absent
from keepfs.server.teams import tables
from keepfs.server.teams.records import ROLES, Member, Project, Team, checked_name, moment, project_of, split_project
from keepfs.server.teams.tables import invitations, keys, members, projects, teams

DEFAULT_QUOTA = 256 << 20


class Roster:
    """It does what it is told: the caller decides who may. A project is named TEAM/PROJECT, or PROJECT in `default`."""

    def __init__(self, services: Services) -> None:
        self._database = services.database
        self._audit = services.audit

    def teams(self) -> list[Team]:
        with self._database.reading() as connection:
            rows = connection.execute(select(teams).order_by(teams.c.name))
            return [Team(name=row.name, created_at=moment(row.created)) for row in rows]

    def projects(self, team: str | None = None) -> list[Project]:
        query = select(projects).order_by(projects.c.team, projects.c.name)
        with self._database.reading() as connection:
            return [project_of(row) for row in connection.execute(query.where(*_of(projects, team)))]

    def members(self, team: str | None = None) -> list[Member]:
        query = select(members).where(*_of(members, team)).order_by(members.c.team, members.c.name)
        with self._database.reading() as connection:
            rows = connection.execute(query)
            return [Member(team=row.team, name=row.name, role=row.role, created_at=moment(row.created)) for row in rows]

    def set_project(self, name: str, *, hosted_mcp: bool | None = None, quota_bytes: int | None = None) -> Project:
        """Make the project and its team if they are new, and change what is given."""
        team, short = split_project(name)
        changes = {
            key: value for key, value in (("hosted_mcp", hosted_mcp), ("quota", quota_bytes)) if value is not None
        }
        new, now = secrets.token_hex(8), time.time()
        with self._database.writing() as connection:
            insert_if_absent(connection, teams, name=team, created=now)
            insert_if_absent(connection, projects, id=new, team=team, name=short, created=now, quota=DEFAULT_QUOTA)
            if changes:
                connection.execute(update(projects).where(*_named(name)).values(changes))
            project = project_of(find_project(connection, name))
        if project.id == new or changes:
            self._audit.record(
                "project.create" if project.id == new else "project.change", project=project.name, **changes
            )
        return project

    def delete_project(self, name: str) -> Project:
        """With its keys, its invitations and its files. Its packs are left dirty, for the caller to erase."""
        with self._database.writing() as connection:
            project = project_of(find_project(connection, name, lock=True))
            for table in (keys, invitations, tables.files, tables.commits, tables.contents):
                connection.execute(delete(table).where(table.c.project == project.id))
            connection.execute(update(tables.packs).where(tables.packs.c.project == project.id).values(dirty=True))
            connection.execute(delete(projects).where(projects.c.id == project.id))
        self._audit.record("project.delete", project=project.name)
        return project

    def delete_team(self, name: str) -> None:
        """One that has no projects left."""
        with self._database.writing() as connection:
            lock_team(connection, name)
            if connection.scalar(select(projects.c.id).where(projects.c.team == name).limit(1)):
                raise ConflictError(f"The team {name} still has projects. Delete them first.")
            connection.execute(delete(members).where(members.c.team == name))
            connection.execute(delete(teams).where(teams.c.name == name))
        self._audit.record("team.delete", team=name)

    def set_role(self, team: str, member: str, role: str) -> None:
        role = one_of("role", role, ROLES)
        with self._database.writing() as connection:
            if not connection.execute(update(members).where(*_member(team, member)).values(role=role)).rowcount:
                raise no_such_member(team, member)
        self._audit.record("member.change", team=team, member=member, role=role)

    def remove_member(self, team: str, member: str) -> None:
        """Their keys are revoked and their invitations void. What they have pulled stays with them."""
        theirs = select(projects.c.id).where(projects.c.team == team)
        with self._database.writing() as connection:
            lock_team(connection, team)
            if not connection.execute(delete(members).where(*_member(team, member))).rowcount:
                raise no_such_member(team, member)
            active = (keys.c.member == member, keys.c.project.in_(theirs), keys.c.revoked.is_(None))
            connection.execute(update(keys).where(*active).values(revoked=time.time()))
            connection.execute(
                delete(invitations).where(invitations.c.member == member, invitations.c.project.in_(theirs))
            )
        self._audit.record("member.remove", team=team, member=member)


def find_project(connection: Connection, name: str, *, lock: bool = False) -> Any:
    query = select(projects).where(*_named(name))
    if not (row := connection.execute(query.with_for_update() if lock else query).first()):
        raise NotFoundError(f"There is no project {name}. `keepfs team project {name}` makes it.")
    return row


def lock_team(connection: Connection, name: str) -> None:
    """So that no key is made for a member who is being removed."""
    if not connection.scalar(select(teams.c.name).where(teams.c.name == checked_name("team", name)).with_for_update()):
        raise NotFoundError(f"There is no team {name}. `keepfs team list` shows them.")


def no_such_member(team: str, member: str) -> NotFoundError:
    return NotFoundError(f"The team {team} has no member {member}. `keepfs team members` lists them.")


def _named(project: str) -> tuple[Any, Any]:
    team, name = split_project(project)
    return projects.c.team == team, projects.c.name == name


def _member(team: str, name: str) -> tuple[Any, Any]:
    return members.c.team == checked_name("team", team), members.c.name == checked_name("member", name)


def _of(table: Any, team: str | None) -> list[Any]:
    return [] if team is None else [table.c.team == checked_name("team", team)]
