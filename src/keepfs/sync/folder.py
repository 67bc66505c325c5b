"""The files that travel, as they are in this store. No link is ever followed."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from keepfs.errors import InvalidInputError, KeepfsError, StorageError
from keepfs.store import files, system
from keepfs.store.store import SCRATCH, Store, shown
from keepfs.sync import paths

_FILES_WORTH_ONE_SYNC = 32
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | files.BINARY


class Local(NamedTuple):
    data: bytes
    modified: int
    """In microseconds."""
    stamp: int = files.UNSETTLED


class Write(NamedTuple):
    file: Local | None
    """None deletes it."""
    was: bytes | None


class Folder:
    """For one look: it remembers which folders are there."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folders: dict[str, bool] = {"": True}

    def stamps(self, folder: str = "") -> Iterator[tuple[str, int]]:
        """Each file that is meant to travel. What cannot be listed is left out, so ask `read` before missing it."""
        with suppress(OSError), os.scandir(self._store.path(folder)) as entries:
            for entry in entries:
                path = folder + entry.name
                if entry.is_dir(follow_symlinks=False):
                    if paths.may_hold_any(path):
                        yield from self.stamps(f"{path}/")
                elif paths.is_meant(path):
                    with suppress(FileNotFoundError):
                        yield path, files.stamp(entry.stat(follow_symlinks=False))

    def read(self, path: str) -> Local | None:
        """None only if there is certainly no such file. Otherwise the error's message is about "it"."""
        try:
            if not self._has_folder(path.rpartition("/")[0]):
                return None
            info = os.lstat(self._store.path(path))
            data = files.read_bytes(self._store.path(path), paths.most_bytes(path), info)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StorageError(f"It cannot be read: {error.strerror}. Check its permissions.") from None
        return Local(data, info.st_mtime_ns // 1000, files.settled_stamp(info))

    def write(self, writes: Mapping[str, Write]) -> dict[str, str]:
        """In order, each whole, and all durable on return. Gives those that were left alone, with the reason."""
        store, left = self._store, {}
        prefix = store.path(f"{SCRATCH}/{os.urandom(6).hex()}")
        drafts = {path: f"{prefix}-{number}" for number, (path, write) in enumerate(writes.items()) if write.file}
        try:
            with files.explained("write to", shown("")):
                store.make_folder(SCRATCH)
                self._draft({drafts[path]: write.file for path, write in writes.items() if write.file})
                self._folders = {"": True}
                for path, write in writes.items():
                    try:
                        self._swap(path, drafts.get(path), write.was)
                        drafts.pop(path, None)
                    except KeepfsError as error:
                        left[path] = str(error)
                for folder in {path.rpartition("/")[0] for path in writes.keys() - left.keys()}:
                    system.sync_folder(store.path(folder))
        finally:
            for draft in drafts.values():
                with suppress(OSError):
                    os.remove(draft)
        for folder in {path.rpartition("/")[0] for path, write in writes.items() if not write.file}:
            store.prune(folder)
        return left

    def _draft(self, drafts: Mapping[str, Local]) -> None:
        latest = (time.time_ns() - files.TICK_NS) // 1000  # so that any edit changes the time
        for draft, file in drafts.items():
            descriptor, data = os.open(draft, _NEW_FILE, 0o666), file.data
            try:
                while data:
                    data = data[os.write(descriptor, data) :]
                moment = max(0, min(file.modified, latest)) * 1000
                os.utime(descriptor if os.utime in os.supports_fd else draft, ns=(moment, moment))
            finally:
                os.close(descriptor)
        if len(drafts) < _FILES_WORTH_ONE_SYNC or not system.sync_file_system(self._store.folder):
            for draft in drafts:
                files.sync_file(draft)

    def _swap(self, path: str, draft: str | None, was: bytes | None) -> None:
        if not self._has_folder(folder := path.rpartition("/")[0]):
            self._store.make_folder(folder)
            self._folders = {"": True}
        now = self.read(path)
        if (now.data if now else None) != was:
            raise StorageError("It was edited during the pull. Pull again.")
        if draft:
            os.replace(draft, self._store.path(path))
        else:
            os.remove(self._store.path(path))

    def _has_folder(self, folder: str) -> bool:
        if folder not in self._folders:
            mode = 0
            if self._has_folder(folder.rpartition("/")[0]):
                with suppress(FileNotFoundError):
                    mode = os.lstat(self._store.path(folder)).st_mode
            if mode and not stat.S_ISDIR(mode):
                raise InvalidInputError(f"{shown(folder)} is a link or a file, not a folder. Move it away.")
            self._folders[folder] = bool(mode)
        return self._folders[folder]


def hashes_of(data: bytes) -> set[str]:
    """Its own, and the one that it had before git gave it other line ends."""
    return {paths.digest(data), paths.digest(data.replace(b"\r\n", b"\n"))} if b"\r\n" in data else {paths.digest(data)}
