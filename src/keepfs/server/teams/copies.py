"""The working copies that a server keeps of projects and of users, and how each follows and commits its files.

A copy is only a cache, and is thrown away whenever it is in doubt. Hold its `lock` while you use it.
"""

from __future__ import annotations

import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import msgpack

from keepfs.disk.sizes import format_size
from keepfs.errors import ConflictError, KeepfsError, RefusedError
from keepfs.memory.hosted import TRAIL_BYTES
from keepfs.memory.workplace import Vectors, Workplace
from keepfs.model.fields import VERSION_KEY
from keepfs.model.record import Event, Record
from keepfs.model.times import EPOCH
from keepfs.server.teams import owners
from keepfs.server.teams.contents import Contents
from keepfs.server.teams.damage import damaged_files
from keepfs.server.teams.owners import PROJECT, Head, Heads
from keepfs.server.teams.replicas import Entry, Page, Replicas, Step
from keepfs.server.teams.roster import Project
from keepfs.server.teams.user_files import Change, UserFiles
from keepfs.server.teams.withholding import note_missing_ties, ties
from keepfs.store import formats
from keepfs.store.sessions import SESSIONS
from keepfs.store.store import AUDIT, EVENTS, LOCAL, MEMORY
from keepfs.sync import protocol
from keepfs.sync.protocol import Damaged
from keepfs.sync.purges import purge_in

REPAIR = "`keepfs sync pull` in a checkout that has the files repairs them."
USER_BYTES = 64 << 20

_SAVED_FOLDERS = tuple(f"{top}/" for top in (EVENTS, MEMORY, AUDIT, SESSIONS, f"{LOCAL}/marks"))
_SESSION_SECONDS = 30 * 86400
_VECTORS_VERSION = 1
_MOST_UNSAVED = 64


class Storage(NamedTuple):
    contents: Contents
    replicas: Replicas
    users: UserFiles


class Purged(NamedTuple):
    """What a purge takes, by which its copies in trails and sessions are found."""

    records: list[Record]
    events: list[Event]


class Written(NamedTuple):
    """How a copy differs from the project."""

    files: dict[str, bytes]
    gone: list[str]


class _File(NamedTuple):
    hash: str
    size: int
    modified: int


class Copy:
    owner = PROJECT
    """Whose saved vectors it starts from."""

    def __init__(self, folder: str, project: Project, storage: Storage) -> None:
        self.lock = threading.Lock()
        self.used = self.opened = time.monotonic()
        """A project's copy is also `used` by each request for a user, which does not open it."""
        self.project = project
        self.head = Head()
        """Its owner's, as of the files that it has."""
        self.damaged: dict[str, Damaged] = {}
        """The files that the copy lacks since they are damaged or withheld, by key."""
        self.needs_vectors = False
        self._folder = folder
        self._storage = storage
        self._place: Workplace | None = None
        self._files: dict[str, _File] = {}
        self._paths: dict[str, str] = {}

    @property
    def place(self) -> Workplace:
        if not self._place:
            root = os.path.join(self._folder, secrets.token_hex(8), self.project.name.partition("/")[2])
            self._place = Workplace(root, Vectors(self._saved_vectors))
        return self._place

    @property
    def weight(self) -> int:
        """About how many memories it has in its index."""
        return len(self._files)

    def trail(self) -> str | None:
        """The folder of its audit trail, if that is not this copy's alone."""
        return None

    def written(self) -> Written:
        store = self.place.files
        found = Written({}, [])
        for path in sorted(filter(_is_saved, store.written)):
            data = store.read(path, protocol.TRAIL_BYTES)
            if data is None and path in self._files:
                found.gone.append(path)
            elif data is not None and (path not in self._files or self._files[path].hash != protocol.digest(data)):
                found.files[path] = data
        return found

    def purged(self, written: Written) -> Purged:
        """Call it before the commit, while the memories can still be read."""
        events = [event for path, data in written.files.items() if (event := purge_in(path, data))]
        gone = {path: self._files[path].hash for path in written.gone}
        found = self._storage.contents.get(self.project.id, [*gone.values()])
        return Purged(parsed((path, found.get(hash, b"")) for path, hash in gone.items()), events)

    def save(self, written: Written, *, by: str = "", alone: bool = True, steps: Sequence[Step] = ()) -> None:
        """Commits what was written. With `alone`, another commit to the same owners since is an OvertakenError."""
        store = self.place.files
        if self.damaged.keys() & {self._key(path) for path in written.files}:
            raise ConflictError(f"Nothing was stored, as this would replace a file that is damaged. {REPAIR}")
        new = {
            path: _File(protocol.digest(data), len(data), os.stat(store.path(path)).st_mtime_ns // 1000)
            for path, data in written.files.items()
        }
        if new or written.gone or store.has_purged:
            contents = {new[path].hash: data for path, data in written.files.items()}
            contents |= {self._key(path): self._stored(path).encode() for path in new if path not in self._files}
            entries = [Entry(self._stored(path), file.hash, file.modified) for path, file in new.items()]
            self._commit(Change(entries, contents, [*map(self._key, written.gone)], by, store.has_purged, steps), alone)
        elif steps:
            with self._storage.contents.database.writing() as connection:
                for step in steps:
                    step(connection)
        if store.has_purged:
            self.wipe()
            return
        for path in written.gone:
            self._forget(path)
        for path, file in new.items():
            self._track(path, file)
        self.needs_vectors |= any(path.startswith(MEMORY) for path in new)
        if any(protocol.is_trail(path) and file.size > TRAIL_BYTES for path, file in new.items()):
            store.take_out(f"{LOCAL}/clone-id")  # the audit file is named after this id
        self._end_writing()

    def undo(self) -> None:
        """Takes back what was written to the copy and not committed."""
        store = self.place.files
        changed, gone = self.written()
        earlier = {path: self._files[path] for path in (*changed, *gone) if path in self._files}
        found = self._storage.contents.get(self.project.id, [file.hash for file in earlier.values()]) if earlier else {}
        if store.has_purged or any(file.hash not in found for file in earlier.values()):
            self.wipe()
            return
        for path in changed.keys() - earlier.keys():
            store.take_out(path)
        for path, file in earlier.items():
            store.put(path, found[file.hash], file.modified)
        self._end_writing()

    def wipe(self) -> None:
        if self._place:
            self._place.delete()
        self._place, self.head, self.needs_vectors = None, Head(), False
        self.damaged = {}
        self._files.clear()
        self._paths.clear()

    def end_old_sessions(self) -> None:
        """Deletes the sessions that are long unused. Nobody else can, and they count against the quota."""
        store = self.place.files
        sessions: dict[str, list[str]] = {}
        for path in store.walk(SESSIONS):
            sessions.setdefault(path.split("/")[2], []).append(path)
        for paths in sessions.values():
            if max(os.path.getmtime(store.path(path)) for path in paths) < time.time() - _SESSION_SECONDS:
                for path in paths:
                    store.remove(path)

    def has_vectors_to_save(self) -> bool:
        """Whether so many are new that a server which starts from the saved ones would be slow to make them."""
        vectors = self._place.vectors if self._place else None
        return bool(vectors and vectors.unsaved > min(len(vectors.rows) // 8, _MOST_UNSAVED))

    def vectors_to_save(self) -> bytes:
        vectors = self.place.vectors
        vectors.unsaved = 0
        return msgpack.encode({VERSION_KEY: _VECTORS_VERSION, "model": vectors.model, "rows": dict(vectors.rows)})

    def _saved_vectors(self, model: str) -> dict[int, bytes]:
        data = self._storage.users.vectors(self.project.id, self.owner)
        saved = msgpack.decode(data) if data else {}
        return dict(saved["rows"]) if (saved.get(VERSION_KEY), saved.get("model")) == (_VECTORS_VERSION, model) else {}

    def _commit(self, change: Change, alone: bool) -> None:
        raise NotImplementedError

    def _stored(self, path: str) -> str:
        """The path that the project has for a file of the copy."""
        return path

    def _key(self, path: str) -> str:
        return protocol.key_of(self._stored(path))

    def _end_writing(self) -> None:
        store = self.place.files
        if any(path.startswith(f"{LOCAL}/{AUDIT}/") for path in store.written):  # it has texts that were not kept
            shutil.rmtree(store.path(f"{LOCAL}/{AUDIT}"), ignore_errors=True)
        store.written.clear()

    def _has(self, key: str, hash: str | None) -> bool:
        return key in self._paths and self._files[self._paths[key]].hash == hash

    def _put(self, path: str, data: bytes, hash: str, modified: int) -> None:
        # These errors mean that the project has a file and a folder of the same name.
        with suppress(FileExistsError, IsADirectoryError, NotADirectoryError):
            self.place.files.put(path, data, min(modified, time.time_ns() // 1000))
            self._track(path, _File(hash, len(data), modified))

    def _remove(self, key: str) -> None:
        if path := self._paths.get(key):
            self.place.files.take_out(path)
            self._forget(path)

    def _track(self, path: str, file: _File) -> None:
        self._files[path] = file
        self._paths[self._key(path)] = path

    def _forget(self, path: str) -> None:
        del self._files[path], self._paths[self._key(path)]


class Shared:
    """The project's own files as every user's copy starts from them: an index, and the files at the top."""

    def __init__(self, copy: ProjectCopy, top: dict[str, bytes]) -> None:
        self.top = top
        self.vectors = copy.place.vectors
        self.epoch = copy.head.epoch
        self._index = f"{copy.place.index.path}.{secrets.token_hex(4)}"
        self.fingerprints = copy.place.index.copy_to(self._index)

    def lay(self, place: Workplace, own: Iterable[str]) -> None:
        """Raises FileNotFoundError if this has ended meanwhile."""
        place.start_from(self._index, own)
        place.vectors.share(self.vectors, self.fingerprints)

    def end(self) -> None:
        with suppress(OSError):
            os.remove(self._index)


class ProjectCopy(Copy):
    """The files of the owners in `whose`, which include the project's own. With None, all files."""

    def __init__(self, folder: str, project: Project, storage: Storage, whose: frozenset[str] | None) -> None:
        super().__init__(folder, project, storage)
        self.whose = whose
        self.epochs: dict[str, str] = {}
        self.purged_at = 0
        """The sequence number of the project's latest purge, as of the last `catch_up`."""
        self.only_copies = False
        """Whether the purge that is to be saved only erases from trails and sessions."""
        self.current: tuple[str, Shared] | None = None
        """What `share` gave last, with the token that it holds for. This may be read without the lock."""
        self._shared: Shared | None = None
        self._cursor = ""

    def catch_up(self) -> None:
        """Applies the changes since the last call. After a purge of what it holds, it starts again from nothing."""
        contents = self._storage.contents
        if not self._cursor:
            note_missing_ties(contents, self.project.id)
        with contents.database.without_transaction() as connection:
            heads = owners.heads_of(connection, self.project.id, self.whose or [PROJECT])
        epochs = {owner: head.epoch for owner, head in heads.items()}
        if self._cursor and (epochs != self.epochs or not self.place.is_sound):
            self.wipe()
        lacked = set(self.damaged)
        damaged = self._follow()
        if self._repair(damaged):  # list the damage again, since less is withheld now
            left_out = {key for key in damaged if not self._has(key, damaged[key].hash)}
            lacked, damaged = lacked | left_out, self._follow()
        if not lacked <= damaged.keys():  # a repair is not listed as a change
            self.wipe()
            self.catch_up()
            return
        self.damaged = {key: file._replace(path=file.path or self._paths.get(key)) for key, file in damaged.items()}
        for key in damaged:
            self._remove(key)
        self.head, self.epochs = heads[PROJECT], epochs

    def share(self) -> Shared:
        if not self._shared:
            top = [path for path in self._files if "/" not in path]
            self._shared = Shared(
                self, {path: self.place.files.read(path, protocol.TRAIL_BYTES) or b"" for path in top}
            )
        self.current = None if self.damaged else (self.head.token, self._shared)
        return self._shared

    def beyond(self, written: Written) -> set[str]:
        """The owners of what was written whose files this copy lacks."""
        found = {ties(path, data)["owner"] for path, data in written.files.items()}
        return set() if self.whose is None else found - self.whose

    def wipe(self) -> None:
        self._unshare()
        self._cursor, self.only_copies = "", False
        super().wipe()

    def _commit(self, change: Change, alone: bool) -> None:
        following = self._storage.replicas.commit(
            self.project.id,
            self._cursor,
            change.entries,
            change.deleted,
            along=change.contents,
            by=change.by,
            purge=change.purge or self.only_copies,
            purged=change.deleted if change.purge else (),
            only_copies=self.only_copies,
            hosted=True,
            alone=alone,
            steps=change.steps,
        )
        self._cursor = following or self._cursor

    def _follow(self) -> dict[str, Damaged]:
        """Applies every page of changes, and returns the files that are damaged or withheld."""
        damaged: dict[str, Damaged] = {}
        while True:
            page = self._storage.replicas.changes(self.project.id, self._cursor, hosted=True, whose=self.whose)
            if self._cursor and (page.reset or (self.whose is None and page.purged != self.purged_at)):
                self.wipe()
                damaged = {}
                continue
            self._apply(page)
            damaged |= {file.key: file for file in page.damaged}
            if not page.more:
                return damaged

    def _apply(self, page: Page) -> None:
        for file in page.files:
            if not file.hash:
                self._remove(file.key)
        for file in page.files:
            if file.path and file.hash and not self._has(file.key, file.hash):
                self._put(file.path, page.contents[file.hash], file.hash, file.modified)
        self._cursor, self.purged_at = page.cursor, page.purged

    def _repair(self, damaged: dict[str, Damaged]) -> bool:
        """Repairs the files that the copy has. Returns whether there were any."""
        found: dict[str, bytes] = {}
        for key, file in damaged.items():
            path = None if file.is_withheld else self._paths.get(key)
            data = self.place.files.read(path, protocol.TRAIL_BYTES) if path else None
            if path and data is not None and protocol.digest(data) == file.hash:
                found |= {key: path.encode(), file.hash: data}
        self._storage.replicas.repair(self.project.id, found.items())
        return bool(found)

    def _track(self, path: str, file: _File) -> None:
        super()._track(path, file)
        self.needs_vectors |= path.startswith(MEMORY)
        self._changed(path)

    def _forget(self, path: str) -> None:
        super()._forget(path)
        self._changed(path)

    def _changed(self, path: str) -> None:
        if self._shared and protocol.travels(path) and not protocol.is_trail(path):
            self._unshare()

    def _unshare(self) -> None:
        if self._shared:
            self._shared.end()
        self._shared = self.current = None


class UserCopy(Copy):
    """One user's files. Its index also has the project's own memories, whose files it lacks."""

    def __init__(self, folder: str, project: Project, storage: Storage, owner: str) -> None:
        super().__init__(folder, project, storage)
        self.owner = owner
        self.shared: Shared | None = None
        self._own = f"{LOCAL}/{owners.folder_for(owner)}/"
        self._heads = Heads(Head(), Head(), 0)

    @property
    def weight(self) -> int:
        return len(self._files) + (len(shared.fingerprints) if (shared := self.shared) else 0)

    def trail(self) -> str:
        return f"{AUDIT}/{owners.folder_for(self.owner)}"

    def catch_up(self, heads: Heads, shared: Shared) -> None:
        """Raises FileNotFoundError if `shared` has ended meanwhile."""
        self._heads = heads
        if self.shared and (self.shared.epoch != shared.epoch or not self.place.is_sound):
            self.wipe()
        if self.head != heads.user or self.damaged:
            self._follow()
        if self.shared is not shared:
            store, earlier, self.shared = self.place.files, self.shared, None
            for path in earlier.top if earlier else ():
                store.take_out(path)
            shared.lay(self.place, self._files)
            for path, data in shared.top.items():
                store.put(path, data)
            self.shared = shared

    def wipe(self) -> None:
        self.shared = None
        super().wipe()

    def _follow(self) -> None:
        project, contents = self.project.id, self._storage.contents
        head, rows = self._storage.users.listing(project, self.owner)
        if head.epoch != self.head.epoch:
            self.wipe()
        self.head = Head(epoch=head.epoch)  # so that it is not taken for current if this fails
        new = [row for row in rows if not self._has(row.key, row.hash)]
        found = contents.get(project, [hash for row in new for hash in (row.key, row.hash)]) if new else {}
        unread = {row.key for row in new if row.key not in found or row.hash not in found}
        damaged = damaged_files(contents, project, hosted=True, whose=[self.owner]) if unread or self.damaged else []
        self.damaged = {file.key: file for file in damaged}
        if not unread <= self.damaged.keys():  # it was erased or repaired since the listing
            self._follow()
            return
        for key in self._paths.keys() - {row.key for row in rows if row.key not in self.damaged}:
            self._remove(key)
        for key, hash, _, modified in (row for row in new if row.key not in self.damaged):
            path = found[key].decode()
            self._put(
                f"{LOCAL}/{path.removeprefix(self._own)}" if path.startswith(self._own) else path,
                found[hash],
                hash,
                modified,
            )
        self.head = head

    def _stored(self, path: str) -> str:
        """Each user has their own `local/`, so two may give a session the same id, and neither can tell."""
        return self._own + path.removeprefix(f"{LOCAL}/") if path.startswith(f"{LOCAL}/") else path

    def _commit(self, change: Change, alone: bool) -> None:
        size = sum(file.size for file in self._files.values()) + sum(map(len, change.contents.values()))
        if size > USER_BYTES and not change.purge and any(e.path.startswith((MEMORY, LOCAL)) for e in change.entries):
            most = format_size(USER_BYTES)
            raise RefusedError(f"Refused: this would take the user's files past {most}. Purge some.", "quota")
        self.head = self._storage.users.commit(
            self.project.id, self.owner, self._heads._replace(user=self.head), change
        )


def parsed(files: Iterable[tuple[str, bytes]]) -> list[Record]:
    """The memories among these files. One that cannot be parsed is left out."""
    records = []
    for path, data in files:
        if path.startswith(MEMORY):
            with suppress(KeepfsError):
                records.append(formats.parse_memory(path, data, EPOCH))
    return records


def _is_saved(path: str) -> bool:
    return path.startswith(_SAVED_FOLDERS) and "/." not in path if "/" in path else protocol.is_meant(path)
