"""Change notifications, which spare a long-lived process from looking at every file on every call.

Linux queues them before the changing call returns, so draining the queue misses nothing. That holds only for
local disks. Elsewhere there is no watcher, and each refresh scans the store.
"""

from __future__ import annotations

from keepfs.store.store import EVENTS, MEMORY, Store
from keepfs.system import machine


class Watcher:
    def __init__(self, store: Store) -> None:
        from inotify_simple import INotify, flags

        self._store = store
        self._queue = INotify(nonblocking=True)
        self._folders: dict[int, str] = {}
        self._is_folder = int(flags.ISDIR)
        self._moved_away = int(flags.MOVED_FROM)
        self._touched = int(flags.ATTRIB)
        self._lost_track = int(flags.Q_OVERFLOW | flags.UNMOUNT)
        self._changes = int(flags.MODIFY | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_TO)
        self.covers_everything = True
        """False once a folder could not be watched."""
        self._elsewhere: dict[str, int | None] = dict.fromkeys(store.routed_below(MEMORY) + store.routed_below(EVENTS))
        """The watch on each folder that is outside `.keepfs/`. No watched folder reports that these come or go."""
        bases = {store.route(name).base for name in self._elsewhere}
        self._remote = {base for base in bases if not machine.is_local_linux_disk(base)}
        self.watch("")

    @classmethod
    def start(cls, store: Store) -> Watcher | None:
        """A watcher of the store's own folder, or None where there can be none. `watch` adds the folders inside."""
        try:
            return cls(store) if machine.is_local_linux_disk(store.folder) and not store.is_split else None
        except (ImportError, OSError):  # such as the user's limit on watchers
            return None

    def watch(self, folder: str) -> None:
        watch = self._add(folder)
        if folder in self._elsewhere:
            self._elsewhere[folder] = watch

    def _add(self, folder: str) -> int | None:
        """The number of a folder's watch, which stays the same as long as the folder does. None if it has none."""
        try:
            watch: int = self._queue.add_watch(self._store.path(folder), self._changes | self._moved_away)
        except FileNotFoundError:
            return None
        except OSError:
            self.covers_everything = False
            return None
        self._folders[watch] = folder
        return watch

    def has_news(self) -> bool:
        import select

        waiting = select.poll()
        waiting.register(self._queue, select.POLLIN)
        return bool(waiting.poll(0))

    def drain(self) -> tuple[set[str], set[str]] | None:
        """The files and the folders that changed since the last call. None if the watcher lost track."""
        changed_files: set[str] = set()
        changed_folders = {
            name
            for name, watch in self._elsewhere.items()
            if self._store.route(name).base in self._remote or self._add(name) != watch
        }
        while events := self._queue.read(timeout=0):
            for event in events:
                is_folder = event.mask & self._is_folder
                if event.mask & self._lost_track or (is_folder and event.mask & self._moved_away):
                    return None
                if event.name and (folder := self._folders.get(event.wd)) is not None:
                    # Our own writes touch their folder's times, which must not cost a scan of it.
                    if is_folder and event.mask & self._touched:
                        continue
                    changed = changed_folders if is_folder else changed_files
                    changed.add(f"{folder}/{event.name}".lstrip("/"))
        return changed_files, changed_folders

    def close(self) -> None:
        self._queue.close()
