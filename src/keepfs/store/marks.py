"""How far each reader has read. It stays on this machine, and losing it only shows things again."""

from __future__ import annotations

import json
from contextlib import suppress

from keepfs.errors import StorageError
from keepfs.model import names
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import FORMAT
from keepfs.store.store import LOCAL, Store
from keepfs.system import files

_MARKS = f"{LOCAL}/marks"
_LIMIT = 16 * 1024 * 1024


class Mark:
    """The ids that one agent has seen of one subject."""

    def __init__(self, store: Store, agent: str, subject: str) -> None:
        self._store = store
        self._name = f"{_MARKS}/{names.derived_id(ascii((agent, subject)))}.json"

    def read(self) -> set[str]:
        with suppress(StorageError, ValueError, TypeError, LookupError):
            mark = json.loads(self._store.read(self._name, _LIMIT) or b"")
            check_version(self._store.shown(self._name), mark[VERSION_KEY])
            return set(mark["seen"])
        return set()

    def write(self, seen: set[str]) -> None:
        with self._store.lock(), files.explained("write", self._store.shown(self._name)):
            data = json.dumps({VERSION_KEY: FORMAT, "seen": sorted(seen)}).encode()
            files.replace_file(self._store.path_to_write(self._name), data)
