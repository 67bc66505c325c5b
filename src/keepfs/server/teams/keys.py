"""Projects' keys and invitations. Each secret is shown once, and only its hash is stored."""

from __future__ import annotations

import math
import re
import secrets
import time
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, RefusedError
from keepfs.model import users
from keepfs.model.fields import one_of
from keepfs.server.control.access import hashed
from keepfs.server.services import Services
from keepfs.server.storage.database import insert_if_absent, rows_of
from keepfs.server.teams.access_log import AccessLog
from keepfs.server.teams.roster import (
    ADMIN,
    MEMBER,
    READ_ONLY,
    ROLES,
    THE_TOKEN,
    Invitation,
    Key,
    Project,
    access_of,
    checked_name,
    find_member,
    find_project,
    lock_team,
    moment,
    no_such_member,
    project_of,
)
from keepfs.server.teams.tables import invitations, keys, members, projects
from keepfs.sync.protocol import INVITATION_PREFIX, KEY_PREFIX

_INVITATION_SECONDS = 7 * 86400
_LONGEST_SECONDS = 3650 * 86400
_USE_NOTED_EVERY_SECONDS = 3600
ONLY_FOR_ITS_USER = (
    "Refused: this key is bound to one user, so it serves only the memory API and hosted MCP. Use a key of the project."
)

_KEYS = select(projects, members.c.role, *(column.label(f"key_{column.name}") for column in keys.c)).select_from(
    keys.join(projects, projects.c.id == keys.c.project).outerjoin(
        members, (members.c.team == projects.c.team) & (members.c.name == keys.c.member)
    )
)
_BOUND = "user:"
"""Starts the hash of a key that is bound to a user. An older server on the same database would take it for a key to the
whole project, and so must not find it."""
_BY_HASH = _KEYS.where(keys.c.hash.in_([bindparam("wanted"), bindparam("bound")]))
_BY_ID = _KEYS.where(keys.c.id == bindparam("wanted"))
_NOT_MINTED = keys.c.parent.is_(None)
_INVITATIONS = select(
    projects, members.c.role, *(column.label(f"own_{column.name}") for column in invitations.c)
).select_from(
    invitations.join(projects, projects.c.id == invitations.c.project).outerjoin(
        members, (members.c.team == projects.c.team) & (members.c.name == invitations.c.member)
    )
)


class Keyring:
    """Creates, checks and revokes keys and invitations, and audits each change. The caller decides who may do so."""

    def __init__(self, services: Services) -> None:
        self._database = services.database
        self._audit = services.audit
        self._access_log = AccessLog(services.database, services.blobs)

    def authenticate(self, secret: str, *, may_be_bound: bool = False) -> Key | None:
        """The key that has this secret, or None if it is unknown, expired or revoked.

        One that is bound to a user is refused, unless the caller says with `may_be_bound` that it honours `Key.user`.
        """
        key = self._find_active(_BY_HASH, hashed(secret).hex())
        if key and key.user and not may_be_bound:
            raise RefusedError(ONLY_FOR_ITS_USER, "policy")
        if key and (not key.last_used_at or time.time() - key.last_used_at.timestamp() > _USE_NOTED_EVERY_SECONDS):
            with self._database.writing() as connection:
                connection.execute(update(keys).where(keys.c.id == key.id).values(last_used=time.time()))
        return key

    def still_good(self, key_id: str, *, may_be_bound: bool = False) -> Key | None:
        """Looks again at a key that was authenticated earlier. An id is no secret, so never accept one as proof."""
        key = self._find_active(_BY_ID, key_id)
        return key if key and (may_be_bound or not key.user) else None

    def spend(self, key_id: str, per_minute: int) -> float:
        """Counts a request across all servers. Returns 0 within the key's limit, and otherwise the seconds to wait."""
        this = keys.c.id == key_id
        with self._database.writing() as connection:
            rested = connection.scalar(select(keys.c.rested).where(this).with_for_update()) or 0
            debt = max(rested - time.time(), 0) + 60 / per_minute
            if debt > 60:
                return float(debt - 60)
            connection.execute(update(keys).where(this).values(rested=time.time() + debt))
        return 0

    def keys(self, project: str | None = None) -> list[Key]:
        """Lists keys, oldest first, including the expired and the revoked, but none that an application minted."""
        with self._database.reading() as connection:
            query = _KEYS.where(_NOT_MINTED, *_project_filter(connection, project)).order_by(keys.c.created)
            found = {row.key_id: _key(row) for row in connection.execute(query)}
        return [within(key, found.get(key.signed_in_with or "", key)) for key in found.values()]

    def create_key(
        self,
        project: str,
        *,
        name: str | None = None,
        member: str | None = None,
        read_only: bool = False,
        seconds: float | None = None,
        api: bool = False,
        user: str | None = None,
        by: str = THE_TOKEN,
    ) -> tuple[Key, str]:
        """Returns a new key and its secret. For a person's key give `member` and no `name`: see `Key.name`."""
        if name is not None:
            checked_name("key", name)
        expires = None if seconds is None else _expiry(seconds)
        reach = {"api": api, "bound_user": None if user is None else users.checked(user)}
        with self._database.writing() as connection:
            row = find_project(connection, project)
            _lock_for_maker(connection, row.team, by)
            if member is not None and not find_member(connection, row.team, member):
                raise no_such_member(row.team, member)
            key, secret = _add_key(connection, row.id, name, member, read_only, expires, by, **reach)
        self._record("key.create", key)
        return key, secret

    def mint(self, parent: Key, user: str, *, read_only: bool, seconds: float) -> tuple[Key, str]:
        """Returns a key for one user, and its secret. It allows no more than `parent`, and ends when that does."""
        reach = {"api": True, "bound_user": users.checked(user), "parent": parent.id}
        expires = min(_expiry(seconds), parent.expires_at.timestamp() if parent.expires_at else math.inf)
        with self._database.writing() as connection:
            key, secret = _add_key(
                connection,
                parent.project.id,
                parent.name,
                None,
                read_only or parent.read_only,
                expires,
                parent.made_by,
                **reach,
            )
        self._record("key.mint", key, by_key=parent.id)
        return key, secret

    def drop_expired_minted(self) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(keys).where(~_NOT_MINTED, keys.c.expires < time.time()))

    def revoke_of_user(self, project: Project, user: str, key_id: str | None = None) -> list[str]:
        """Revokes the keys that are bound to a user, or one of them. Returns the ids of those that were active."""
        theirs = (keys.c.project == project.id) & (keys.c.bound_user == users.checked(user))
        if key_id is not None:
            theirs &= keys.c.id == _as_id(key_id)
        with self._access_log.writing(theirs) as (connection, watch):
            watch(project.team)
            active = [_key(row) for row in connection.execute(_KEYS.where(theirs)) if _state(row) == "active"]
            connection.execute(update(keys).where(theirs, keys.c.revoked.is_(None)).values(revoked=time.time()))
        for key in active:
            self._record("key.revoke", key)
        return [key.id for key in active]

    def revoke_key(self, key_id: str, *, project: str | None = None) -> Key:
        """Revokes a key. If `project` is given, a key of another project counts as not found."""
        this = keys.c.id == _as_id(key_id)
        with self._access_log.writing(this) as (connection, watch):
            if not (row := connection.execute(_KEYS.where(this, *_project_filter(connection, project))).first()):
                raise NotFoundError("There is no key of that id. `keepfs key list` shows their ids.")
            watch(row.team)
            connection.execute(update(keys).where(this, keys.c.revoked.is_(None)).values(revoked=time.time()))
            key = _key(connection.execute(_KEYS.where(this)).one())
        self._record("key.revoke", key)
        return key

    def invitations(self, project: str | None = None) -> list[Invitation]:
        """Lists the invitations that can still be used, oldest first."""
        with self._database.reading() as connection:
            return open_invitations(connection, *_project_filter(connection, project))

    def invite(
        self,
        project: str,
        member: str,
        *,
        role: str | None = None,
        read_only: bool | None = None,
        seconds: float | None = None,
        by: str = THE_TOKEN,
    ) -> tuple[Invitation, str]:
        """Returns a new invitation and its secret, for `keepfs login`. It gives the access that it shows."""
        secret = f"{INVITATION_PREFIX}{secrets.token_hex(24)}"
        new_id = secrets.token_hex(6)
        if role is not None:
            one_of("role", role, ROLES)
        times = {"created": time.time(), "expires": _expiry(_INVITATION_SECONDS if seconds is None else seconds)}
        with self._database.writing() as connection:
            row = find_project(connection, project)
            _lock_for_maker(connection, row.team, by)
            role, read_only = _terms(connection, row, checked_name("member", member), role, read_only)
            identity = {"hash": hashed(secret).hex(), "id": new_id, "project": row.id, "maker": by}
            fields = {"member": member, "role": role, "read_only": read_only}
            connection.execute(delete(invitations).where(invitations.c.expires < time.time()))
            connection.execute(insert(invitations).values(**identity, **fields, **times))
            invitation = _invitation(connection.execute(_INVITATIONS.where(invitations.c.id == new_id)).one())
        self._audit.record("invitation.create", invitation=new_id, project=invitation.project.name, **fields)
        return invitation, secret

    def revoke_invitation(self, invitation_id: str, *, project: str | None = None) -> None:
        with self._access_log.writing() as (connection, watch):
            this = invitations.c.id == _as_id(invitation_id)
            if not (row := connection.execute(_INVITATIONS.where(this, *_project_filter(connection, project))).first()):
                raise NotFoundError("There is no invitation of that id. It may have been used.")
            watch(row.team)
            connection.execute(delete(invitations).where(this))
        self._audit.record("invitation.revoke", invitation=invitation_id)

    def redeem(self, secret: str) -> tuple[Key, str] | None:
        """Spends an invitation: its member joins the team, and gets a key. None if it is unknown, used or expired."""
        this = (invitations.c.hash == hashed(secret).hex(), invitations.c.expires > time.time())
        with self._access_log.writing() as (connection, watch):
            if not (row := connection.execute(_INVITATIONS.where(*this)).first()):
                return None
            lock_team(connection, row.team)
            watch(row.team)
            # Read it again, since a change of access may have come before the lock.
            row = connection.execute(_INVITATIONS.where(*this)).first()
            if not row or not connection.execute(delete(invitations).where(*this)).rowcount:
                return None
            joining = {"team": row.team, "name": row.own_member, "role": row.own_role, "created": time.time()}
            is_new = insert_if_absent(connection, members, **joining, inviter=row.own_maker)
            # A newcomer is on the list of members for all to see. A further key in a member's name is not, and the
            # inviter could have taken it, so it counts as the inviter's work.
            maker = row.own_member if is_new else row.own_maker
            key, key_secret = _add_key(connection, row.id, None, row.own_member, row.own_read_only, None, maker)
        self._record("invitation.redeem", key, invitation=row.own_id)
        return key, key_secret

    def _find_active(self, query: Any, wanted: str) -> Key | None:
        with self._database.reading() as connection:
            row = next(iter(rows_of(connection, query, {"wanted": wanted, "bound": _BOUND + wanted})), None)
            if not row or _state(row) != "active":
                return None
            parent = connection.execute(_BY_ID, {"wanted": row.key_parent}).first() if row.key_parent else row
        if not parent or _state(parent) != "active":
            return None
        return _key(row).replace(read_only=True, access=READ_ONLY) if parent.key_read_only else _key(row)

    def _record(self, action: str, key: Key, **more: str) -> None:
        fields = {"key_id": key.id, "project": key.project.name, "member": key.member, "read_only": key.read_only}
        self._audit.record(action, **fields, **more)


def within(grant: Key, signer: Key) -> Key:
    """An OAuth grant as the key that made it limits it now."""
    if signer.read_only:
        grant = grant.replace(read_only=True, access=READ_ONLY)
    return grant.replace(state=signer.state) if grant.state == "active" else grant


def active_keys(connection: Connection, *conditions: Any) -> list[Key]:
    conditions += (keys.c.signer.is_(None),)  # an OAuth grant follows its key
    rows = connection.execute(_KEYS.where(_NOT_MINTED, keys.c.revoked.is_(None), *conditions).order_by(keys.c.created))
    return [_key(row) for row in rows if _state(row) == "active"]


def open_invitations(connection: Connection, *conditions: Any) -> list[Invitation]:
    query = _INVITATIONS.where(invitations.c.expires > time.time(), *conditions)
    return [_invitation(row) for row in connection.execute(query.order_by(invitations.c.created))]


def _lock_for_maker(connection: Connection, team: str, maker: str) -> None:
    """Locks the team, and refuses a maker who has stopped being its admin since their request began."""
    lock_team(connection, team)
    if maker != THE_TOKEN and not ((row := find_member(connection, team, maker)) and row.role == ADMIN):
        raise RefusedError(f"Refused: {maker} is no longer an admin of {team}.", "policy")


def _terms(
    connection: Connection, project: Any, name: str, role: str | None, read_only: bool | None
) -> tuple[str, bool]:
    """The role and `read_only` of an invitation. What is not given is as the person has it, or as they are invited.

    An invitation never changes the access of someone who has some, so one that differs from it is refused.
    """
    if role == ADMIN and read_only:
        raise InvalidInputError("An admin can always write. Invite them as an admin, or as read-only.")
    member = find_member(connection, project.team, name)
    waiting = open_invitations(connection, projects.c.team == project.team, invitations.c.member == name)
    own = active_keys(connection, keys.c.project == project.id, keys.c.member == name, keys.c.name == name)
    here: list[Key | Invitation] = [*own] or [each for each in waiting if each.project.id == project.id]
    their_role = member.role if member else next((each.role for each in waiting), None)
    only_reads = all(each.read_only for each in here) if here else None
    if only_reads is None and their_role == ADMIN:
        only_reads = False
    if read_only is None:
        read_only = bool(only_reads) and role != ADMIN
    role = role or their_role or MEMBER
    if their_role not in (None, role) or only_reads not in (None, read_only):
        has = access_of(their_role, bool(only_reads))
        if own or (member and (their_role != role or not here)):
            raise ConflictError(
                f"{name} is in {project.team} already, as {has}, and an invitation does not change that. Change their "
                f"access in the list of members, or with `keepfs team access {project.team} {name} ACCESS`."
            )
        raise ConflictError(
            f"{name} has an open invitation as {has}. Withdraw it first, on the page or with "
            f"`keepfs team revoke-invitation {(here or waiting)[0].id}`."
        )
    return role, read_only


def _add_key(
    connection: Connection,
    project: str,
    name: str | None,
    member: str | None,
    read_only: bool,
    expires: float | None,
    maker: str | None,
    **reach: object,
) -> tuple[Key, str]:
    secret = f"{KEY_PREFIX}{secrets.token_hex(24)}"
    new_id = secrets.token_hex(6)
    identity = {
        "hash": (_BOUND if reach.get("bound_user") else "") + hashed(secret).hex(),
        "id": new_id,
        "project": project,
        "name": name or member or f"key-{new_id}",
        "maker": maker,
        **reach,
    }
    connection.execute(
        insert(keys).values(**identity, member=member, read_only=read_only, created=time.time(), expires=expires)
    )
    return _key(connection.execute(_BY_ID, {"wanted": new_id}).one()), secret


def _project_filter(connection: Connection, project: str | None) -> list[Any]:
    return [] if project is None else [projects.c.id == find_project(connection, project).id]


def _expiry(seconds: float) -> float:
    if not 0 < seconds <= _LONGEST_SECONDS:
        raise InvalidInputError("The expiry must be in the future, and within ten years.")
    return time.time() + seconds


def _key(row: Any) -> Key:
    return Key(
        id=row.key_id,
        project=project_of(row),
        name=row.key_name,
        member=row.key_member,
        role=row.role,
        read_only=bool(row.key_read_only),
        access=access_of(row.role, row.key_read_only),
        made_by=row.key_maker,
        state=_state(row),
        created_at=moment(row.key_created),
        expires_at=moment(row.key_expires) if row.key_expires else None,
        last_used_at=moment(row.key_last_used) if row.key_last_used else None,
        api=bool(row.key_api),
        user=row.key_bound_user,
        client=row.key_client,
        signed_in_with=row.key_signer,
    )


def _state(row: Any) -> str:
    if row.key_revoked:
        return "revoked"
    if row.key_expires is not None and row.key_expires <= time.time():
        return "expired"
    return "active"


def _invitation(row: Any) -> Invitation:
    role = row.role or row.own_role  # a member keeps the role that they have
    return Invitation(
        id=row.own_id,
        project=project_of(row),
        member=row.own_member,
        role=role,
        read_only=row.own_read_only,
        access=access_of(role, row.own_read_only),
        made_by=row.own_maker,
        created_at=moment(row.own_created),
        expires_at=moment(row.own_expires),
    )


def _as_id(given: str) -> str:
    """The text if it looks like an id, and otherwise "", which matches no row.

    It could be a secret given by mistake, or text that the database cannot take.
    """
    return given if re.fullmatch("[0-9a-f]{12}", given) else ""
