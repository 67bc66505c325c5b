"""`Memory` on a server. Strangers write its store, so it reads no code, and they choose no model, plug-in or host."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property
from itertools import count
from typing import Any, NoReturn, cast

from keepfs.errors import InvalidInputError, RefusedError
from keepfs.extras import why_not_by_meaning
from keepfs.memory import changes
from keepfs.memory.copies import Eraser
from keepfs.memory.facade import Labels, Memory
from keepfs.memory.runtime import Runtime
from keepfs.memory.sessions import Sessions
from keepfs.memory.workplace import Workplace, WorkStore, ignore
from keepfs.model import names, users
from keepfs.model.filters import Filters, Scope
from keepfs.model.patience import SERVING
from keepfs.model.record import VERIFIED, Event, Record
from keepfs.model.reports import Purge
from keepfs.model.results import Entry, is_in_view
from keepfs.model.times import system_clock
from keepfs.store.audit import AuditTrail
from keepfs.store.config import Config
from keepfs.store.store import AUDIT, Store

TRAIL_BYTES = 16 * 1024
"""Each write stores its whole audit file again, so past this size a new one is begun."""
_FIXED = {"hooks.mode": "lexical", "hooks.capture": "off", "gate.find_anchors": "none"}

Reach = Callable[[Sequence[str] | None], None]
"""Told of the namespaces that a call is about, or with None that it is about all users. It raises to stop the call."""


class HostedMemory(Memory):
    def __init__(
        self,
        place: Workplace,
        *,
        agent: str,
        is_person: bool = False,
        read_only: bool = False,
        is_operator: bool = False,
        trail: str | None = None,
        reach: Reach = ignore,
    ) -> None:
        """The server's operator is bound neither by the project's policy nor by a note's list of readers.

        `trail` is a folder for the audit trail, in place of one that is named after this copy.
        """
        self._hosted = _Runtime(place, agent, "user" if is_person else "agent", read_only, is_operator, trail, reach)
        self._place = place
        super().__init__(self._hosted)

    def purge(self, *ids: str, user: str = users.NOT_GIVEN, text: str | None = None, dry_run: bool = False) -> Purge:
        if text is not None:
            self._hosted.reach(None)
        if whom := users.given(user):
            self._hosted.reach([names.user_namespace(whom)])
        done = super().purge(*ids, user=user, text=text, dry_run=dry_run)
        self._place.files.has_purged |= not dry_run
        return done

    @property
    def sessions(self) -> Sessions:
        return _Sessions(self._unchecked)

    def embed_ahead(self, seconds: float) -> bool:
        """Embed for about this long, if recall goes by meaning. Returns whether there is more to do."""
        runtime = self._runtime
        return runtime.compares_by_meaning() and runtime.read(
            lambda judge: runtime.models.work_ahead(judge, runtime.scope, seconds)
        )

    def verify(self, *ids: str, anchors: Labels | None = None) -> list[Entry]:
        """Renew the memories' age. Their anchors keep their hashes, so what is stale in a checkout stays stale."""
        if anchors:
            self._runtime.check_has_code()

        def renewal(entry: Entry) -> dict[str, Any]:
            if not is_in_view(entry.status, "live"):
                raise InvalidInputError(f"{entry.id} is not live, so it cannot be verified. {' '.join(entry.banners)}")
            return {"action": VERIFIED, "anchors": None if anchors is None else ()}

        runtime = self._runtime
        return changes.change(runtime, changes.by_ids(runtime, ids), renewal)

    def importer(self, *_: object, **__: object) -> NoReturn:
        _refuse("Importing")

    @property
    def sync(self) -> NoReturn:
        _refuse("Syncing")

    @property
    def snapshots(self) -> NoReturn:
        _refuse("A snapshot")


def erase_copies(store: WorkStore, records: Sequence[Record], purges: Sequence[Event], space: str | None) -> None:
    """The steps of a purge for files that the purging store did not have: the sessions, and the lines about `space`."""
    eraser = Eraser(store, purges)
    eraser.take(records)
    with store.lock():
        eraser.sessions()
        if space:
            eraser.lines_about(space, AUDIT)


def _refuse(what: str) -> NoReturn:
    raise RefusedError(f"Refused: {what} is not offered on the server. Use a checkout.", "policy")


class _Sessions(Sessions):
    def undo(self, id: str) -> list[Entry]:
        cast(_Runtime, self._unchecked).reach(None)  # any user's memory may name the session
        return super().undo(id)


class _FolderTrail(AuditTrail):
    """For a folder whose writers take turns, so that they can all add to the same file."""

    def __init__(self, store: Store, folder: str) -> None:
        super().__init__(store)
        self._folder = folder

    def _shared_file(self, at: datetime) -> str:
        parts = (f"{self._folder}/{at:%Y-%m}-{part}.jsonl" for part in count(1))
        return next(
            name
            for name in parts
            if not os.path.exists(path := self._store.path(name)) or os.path.getsize(path) < TRAIL_BYTES
        )


class _StoreConfig(Config):
    """Only the store's settings, so that those of the server's operator never affect a project."""

    def _read_user_file(self) -> None:
        return None

    def get(self, key: str) -> Any:
        if key == "recall.mode":
            return "lexical" if why_not_by_meaning() or super().get(key) == "lexical" else "hybrid"
        return _FIXED[key] if key in _FIXED else super().get(key)

    def source(self, key: str) -> str | None:
        return "the server" if key in _FIXED else super().source(key)

    def provider(self, table: str) -> tuple[None, dict[str, Any]]:
        return None, {}

    def set(self, key: str, value: object, *, user: bool) -> None:
        _refuse("Changing a setting")


class _Runtime(Runtime):
    has_code = False
    agent_variable = None  # the server's environment says nothing about who is calling
    patience = SERVING

    def __init__(
        self,
        place: Workplace,
        agent: str,
        channel: str,
        read_only: bool,
        is_operator: bool,
        trail: str | None,
        reach: Reach,
    ) -> None:
        super().__init__(place.store, agent, channel, system_clock, ignore, ignore, place)
        self.config = place.config = place.config or _StoreConfig(place.store, ignore)
        self.reach = reach
        self._trail_folder = trail
        self._read_only = read_only
        self._is_operator = is_operator
        self.own_users = (names.user_namespace(names.DEFAULT_USER),)  # the server's own login is nobody's

    def reload(self) -> None:
        if self._is_operator:
            self.config.reload()
            self.access = self.access.replace(reads_restricted=True)
        else:
            super().reload()
        if self._read_only:
            self.access = self.access.replace(read_only="this key")

    @property
    def namespace_of_preferences(self) -> str | None:
        """A server has no local place. The nearest thing is the key's private folder."""
        return None if self.is_person or self.user else names.PRIVATE

    def check_place(self, namespace: str, *, has_anchors: bool = False) -> None:
        if names.space_of(namespace) in names.OWN_TOPS:
            _refuse("Local or personal memory")
        self.reach([namespace])

    def scoped(self, filters: Filters, *, everywhere: bool = False, with_shared: bool = False) -> Scope:
        scope = super().scoped(filters, everywhere=everywhere, with_shared=with_shared)
        named = [scope.user] if scope.user else scope.namespaces or scope.only_users
        self.reach(None if named is None or names.USERS in named else named)
        return scope

    def check_mode(self, mode: str) -> None:
        if mode == "rerank":
            _refuse("Reranking")
        if mode != "lexical" and why_not_by_meaning():
            raise RefusedError("Refused: this server does not recall by meaning. Leave the mode out.", "policy")

    @cached_property
    def _trail(self) -> AuditTrail:
        return _FolderTrail(self.store, self._trail_folder) if self._trail_folder else AuditTrail(self.store)
