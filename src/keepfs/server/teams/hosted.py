"""Opens a project as a `Memory` on the server. What that writes is committed, and is in everyone's next pull.

A job runs on a working copy of as few files as it needs. For one user, that is their files and a copy of the index of
the project's own. A job that names no user starts on the project's own files, and is run again on a wider copy if it
turns out to be about users.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar, cast

from sqlalchemy import Connection, select

from keepfs import Memory
from keepfs.errors import ConflictError, KeepfsError, NotFoundError, RefusedError, StorageError
from keepfs.memory.hosted import HostedMemory, erase_copies
from keepfs.model import names, users
from keepfs.model.fields import line
from keepfs.model.record import Event
from keepfs.server.teams import owners
from keepfs.server.teams.copies import REPAIR, Copy, ProjectCopy, Purged, Shared, Storage, UserCopy, parsed
from keepfs.server.teams.owners import PROJECT, owner_by_path, owner_of
from keepfs.server.teams.replicas import OvertakenError, Step
from keepfs.server.teams.roster import Key, Project
from keepfs.server.teams.tables import projects
from keepfs.store.store import FOLDER, MEMORY
from keepfs.sync import protocol
from keepfs.sync.client import back_off
from keepfs.sync.protocol import Damaged

T = TypeVar("T")
C = TypeVar("C", bound=Copy)
Whose = frozenset[str] | None
"""The owners whose files a project's copy has. None is all of them."""

_OWN = frozenset([PROJECT])
_FOLDER_PREFIX = "keepfs-hosted-"
_TRIES = 12
_POLICY = protocol.key_of("policy.toml")
_MOST_NAMED = 5
_MOST_COPIES = 256
_MOST_WEIGHT = 100_000
MOST_USERS_FILES = 200_000
"""Past this many, a project's users are never all unpacked at once."""
MOST_SEARCHED_FILES = 2000
"""Past this many, they are not unpacked to look for the start of an id, which any mistyped id could be."""
_TOO_MANY = "This project has too many users to read all at once"
_IDLE_SECONDS = 900
_ABANDONED_SECONDS = 600
_QUIET_SECONDS = 2  # how long a copy must be unused before its vectors are made and saved
_EMBEDDING_SECONDS = 0.05  # how long a request may have to wait for that


class _NarrowError(Exception):
    """A job is about users whose files its copy lacks."""

    def __init__(self, whose: Whose) -> None:
        self.whose = whose


class _Call(NamedTuple):
    key: Key
    user: str | None
    write: bool
    as_person: bool
    alone: bool = True
    steps: Sequence[Step] = ()


class Hosting:
    """On each server, one caller at a time has a copy open. Checking `hosted_mcp` is the caller's job."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._database = storage.contents.database
        self._lock = threading.Lock()
        self._copies: dict[tuple[str, str | Whose], Copy] = {}
        self._folder: str | None = None

    @contextmanager
    def opened(
        self, key: Key, *, user: str | None = None, write: bool = False, as_person: bool = False
    ) -> Iterator[Memory]:
        """Yields the project as it is now, for the agent `key.name`. Use it in this block and this thread only.

        With `user`, it reaches only that user and the shared memories. With none, all the project is unpacked, or if
        that is too much, all but its users. Without `write`, or with a read-only key, `Memory` refuses every write.
        Writes are committed when the block ends, and none is if it raises. Ending raises ConflictError if someone else
        changed the same user or one of the same files, and RefusedError past the quota. `as_person` lets it approve
        held memories and write on the channel `user`.
        """
        call = _Call(key, user, write, as_person, alone=False)
        is_cut = user is None and self._is_too_large(key.project, MOST_USERS_FILES)
        try:
            with self._opened(call, None if user is None and not is_cut else _OWN, is_cut=is_cut) as memory:
                yield memory
        except _NarrowError:
            raise RefusedError(f"Refused: {_TOO_MANY}. Change their memories through the API.", "quota") from None

    def read(self, key: Key, job: Callable[[Memory], T], *, user: str | None = None, as_person: bool = False) -> T:
        """Runs a job that only reads, with the rules of `run`."""
        return self._run(_Call(key, user, False, as_person), job, None)

    def run(
        self,
        key: Key,
        job: Callable[[Memory], T],
        *,
        user: str | None = None,
        as_person: bool = False,
        also: Callable[[Connection, T], object] | None = None,
        ids: Sequence[str] = (),
    ) -> T:
        """Runs a job that may write, with the rules of `opened`, but on only the files that it needs.

        It is undone and run again if it needs more, or wrote while someone else changed the same user. `also` is called
        with its result in the transaction of the commit, even if it wrote nothing. If that raises, nothing is stored.
        Give the `ids` that it will look up, if they may be several users', so that it is not run again for each.
        """
        whose = _OWN
        if user is None and len(ids) > 1:
            whose |= {self._storage.users.owner_of(key.project.id, line("id", id)) or PROJECT for id in ids}
        return self._run(_Call(key, user, True, as_person), job, also, whose)

    def owner(self, key: Key, id: str) -> str | None:
        """The user whom the memory with this whole id is about. None if it is nobody's, or there is no such memory."""
        self._shared(key.project, owners.heads(self._database, key.project.id, PROJECT))
        owner = self._storage.users.owner_of(key.project.id, line("id", id))
        if owner == PROJECT:
            return names.DEFAULT_USER if self._storage.users.is_default_users(key.project.id, id) else None
        return self._storage.users.ids(key.project.id, [owner]).get(owner) if owner else None

    def users(self, key: Key, *, after: str = "", limit: int = 100) -> list[tuple[str, str]]:
        """A page of the users who have memories: each one's cursor, which can be given as `after`, and id."""
        self._shared(key.project, owners.heads(self._database, key.project.id, PROJECT))
        found: dict[str, str] = {}
        while len(found) < limit and (page := self._storage.users.page(key.project.id, after, limit - len(found))):
            found |= self._storage.users.ids(key.project.id, page)  # which leaves out those with damaged files
            after = page[-1]
        return [*found.items()]

    def erase_from_sessions(self, project: Project, keys: Sequence[str], purges: Sequence[Event]) -> None:
        """Erases the words of these files from hosted sessions' workspaces. Call it before the files are purged.

        The sessions of the users among `purges` go whole.
        """
        history = self._storage.replicas.history
        versions = history.read(project.id, history.current(project.id, keys), MEMORY)
        purged = Purged(parsed((version.path, version.data) for version in versions), [*purges])
        if self._storage.users.has_sessions(project.id, PROJECT):
            self._erase_in_project(project, purged, None)
        self._erase_in_users(project, purged)

    def tidy(self) -> None:
        """Drops the copies that are idle, or that were made before a purge. Call this every few seconds."""
        with self._lock:
            copies = [*self._copies.items()]
            if self._folder:
                with suppress(OSError):
                    os.utime(self._folder)
        for name, copy in copies:
            if copy.used < time.monotonic() - _IDLE_SECONDS:
                self._drop(name, copy, wait=False)
        for project in {project for (project, _), _ in copies}:
            self.follow_purges(project)

    def follow_purges(self, project: str, *, wait: bool = False) -> None:
        """Takes what was purged out of this server's copies. Without `wait`, one in use is left for the next call."""
        with self._lock:
            copies = [(name, copy) for name, copy in self._copies.items() if name[0] == project]
        whose = {owner for _, copy in copies for owner in _epochs(copy)}
        with self._database.reading() as connection:
            purged_at = connection.scalar(select(projects.c.purged).where(projects.c.id == project))
            heads = owners.heads_of(connection, project, whose)
        for name, copy in copies:
            is_outdated = any(owner in heads and heads[owner].epoch != epoch for owner, epoch in _epochs(copy).items())
            is_behind = isinstance(copy, ProjectCopy) and copy.purged_at != purged_at
            if purged_at is None or is_outdated or (is_behind and name[1] != _OWN):
                self._drop(name, copy, wait=wait)
            elif is_behind:  # at most its trails and sessions have changed
                with self._if_free(name, copy, wait=wait) as is_free:
                    if is_free:
                        cast(ProjectCopy, copy).catch_up()

    def keep_vectors(self) -> None:
        """Embeds what was written, and saves the vectors, so that no server has to make them for a first recall."""
        with self._lock:
            copies = [
                (name, copy) for name, copy in self._copies.items() if isinstance(name[1], str) or name[1] == _OWN
            ]
        for name, copy in copies:
            while (
                copy.needs_vectors or copy.has_vectors_to_save()
            ) and copy.opened < time.monotonic() - _QUIET_SECONDS:
                with self._if_free(name, copy, wait=False) as is_free:
                    if not is_free or not (copy.needs_vectors or copy.has_vectors_to_save()):
                        break
                    copy.needs_vectors = False
                    with HostedMemory(copy.place, agent="keepfs", read_only=True, is_operator=True) as memory:
                        copy.needs_vectors = memory.embed_ahead(_EMBEDDING_SECONDS)
                    is_due = not copy.needs_vectors and copy.has_vectors_to_save()
                    epoch, data = copy.head.epoch, copy.vectors_to_save() if is_due else None
                if data:
                    self._storage.users.save_vectors(copy.project.id, copy.owner, epoch, data)

    def drop(self, project: str) -> None:
        """Deletes this server's copies of a project."""
        with self._lock:
            copies = [(name, copy) for name, copy in self._copies.items() if name[0] == project]
        for name, copy in copies:
            self._drop(name, copy, wait=True)

    def close(self) -> None:
        for project in {project for project, _ in [*self._copies]}:
            self.drop(project)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _run(
        self,
        call: _Call,
        job: Callable[[Memory], T],
        also: Callable[[Connection, T], object] | None,
        whose: Whose = _OWN,
    ) -> T:
        def once() -> T:
            nonlocal whose
            while True:
                steps: list[Step] = []
                try:
                    with self._opened(call._replace(steps=steps), whose) as memory:
                        result = job(memory)
                        steps += [partial(_with_result, also, result)] if also else []
                    return result
                except _NarrowError as error:
                    if (whose := error.whose) is None and self._is_too_large(call.key.project, MOST_USERS_FILES):
                        raise RefusedError(f"Refused: {_TOO_MANY}. Name one user.", "quota") from None
                except NotFoundError as error:
                    if call.user is not None or whose is None or not error.wanted:
                        raise
                    narrow, whose = whose, self._wider(call.key.project, whose, error.wanted)
                    if whose == narrow:
                        raise

        return _retried(once)

    def _wider(self, project: Project, whose: frozenset[str], wanted: str) -> Whose:
        """The owners to look among for a memory's path, its id or the start of that."""
        by_path = owner_by_path(wanted.replace("\\", "/").removeprefix(f"{FOLDER}/"))
        if owner := by_path or self._storage.users.owner_of(project.id, wanted):
            return whose | {owner}
        is_start = names.is_native_id(wanted.lower().ljust(12, "0")) and not names.is_native_id(wanted)
        return None if is_start and not self._is_too_large(project, MOST_SEARCHED_FILES) else whose

    def _is_too_large(self, project: Project, most: int) -> bool:
        is_there = (project.id, None) in self._copies
        return not is_there and self._storage.users.are_more_than(project.id, most)

    @contextmanager
    def _opened(self, call: _Call, whose: Whose, *, is_cut: bool = False) -> Iterator[Memory]:
        key, project = call.key, call.key.project
        read_only = key.read_only or not call.write
        space = None if call.user is None else names.user_namespace(line("user", users.given(call.user)))
        owner = owner_of(space) if space else PROJECT
        purged = None
        with self._users_copy(project, owner) if owner else self._projects_copy(project, whose) as (copy, damaged):
            if _POLICY in damaged and not key.is_operators:
                raise StorageError(f"The project's policy.toml is damaged, so nothing can be shown. {REPAIR}")
            store = copy.place.files
            memory = HostedMemory(
                copy.place,
                agent=key.name,
                is_person=call.as_person,
                read_only=read_only,
                is_operator=key.is_operators,
                trail=copy.trail(),
                reach=partial(_check_reach, whose if call.user is None and not is_cut else None),
            )
            try:
                with _undone_on_failure(copy):
                    with memory:
                        memory.notice = _notice(memory, [*damaged.values()], key)
                        if is_cut:
                            memory.notice = f"{_TOO_MANY}, so their memories are left out. {memory.notice}".strip()
                        yield memory if call.user is None else memory.for_user(call.user)
                    if store.written and read_only:
                        copy.undo()
                    if store.written or call.steps:
                        purged = self._save(copy, call, space)
            except KeepfsError as error:
                # The caller must not learn the paths of this server.
                error.args = (str(error).replace(store.code_root, "the project").replace(f"{store.root}/", ""),)
                raise
        if purged and not owner:
            self._erase_in_users(project, purged)
        if purged:
            self.follow_purges(project.id, wait=not owner)

    def _save(self, copy: Copy, call: _Call, space: str | None) -> Purged | None:
        """Commits a job's writes. Returns what it purged, if anything."""
        copy.end_old_sessions()
        written = copy.written()
        if isinstance(copy, ProjectCopy) and copy.whose and (beyond := copy.beyond(written)):
            raise _NarrowError(copy.whose | beyond)
        purged = copy.purged(written) if copy.place.files.has_purged else None
        if purged and isinstance(copy, UserCopy):  # first, so that a purge which fails can be run again
            self._erase_in_project(copy.project, purged, space)
        copy.save(written, by=call.key.name, alone=call.alone, steps=call.steps)
        return purged

    def _erase_in_project(self, project: Project, purged: Purged, space: str | None) -> None:
        """Erases copies of what is purged from the project's own sessions, and from its trails' lines on `space`."""

        def once() -> None:
            with self._projects_copy(project, _OWN) as (copy, _), _undone_on_failure(copy):
                erase_copies(copy.place.files, *purged, space)
                copy.only_copies = True
                try:
                    copy.save(copy.written())
                finally:
                    copy.only_copies = False

        _retried(once)

    def _erase_in_users(self, project: Project, purged: Purged) -> None:
        """Erases copies of what is purged from users' sessions. Any of those may quote a shared memory."""
        whose = {owner_of(record.namespace) for record in purged.records}
        whose |= {e.memory.removeprefix(names.USER_KEY) for e in purged.events if e.memory.startswith(names.USER_KEY)}

        def once(owner: str) -> None:
            with self._users_copy(project, owner) as (copy, _), _undone_on_failure(copy):
                erase_copies(copy.place.files, *purged, None)
                copy.place.files.has_purged = bool(copy.place.files.written)
                copy.save(copy.written())

        for owner in self._storage.users.with_sessions(project.id, None if PROJECT in whose else whose):
            _retried(partial(once, owner))

    @contextmanager
    def _projects_copy(self, project: Project, whose: Whose) -> Iterator[tuple[ProjectCopy, dict[str, Damaged]]]:
        """Yields a copy, locked and up to date, and the files that it lacks."""
        with self._locked(project, whose, lambda folder: ProjectCopy(folder, project, self._storage, whose)) as copy:
            copy.catch_up()
            yield copy, copy.damaged

    @contextmanager
    def _users_copy(self, project: Project, owner: str) -> Iterator[tuple[UserCopy, dict[str, Damaged]]]:
        """As `_projects_copy`. While neither the user nor the project's own files change, it takes one query."""
        with self._locked(project, owner, lambda folder: UserCopy(folder, project, self._storage, owner)) as copy:
            for is_retry in (False, True, True):
                heads = owners.heads(self._database, project.id, owner)
                shared, damaged, was_current = self._shared(project, heads, anew=is_retry)
                with suppress(FileNotFoundError):  # the project's own files have just changed again
                    # Loading those may have given an older project's files their owners.
                    copy.catch_up(heads if was_current else owners.heads(self._database, project.id, owner), shared)
                    break
                copy.wipe()
            else:
                raise OvertakenError
            yield copy, {**damaged, **copy.damaged}

    def _shared(
        self, project: Project, heads: owners.Heads, *, anew: bool = False
    ) -> tuple[Shared, dict[str, Damaged], bool]:
        """The project's own files as of `heads` or later, those that are damaged, and whether no lock was needed."""
        own = cast(ProjectCopy | None, self._copies.get((project.id, _OWN)))
        if own and (current := own.current) and current[0] == heads.project.token and not anew:
            own.used = time.monotonic()
            return current[1], {}, True
        with self._projects_copy(project, _OWN) as (copy, damaged):
            return copy.share(), damaged, False

    @contextmanager
    def _locked(self, project: Project, which: str | Whose, make: Callable[[str], C]) -> Iterator[C]:
        name = (project.id, which)
        while True:
            with self._lock:
                if is_new := not (copy := self._copies.get(name)):
                    if not (self._folder and os.path.isdir(self._folder)):
                        self._folder = tempfile.mkdtemp(prefix=_FOLDER_PREFIX)
                    copy = self._copies[name] = make(self._folder)
            assert copy
            copy.used = copy.opened = time.monotonic()
            with copy.lock:
                if self._copies.get(name) is copy:  # otherwise it was dropped during the wait for its lock
                    if is_new:
                        self._make_room()
                    yield cast(C, copy)
                    return

    def _make_room(self) -> None:
        """Drops the copies that were used longest ago, while there are too many or they hold too many memories."""
        with self._lock:
            copies = sorted(self._copies.items(), key=lambda item: item[1].used)
        weight = sum(copy.weight for _, copy in copies)
        for dropped, (name, copy) in enumerate(copies):
            if len(copies) - dropped <= _MOST_COPIES and weight <= _MOST_WEIGHT:
                return
            weight -= copy.weight
            if name[1] != _OWN or len(copies) - dropped > _MOST_COPIES:  # all of a project's users start from that one
                self._drop(name, copy, wait=False)

    def _drop(self, name: tuple[str, str | Whose], copy: Copy, *, wait: bool) -> None:
        with self._if_free(name, copy, wait=wait) as is_free:
            if is_free:
                copy.wipe()
                with self._lock:
                    del self._copies[name]

    @contextmanager
    def _if_free(self, name: tuple[str, str | Whose], copy: Copy, *, wait: bool) -> Iterator[bool]:
        """Yields whether this thread now holds a copy that is still in use."""
        if not copy.lock.acquire(blocking=wait):
            yield False
            return
        try:
            yield self._copies.get(name) is copy
        finally:
            copy.lock.release()


def remove_abandoned() -> None:
    """Deletes the copies that killed servers left behind. A running server touches its folder every few seconds."""
    with suppress(OSError), os.scandir(tempfile.gettempdir()) as entries:
        for entry in (entry for entry in entries if entry.name.startswith(_FOLDER_PREFIX)):
            with suppress(OSError):
                info = entry.stat(follow_symlinks=False)
                if (os.name == "nt" or info.st_uid == os.getuid()) and info.st_mtime < time.time() - _ABANDONED_SECONDS:
                    shutil.rmtree(entry.path)


def _with_result(also: Callable[[Connection, T], object], result: T, connection: Connection) -> object:
    return also(connection, result)


def _epochs(copy: Copy) -> dict[str, str]:
    """By owner, the epoch of what a copy holds."""
    if isinstance(copy, ProjectCopy):
        return copy.epochs
    shared = cast(UserCopy, copy).shared
    return {copy.owner: copy.head.epoch, **({PROJECT: shared.epoch} if shared else {})}


def _check_reach(whose: Whose, namespaces: Collection[str] | None) -> None:
    if whose is not None:
        needed = None if namespaces is None else whose.union(map(owner_of, namespaces))
        if needed != whose:
            raise _NarrowError(needed)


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
    return f"Damaged on the server: {len(damaged):,} of the project's files{named}. Memories may be missing. {REPAIR}"


@contextmanager
def _undone_on_failure(copy: Copy) -> Iterator[None]:
    store = copy.place.files
    try:
        yield
    except BaseException:
        try:
            if store.written:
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
