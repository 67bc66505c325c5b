"""Put a pull's files in place. Each is drafted and made durable first, so it appears whole or not at all."""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from keepfs.errors import KeepfsError, StorageError
from keepfs.store import files, system
from keepfs.store.store import EVENTS, SYNC_DRAFTS, Store, shown
from keepfs.sync.folder import Folder, Local

_MANY_FILES = 32
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | files.BINARY
_BY_DESCRIPTOR = os.utime in os.supports_fd


class Write(NamedTuple):
    file: Local | None
    """None deletes it."""
    was: bytes | None


class Writer:
    """Use it with the sync's lock held, and `close` it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folders: dict[str, str] = {}
        """For each folder of the store, that of its drafts."""
        self._drafted: dict[str, Local] = {}
        self.close()  # of a pull that was killed

    def draft(self, path: str, file: Local) -> None:
        """A file that will probably be written can be drafted early, while more are on their way."""
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            self._store.make_folder(drafts := f"{SYNC_DRAFTS}/{len(self._folders)}")
            self._folders[folder] = self._store.path(drafts)
        place, data = f"{self._folders[folder]}/{name}", file.data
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
        """So that the disk works while the pull is decided. `write` does not rely on it."""
        if len(self._drafted) >= _MANY_FILES:
            threading.Thread(target=system.sync_file_system, args=(self._store.folder,), daemon=True).start()

    def write(self, writes: Mapping[str, Write]) -> dict[str, str]:
        """With the store's lock held. All are durable on return, but for those it gives, each with the reason."""
        store, left, by_folder = self._store, dict[str, str](), dict[str, dict[str, Write]]()
        for path, write in writes.items():
            folder, _, name = path.rpartition("/")
            by_folder.setdefault(folder, {})[name] = write
        with files.explained("write to", shown("")):
            self._complete({path: write.file for path, write in writes.items() if write.file})
            # Wherever this is cut off, no memory is without its events.
            for folder in sorted(by_folder, key=lambda folder: (not folder.startswith(EVENTS), folder)):
                left |= _put(store, folder, self._folders.get(folder, ""), by_folder[folder])
        self.close()
        for folder in {path.rpartition("/")[0] for path, write in writes.items() if not write.file}:
            store.prune(folder)
        return left

    def close(self) -> None:
        self._folders, self._drafted = {}, {}
        if os.path.lexists(drafts := self._store.path(SYNC_DRAFTS)):
            shutil.rmtree(drafts, ignore_errors=True)

    def _complete(self, wanted: Mapping[str, Local]) -> None:
        """Exactly these are drafted, and durably. A purge may have removed some of the early ones."""
        ready = set()
        for folder, drafts in self._folders.items():
            for name in os.listdir(drafts):
                if (path := f"{folder}/{name}".lstrip("/")) in wanted and wanted[path] == self._drafted.get(path):
                    ready.add(path)
                else:
                    os.remove(f"{drafts}/{name}")
        for path in wanted.keys() - ready:
            self.draft(path, wanted[path])
        if len(wanted) < _MANY_FILES or not system.sync_file_system(self._store.folder):
            for folder, _, name in (path.rpartition("/") for path in wanted):
                files.sync_file(f"{self._folders[folder]}/{name}")


def _put(store: Store, folder: str, drafts: str, writes: Mapping[str, Write]) -> dict[str, str]:
    prefix, left = f"{folder}/" if folder else "", {}
    try:
        if folder:
            store.make_folder(folder)
    except KeepfsError as error:
        return {prefix + name: str(error) for name in writes}
    if len(writes) >= _MANY_FILES and all(write.was is None for write in writes.values()):
        with suppress(OSError):  # one rename does it, if the folder is empty
            os.chmod(drafts, os.stat(store.path(folder)).st_mode)
            system.sync_folder(drafts)
            os.rename(drafts, store.path(folder))
        if not os.path.lexists(drafts):
            system.sync_folder(os.path.dirname(store.path(folder)))
            return {}
    here = Folder(store)
    # What is new comes first: it may be the conflict copy of a file that is about to be replaced.
    for name in sorted(writes, key=lambda name: writes[name].was is not None):
        try:
            now, (file, was) = here.read(path := prefix + name), writes[name]
            if (now.data if now else None) != was:
                raise StorageError("It was edited during the pull. Pull again.")
        except KeepfsError as error:
            left[prefix + name] = str(error)
            continue
        if file:
            os.replace(f"{drafts}/{name}", store.path(path))
        else:
            os.remove(store.path(path))
    system.sync_folder(store.path(folder))
    return left
