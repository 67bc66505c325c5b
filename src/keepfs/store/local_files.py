"""For a surface that keeps files of its own under a store's `local/`: where they are."""

from __future__ import annotations

from contextlib import suppress

from keepfs.errors import StorageError
from keepfs.store import strays
from keepfs.store.routes import JOURNAL as JOURNAL
from keepfs.store.routes import SOURCES as SOURCES
from keepfs.store.routes import WIRING as WIRING
from keepfs.store.store import Store
from keepfs.system import files


class LocalFiles:
    def __init__(self, root: str) -> None:
        self._store = Store(root)
        strays.gather(self._store, lambda _: None, everywhere=False)

    def shown(self, name: str) -> str:
        return self._store.shown(name)

    def folder_to_write(self, name: str) -> str:
        """Where a folder of new files belongs. It may not exist yet."""
        if self._store.is_locked_out():
            with suppress(OSError):  # a read-only store can still be mounted
                self._store.make_folder(name)
        return self._store.path(name)

    def path(self, name: str, *, to_write: bool = False) -> str:
        """Where a file is. With `to_write` its folder is made."""
        folder = name.rpartition("/")[0]
        if self._store.has_link(folder):
            raise StorageError(f"Cannot use {self._store.path(folder)}. {files.NOT_FOLLOWED}")
        return self._store.path_to_write(name) if to_write else self._store.path(name)
