"""The index as the rest of keepfs uses it: always fresh, and repaired without being asked."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from keepfs.errors import NotFoundError, StorageError
from keepfs.index import database
from keepfs.index.catalog import Catalog
from keepfs.index.freshness import Depth, Freshness, Progress
from keepfs.index.tables import Tables
from keepfs.model.patience import works_ahead
from keepfs.model.record import Event, Record
from keepfs.store.store import Store
from keepfs.system import files
from keepfs.system.lock import WAIT_SECONDS, is_busy

if TYPE_CHECKING:
    from keepfs.index.caches import CodeCache, EvidenceCache

T = TypeVar("T")

# A child process must neither use nor close its parent's connections. This list keeps them from being collected.
_inherited: list[object] = []


class Index:
    """Not thread-safe: `Memory` lets one thread in at a time."""

    def __init__(
        self, store: Store, warn: Callable[[str], None], progress: Progress, *, watch_at_once: bool = False
    ) -> None:
        """`watch_at_once` is for a process that knows it will stay."""
        self._watch_at_once = watch_at_once
        self._store = store
        self._warn = warn
        self._progress = progress
        self.path = database.index_path(store.root)
        self._open: tuple[Tables, Freshness] | None = None
        self._opened_by = 0  # the process's id
        self._opened_file: int | None = None  # the file's `identity`
        self._in_memory = False
        self._code: CodeCache | None = None
        self._evidence: EvidenceCache | None = None

    def code(self) -> CodeCache:
        """The cache of the project's code. Call this within `read`."""
        from keepfs.index.caches import CodeCache

        self._code = self._code or CodeCache(self._store.root)
        return self._code

    def evidence(self) -> EvidenceCache:
        """The cache of evidence and verdicts. Call this within `read`."""
        from keepfs.index.caches import EvidenceCache

        self._evidence = self._evidence or EvidenceCache(self._store.root)
        self._evidence.reopen_if_deleted()
        return self._evidence

    def read(self, job: Callable[[Catalog], T], depth: Depth | None = "files") -> T:
        """Run `job` on a consistent view, after catching up with the files. It may be run more than once."""

        def attempt(tables: Tables, freshness: Freshness, is_new: bool) -> T:
            if depth or is_new:
                freshness.refresh(depth or "folders")
            with tables.reading() as catalog:
                return job(catalog)

        return self._repairing(attempt)

    def changed(self, names: Iterable[str]) -> bool:
        """Whether any of these files had changed without the last `read` noticing. If so, it is indexed now."""
        names = list(names)
        return self._repairing(lambda _, freshness, is_new: not freshness.is_exact and freshness.recheck(names))

    def has_news(self) -> bool:
        """Whether a watcher has seen a change that is not indexed yet."""
        return bool(self._open and self._open[1].has_news())

    def purges(self) -> object:
        """A value that changes when a purge is indexed. None if the index is not open."""
        with suppress(sqlite3.Error):
            if self._open:
                return self._open[0].db.execute("SELECT count(*) FROM events WHERE action = 'purged'").fetchone()
        return None

    def unreachable(self) -> Mapping[str, str]:
        """The folders and files that the last scan could not enter or name, each with the reason."""
        return self._open[1].unreachable if self._open else {}

    def write(self, contents: Mapping[str, tuple[bytes, Record | Event]]) -> None:
        """Add new files to the store, whose lock the caller holds, and index them without reading them back."""
        from keepfs.index.writer import Reading

        folder_stamps = self._store.add({name: data for name, (data, _) in contents.items()})

        def attempt(tables: Tables, _: Freshness, is_new: bool) -> None:
            readings = [
                Reading(name=name, stamp=files.settled_stamp(self._stat(name)), sha=files.sha256(data), content=content)
                for name, (data, content) in contents.items()
            ]
            with tables.writing() as writer:
                writer.add([reading for reading in readings if not writer.known(reading.name)])
                for folder, (before, after) in folder_stamps.items():
                    writer.advance_folder(folder, before, after)

        # The files are safe, and the next scan finds them if this fails.
        with suppress(StorageError, OSError):
            self._repairing(attempt)

    def mark_followed(self, purges: Sequence[Event]) -> None:
        """Take these purges, and earlier ones of the same memories, off the catalog's `arrivals`."""

        def attempt(tables: Tables, _: Freshness, is_new: bool) -> None:
            with tables.writing() as writer:
                writer.mark_followed(purges)

        self._repairing(attempt)

    def rebuild(self) -> None:
        """Delete the index, and read every file into a new one."""
        self.close()
        with suppress(OSError, StorageError):
            database.discard(self._store.root, database.identity(self.path))
        self.read(lambda _: None, "everything")

    def _stat(self, name: str) -> os.stat_result:
        return os.lstat(self._store.path(name))

    def _repairing(self, attempt: Callable[[Tables, Freshness, bool], T]) -> T:
        """Run `attempt` on the index as it is, then if that fails on a new index, then on one in memory."""
        database.check_sqlite()
        for failures in range(3):
            try:
                is_new = self._connect()
                assert self._open
                return attempt(*self._open, is_new)
            except (sqlite3.DatabaseError, _NoCacheError) as error:
                if isinstance(error, sqlite3.Error) and is_busy(error):
                    raise StorageError(f"Another process has held {self.path} for {WAIT_SECONDS} s. Retry.") from error
                if self._in_memory:
                    raise StorageError(f"Cannot index the store: {error}. SQLite needs FTS5 and JSON.") from error
                self.close()
                with suppress(OSError, StorageError):
                    database.discard(self._store.root, self._opened_file)
                if failures:
                    self._in_memory = True
                    self._warn(
                        f"Cannot keep an index at {self.path} ({error}), so every start reads all the files. "
                        "Free some space, or point XDG_CACHE_HOME at a writable folder."
                    )
        raise AssertionError("the third attempt is in memory, and returns or raises")

    def _connect(self) -> bool:
        """Open the index if it is not open, or is no longer the file on disk. Returns whether it was opened now."""
        pid = os.getpid()
        identity = None if self._in_memory else database.identity(self.path)
        if self._open and (pid, identity) == (self._opened_by, self._opened_file):
            return False
        self.close()
        if identity is None and not self._in_memory and works_ahead.get():
            raise NotFoundError(f"{self.path} is gone. The next command makes it anew.")
        self._opened_by = pid
        self._opened_file = identity
        try:
            db = database.open_in_memory() if self._in_memory else database.open_on_disk(self._store.root)
        except (OSError, StorageError) as error:
            raise _NoCacheError(getattr(error, "strerror", None) or "it cannot be locked") from error
        if not self._in_memory and identity is None:  # it was created just now
            self._opened_file = database.identity(self.path)
        tables = Tables(self._store, db)
        self._open = (tables, Freshness(self._store, tables, self._progress, watch_at_once=self._watch_at_once))
        return True

    def close(self) -> None:
        opened: list[Any] = list(self._open or ())
        opened += filter(None, (self._code, self._evidence))
        self._open = self._code = self._evidence = None
        if opened and self._opened_by != os.getpid():
            _inherited.append(opened)
        else:
            for part in opened:
                part.close()


class _NoCacheError(Exception):
    """The cache folder cannot be written."""
