"""A server's working copy of some of a project's files, with its index and its vectors.

All of it is a cache that only this process changes. So nothing is synced to the disk, locked there, or scanned: the
store notes each file that is written or removed, and the index follows those notes.
"""

from __future__ import annotations

import os
import shutil
import sqlite3
from _thread import get_ident
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar, cast

from keepfs.errors import StorageError
from keepfs.index import database
from keepfs.index.catalog import Catalog
from keepfs.index.freshness import Depth, Freshness, is_wanted
from keepfs.index.index import Index
from keepfs.index.loader import load_some
from keepfs.index.tables import Tables
from keepfs.index.vectors import VectorCache
from keepfs.memory.models import ConfiguredModels
from keepfs.memory.resources import Lane, Resources
from keepfs.memory.runtime import Runtime
from keepfs.store.store import EVENTS, MEMORY, Store
from keepfs.system import files

T = TypeVar("T")

_INDEXED = (f"{MEMORY}/", f"{EVENTS}/")
_BATCH_FILES = 2000
_SETTINGS = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;"
_CACHE_KIB = 2000


def ignore(*_: object) -> None:
    pass


class WorkStore(Store):
    def __init__(self, root: str) -> None:
        super().__init__(root, f"{root}.no-code", in_one_folder=True)
        self.written: set[str] = set()
        """The files that a `Memory` may have changed or removed, since the server last emptied this."""
        self.has_purged = False
        self.unindexed: set[str] = set()
        self.changed_folders: set[str] = set()

    def put(self, name: str, data: bytes, modified: int | None = None) -> None:
        """Put a file in place, which does not count as `written`. `modified` is in microseconds."""
        self._write(name, data)
        if modified is not None:
            os.utime(self.path(name), ns=(modified * 1000,) * 2)
        self._note(name)

    def take_out(self, name: str) -> None:
        """Remove a file, and the folders that it leaves empty. It does not count as `written`."""
        with suppress(FileNotFoundError, NotADirectoryError):
            os.remove(self.path(name))
        self.prune(name.rpartition("/")[0])
        self._note(name)

    def add(self, contents: Mapping[str, bytes]) -> dict[str, tuple[int, int]]:
        self.written.update(contents)
        for name, data in contents.items():
            with files.explained("write", self.shown(name)):
                self._write(name, data)
        return {}

    def overwrite(
        self, name: str, data: bytes, still_wanted: Callable[[], None] | None = None, *, mode: int = 0
    ) -> None:
        if still_wanted:
            still_wanted()
        self.path_to_write(name)
        self._write(name, data)

    def remove(self, name: str) -> None:
        self.written.add(name)
        self.take_out(name)

    def path_to_write(self, name: str) -> str:
        self.written.add(name)
        self._note(name)
        self.make_folder(name.rpartition("/")[0])
        return self.path(name)

    def make_folder(self, name: str) -> None:
        if not os.path.isdir(path := self.path(name)):
            os.makedirs(path)
            self.changed_folders.add(name)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The server lets one thread at a time use a copy."""
        before, self._holder = self._holder, (os.getpid(), get_ident())
        try:
            yield
        finally:
            self._holder = before

    def _write(self, name: str, data: bytes) -> None:
        self.make_folder(name.rpartition("/")[0])
        with open(self.path(name), "wb") as file:
            file.write(data)

    def _note(self, name: str) -> None:
        if name.startswith(_INDEXED):
            self.unindexed.add(name)
            self.changed_folders.add(name.rpartition("/")[0])


class WorkIndex(Index):
    """It may start as a copy of another, and then also has memories whose files are not in its store."""

    def __init__(self, store: WorkStore) -> None:
        super().__init__(store, ignore, ignore)
        self._notes = store
        self.path = f"{store.root}.db"
        self.is_broken = False

    def read(self, job: Callable[[Catalog], T], depth: Depth | None = "files") -> T:
        if self._notes.unindexed or self._notes.changed_folders:
            self._repairing(lambda tables, *_: self._follow(tables))
        return super().read(job, None)

    def changed(self, names: Iterable[str]) -> bool:
        return False

    def copy_to(self, path: str) -> set[int]:
        """Write the index to a file of its own. Returns the fingerprints of its memories."""
        self.read(ignore)
        assert self._open
        with closing(sqlite3.connect(path)) as copy:
            copy.executescript(_SETTINGS)
            self._open[0].db.backup(copy)
        return self.fingerprints()

    def fingerprints(self) -> set[int]:
        sql = "SELECT fingerprint FROM memories"
        return self._repairing(lambda tables, *_: {found for (found,) in tables.db.execute(sql)})

    def _follow(self, tables: Tables) -> None:
        store = self._notes
        names = sorted(name for name in store.unindexed if is_wanted(name, False))
        folders = {
            "/".join(steps[:n])
            for steps in (f.split("/") for f in store.changed_folders)
            for n in range(1, len(steps) + 1)
        }
        done = 0
        while done < len(names):
            with tables.writing() as writer:
                for name in (some := names[done : done + _BATCH_FILES]):
                    if known := writer.known(name):
                        writer.restamp(known.doc, files.UNSETTLED)  # so that its bytes are compared
                done += load_some(store, writer, some)
        if folders := {folder for folder in folders if f"{folder}/".startswith(_INDEXED)}:
            with tables.writing() as writer:
                for folder in folders:
                    if os.path.isdir(store.path(folder)):
                        writer.mark_folder(folder, files.UNSETTLED)
                    else:
                        writer.drop_folder(folder)
        store.unindexed.clear()
        store.changed_folders.clear()

    def _repairing(self, attempt: Callable[[Tables, Freshness, bool], T]) -> T:
        """A failed index is not repaired here. The server throws the whole copy away."""
        try:
            if not self._open:
                self._open_own()
            assert self._open
            return attempt(*self._open, False)
        except sqlite3.DatabaseError as error:
            self.is_broken = True
            raise StorageError(f"The server cannot use its temporary folder ({error}). Try again.") from error

    def _open_own(self) -> None:
        database.check_sqlite()
        is_new = not os.path.exists(self.path)
        db = database.connect(self.path)
        db.executescript(f"{_SETTINGS} PRAGMA cache_size = -{_CACHE_KIB};")
        if is_new:
            database.add_schema(db)
        tables = Tables(self._store, db)
        self._open, self._opened_by = (tables, Freshness(self._store, tables, ignore, watch_at_once=False)), os.getpid()


class Vectors:
    """A `VectorCache` in memory. `load` gives what was saved for a model, and is called when that is first needed."""

    changed_dimension = False

    def __init__(self, load: Callable[[str], dict[int, bytes]]) -> None:
        self.model = ""
        self.rows: dict[int, bytes] = {}
        self.unsaved = 0
        self._load = load
        self._beside: Vectors | None = None
        self._theirs: Container[int] = ()

    def share(self, other: Vectors, theirs: Container[int]) -> None:
        """Leave these texts' vectors to another, so that all users have the shared memories embedded once."""
        self._beside, self._theirs = other, theirs

    def use(self, model: str) -> None:
        if self._beside:
            self._beside.use(model)
        if model != self.model:
            self.rows, self.unsaved = self._load(model), 0
            self.model = model

    def get(self, contents: Iterable[int]) -> dict[int, bytes]:
        shared = self._beside.rows if self._beside else {}
        return {key: found for key in contents if (found := self.rows.get(key) or shared.get(key))}

    def put(self, vectors: Mapping[int, bytes]) -> None:
        from keepfs.recall.meaning import UNRELATED_KEY

        for key, data in vectors.items():
            home = self._beside if self._beside and (key in self._theirs or key == UNRELATED_KEY) else self
            home.rows[key] = data
            home.unsaved += 1

    def close(self) -> None:
        pass


class _Models(ConfiguredModels):
    vectors_of_copy: Vectors

    def _open_cache(self, name: str, dimension: int) -> VectorCache:
        self.vectors_of_copy.use(f"{name}:{dimension}")
        return cast(VectorCache, self.vectors_of_copy)


class Workplace(Resources):
    """The folder `root` must be alone in its own, which the index and an empty stand-in for the code share."""

    def __init__(self, root: str, vectors: Vectors) -> None:
        self.files = WorkStore(root)
        super().__init__(self.files)
        self.index = WorkIndex(self.files)
        self.main = self.slow = Lane(self.index)
        self.vectors = vectors
        self.config: Any = None
        """The settings, which each request's `Memory` takes over from the last."""
        os.makedirs(self.files.folder)
        os.mkdir(self.files.code_root)

    @property
    def is_sound(self) -> bool:
        return not self.index.is_broken and os.path.isdir(self.files.folder)  # something may clean temporary folders

    def start_from(self, index: str, own: Iterable[str]) -> None:
        """Replace the index with a copy of this one. `own` are the store's files, which that lacks."""
        self.close()
        shutil.copyfile(index, self.index.path)
        self.files.unindexed.update(name for name in own if name.startswith(_INDEXED))
        self.files.changed_folders.update(name.rpartition("/")[0] for name in self.files.unindexed)

    def models(self, runtime: Runtime) -> ConfiguredModels:
        if self._models is None:
            self._models = models = _Models(self.store.root, runtime.config, ignore, ignore)
            models.vectors_of_copy = self.vectors
        return self._models

    def has_backlog_to_hand_over(self) -> bool:
        return False

    def release(self, runtime: Runtime) -> None:
        self.user = None

    def delete(self) -> None:
        self.close()
        shutil.rmtree(os.path.dirname(self.store.root), ignore_errors=True)
