"""Which memories were purged, so that no copy of one travels in either direction."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from keepfs.errors import KeepfsError
from keepfs.model import limits, names
from keepfs.model.record import PURGED, Event
from keepfs.model.times import from_micros
from keepfs.store import formats
from keepfs.store.store import EVENTS, MEMORY, Store
from keepfs.sync import protocol
from keepfs.sync.state import State

_WORD = f'"{PURGED}"'.encode()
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


def known_purges(store: Store, state: State) -> list[Event]:
    """The purge events that the server had at the last pull, and those in this store."""
    contents = state.events(_WORD)
    for path in store.walk(EVENTS):
        if path not in contents and protocol.travels(path):
            with suppress(KeepfsError):
                contents[path] = store.read(path, limits.FILE_BYTES)
    return [event for path, data in contents.items() if (event := purge_in(path, data or b""))]


class Purges:
    def __init__(self, events: Iterable[Event]) -> None:
        self._at: dict[str, datetime] = {e.memory: e.at for e in sorted(events, key=lambda event: event.at)}

    def covers(self, path: str, data: bytes, modified: int) -> bool:
        """Whether this file is a copy of a purged memory.

        `modified`, in microseconds, tells a new file with no front matter from the one that was purged at its path.
        """
        if not self._at or not path.startswith(MEMORY):
            return False
        stated = stated_id(data)
        if stated and stated not in self._at and names.derived_id(path) not in self._at:
            return False
        try:
            record = formats.parse_memory(path, data, from_micros(modified))
        except (KeepfsError, OverflowError):
            return stated in self._at
        return record.id in self._at and self._at[record.id] >= record.created
