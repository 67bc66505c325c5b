"""Which memories were purged, so that no copy of one travels in either direction."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from keepfs.errors import KeepfsError
from keepfs.model import limits, names
from keepfs.model.record import AFTER_PURGE, PURGED, Event, Record
from keepfs.model.times import EPOCH, MICROSECOND, from_micros, parse_time
from keepfs.store import formats
from keepfs.store.store import EVENTS, MEMORY, Store
from keepfs.sync import protocol
from keepfs.sync.state import State

_WORD = f'"{PURGED}"'.encode()
_USER_FIELD = re.compile(rb"(?i)user.?id")
_ID = re.compile(rb"""(?m)^id: ["']?([\w.-]+)["']?\r?$""")


def purge_in(path: str, data: bytes) -> Event | None:
    """The event in this file, if it records a purge."""
    if path.startswith(EVENTS) and _WORD in data:
        with suppress(KeepfsError):
            if (event := formats.parse_event(data)).action == PURGED:
                return event
    return None


def stated_id(data: bytes) -> str | None:
    """The id in a memory's front matter, found without parsing it."""
    found = _ID.search(data)
    return found[1].decode() if found else None


def may_name_a_user(data: bytes) -> bool:
    """False if this file certainly has no `user_id`."""
    return bool(_USER_FIELD.search(data))


def known_purges(store: Store, state: State) -> list[Event]:
    """The purge events that the server had at the last pull, and those in this store."""
    contents = state.events(_WORD) | state.unpushed_events()
    for path in store.walk(EVENTS):
        if path not in contents and protocol.travels(path):
            with suppress(KeepfsError):
                contents[path] = store.read(path, limits.FILE_BYTES)
    return [event for path, data in contents.items() if (event := purge_in(path, data or b""))]


class Purges:
    """Purges of memories, and of users. That of a user covers what they had said by then, on whichever machine."""

    def __init__(self, events: Iterable[Event]) -> None:
        self._at: dict[str, datetime] = {e.memory: e.at for e in sorted(events, key=lambda event: event.at)}
        self.has_users = any(key.startswith(names.USER_KEY) for key in self._at)
        self._of_users: set[str] = set()

    def covers_user(self, namespace: str, moment: datetime) -> bool:
        """Whether this is a user's namespace, and they were purged at this moment or later."""
        at = self._at.get(names.user_key(namespace) or "") if self.has_users else None
        return at is not None and at >= moment

    def may_cover_user(self, path: str, data: bytes) -> bool:
        """False if this file is certainly no purged user's. Its folder says whose it is, or its `user_id`."""
        return self.has_users and (self.covers_user(formats.namespace_of(path), EPOCH) or may_name_a_user(data))

    def covers_record(self, record: Record) -> bool:
        if record.id in self._at and self._at[record.id] >= record.created:
            return True
        written = record.created
        if AFTER_PURGE in record.extra:
            with suppress(KeepfsError, OverflowError):
                written = max(written, parse_time(AFTER_PURGE, record.extra[AFTER_PURGE]) + MICROSECOND)
        return self.covers_user(record.namespace, written)

    def learn(self, files: Iterable[tuple[str, bytes, int]]) -> None:
        """Note which of these files are memories of purged users, so that `covers` knows the events about them."""
        if self.has_users:
            of_users = (file for file in files if file[0].startswith(MEMORY) and self.covers(*file))
            self._of_users.update(stated_id(data) or names.derived_id(path) for path, data, _ in [*of_users])

    def covers(self, path: str, data: bytes, modified: int) -> bool:
        """Whether this file is a copy of a purged memory.

        `modified`, in microseconds, tells a new file with no front matter from the one that was purged at its path.
        """
        if self._of_users and path.startswith(EVENTS):
            with suppress(KeepfsError):
                return (event := formats.parse_event(data)).memory in self._of_users and event.action != PURGED
        if not self._at or not path.startswith(MEMORY):
            return False
        stated = stated_id(data)
        is_of_a_user = self.may_cover_user(path, data)
        if stated and not is_of_a_user and stated not in self._at and names.derived_id(path) not in self._at:
            return False
        is_personal = formats.bare_id(path, is_personal=True) in self._at  # only the personal store has such a purge
        try:
            return self.covers_record(formats.parse_memory(path, data, from_micros(modified), is_personal=is_personal))
        except (KeepfsError, OverflowError):
            return stated in self._at
