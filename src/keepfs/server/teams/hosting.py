"""Open a project as a `Memory` on the server. What it writes is committed, and is in everyone's next pull."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from sqlalchemy import select

from keepfs import Memory
from keepfs.errors import ConflictError, KeepfsError
from keepfs.index.database import remove_orphans
from keepfs.memory.hosted import HostedMemory
from keepfs.model import limits
from keepfs.model.times import EPOCH
from keepfs.server.teams.contents import Contents
from keepfs.server.teams.copies import Copy
from keepfs.server.teams.records import Key, Project
from keepfs.server.teams.replicas import OvertakenError, Replicas
from keepfs.server.teams.tables import files, projects
from keepfs.store import formats
from keepfs.store.erasing import Eraser
from keepfs.store.store import MEMORY
from keepfs.sync.transport import back_off
from keepfs.text.needles import Needles

T = TypeVar("T")

_PREFIX = "keepfs-hosted-"
_TRIES = 12
_MOST_COPIES = 64
_IDLE_SECONDS = 900
_ABANDONED_SECONDS = 600


class Hosting:
    """On one server, one caller at a time has a project open. It checks no `hosted_mcp`: that is for the caller."""

    def __init__(self, replicas: Replicas, contents: Contents) -> None:
        self._replicas = replicas
        self._contents = contents
        self._lock = threading.Lock()
        self._copies: dict[str, Copy] = {}
        self._folder: str | None = None

    @contextmanager
    def opened(self, key: Key, *, write: bool = False, as_person: bool = False) -> Iterator[Memory]:
        """The project as it is now, for the agent `key.name`. Use it in this block and this thread only.

        Without `write`, or with a read-only key, `Memory` refuses every write. Writes are committed when the block
        ends, and none is if it raises. Ending raises ConflictError if someone else changed one of the same files, and
        RefusedError past the quota. `as_person` lets it approve held memories and write on the channel `user`.
        """
        with self._opened(key, write=write, as_person=as_person, alone=False) as memory:
            yield memory

    def run(self, key: Key, job: Callable[[Memory], T]) -> T:
        """As `opened`, for an agent. If anyone else commits meanwhile, a job that wrote is undone and run again."""

        def once() -> T:
            with self._opened(key, write=True, as_person=False, alone=True) as memory:
                return job(memory)

        return _retried(once)

    def erase_from_sessions(self, project: Project, keys: Sequence[str]) -> None:
        """Before these files are purged: their words may also be in the workspaces of hosted sessions."""
        any_hosted = select(files.c.key).where(files.c.project == project.id, files.c.hosted_only).limit(1)
        with self._contents.database.reading() as connection:
            if not connection.scalar(any_hosted):
                return

        def once() -> None:
            with self._copy(project) as copy, copy.store.lock(), _undone_on_failure(copy, lambda: True):
                records = []
                for path in filter(None, map(copy.path_of, keys)):
                    with suppress(KeepfsError):
                        if path.startswith(MEMORY):
                            records.append(
                                formats.parse_memory(path, copy.store.read(path, limits.FILE_BYTES) or b"", EPOCH)
                            )
                Eraser(copy.store, {r.id for r in records}, Needles(r.text for r in records), str).sessions()
                copy.save(alone=False)

        _retried(once)

    def tidy(self) -> None:
        """Drop the copies that are idle, or that hold what was purged. Call it every few seconds."""
        with self._lock:
            copies = sorted(self._copies.items(), key=lambda item: -item[1].used)
            if self._folder:
                with suppress(OSError):
                    os.utime(self._folder)
        if not copies:
            return
        with self._contents.database.reading() as connection:
            query = select(projects.c.id, projects.c.purged).where(projects.c.id.in_([id for id, _ in copies]))
            purged = {row.id: row.purged for row in connection.execute(query)}
        for rank, (project, copy) in enumerate(copies):
            is_idle = rank >= _MOST_COPIES or copy.used < time.monotonic() - _IDLE_SECONDS
            if (is_idle or purged.get(project) != copy.purged) and not copy.lock.locked():
                self.drop(project)

    def drop(self, project: str) -> None:
        if copy := self._copies.get(project):
            with copy.lock:
                copy.wipe()
                with self._lock:
                    if self._copies.get(project) is copy:
                        del self._copies[project]

    def close(self) -> None:
        for project in list(self._copies):
            self.drop(project)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    @contextmanager
    def _opened(self, key: Key, *, write: bool, as_person: bool, alone: bool) -> Iterator[Memory]:
        read_only = key.read_only or not write
        with self._copy(key.project) as copy:
            os.makedirs(nowhere := f"{copy.store.root}.no-code", exist_ok=True)
            memory = HostedMemory(copy.store.root, nowhere, agent=key.name, is_person=as_person, read_only=read_only)
            try:
                with _undone_on_failure(copy, lambda: memory.has_written):
                    with memory:
                        yield memory
                    if memory.has_written:
                        copy.undo() if read_only else copy.save(alone=alone)
            except KeepfsError as error:
                error.args = (str(error).replace(nowhere, "the project").replace(f"{copy.store.root}/", ""),)
                raise

    @contextmanager
    def _copy(self, project: Project) -> Iterator[Copy]:
        while True:
            with self._lock:
                if not (self._folder and os.path.isdir(self._folder)):
                    self._folder, self._copies = tempfile.mkdtemp(prefix=_PREFIX), {}
                if not (copy := self._copies.get(project.id)):
                    copy = self._copies[project.id] = Copy(self._folder, project, self._replicas, self._contents)
            with copy.lock:
                if self._copies.get(project.id) is copy:  # else it was dropped while we waited
                    copy.catch_up()
                    yield copy
                    return


def remove_abandoned() -> None:
    """The copies of servers that were killed. One that runs touches its folder every few seconds."""
    with suppress(OSError), os.scandir(tempfile.gettempdir()) as entries:
        for entry in (entry for entry in entries if entry.name.startswith(_PREFIX)):
            with suppress(OSError):
                info = entry.stat(follow_symlinks=False)
                if (os.name == "nt" or info.st_uid == os.getuid()) and info.st_mtime < time.time() - _ABANDONED_SECONDS:
                    shutil.rmtree(entry.path)
                    remove_orphans()


@contextmanager
def _undone_on_failure(copy: Copy, has_written: Callable[[], bool]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        try:
            if has_written():
                copy.undo()
        except Exception:
            copy.wipe()
        raise


def _retried(once: Callable[[], T]) -> T:
    for attempt in range(_TRIES):
        try:
            return once()
        except OvertakenError:
            back_off(attempt)
    raise ConflictError("Nothing was stored, as others keep changing this project. Try again.")
