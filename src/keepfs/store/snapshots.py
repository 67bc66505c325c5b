"""A snapshot is a zip file of the core, the memories and their events, with a manifest. Any unzip opens it."""

from __future__ import annotations

import json
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, StorageError
from keepfs.model import access, limits
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import FORMAT, RESTRICTED, Event, Record
from keepfs.model.reports import Snapshot
from keepfs.model.times import EPOCH, parse_time
from keepfs.model.value import Value
from keepfs.store import formats
from keepfs.store.core import CORE
from keepfs.store.routes import is_derived, is_personal
from keepfs.store.store import EVENTS, LOCAL, MEMORY, Store, shown
from keepfs.store.zips import Packed
from keepfs.system import files

SNAPSHOTS = f"{LOCAL}/snapshots"
_DRAFT = f"{SNAPSHOTS}/.draft.tmp"
_ABOUT, _MANIFEST = "snapshot.json", "manifest.json"
_MANIFEST_BYTES = 512 * 1024 * 1024
_OF_A_BAD_ZIP = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError)


class Member(Value):
    name: str
    data: bytes
    modified: int
    """In nanoseconds. It is the date of a memory that has no front matter."""
    is_personal: bool = False
    """Whether it is a file of the personal store."""

    def content(self) -> Record | Event | None:
        """The memory or event that it holds. None for the core, and for a file that does not parse."""
        with suppress(KeepfsError):
            if self.name.startswith(EVENTS):
                return formats.parse_event(self.data)
            if self.name.startswith(MEMORY):
                return formats.parse_memory(self.name, self.data, EPOCH, is_personal=self.is_personal)
        return None

    def subject(self) -> str | None:
        """The id of the memory that it holds, or that its event is about."""
        content = self.content()
        return content.memory if isinstance(content, Event) else content.id if content else None


def current_members(store: Store) -> Iterator[Member]:
    """The files that a snapshot saves. It leaves out links and unreadable or oversized files, as a restore does."""
    for name in (CORE, *store.walk(MEMORY), *store.walk(EVENTS)):
        with suppress(OSError, InvalidInputError):
            info = os.lstat(store.path(name))
            if _is_allowed(name):
                data = files.read_bytes(store.path(name), limits.FILE_BYTES, info)
                yield Member(name=name, data=data, modified=info.st_mtime_ns, is_personal=store.is_personal)


def hidden_from(agent: str, members: Iterable[Member]) -> set[str]:
    """The ids of the memories that are restricted from an agent, going by the events among these files."""
    contents = (member.content() for member in members if RESTRICTED.encode() in member.data)
    readers = access.readers_of(content for content in contents if isinstance(content, Event))
    return set(access.hidden_from(agent, readers))


def every_id(store: Store) -> list[str]:
    return [name[len(SNAPSHOTS) + 1 : -4] for name in store.walk(SNAPSHOTS) if name.endswith(".zip")]


def name_of(snapshot_id: str) -> str:
    return f"{SNAPSHOTS}/{snapshot_id}.zip"


def write(store: Store, snapshot: Snapshot, members: Iterable[Member]) -> None:
    """Write a snapshot, whole or not at all. Call with the store's lock held."""
    store.check_within_reach(name_of(snapshot.id))
    manifest = {}
    with files.explained("write", snapshot.path):
        path, draft = store.path_to_write(name_of(snapshot.id)), store.path_to_write(_DRAFT)
        store.remove(_DRAFT)  # that of a writer that was killed
        with files.replacing(path, draft=draft) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for member in members:
                archive.writestr(member.name, member.data)
                manifest[member.name] = (files.sha256(member.data), member.modified)
            archive.writestr(_MANIFEST, json.dumps(manifest))
            about = snapshot.replace(path=shown(name_of(snapshot.id)))  # not this machine's path, as it may be moved
            archive.writestr(_ABOUT, json.dumps({VERSION_KEY: FORMAT, **about.as_dict()}, ensure_ascii=False))


def describe(store: Store, snapshot_id: str) -> Snapshot:
    with _opened(store, snapshot_id) as (_, about):
        created, path = parse_time("created", about["created"]), store.shown(name_of(snapshot_id))
        return Snapshot(id=snapshot_id, label=str(about["label"]), created=created, by=str(about["by"]), path=path)


def members(store: Store, snapshot_id: str) -> Iterator[Member]:
    """A snapshot's files. Each is checked against the manifest, and its name cannot lead out of the store."""
    with _opened(store, snapshot_id) as (archive, _):
        for name, (sha, modified) in json.loads(_unpacked(archive, _MANIFEST, _MANIFEST_BYTES)).items():
            data = _unpacked(archive, name, limits.FILE_BYTES)
            if not _is_allowed(name) or files.sha256(data) != sha:
                raise ValueError(name)
            yield Member(name=name, data=data, modified=int(modified), is_personal=store.is_personal)


class Editor:
    """Reads and changes single files of one snapshot, with no lock held. `save` takes the lock for a moment."""

    def __init__(self, store: Store, snapshot_id: str) -> None:
        self._store, self._name = store, name_of(snapshot_id)
        with _undamaged(store, self._name), open(store.path(self._name), "rb") as file:
            self._stamp = files.stamp(os.fstat(file.fileno()))
            self._packed = Packed(file.read())
            self.about = json.loads(self._packed.read(_ABOUT.encode(), limits.FRONT_MATTER_BYTES))
            check_version(store.shown(self._name), self.about[VERSION_KEY])
        self.checksums = {(name, entry[0]) for name, entry in self._packed.entries.items()}
        """The name and checksum of each file. Most are the same in a store's other snapshots."""

    def read(self, names: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
        """Those of these files that it has, but for its own two."""
        with _undamaged(self._store, self._name):
            for name in names:
                if name in self._packed.entries and (path := name.decode()) not in (_ABOUT, _MANIFEST):
                    yield path, self._packed.read(name, limits.FILE_BYTES)

    def save(self, without: Iterable[str], added: Iterable[Member]) -> None:
        """Write it anew, with `about` as it is now. Raises ConflictError if it was changed or deleted meanwhile."""
        store, without = self._store, set(without)
        store.check_within_reach(self._name)
        path = store.path(self._name)
        with _undamaged(store, self._name):
            manifest = json.loads(self._packed.read(_MANIFEST.encode(), _MANIFEST_BYTES))
        for name in without:
            manifest.pop(name, None)
        contents = {}
        for member in added:
            contents[member.name] = member.data
            manifest[member.name] = (files.sha256(member.data), member.modified)
        contents[_MANIFEST] = json.dumps(manifest).encode()
        contents[_ABOUT] = json.dumps(self.about, ensure_ascii=False).encode()
        with ExitStack() as lock, files.explained("write", store.shown(self._name)):

            def check_unchanged() -> None:
                lock.enter_context(store.lock())
                if not os.path.exists(path) or files.stamp(os.stat(path)) != self._stamp:
                    raise ConflictError(f"{store.shown(self._name)} changed since it was read. Retry.")

            with files.replacing(path, still_wanted=check_unchanged) as file:
                file.writelines(self._packed.edited({name.encode() for name in without}, contents))


@contextmanager
def _opened(store: Store, snapshot_id: str) -> Iterator[tuple[zipfile.ZipFile, Any]]:
    name = name_of(snapshot_id)
    with _undamaged(store, name), zipfile.ZipFile(store.path(name)) as archive:
        about = json.loads(_unpacked(archive, _ABOUT, limits.FRONT_MATTER_BYTES))
        check_version(store.shown(name), about[VERSION_KEY])
        yield archive, about


@contextmanager
def _undamaged(store: Store, name: str) -> Iterator[None]:
    try:
        with files.explained("read", store.shown(name)):
            yield
    except (*_OF_A_BAD_ZIP, ValueError, LookupError, TypeError, AttributeError):
        raise StorageError(f"{store.shown(name)} is damaged. Use another snapshot, and delete this one.") from None


def _unpacked(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if archive.getinfo(name).file_size > limit:
        raise ValueError(name)
    return archive.read(name)


def _is_allowed(name: str) -> bool:
    top, *rest = name.split("/")
    is_plain = all(step and step[0] != "." and "\\" not in step for step in rest) and name.isprintable()
    if os.name == "nt" and ":" in name:
        return False
    is_own = not (is_personal(name) or is_derived(name))
    return name == CORE or (top in (MEMORY, EVENTS) and bool(rest) and is_plain and is_own)
