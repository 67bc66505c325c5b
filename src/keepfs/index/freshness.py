"""Keep the index in step with the files, whoever changes them, with as few looks at the disk as will do."""

from __future__ import annotations

import os
import sqlite3
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from keepfs.errors import NotFoundError
from keepfs.index import database
from keepfs.index.tables import Tables
from keepfs.store.store import EVENTS, MEMORY, Store
from keepfs.system import files, machine

if TYPE_CHECKING:
    from keepfs.index.watcher import Watcher

Progress = Callable[[str, int, int | None], None]
"""Called with what is being done, how much of it is done, and the total if that is known."""

Depth = Literal["folders", "files", "everything"]
"""How hard a refresh looks. `folders` sees files come and go. `files` also sees edits in place. `everything` does
not even take a watcher's word."""

_BATCH_FILES = 2_000
_CALLS_BEFORE_WATCHING = 3  # a command makes fewer, and so never pays to start a watcher
_TOPS = (MEMORY, EVENTS)
_SUFFIXES = {MEMORY: (".md", ".markdown"), EVENTS: (".json",)}
_MODULUS = 2**40 - 87  # a prime, small enough that SQLite can add up millions of stamps below it
# Windows has no handles on folders. Elsewhere they spare the kernel a walk down the path for each file.
_BY_HANDLE = os.scandir in os.supports_fd


class Freshness:
    def __init__(self, store: Store, tables: Tables, progress: Progress, *, watch_at_once: bool) -> None:
        self._watch_at_once = watch_at_once
        self._store = store
        self._tables = tables
        self._progress = progress
        self._watcher: Watcher | None = None
        self._watched: object = None
        self._calls = 0
        self.is_exact = False
        """Whether the last refresh saw every change, so that the files behind an answer need no second look."""
        self.unreachable: dict[str, str] = {}
        """The folders and files that the last refresh could not enter or name, each with the reason."""

    def refresh(self, depth: Depth) -> None:
        """Index what has changed. A watcher says what that is, or else the store is scanned to this depth."""
        folder = database.identity(self._store.folder)
        if folder is None and not self._store.exists():
            raise NotFoundError(f"{self._store.folder} is gone. Open the store again where it is now.")
        scan = _Scan(self._store, self._tables.db)
        # The watcher reports each change once. If indexing fails it stays dropped, so that the next refresh scans.
        watcher, self._watcher = self._watcher, None
        layout = (folder, self._store.routes, self._store.is_split)
        changes = watcher.drain() if watcher and layout == self._watched else None
        if watcher and changes and depth != "everything":
            changed_files, changed_folders = changes
            scan.check(changed_files)
            to_walk = set(filter(_is_watched_folder, {*changed_folders, *self.unreachable}))
            for name in to_walk | changed_files.intersection(_TOPS):  # a top folder may have become a link or a file
                scan.walk(name, every_file=True, visit=watcher.watch)
            self.is_exact = True
        else:
            watcher = self._restart(watcher, depth)
            self._watched = layout
            self._scan(scan, depth, watcher)
        self._apply(scan)
        self.unreachable = scan.unreachable
        if watcher and not watcher.covers_everything:
            watcher.close()
        else:
            self._watcher = watcher

    def has_news(self) -> bool:
        return bool(self._watcher and self._watcher.has_news())

    def recheck(self, names: Iterable[str]) -> bool:
        """Bring these files up to date in the index. Returns whether any had changed."""
        scan = _Scan(self._store, self._tables.db)
        scan.check(names)
        self._apply(scan)
        return bool(scan.stale)

    def _restart(self, watcher: Watcher | None, depth: Depth) -> Watcher | None:
        """A new watcher, in place of one that lost track or once this process has read the store often enough."""
        if depth != "folders":
            self._calls += 1
        if watcher:
            watcher.close()
        elif self._watch_at_once:
            self._watch_at_once = False  # if there can be no watcher, it is not tried at every call
        elif depth == "folders" or self._calls != _CALLS_BEFORE_WATCHING:
            return None
        from keepfs.index.watcher import Watcher

        return Watcher.start(self._store)

    def _scan(self, scan: _Scan, depth: Depth, watcher: Watcher | None) -> None:
        self.is_exact = bool(watcher) or depth != "folders"
        for top in _TOPS:
            scan.walk(top, every_file=self.is_exact, visit=watcher.watch if watcher else None)

    def _apply(self, scan: _Scan) -> None:
        """Write a scan's findings to the index."""
        if scan.stale:
            self._load(sorted(scan.stale))
        if scan.folder_stamps or scan.gone_folders:
            # Folders come last, so that an interrupted run leaves no folder marked as seen.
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


class _Scan:
    """One comparison of the disk with the index. `stale` collects the files that are new, changed or gone."""

    def __init__(self, store: Store, db: sqlite3.Connection) -> None:
        self._store = store
        self._db = db
        self.stale: set[str] = set()
        self.folder_stamps: dict[str, int] = {}
        self.gone_folders: set[str] = set()
        self.unreachable: dict[str, str] = {}

    def walk(self, top: str, *, every_file: bool, visit: Callable[[str], None] | None = None) -> None:
        """Look through a tree. Without `every_file`, skip the files of a folder whose own stamp is unchanged.

        A folder's stamp from after our own write is stored negated, because someone else's file may have arrived in
        the same instant. With `every_file` it is not believed. `visit` is called with each folder.
        """
        rows = self._db.execute(
            "SELECT name, stamp FROM folders WHERE name = ?1 OR name BETWEEN ?1 || '/' AND ?1 || '/\U0010ffff'", (top,)
        )
        is_unseen = self._store.is_unseen
        known = {name: stamp for name, stamp in rows if not is_unseen(name)}
        children: dict[str, list[str]] = {}
        for folder in known:
            children.setdefault(folder.rpartition("/")[0], []).append(folder)
        elsewhere = self._store.routed_below(top)
        waiting = [top, *elsewhere]
        while waiting:
            if is_unseen(folder := waiting.pop()):
                continue
            if visit:
                visit(folder)
            try:
                info = os.lstat(self._store.path(folder))
                if not stat.S_ISDIR(info.st_mode):
                    if stat.S_ISLNK(info.st_mode) and folder in _TOPS:
                        self.unreachable[folder] = files.NOT_FOLLOWED
                    continue
                is_split = len(self._store.places(folder)) > 1
                stamp = files.UNSETTLED if is_split else files.settled_stamp(info)
                if not is_split and self._is_unchanged(folder, known.get(folder), files.stamp(info), every_file):
                    stamp = known[folder]
                    subfolders = children.get(folder, [])
                else:
                    subfolders = self._list(folder)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                self.unreachable[folder] = f"It cannot be read: {error.strerror}. Check its permissions."
                continue
            waiting += [name for name in subfolders if name not in elsewhere]
            if known.pop(folder, None) != stamp:
                self.folder_stamps[folder] = stamp
        for folder in known:
            self.gone_folders.add(folder)
            self.stale.update(f"{folder}/{name}" for name in self._indexed(folder))

    def _is_unchanged(self, folder: str, known: int | None, stamp: int, every_file: bool) -> bool:
        """Whether a folder need not be listed, given its stamp in the index and its stamp now."""
        if known != stamp and (every_file or known != -stamp):
            return False
        return not every_file or (self._is_local and self._has_same_files(folder))

    def _has_same_files(self, folder: str) -> bool:
        """Whether a folder's indexed files are all unchanged.

        This is the usual case, so it is made quick: the sum of their stamps is compared, with no listing and no row
        for each file.
        """
        sql = f"SELECT group_concat(name, '/'), sum(stamp % {_MODULUS}) FROM files WHERE folder = ?"
        names, indexed = self._db.execute(sql, (folder,)).fetchone()
        if not names:
            return False
        handle = os.open(self._store.path(folder), os.O_RDONLY)
        stamp, lstat = files.stamp, os.lstat  # looked up once, since this loop is much of a command's time
        try:
            found = sum([stamp(lstat(name, dir_fd=handle)) for name in names.encode().split(b"/")])
        except OSError:
            return False
        finally:
            os.close(handle)
        return bool((found - indexed) % _MODULUS == 0)

    @cached_property
    def _is_local(self) -> bool:
        """Whether the store is on a local Linux disk. Only there does adding a file always change its folder's time."""
        return machine.is_local_linux_disk(self._store.folder)

    def check(self, names: Iterable[str]) -> None:
        """Look at these files alone."""
        for name in names:
            folder, _, file = name.rpartition("/")
            if _is_utf8(name):
                sql = "SELECT stamp FROM files WHERE folder = ? AND name = ?"
                row = self._db.execute(sql, (folder, file)).fetchone()
                self._compare(name, row[0] if row else None)

    def _compare(self, name: str, indexed: int | None) -> None:
        if self._store.is_unseen(name):
            return
        try:
            info = os.lstat(self._store.path(name))
        except OSError:
            if indexed is not None:
                self.stale.add(name)
            return
        if files.stamp(info) != indexed and is_wanted(name, stat.S_ISLNK(info.st_mode)):
            self.stale.add(name)

    def _indexed(self, folder: str) -> dict[str, int]:
        return dict(self._db.execute("SELECT name, stamp FROM files WHERE folder = ?", (folder,)))

    def _list(self, folder: str) -> list[str]:
        """Compare a folder's files with the index, and return its subfolders."""
        indexed = self._indexed(folder)
        found = [name for place in self._store.places(folder) for name in self._list_in(place, folder, indexed)]
        self.stale.update(f"{folder}/{name}" for name in indexed)
        return list(dict.fromkeys(found))

    def _list_in(self, place: str, folder: str, indexed: dict[str, int]) -> list[str]:
        """As `_list`, for one folder on disk. The files that it has are taken out of `indexed`."""
        subfolders = []
        handle = os.open(place, os.O_RDONLY) if _BY_HANDLE else place
        try:
            with os.scandir(handle) as entries:
                for entry in entries:
                    try:
                        if files.stamp(entry.stat(follow_symlinks=False)) == indexed.pop(entry.name, None):
                            continue
                    except FileNotFoundError:
                        pass
                    name = f"{folder}/{entry.name}"
                    if not _is_utf8(name):
                        self.unreachable[ascii(name)[1:-1]] = "Its name is not UTF-8. Rename it."
                    elif entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                        subfolders.append(name)
                    elif is_wanted(name, entry.is_symlink()):
                        self.stale.add(name)
        finally:
            if isinstance(handle, int):
                os.close(handle)
        return subfolders


def _is_watched_folder(name: str) -> bool:
    return name.partition("/")[0] in _TOPS and "/." not in name and _is_utf8(name)


def is_wanted(name: str, is_link: bool) -> bool:
    """Whether a file belongs in the index. A hidden file does not. A link does, so that it can be reported."""
    top, slash, _ = name.partition("/")
    return bool(slash) and "/." not in name and (is_link or name.lower().endswith(_SUFFIXES.get(top, ())))


def _is_utf8(name: str) -> bool:
    with suppress(UnicodeEncodeError):
        return bool(name.encode())
    return False
