"""Keep the index in step with the files, whoever changes them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from keepfs.errors import NotFoundError
from keepfs.index import database
from keepfs.index.scanner import TOPS, Scan, is_watched_folder
from keepfs.index.tables import Tables
from keepfs.store.store import Store

if TYPE_CHECKING:
    from keepfs.index.watcher import Watcher

Progress = Callable[[str, int, int | None], None]
"""Told what is being done, how much of it is done, and of how much if that is known."""

Depth = Literal["folders", "files", "everything"]
"""`folders` sees files come and go; `files` also sees edits in place, by slices in a large store."""

FULL_SCAN_FILES = 20_000
SLICE_FILES = 5_000
_BATCH_FILES = 2_000
_CALLS_BEFORE_WATCHING = 3  # a command makes fewer, and so never pays to start a watcher


class Freshness:
    def __init__(self, store: Store, tables: Tables, progress: Progress) -> None:
        self._store = store
        self._tables = tables
        self._progress = progress
        self._watcher: Watcher | None = None
        self._watched_folder: int | None = None
        self._calls = 0
        self.is_exact = False
        """Whether the last refresh saw every change, so that hits need no second look."""
        self.unreachable: dict[str, str] = {}

    def refresh(self, depth: Depth) -> None:
        folder = database.identity(self._store.folder)
        if folder is None:
            raise NotFoundError(f"{self._store.folder} is gone. Open the store again where it is now.")
        scan = Scan(self._store, self._tables.db)
        # Set aside until the changes it gave are indexed: after a failure they would be lost for good.
        watcher, self._watcher = self._watcher, None
        changes = watcher.drain() if watcher and folder == self._watched_folder else None
        if watcher and changes and depth != "everything":
            scan.check(changes[0])
            for name in {*filter(is_watched_folder, {*changes[1], *self.unreachable}), *changes[0].intersection(TOPS)}:
                scan.walk(name, every_file=True, visit=watcher.watch)
            self.is_exact = True
        else:
            watcher = self._restart(watcher, depth)
            self._watched_folder = folder
            self._scan(scan, depth, watcher)
        self._apply(scan)
        self.unreachable = scan.unreachable
        if watcher and not watcher.covers_everything:
            watcher.close()
        else:
            self._watcher = watcher

    def recheck(self, names: Iterable[str]) -> bool:
        """Look at these files now. True if any had changed."""
        scan = Scan(self._store, self._tables.db)
        scan.check(names)
        self._apply(scan)
        return bool(scan.stale)

    def _restart(self, watcher: Watcher | None, depth: Depth) -> Watcher | None:
        if watcher:
            watcher.close()
        self._calls += depth != "folders"
        if not watcher and (depth == "folders" or self._calls != _CALLS_BEFORE_WATCHING):
            return None
        from keepfs.index.watcher import Watcher

        return Watcher.start(self._store)

    def _scan(self, scan: Scan, depth: Depth, watcher: Watcher | None) -> None:
        self.is_exact = bool(watcher) or depth == "everything" or (depth == "files" and not self._is_large())
        is_round_over = depth == "files" and not self.is_exact and self._check_next_slice(scan)
        trust_own = not (self.is_exact or is_round_over)
        for top in TOPS:
            scan.walk(top, every_file=self.is_exact, trust_own=trust_own, visit=watcher.watch if watcher else None)

    def _is_large(self) -> bool:
        sql = "SELECT max(doc) > ?1 AND EXISTS (SELECT 1 FROM files LIMIT 1 OFFSET ?1) FROM files"
        return bool(self._tables.db.execute(sql, (FULL_SCAN_FILES,)).fetchone()[0])

    def _check_next_slice(self, scan: Scan) -> bool:
        """True when it was the last slice."""
        # In a file of its own, so that a reader never waits for the index's write lock.
        path, after = os.path.join(database.cache_folder(self._store.root), "slice"), 0
        with suppress(OSError, ValueError), open(path, "rb") as bookmark:
            after = int(bookmark.read(12))
        after = scan.check_slice(after, SLICE_FILES)
        with suppress(OSError), open(path, "wb") as bookmark:
            bookmark.write(b"%d" % after)
        return not after

    def _apply(self, scan: Scan) -> None:
        if scan.stale:
            self._load(sorted(scan.stale))
        if scan.folder_stamps or scan.gone_folders:
            # Last, so that an interrupted run leaves no folder marked as seen.
            with self._tables.writing() as writer:
                for name, stamp in scan.folder_stamps.items():
                    writer.mark_folder(name, stamp)
                for name in scan.gone_folders:
                    writer.drop_folder(name)

    def _load(self, names: list[str]) -> None:
        from keepfs.index.loader import load_some

        done = 0
        while done < len(names):
            with self._tables.writing() as writer:
                done += load_some(self._store, writer, names[done : done + _BATCH_FILES])
            self._progress("Indexing", done, len(names))

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
