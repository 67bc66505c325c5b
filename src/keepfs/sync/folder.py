"""The files that travel, as they are in this store. No link is ever followed."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from keepfs.errors import InvalidInputError, StorageError
from keepfs.store.store import Store, shown
from keepfs.sync import protocol
from keepfs.system import files


class Local(NamedTuple):
    """A file's contents and date in this store."""

    data: bytes
    modified: int
    """In microseconds."""
    stamp: int = files.UNSETTLED


class Folder:
    """Reads the store's files. Make a new one for each pass, since it caches which folders exist and are empty."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folders: dict[str, bool] = {"": True}
        self._empty: set[str] = set()

    def stamps(self, folder: str = "") -> Iterator[tuple[str, int]]:
        """Yield the path and stamp of each file that is meant to travel.

        A folder that cannot be listed is left out, so confirm with `read` before taking a file for deleted.
        """
        with suppress(OSError), os.scandir(self._store.path(folder)) as entries:
            for entry in entries:
                path = folder + entry.name
                if entry.is_dir(follow_symlinks=False):
                    if protocol.may_hold_any(path):
                        yield from self.stamps(f"{path}/")
                elif protocol.is_meant(path):
                    with suppress(FileNotFoundError):
                        yield path, files.stamp(entry.stat(follow_symlinks=False))

    def read(self, path: str) -> Local | None:
        """Read a file. Returns None only if it is certainly absent. An error's message calls the file "it"."""
        try:
            folder = path.rpartition("/")[0]
            if not self._has_folder(folder) or folder in self._empty:
                return None
            info = os.lstat(self._store.path(path))
            data = files.read_bytes(self._store.path(path), protocol.most_bytes(path), info)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StorageError(f"It cannot be read: {error.strerror}. Check its permissions.") from None
        return Local(data, info.st_mtime_ns // 1000, files.settled_stamp(info))

    def _has_folder(self, folder: str) -> bool:
        if folder not in self._folders:
            mode = 0
            if self._has_folder(folder.rpartition("/")[0]):
                with suppress(FileNotFoundError):
                    mode = os.lstat(self._store.path(folder)).st_mode
            if mode and not stat.S_ISDIR(mode):
                raise InvalidInputError(f"{shown(folder)} is a link or a file, not a folder. Move it away.")
            if mode:
                with os.scandir(self._store.path(folder)) as entries:
                    if next(entries, None) is None:
                        self._empty.add(folder)
            self._folders[folder] = bool(mode)
        return self._folders[folder]


def hashes_of(data: bytes) -> set[str]:
    """The content's hash and, if it has CRLF line ends, the hash that it had before git converted them."""
    hashes = {protocol.digest(data)}
    if b"\r\n" in data:
        hashes.add(protocol.digest(data.replace(b"\r\n", b"\n")))
    return hashes
