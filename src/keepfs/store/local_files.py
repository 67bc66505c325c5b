"""For a surface that keeps files of its own under a store's `local/`: where they are."""

from __future__ import annotations

from keepfs.errors import StorageError
from keepfs.store.store import Store
from keepfs.system import files


class LocalFiles:
    def __init__(self, root: str) -> None:
        self._store = Store(root)

    def shown(self, name: str) -> str:
        return self._store.shown(name)

    def path(self, name: str, *, to_write: bool = False) -> str:
        """Where a file is. With `to_write` its folder is made."""
        folder = name.rpartition("/")[0]
        if self._store.has_link(folder):
            raise StorageError(f"Cannot use {self._store.path(folder)}. {files.NOT_FOLLOWED}")
        return self._store.path_to_write(name) if to_write else self._store.path(name)
