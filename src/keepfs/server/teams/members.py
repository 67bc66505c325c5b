"""A team's members: the access that each has, changing it, and removing them together with what they made.

A member's role holds for the whole team. Whether they may write is a property of each key, so their access to a project
is read from their keys for it, and cannot differ from what those allow.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, delete, select, update

from keepfs.errors import ConflictError, InvalidInputError
from keepfs.model.fields import one_of
from keepfs.model.value import Value
from keepfs.server.services import Services
from keepfs.server.teams.access_log import AccessLog
from keepfs.server.teams.keys import active_keys, open_invitations
from keepfs.server.teams.roster import (
    ACCESSES,
    ADMIN,
    MEMBER,
    READ_ONLY,
    ROLES,
    THE_TOKEN,
    Invitation,
    Key,
    checked_name,
    find_member,
    find_project,
    lock_team,
    moment,
    no_such_member,
)
from keepfs.server.teams.tables import invitations, keys, members, projects


class Made(Value):
    """The active keys and open invitations that a member made, and whose secrets they may therefore still have."""

    keys: tuple[Key, ...] = ()
    invitations: tuple[Invitation, ...] = ()


class Member(Value):
    team: str
    name: str
    role: str
    """`member`, or `admin`, who manages the team on the web page."""
    access: dict[str, str]
    """The most that their active keys allow in each project: `read-only`, `read-write` or `admin`."""
    invited_by: str | None
    made: Made
    created_at: datetime


class Members:
    """Lists, changes and removes members, and audits each change. The caller decides who may do so.

    `keep` has the ids of keys and invitations that a change would revoke, and must not. They pass to `by`, the one who
    asks for the change, and end when that person leaves.
    """

    def __init__(self, services: Services) -> None:
        self._database = services.database
        self._audit = services.audit
        self._access_log = AccessLog(services.database, services.blobs)

    def list(self, team: str | None = None) -> Sequence[Member]:
        with self._database.reading() as connection:
            return _members(connection, None if team is None else checked_name("team", team))

    def change(
        self,
        team: str,
        name: str,
        *,
        role: str | None = None,
        access: str | None = None,
        project: str | None = None,
        keep: Collection[str] = (),
        by: str = THE_TOKEN,
    ) -> tuple[Member, Made]:
        """Sets a role, or the access to `project` or to all of the team's. Returns the member, and what was revoked.

        Making an admin also lets them write there. Of what the member made, all that gives more than they now have is
        revoked.
        """
        if (role is None) == (access is None):
            raise InvalidInputError("Give either a role or an access.")
        if role is not None and one_of("role", role, ROLES) == ADMIN:
            access = ADMIN
        role = ADMIN if access is not None and one_of("access", access, ACCESSES) == ADMIN else MEMBER
        with self._access_log.writing() as (connection, watch):
            before = _locked_member(connection, team, name)
            watch(team)
            chosen = _chosen_projects(connection, team, project)
            connection.execute(update(members).where(*_named(before)).values(role=role))
            if access:
                _set_keys(connection, name, chosen, access)
            after = _locked_member(connection, team, name)
            if access:
                _check_given(after, access, active_keys(connection, keys.c.member == name, keys.c.project.in_(chosen)))
            revoked = _revoke(connection, before, _beyond(after), keep, by)
            after = _locked_member(connection, team, name)
        fields = {"role": role, "access": access, "project": project, **_noted(revoked, keep)}
        self._audit.record("member.change", team=team, member=name, **fields)
        return after, revoked

    def remove(self, team: str, name: str, *, keep: Collection[str] = (), by: str = THE_TOKEN) -> Made:
        """Removes a member with their own keys and invitations, and revokes those that they made. Returns the latter.

        Those who joined by their invitation stay.
        """
        with self._access_log.writing() as (connection, watch):
            member = _locked_member(connection, team, name)
            watch(team)
            revoked = _revoke(connection, member, member.made, keep, by)
            chosen = _chosen_projects(connection, team, None)
            own = (keys.c.member == name, keys.c.project.in_(chosen), keys.c.revoked.is_(None))
            connection.execute(update(keys).where(*own).values(revoked=time.time()))
            connection.execute(
                delete(invitations).where(invitations.c.member == name, invitations.c.project.in_(chosen))
            )
            connection.execute(delete(members).where(*_named(member)))
        self._audit.record("member.remove", team=team, member=name, **_noted(revoked, keep))
        return revoked


def _members(connection: Connection, team: str | None, name: str | None = None) -> list[Member]:
    query = select(members).order_by(members.c.team, members.c.name)
    in_team = []
    if team is not None:
        query = query.where(members.c.team == team)
        in_team.append(projects.c.team == team)
    if name is not None:
        query = query.where(members.c.name == name)
    held: dict[tuple[str, str | None], list[Key]] = {}
    made: dict[tuple[str, str | None], list[Key | Invitation]] = {}
    granted: list[Key | Invitation] = [*active_keys(connection, *in_team), *open_invitations(connection, *in_team)]
    for each in granted:
        made.setdefault((each.project.team, each.made_by), []).append(each)
        if isinstance(each, Key):
            held.setdefault((each.project.team, each.member), []).append(each)
    found = []
    for row in connection.execute(query).all():
        theirs = made.get((row.team, row.name), [])
        if row.admin_before_makers:
            theirs = theirs + _perhaps_made(connection, row, made.get((row.team, None), []))
        found.append(_member(row, held.get((row.team, row.name), []), theirs))
    return found


def _perhaps_made(connection: Connection, row: Any, unknown: list[Key | Invitation]) -> list[Key | Invitation]:
    """Of what has no recorded maker, all that this admin could have made.

    On the page an admin makes invitations, and keys that are nobody's, for a project that they have a key for.
    """
    old_keys = select(keys.c.project, keys.c.created).where(keys.c.member == row.name, keys.c.maker.is_(None))
    since = connection.execute(old_keys).all()
    return [
        each
        for each in unknown
        if (isinstance(each, Invitation) or each.member is None)
        and any(project == each.project.id and moment(created) <= each.created_at for project, created in since)
    ]


def _member(row: Any, held: list[Key], made: list[Key | Invitation]) -> Member:
    for_others = [each for each in made if each.member != row.name]
    least_first = sorted(held, key=lambda key: (key.project.name, ACCESSES.index(key.access)))
    return Member(
        team=row.team,
        name=row.name,
        role=row.role,
        access={key.project.name: key.access for key in least_first},
        invited_by=row.inviter,
        made=Made(
            keys=tuple(each for each in for_others if isinstance(each, Key)),
            invitations=tuple(each for each in for_others if isinstance(each, Invitation)),
        ),
        created_at=moment(row.created),
    )


def _locked_member(connection: Connection, team: str, name: str) -> Member:
    lock_team(connection, team)
    if not find_member(connection, team, name):
        raise no_such_member(team, name)
    return _members(connection, team, name)[0]


def _named(member: Member) -> tuple[Any, Any]:
    return members.c.team == member.team, members.c.name == member.name


def _chosen_projects(connection: Connection, team: str, project: str | None) -> Sequence[str]:
    """The id of this project of the team, or the ids of all."""
    if project is None:
        return connection.scalars(select(projects.c.id).where(projects.c.team == team)).all()
    if (row := find_project(connection, project)).team != team:
        raise InvalidInputError(f"{project} is not a project of the team {team}.")
    return [row.id]


def _set_keys(connection: Connection, member: str, chosen: Sequence[str], access: str) -> None:
    """Changes a member's keys, and the invitations that wait for them.

    A key with a name of its own, as for their bot, is lowered with them but never raised.
    """
    read_only = access == READ_ONLY
    theirs = update(keys).where(keys.c.member == member, keys.c.project.in_(chosen), keys.c.revoked.is_(None))
    connection.execute((theirs if read_only else theirs.where(keys.c.name == member)).values(read_only=read_only))
    waiting = update(invitations).where(invitations.c.member == member, invitations.c.project.in_(chosen))
    connection.execute(waiting.values(read_only=read_only))


def _check_given(member: Member, access: str, held: Sequence[Key]) -> None:
    """Refuses a change that none of these keys has followed. Someone with no key at all can still be given a role."""
    if (member.access or access != ADMIN) and not any(key.access == access for key in held):
        raise ConflictError(f"{member.name} has no key of their own there to make {access}. Invite them instead.")


def _beyond(member: Member) -> Made:
    """What a member made that gives more than they have. Only an admin may invite."""
    if member.role == ADMIN:
        return Made()

    def gives_more(key: Key) -> bool:
        own = member.access.get(key.project.name)
        return own is None or ACCESSES.index(key.access) > ACCESSES.index(own)

    return member.made.replace(keys=tuple(filter(gives_more, member.made.keys)))


def _revoke(connection: Connection, member: Member, due: Made, keep: Collection[str], by: str) -> Made:
    """Revokes what is `due` and not kept, and returns it."""
    if not {*keep} <= {*_ids(member.made)}:
        raise InvalidInputError(
            f"Nothing was changed: an id to keep is not of an active key or invitation that {member.name} made. "
            f"`keepfs team remove {member.team} {member.name} --dry-run` lists those."
        )
    revoked = Made(
        keys=tuple(key for key in due.keys if key.id not in keep),
        invitations=tuple(each for each in due.invitations if each.id not in keep),
    )
    for table in (keys, invitations):
        connection.execute(update(table).where(table.c.id.in_(keep)).values(maker=by))
    connection.execute(update(keys).where(keys.c.id.in_(_ids(revoked))).values(revoked=time.time()))
    connection.execute(delete(invitations).where(invitations.c.id.in_(_ids(revoked))))
    return revoked


def _ids(made: Made) -> list[str]:
    return [key.id for key in made.keys] + [invitation.id for invitation in made.invitations]


def _noted(revoked: Made, keep: Collection[str]) -> dict[str, Any]:
    return {"revoked": _ids(revoked), "kept": sorted(keep)}
