"""A project as a store on this server's own disk. It is only a cache, which is thrown away whenever in doubt."""

from __future__ import annotations

import os
import secrets
import shutil
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from keepfs.index.database import cache_folder
from keepfs.server.teams.contents import Contents
from keepfs.server.teams.records import Project
from keepfs.server.teams.replicas import Entry, Page, Replicas
from keepfs.store import files
from keepfs.store.store import AUDIT, EVENTS, LOCAL, MEMORY, Store
from keepfs.store.workspaces import SESSIONS
from keepfs.sync import paths
from keepfs.sync.purges import purge_in

_KEPT = (EVENTS, MEMORY, AUDIT, SESSIONS, f"{LOCAL}/marks")
_SESSION_SECONDS = 30 * 86400
_TRAIL_BYTES = 16 * 1024  # each write stores its audit file anew, so another is begun


class _Held(NamedTuple):
    hash: str
    modified: int
    stamp: int


class Copy:
    """Use it with `lock` held."""

    def __init__(self, folder: str, project: Project, replicas: Replicas, contents: Contents) -> None:
        self.lock = threading.Lock()
        self.used = time.monotonic()
        self.purged = 0
        """The project's latest purge, when it was last looked at."""
        self.store = Store(os.path.join(folder, secrets.token_hex(8), project.name.partition("/")[2]))
        self._project = project.id
        self._replicas = replicas
        self._contents = contents
        self._cursor = ""
        self._files: dict[str, _Held] = {}
        self._paths: dict[str, str] = {}

    def catch_up(self) -> None:
        self.used = time.monotonic()
        if self._cursor and not os.path.isdir(self.store.folder):  # something cleans the temporary folder
            self.wipe()
        while True:
            page = self._replicas.changes(self._project, self._cursor, hosted=True)
            if self._cursor and (page.reset or page.purged != self.purged):
                self.wipe()
                continue
            self._take(page)
            if not page.more:
                return

    def save(self, *, alone: bool, purge: bool = False) -> None:
        """Commit what was written here. With `alone`, it is a ConflictError if anything else was meanwhile."""
        self._end_old_sessions()
        changed, gone = self._differences()
        written = {path: self.store.read(path, paths.TRAIL_BYTES) or b"" for path in changed}
        hashes = {path: paths.digest(data) for path, data in written.items()}
        entries = [Entry(path, hashes[path], changed[path].st_mtime_ns // 1000) for path in changed]
        if not entries and not gone:
            return
        purge = purge or any(purge_in(path, data) for path, data in written.items() if path not in self._files)
        following = self._replicas.commit(
            self._project,
            self._cursor,
            entries,
            [*map(paths.key_of, gone)],
            along={hashes[path]: data for path, data in written.items()},
            purge=purge,
            hosted=True,
            alone=alone,
        )
        self._cursor = following or self._cursor
        for path in gone:
            del self._files[path], self._paths[paths.key_of(path)]
        for entry in entries:
            self._note(entry.path, entry.hash, entry.modified)
        if any(paths.is_trail(path) and len(data) > _TRAIL_BYTES for path, data in written.items()):
            self.store.remove(f"{LOCAL}/clone-id")
        shutil.rmtree(self.store.path(f"{LOCAL}/{AUDIT}"), ignore_errors=True)

    def undo(self) -> None:
        """Take back what was written here and not committed."""
        changed, gone = self._differences()
        for path in changed.keys() - self._files.keys():
            os.remove(self.store.path(path))
        earlier = {path: self._files[path] for path in (*changed, *gone) if path in self._files}
        places = self._contents.places(self._project, [held.hash for held in earlier.values()])
        found = self._contents.read(self._project, places.values())
        if any(held.hash not in found for held in earlier.values()):
            self.wipe()
            return
        for path, held in earlier.items():
            self._put(path, found[held.hash], held.hash, held.modified)

    def wipe(self) -> None:
        self._cursor, self._files, self._paths = "", {}, {}
        for folder in (os.path.dirname(self.store.root), cache_folder(self.store.root)):
            shutil.rmtree(folder, ignore_errors=True)

    def path_of(self, key: str) -> str | None:
        return self._paths.get(key)

    def _take(self, page: Page) -> None:
        os.makedirs(self.store.folder, exist_ok=True)
        for file in page.files:
            if not file.hash and (path := self._paths.pop(file.key, None)):
                del self._files[path]
                self.store.remove(path)
                self.store.prune(path.rpartition("/")[0])
        for file in page.files:
            if file.path and file.hash and (file.path not in self._files or self._files[file.path].hash != file.hash):
                with suppress(
                    FileExistsError, IsADirectoryError, NotADirectoryError
                ):  # a file and a folder of one name
                    self._put(file.path, page.contents[file.hash], file.hash, file.modified)
        self._cursor, self.purged = page.cursor, page.purged

    def _put(self, path: str, data: bytes, hash: str, modified: int) -> None:
        os.makedirs(os.path.dirname(place := self.store.path(path)), exist_ok=True)
        with suppress(FileNotFoundError):  # the index of a large store sees a new file at once, but not an edit
            os.remove(place)
        with open(place, "xb") as file:
            file.write(data)
        self._note(path, hash, modified)

    def _note(self, path: str, hash: str, modified: int) -> None:
        """Dated before now, so that any later write changes its stamp."""
        moment = min(modified * 1000, time.time_ns() - files.TICK_NS)
        os.utime(place := self.store.path(path), ns=(moment, moment))
        self._files[path], self._paths[paths.key_of(path)] = _Held(hash, modified, files.stamp(os.lstat(place))), path

    def _differences(self) -> tuple[dict[str, os.stat_result], set[str]]:
        at_the_top = [name for name in os.listdir(self.store.folder) if paths.is_meant(name)]
        below = (name for top in _KEPT for name in self.store.walk(top) if "/." not in name)
        found = {path: os.lstat(self.store.path(path)) for path in (*at_the_top, *below)}
        changed = {
            p: info for p, info in found.items() if p not in self._files or self._files[p].stamp != files.stamp(info)
        }
        return changed, self._files.keys() - found.keys()

    def _end_old_sessions(self) -> None:
        """Nobody else can delete them, and they count against the quota."""
        latest: dict[str, float] = {}
        for path in self.store.walk(SESSIONS):
            session = "/".join(path.split("/")[:3])
            latest[session] = max(latest.get(session, 0), os.path.getmtime(self.store.path(path)))
        for session, used in latest.items():
            if used < time.time() - _SESSION_SECONDS:
                shutil.rmtree(self.store.path(session))
