"""Opens a project as a `Memory` on the server. What that writes is committed, and is in everyone's next pull.

The project is first unpacked as a store in this server's temporary folder. That copy is only a cache, and is thrown
away whenever it is in doubt.
"""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection, select

from keepfs import Memory
from keepfs.errors import ConflictError, KeepfsError, NotFoundError, StorageError
from keepfs.memory.hosted import HostedMemory, drop_index, drop_indexes_of_deleted_stores, erase_from_sessions
from keepfs.model import limits, names
from keepfs.model.record import Event, Record
from keepfs.model.times import EPOCH
from keepfs.model.users import user_in
from keepfs.server.teams.contents import Contents
from keepfs.server.teams.replicas import Entry, OvertakenError, Page, Replicas
from keepfs.server.teams.roster import Key, Project
from keepfs.server.teams.tables import files, projects
from keepfs.store import formats
from keepfs.store.sessions import SESSIONS
from keepfs.store.store import AUDIT, EVENTS, LOCAL, MEMORY, Store
from keepfs.sync import protocol
from keepfs.sync.client import back_off
from keepfs.sync.protocol import Damaged
from keepfs.sync.purges import purge_in
from keepfs.system.files import TICK_NS, stamp

_SAVED_FOLDERS = (EVENTS, MEMORY, AUDIT, SESSIONS, f"{LOCAL}/marks")
_SESSION_SECONDS = 30 * 86400
_TRAIL_BYTES = 16 * 1024  # each write stores its whole audit file again, so past this size a new one is begun

T = TypeVar("T")

_FOLDER_PREFIX = "keepfs-hosted-"
_TRIES = 12
_POLICY = protocol.key_of("policy.toml")
_REPAIR = "`keepfs sync pull` in a checkout that has the files repairs them."
_MOST_NAMED = 5
_MOST_COPIES = 64
_IDLE_SECONDS = 900
_ABANDONED_SECONDS = 600


class Hosting:
    """On each server, one caller at a time has a project open. Checking `hosted_mcp` is the caller's job."""

    def __init__(self, replicas: Replicas, contents: Contents) -> None:
        self._replicas = replicas
        self._contents = contents
        self._lock = threading.Lock()
        self._copies: dict[str, _Copy] = {}
        self._folder: str | None = None

    @contextmanager
    def opened(
        self, key: Key, *, user: str | None = None, write: bool = False, as_person: bool = False
    ) -> Iterator[Memory]:
        """Yields the project as it is now, for the agent `key.name`. Use it in this block and this thread only.

        With `user`, it reaches only that user and the shared memories. Without `write`, or with a read-only key,
        `Memory` refuses every write. Writes are committed when the block ends, and none is if it raises. Ending raises
        ConflictError if someone else changed one of the same files, and RefusedError past the quota. `as_person` lets
        it approve held memories and write on the channel `user`.
        """
        with self._opened(key, write=write, as_person=as_person, alone=False) as memory:
            yield memory if user is None else memory.for_user(user)

    def read(self, key: Key, job: Callable[[Memory], T], *, user: str | None = None, as_person: bool = False) -> T:
        """Runs a job that only reads, with the rules of `opened`."""
        with self.opened(key, user=user, as_person=as_person) as memory:
            return job(memory)

    def run(
        self,
        key: Key,
        job: Callable[[Memory], T],
        *,
        user: str | None = None,
        as_person: bool = False,
        also: Callable[[Connection, T], object] | None = None,
    ) -> T:
        """Runs a job that may write, with the rules of `opened`.

        If it wrote while someone else committed, it is undone and run again. `also` is called with the job's result in
        the transaction of the commit, even if the job wrote nothing. If it raises, nothing is stored.
        """

        def once() -> T:
            steps: list[Callable[[Connection], object]] = []
            with self._opened(key, write=True, as_person=as_person, alone=True, steps=steps) as memory:
                result = job(memory if user is None else memory.for_user(user))
                steps += [lambda connection: also(connection, result)] if also else []
                return result

        return _retried(once)

    def owner(self, key: Key, id: str) -> str | None:
        """The user whom the memory with this whole id is about. None if it is nobody's, or there is no such memory."""
        with suppress(NotFoundError):
            return self.read(key, lambda memory: user_in(memory.show(id).namespace))
        return None

    def users(self, key: Key, *, after: str = "", limit: int = 100) -> list[tuple[str, str]]:
        """A page of the users who have memories: each one's cursor, which can be given as `after`, and id."""
        entries = self.read(key, lambda memory: memory.list(all=True, all_users=True))
        found = {(names.derived_id(user), user) for entry in entries if (user := user_in(entry.namespace))}
        return sorted(each for each in found if each[0] > after)[:limit]

    def erase_from_sessions(self, project: Project, keys: Sequence[str], purges: Sequence[Event]) -> None:
        """Erases the words of these files from hosted sessions' workspaces. Call it before the files are purged.

        The sessions of the users among `purges` go whole.
        """
        any_hosted = select(files.c.key).where(files.c.project == project.id, files.c.hosted_only).limit(1)
        with self._contents.database.reading() as connection:
            if not connection.scalar(any_hosted):
                return

        def once() -> None:
            with self._copy(project) as copy, copy.store.lock(), _undone_on_failure(copy, lambda: True):
                erase_from_sessions(copy.store, copy.memories(keys), purges)
                copy.save(alone=False)

        _retried(once)

    def tidy(self) -> None:
        """Drops the copies that are idle, or that were made before a purge. Call this every few seconds."""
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
        """Deletes this server's copy of a project."""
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
    def _opened(
        self,
        key: Key,
        *,
        write: bool,
        as_person: bool,
        alone: bool,
        steps: Sequence[Callable[[Connection], object]] = (),
    ) -> Iterator[Memory]:
        read_only = key.read_only or not write
        with self._copy(key.project) as copy:
            if _POLICY in copy.damaged and not key.is_operators:
                raise StorageError(f"The project's policy.toml is damaged, so nothing can be shown. {_REPAIR}")
            no_code = f"{copy.store.root}.no-code"
            os.makedirs(no_code, exist_ok=True)
            memory = HostedMemory(
                copy.store.root,
                no_code,
                agent=key.name,
                is_person=as_person,
                read_only=read_only,
                is_operator=key.is_operators,
            )
            try:
                with _undone_on_failure(copy, lambda: memory.has_written):
                    with memory:
                        memory.notice = _notice(memory, [*copy.damaged.values()], key)
                        yield memory
                    if memory.has_written and read_only:
                        copy.undo()
                    elif memory.has_written or steps:
                        copy.save(alone=alone, by=key.name, steps=steps)
            except KeepfsError as error:
                # The caller must not learn the paths of this server.
                error.args = (str(error).replace(no_code, "the project").replace(f"{copy.store.root}/", ""),)
                raise

    @contextmanager
    def _copy(self, project: Project) -> Iterator[_Copy]:
        """Yields the project's copy, locked and up to date."""
        while True:
            with self._lock:
                if not (self._folder and os.path.isdir(self._folder)):
                    self._folder = tempfile.mkdtemp(prefix=_FOLDER_PREFIX)
                    self._copies = {}
                if not (copy := self._copies.get(project.id)):
                    copy = self._copies[project.id] = _Copy(self._folder, project, self._replicas, self._contents)
            with copy.lock:
                if self._copies.get(project.id) is copy:  # otherwise it was dropped during the wait for its lock
                    copy.catch_up()
                    yield copy
                    return


def remove_abandoned() -> None:
    """Deletes the copies that killed servers left behind. A running server touches its folder every few seconds."""
    with suppress(OSError), os.scandir(tempfile.gettempdir()) as entries:
        for entry in (entry for entry in entries if entry.name.startswith(_FOLDER_PREFIX)):
            with suppress(OSError):
                info = entry.stat(follow_symlinks=False)
                if (os.name == "nt" or info.st_uid == os.getuid()) and info.st_mtime < time.time() - _ABANDONED_SECONDS:
                    shutil.rmtree(entry.path)
                    drop_indexes_of_deleted_stores()


class _File(NamedTuple):
    """A file as the project has it, and the stamp that it has in the copy while it is unchanged."""

    hash: str
    modified: int
    stamp: int


class _Copy:
    """A project as a store on this server's own disk. Hold `lock` while you use it."""

    def __init__(self, folder: str, project: Project, replicas: Replicas, contents: Contents) -> None:
        self.lock = threading.Lock()
        self.used = time.monotonic()
        self.purged = 0
        """The sequence number of the project's latest purge, as of the last `catch_up`."""
        self.damaged: dict[str, Damaged] = {}
        """The files that the copy lacks since they are damaged or withheld, by key."""
        self.store = Store(
            os.path.join(folder, secrets.token_hex(8), project.name.partition("/")[2]), in_one_folder=True
        )
        self._project = project.id
        self._replicas = replicas
        self._contents = contents
        self._cursor = ""
        self._files: dict[str, _File] = {}
        self._paths: dict[str, str] = {}

    def catch_up(self) -> None:
        """Applies the project's changes since the last call. After a purge, it starts again from nothing."""
        self.used = time.monotonic()
        if self._cursor and not os.path.isdir(self.store.folder):  # something cleaned the temporary folder
            self.wipe()
        lacked = set(self.damaged)
        damaged = self._follow()
        if self._repair(damaged):  # list the damage again, since less is withheld now
            left_out = {key for key in damaged if self._hash_of(key) != damaged[key].hash}
            lacked, damaged = lacked | left_out, self._follow()
        if not lacked <= damaged.keys():  # a repair is not listed as a change
            self.wipe()
            damaged = self._follow()
        self.damaged = self._take_out(damaged)

    def _follow(self) -> dict[str, Damaged]:
        """Applies every page of changes, and returns the files that are damaged or withheld."""
        damaged: dict[str, Damaged] = {}
        while True:
            page = self._replicas.changes(self._project, self._cursor, hosted=True)
            if self._cursor and (page.reset or page.purged != self.purged):
                self.wipe()
                damaged = {}
                continue
            self._apply(page)
            damaged |= {file.key: file for file in page.damaged}
            if not page.more:
                return damaged

    def _hash_of(self, key: str) -> str | None:
        return self._files[self._paths[key]].hash if key in self._paths else None

    def save(self, *, alone: bool, by: str = "", steps: Sequence[Callable[[Connection], object]] = ()) -> None:
        """Commits what was written to the copy. With `alone`, any other commit since `catch_up` is a ConflictError."""
        self._end_old_sessions()
        changed, gone = self._differences()
        written = {path: self.store.read(path, protocol.TRAIL_BYTES) or b"" for path in changed}
        hashes = {path: protocol.digest(data) for path, data in written.items()}
        entries = [Entry(path, hashes[path], changed[path].st_mtime_ns // 1000) for path in changed]
        if not (entries or gone or steps):
            return
        if self.damaged.keys() & {protocol.key_of(path) for path in changed}:
            raise ConflictError(f"Nothing was stored, as this would replace a file that is damaged. {_REPAIR}")
        purge = any(purge_in(path, data) for path, data in written.items() if path not in self._files)
        following = self._replicas.commit(
            self._project,
            self._cursor,
            entries,
            [protocol.key_of(path) for path in gone],
            along={hashes[path]: data for path, data in written.items()},
            by=by,
            purge=purge,
            purged=[protocol.key_of(path) for path in gone if purge],
            hosted=True,
            alone=alone,
            steps=steps,
        )
        self._cursor = following or self._cursor
        for path in gone:
            del self._files[path], self._paths[protocol.key_of(path)]
        for entry in entries:
            self._track(entry.path, entry.hash, entry.modified)
        if any(protocol.is_trail(path) and len(data) > _TRAIL_BYTES for path, data in written.items()):
            self.store.remove(f"{LOCAL}/clone-id")  # the audit file is named after this id
        shutil.rmtree(self.store.path(f"{LOCAL}/{AUDIT}"), ignore_errors=True)

    def undo(self) -> None:
        """Takes back what was written to the copy and not committed."""
        changed, gone = self._differences()
        for path in changed.keys() - self._files.keys():
            os.remove(self.store.path(path))
        earlier = {path: self._files[path] for path in (*changed, *gone) if path in self._files}
        found = self._contents.get(self._project, [file.hash for file in earlier.values()])
        if any(file.hash not in found for file in earlier.values()):
            self.wipe()
            return
        for path, file in earlier.items():
            self._put(path, found[file.hash], file.hash, file.modified)

    def wipe(self) -> None:
        self._cursor = ""
        self.damaged.clear()
        self._files.clear()
        self._paths.clear()
        shutil.rmtree(os.path.dirname(self.store.root), ignore_errors=True)
        drop_index(self.store.root)

    def memories(self, keys: Sequence[str]) -> list[Record]:
        """The memories among the files that have these keys. A file that cannot be parsed is left out."""
        records = []
        for key in keys:
            path = self._paths.get(key)
            if path and path.startswith(MEMORY):
                with suppress(KeepfsError):
                    records.append(formats.parse_memory(path, self.store.read(path, limits.FILE_BYTES) or b"", EPOCH))
        return records

    def _repair(self, damaged: dict[str, Damaged]) -> bool:
        """Repairs the files that the copy has. Returns whether there were any."""
        found: dict[str, bytes] = {}
        for key, file in damaged.items():
            path = None if file.is_withheld else self._paths.get(key)
            data = self.store.read(path, protocol.TRAIL_BYTES) if path else None
            if path and data is not None and protocol.digest(data) == file.hash:
                found |= {key: path.encode(), file.hash: data}
        self._replicas.repair(self._project, found.items())
        return bool(found)

    def _take_out(self, damaged: dict[str, Damaged]) -> dict[str, Damaged]:
        """Removes the copy's versions of these files. Returns them, with the paths that only the copy knew."""
        lacking = {}
        for key, file in damaged.items():
            path = self._paths.pop(key, None)
            lacking[key] = file._replace(path=file.path or path)
            if path:
                del self._files[path]
                self.store.remove(path)
        return lacking

    def _apply(self, page: Page) -> None:
        os.makedirs(self.store.folder, exist_ok=True)
        for file in page.files:
            if not file.hash and (path := self._paths.pop(file.key, None)):
                del self._files[path]
                self.store.remove(path)
                self.store.prune(path.rpartition("/")[0])
        for file in page.files:
            if file.path and file.hash and (file.path not in self._files or self._files[file.path].hash != file.hash):
                # These errors mean that the project has a file and a folder of the same name.
                with suppress(FileExistsError, IsADirectoryError, NotADirectoryError):
                    self._put(file.path, page.contents[file.hash], file.hash, file.modified)
        self._cursor = page.cursor
        self.purged = page.purged

    def _put(self, path: str, data: bytes, hash: str, modified: int) -> None:
        place = self.store.path(path)
        os.makedirs(os.path.dirname(place), exist_ok=True)
        with suppress(FileNotFoundError):  # a large store's index sees a new file at once, but not an edit in place
            os.remove(place)
        with open(place, "xb") as file:
            file.write(data)
        self._track(path, hash, modified)

    def _track(self, path: str, hash: str, modified: int) -> None:
        """Records a file as unchanged. Its time is set in the past, so that any later write changes its stamp."""
        moment = min(modified * 1000, time.time_ns() - TICK_NS)
        place = self.store.path(path)
        os.utime(place, ns=(moment, moment))
        self._files[path] = _File(hash, modified, stamp(os.lstat(place)))
        self._paths[protocol.key_of(path)] = path

    def _differences(self) -> tuple[dict[str, os.stat_result], set[str]]:
        """The files that were added or changed since they were tracked, and the paths of those that are gone."""
        at_the_top = [name for name in os.listdir(self.store.folder) if protocol.is_meant(name)]
        below = (name for top in _SAVED_FOLDERS for name in self.store.walk(top) if "/." not in name)
        found = {path: os.lstat(self.store.path(path)) for path in (*at_the_top, *below)}
        changed = {p: info for p, info in found.items() if p not in self._files or self._files[p].stamp != stamp(info)}
        return changed, self._files.keys() - found.keys()

    def _end_old_sessions(self) -> None:
        """Deletes the sessions that are long unused. Nobody else can, and they count against the quota."""
        latest: dict[str, float] = {}
        for path in self.store.walk(SESSIONS):
            session = "/".join(path.split("/")[:3])
            latest[session] = max(latest.get(session, 0), os.path.getmtime(self.store.path(path)))
        for session, used in latest.items():
            if used < time.time() - _SESSION_SECONDS:
                shutil.rmtree(self.store.path(session))


def _notice(memory: Memory, damaged: Sequence[Damaged], key: Key) -> str:
    """Says what is left out as damaged. A memory's file name has its first words, so not every reader may see one."""
    if not (damaged := [file for file in damaged if not file.is_withheld]):
        return ""
    paths = sorted(file.path for file in damaged if file.path and protocol.travels(file.path))
    if memory.policy.limits_reading():
        paths = [path for path in paths if "/" not in path]
    elif not key.is_persons:
        paths = sorted({f"{path.rpartition('/')[0]}/..." if "/" in path else path for path in paths})
    named = f" ({', '.join(paths[:_MOST_NAMED])}{' and more' if paths[_MOST_NAMED:] else ''})" if paths else ""
    return f"Damaged on the server: {len(damaged):,} of the project's files{named}. Memories may be missing. {_REPAIR}"


@contextmanager
def _undone_on_failure(copy: _Copy, has_written: Callable[[], bool]) -> Iterator[None]:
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
