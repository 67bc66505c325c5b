"""Keys and invitations. Each is shown once, and only its hash is kept."""

from __future__ import annotations

import re
import secrets
import time
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from keepfs.errors import InvalidInputError, NotFoundError
from keepfs.model.fields import one_of
from keepfs.server.control.access import hashed
from keepfs.server.services import Services
from keepfs.server.storage.database import insert_if_absent
from keepfs.server.teams.roster import (
    MEMBER,
    ROLES,
    Invitation,
    Key,
    checked_name,
    find_project,
    lock_team,
    moment,
    no_such_member,
    project_of,
)
from keepfs.server.teams.tables import invitations, keys, members, projects
from keepfs.sync.protocol import INVITATION_PREFIX, KEY_PREFIX

INVITATION_SECONDS = 7 * 86400
_LONGEST_SECONDS = 3650 * 86400
_USE_NOTED_EVERY_SECONDS = 3600

_KEYS = select(projects, members.c.role, *(column.label(f"key_{column.name}") for column in keys.c)).select_from(
    keys.join(projects, projects.c.id == keys.c.project).outerjoin(
        members, (members.c.team == projects.c.team) & (members.c.name == keys.c.member)
    )
)
_BY_HASH, _BY_ID = (_KEYS.where(column == bindparam("wanted")) for column in (keys.c.hash, keys.c.id))
_INVITATIONS = select(projects, *(column.label(f"own_{column.name}") for column in invitations.c)).join_from(
    invitations, projects, projects.c.id == invitations.c.project
)


class Keyring:
    """It does what it is told: the caller decides who may."""

    def __init__(self, services: Services) -> None:
        self._database = services.database
        self._audit = services.audit

    def authenticate(self, secret: str) -> Key | None:
        """None if it is unknown, expired or revoked."""
        key = self._active(_BY_HASH, hashed(secret).hex())
        if key and (not key.last_used_at or time.time() - key.last_used_at.timestamp() > _USE_NOTED_EVERY_SECONDS):
            with self._database.writing() as connection:
                connection.execute(update(keys).where(keys.c.id == key.id).values(last_used=time.time()))
        return key

    def still_good(self, key_id: str) -> Key | None:
        """A key that was authenticated earlier, as it is now. An id is no secret, so never take one as proof."""
        return self._active(_BY_ID, key_id)

    def spend(self, key_id: str, per_minute: int) -> float:
        """Count a request, on whichever server. 0 if the key may go on, or else the seconds until it may."""
        this, step = keys.c.id == key_id, 60 / per_minute
        with self._database.writing() as connection:
            rested = connection.scalar(select(keys.c.rested).where(this).with_for_update()) or 0
            if (debt := max(rested - time.time(), 0) + step) > 60:
                return float(debt - 60)
            connection.execute(update(keys).where(this).values(rested=time.time() + debt))
        return 0

    def keys(self, project: str | None = None) -> list[Key]:
        """Oldest first, the expired and the revoked too."""
        with self._database.reading() as connection:
            query = _KEYS.where(*_within(connection, project)).order_by(keys.c.created)
            return [_key(row) for row in connection.execute(query)]

    def create_key(
        self,
        project: str,
        *,
        name: str | None = None,
        member: str | None = None,
        read_only: bool = False,
        seconds: float | None = None,
    ) -> tuple[Key, str]:
        """The key and its secret. Give a person's key `member` and no `name`: see `Key.name`."""
        name, expires = (
            None if name is None else checked_name("key", name),
            None if seconds is None else _expiry(seconds),
        )
        with self._database.writing() as connection:
            row = find_project(connection, project)
            if member is not None:
                lock_team(connection, row.team)
                theirs = (members.c.team == row.team, members.c.name == checked_name("member", member))
                if not connection.scalar(select(members.c.name).where(*theirs)):
                    raise no_such_member(row.team, member)
            key, secret = _add_key(connection, row.id, name, member, read_only, expires)
        self._record("key.create", key)
        return key, secret

    def revoke_key(self, key_id: str, *, project: str | None = None) -> Key:
        """With `project`, another project's key is not found."""
        with self._database.writing() as connection:
            this = keys.c.id == _as_id(key_id)
            if not connection.execute(_KEYS.where(this, *_within(connection, project))).first():
                raise NotFoundError("There is no key of that id. `keepfs key list` shows their ids.")
            connection.execute(update(keys).where(this, keys.c.revoked.is_(None)).values(revoked=time.time()))
            key = _key(connection.execute(_KEYS.where(this)).one())
        self._record("key.revoke", key)
        return key

    def invitations(self, project: str | None = None) -> list[Invitation]:
        """Those that can still be used, oldest first."""
        with self._database.reading() as connection:
            query = _INVITATIONS.where(invitations.c.expires > time.time(), *_within(connection, project))
            return [_invitation(row) for row in connection.execute(query.order_by(invitations.c.created))]

    def invite(
        self, project: str, member: str, *, role: str = MEMBER, read_only: bool = False, seconds: float | None = None
    ) -> tuple[Invitation, str]:
        """The invitation and its secret, for `keepfs login SERVER SECRET`. `role` is for a new member."""
        secret, new = f"{INVITATION_PREFIX}{secrets.token_hex(24)}", secrets.token_hex(6)
        fields = {"member": checked_name("member", member), "role": one_of("role", role, ROLES), "read_only": read_only}
        times = {"created": time.time(), "expires": _expiry(INVITATION_SECONDS if seconds is None else seconds)}
        with self._database.writing() as connection:
            identity = {"hash": hashed(secret).hex(), "id": new, "project": find_project(connection, project).id}
            connection.execute(delete(invitations).where(invitations.c.expires < time.time()))
            connection.execute(insert(invitations).values(**identity, **fields, **times))
            invitation = _invitation(connection.execute(_INVITATIONS.where(invitations.c.id == new)).one())
        self._audit.record("invitation.create", invitation=new, project=invitation.project.name, **fields)
        return invitation, secret

    def revoke_invitation(self, invitation_id: str, *, project: str | None = None) -> None:
        with self._database.writing() as connection:
            this = invitations.c.id == _as_id(invitation_id)
            if not connection.execute(_INVITATIONS.where(this, *_within(connection, project))).first():
                raise NotFoundError("There is no invitation of that id. It may have been used.")
            connection.execute(delete(invitations).where(this))
        self._audit.record("invitation.revoke", invitation=invitation_id)

    def redeem(self, secret: str) -> tuple[Key, str] | None:
        """Spend an invitation: its member joins the team, and gets a key. None if it is unknown, used or expired."""
        this = (invitations.c.hash == hashed(secret).hex(), invitations.c.expires > time.time())
        with self._database.writing() as connection:
            if not (row := connection.execute(_INVITATIONS.where(*this)).first()):
                return None
            lock_team(connection, row.team)
            if not connection.execute(delete(invitations).where(*this)).rowcount:
                return None
            joining = {"team": row.team, "name": row.own_member, "role": row.own_role, "created": time.time()}
            insert_if_absent(connection, members, **joining)
            key, key_secret = _add_key(connection, row.id, None, row.own_member, row.own_read_only, None)
        self._record("invitation.redeem", key, invitation=row.own_id)
        return key, key_secret

    def _active(self, query: Any, wanted: str) -> Key | None:
        with self._database.reading() as connection:
            row = connection.execute(query, {"wanted": wanted}).first()
        return key if row and (key := _key(row)).state == "active" else None

    def _record(self, action: str, key: Key, **more: str) -> None:
        fields = {"key_id": key.id, "project": key.project.name, "member": key.member, "read_only": key.read_only}
        self._audit.record(action, **fields, **more)


def _add_key(
    connection: Connection, project: str, name: str | None, member: str | None, read_only: bool, expires: float | None
) -> tuple[Key, str]:
    secret, new = f"{KEY_PREFIX}{secrets.token_hex(24)}", secrets.token_hex(6)
    identity = {"hash": hashed(secret).hex(), "id": new, "project": project, "name": name or member or f"key-{new}"}
    connection.execute(
        insert(keys).values(**identity, member=member, read_only=read_only, created=time.time(), expires=expires)
    )
    return _key(connection.execute(_BY_ID, {"wanted": new}).one()), secret


def _within(connection: Connection, project: str | None) -> list[Any]:
    return [] if project is None else [projects.c.id == find_project(connection, project).id]


def _expiry(seconds: float) -> float:
    if not 0 < seconds <= _LONGEST_SECONDS:
        raise InvalidInputError("It must expire in more than no time, and within ten years.")
    return time.time() + seconds


def _key(row: Any) -> Key:
    is_expired = row.key_expires is not None and row.key_expires <= time.time()
    return Key(
        id=row.key_id,
        project=project_of(row),
        name=row.key_name,
        member=row.key_member,
        role=row.role,
        read_only=row.key_read_only,
        state="revoked" if row.key_revoked else "expired" if is_expired else "active",
        created_at=moment(row.key_created),
        expires_at=row.key_expires and moment(row.key_expires),
        last_used_at=row.key_last_used and moment(row.key_last_used),
    )


def _invitation(row: Any) -> Invitation:
    return Invitation(
        id=row.own_id,
        project=project_of(row),
        member=row.own_member,
        role=row.own_role,
        read_only=row.own_read_only,
        created_at=moment(row.own_created),
        expires_at=moment(row.own_expires),
    )


def _as_id(given: str) -> str:
    """Anything else matches no row. It may be a key itself, or text that the database cannot take."""
    return given if re.fullmatch("[0-9a-f]{12}", given) else ""
