"""Idempotency keys: a write that is sent again is answered as it was the first time, and does nothing more.

The row that records a write is added in the transaction that commits it, so neither exists without the other. No text
is in that row, however a purge comes about. Each memory of the answer is kept as its id and status, and is read from
its file for a replay. All of that is encrypted with a key that only the very same request gives, which is also how
another request under the same idempotency key is told apart.
"""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import Connection, delete, select

from keepfs.errors import ConflictError
from keepfs.model import limits
from keepfs.model.record import Record
from keepfs.model.results import Entry, Problem, Saved
from keepfs.model.value import Value, plain
from keepfs.server.storage.database import Database, insert_if_absent
from keepfs.server.teams.roster import Key
from keepfs.server.teams.tables import api_writes

KEPT_SECONDS = 86400
_VERSION = "1"
_NONCE_BYTES = 12
_ENTRY, _SAVED = "$entry", "$saved"
_STANDING = ("status", "affirmed", "superseded_by", "conflicts_with", "banners")

Finder = Callable[[str], Entry | None]
"""Gives the memory with an id, or None if it is gone or out of the caller's reach."""


class AnsweredMeanwhileError(Exception):
    """The same idempotency key was committed while this write ran."""


class Replay:
    """One request's idempotency key. Those of a project's keys are one set, and each bound user has their own."""

    def __init__(self, database: Database, key: Key, idempotency_key: str, request: object) -> None:
        limits.check_idempotency_key(idempotency_key)
        self._database = database
        self._id = _digest(_VERSION, key.project.id, key.user, idempotency_key).hex()
        self._cipher = AESGCM(_digest(key.project.id, idempotency_key, request))

    def first(self) -> tuple[str | None, Any] | None:
        """The user whom the first write was for, and the outline of its answer. None if this is the first."""
        with self._database.reading() as connection:
            stored = connection.scalar(select(api_writes.c.answer).where(api_writes.c.id == self._id))
        if stored is None:
            return None
        sealed = bytes.fromhex(stored)
        try:
            user, outline = json.loads(self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None))
        except InvalidTag:
            raise ConflictError(
                "This idempotency key was used for another request, so nothing was done. Give each write its own."
            ) from None
        return user, outline

    def record(self, connection: Connection, user: str | None, answer: object) -> None:
        """Call this in the write's own transaction."""
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, json.dumps([user, _outline(answer)]).encode(), None)
        if not insert_if_absent(connection, api_writes, id=self._id, answer=sealed.hex(), created=time.time()):
            raise AnsweredMeanwhileError


def filled_in(outline: Any, find: Finder) -> Any:
    """An answer, as it was first given, but without the memories that were purged since."""
    if isinstance(outline, list):
        filled = ((each, filled_in(each, find)) for each in outline)
        return [value for each, value in filled if value is not None or each is None]
    if not isinstance(outline, dict):
        return outline
    if _ENTRY in outline:
        return _as_it_stood(outline, find)
    if _SAVED not in outline:
        return {name: filled_in(value, find) for name, value in outline.items()}
    saved = filled_in(outline[_SAVED], find)
    if saved["id"]:
        entry = find(saved["id"])
        saved |= {"path": entry.path} if entry else {"reason": "it has been purged since"}
    return saved


def _as_it_stood(outline: Mapping[str, Any], find: Finder) -> Any:
    if not (entry := find(outline[_ENTRY])):
        return None
    rivals = (rival.as_dict() for id in outline["newer"] if (rival := find(id)))
    newer = [{name: rival[name] for name in Record._fields} for rival in rivals]
    return entry.replace(events=entry.events[: outline["events"]]).as_dict() | outline["standing"] | {"newer": newer}


def drop_old(database: Database) -> None:
    with database.writing() as connection:
        connection.execute(delete(api_writes).where(api_writes.c.created < time.time() - KEPT_SECONDS))


def _outline(value: Any) -> Any:
    if isinstance(value, Entry):
        standing = {name: plain(getattr(value, name)) for name in _STANDING}
        return {
            _ENTRY: value.id,
            "standing": standing,
            "events": len(value.events),
            "newer": [r.id for r in value.newer],
        }
    if isinstance(value, Problem):  # which names a file
        return plain(Problem(path="", message="Another memory held the same words. Purge again to see which."))
    if isinstance(value, Value):
        fields = {name: _outline(getattr(value, name)) for name in value._fields}
        # A file's name has the first words of its text.
        return {_SAVED: fields | {"path": None}} if isinstance(value, Saved) else fields
    if isinstance(value, Mapping):
        return {name: _outline(each) for name, each in value.items()}
    return [_outline(each) for each in value] if isinstance(value, (list, tuple)) else plain(value)


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()
