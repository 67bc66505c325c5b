"""Put a pull's files in place. Each is drafted and made durable first, so it appears whole or not at all.

This is `files.replacing` for many files at once: they share one flush of the disk, and a new folder takes one rename.
"""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from keepfs.errors import KeepfsError, StorageError
from keepfs.store.store import EVENTS, SYNC_DRAFTS, Store, shown
from keepfs.sync.folder import Folder, Local
from keepfs.system import files, machine

_MANY_FILES = 32
"""From this many files on, flushing the whole disk or renaming a whole folder is worth trying."""
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | files.BINARY
_BY_DESCRIPTOR = os.utime in os.supports_fd


class Write(NamedTuple):
    file: Local | None
    """The new contents, or None to delete the file."""
    was: bytes | None
    """The contents that the pull saw, or None if there was no file. The write is skipped if they have changed."""


class Writer:
    """Use it with the sync's lock held, and `close` it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folders: dict[str, str] = {}
        """Maps each folder of the store to the folder that holds its drafts."""
        self._drafted: dict[str, Local] = {}
        self.close()  # removes the drafts of a pull that was killed

    def draft(self, path: str, file: Local) -> None:
        """Write a file's draft. This can be done early, for a file that will probably be needed."""
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            drafts = f"{SYNC_DRAFTS}/{len(self._folders)}"
            self._store.make_folder(drafts)
            self._folders[folder] = self._store.path(drafts)
        place = f"{self._folders[folder]}/{name}"
        data = file.data
        moment = min(file.modified * 1000, time.time_ns() - files.TICK_NS)  # so that any edit changes the time
        descriptor = os.open(place, _NEW_FILE, 0o666)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
            os.utime(descriptor if _BY_DESCRIPTOR else place, ns=(moment, moment))
        finally:
            os.close(descriptor)
        self._drafted[path] = file

    def start_flushing(self) -> None:
        """Flush the drafts in the background while the pull is decided. `write` does not rely on this."""
        if len(self._drafted) >= _MANY_FILES:
            threading.Thread(target=machine.sync_file_system, args=(self._store.folder,), daemon=True).start()

    def write(self, writes: Mapping[str, Write]) -> dict[str, str]:
        """Apply the writes durably. Returns the paths that were left out, each with the reason.

        The caller holds the store's lock.
        """
        store = self._store
        left: dict[str, str] = {}
        by_folder: dict[str, dict[str, Write]] = {}
        for path, write in writes.items():
            folder, _, name = path.rpartition("/")
            by_folder.setdefault(folder, {})[name] = write
        with files.explained("write to", shown("")):
            self._complete({path: write.file for path, write in writes.items() if write.file})
            # Events go first, so that no memory is without its events if this is cut off.
            for folder in sorted(by_folder, key=lambda folder: (not folder.startswith(EVENTS), folder)):
                left |= _put(store, folder, self._folders.get(folder, ""), by_folder[folder])
        self.close()
        for folder in {path.rpartition("/")[0] for path, write in writes.items() if not write.file}:
            store.prune(folder)
        return left

    def close(self) -> None:
        """Remove all drafts."""
        self._folders = {}
        self._drafted = {}
        drafts = self._store.path(SYNC_DRAFTS)
        if os.path.lexists(drafts):
            shutil.rmtree(drafts, ignore_errors=True)

    def _complete(self, wanted: Mapping[str, Local]) -> None:
        """Make sure that exactly these files are drafted, and durably. A purge may have removed some early drafts."""
        ready = set()
        for folder, drafts in self._folders.items():
            for name in os.listdir(drafts):
                path = f"{folder}/{name}".lstrip("/")
                if path in wanted and wanted[path] == self._drafted.get(path):
                    ready.add(path)
                else:
                    os.remove(f"{drafts}/{name}")
        for path in wanted.keys() - ready:
            self.draft(path, wanted[path])
        if len(wanted) < _MANY_FILES or not machine.sync_file_system(self._store.folder):
            for folder, _, name in (path.rpartition("/") for path in wanted):
                files.sync_file(f"{self._folders[folder]}/{name}")


def _put(store: Store, folder: str, drafts: str, writes: Mapping[str, Write]) -> dict[str, str]:
    """Apply one folder's writes, given by name. Returns the paths that were left out, each with the reason."""
    prefix = f"{folder}/" if folder else ""
    left = {}
    try:
        if folder:
            store.make_folder(folder)
    except KeepfsError as error:
        return {prefix + name: str(error) for name in writes}
    if len(writes) >= _MANY_FILES and all(write.was is None for write in writes.values()):
        with suppress(OSError):  # one rename does it, if the folder is empty
            os.chmod(drafts, os.stat(store.path(folder)).st_mode)
            machine.sync_folder(drafts)
            os.rename(drafts, store.path(folder))
        if not os.path.lexists(drafts):
            machine.sync_folder(os.path.dirname(store.path(folder)))
            return {}
    here = Folder(store)
    # New files come first, since one may be the conflict copy of a file that is about to be replaced.
    for name in sorted(writes, key=lambda name: writes[name].was is not None):
        path = prefix + name
        file, was = writes[name]
        try:
            now = here.read(path)
            if (now.data if now else None) != was:
                raise StorageError("It was edited during the pull. Pull again.")
        except KeepfsError as error:
            left[path] = str(error)
            continue
        if file:
            os.replace(f"{drafts}/{name}", store.path(path))
        else:
            os.remove(store.path(path))
    machine.sync_folder(store.path(folder))
    return left
