"""Rescue files: a writer's changes that could not be sent, kept on the local machine.

`Keeper` writes the file during an outage, and removes it once the changes are on the server. If the writer ends first,
the next writer's `Replayer` sends the changes. Where that could undo later work, `recover_into` copies the files out.

A killed mount leaves a journal, which is first made into a rescue file.

A live writer holds a lock on its rescue file, so a file that is not locked is abandoned.
"""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import msgspec

from keepfs.disk.cache import Bytes, Cache, cache_limit
from keepfs.disk.core import journal
from keepfs.disk.core.fetcher import Stored
from keepfs.disk.core.pending import Batch
from keepfs.disk.core.volume import Volume
from keepfs.disk.core.waits import UnreachableError
from keepfs.disk.identity import Identity, variables
from keepfs.disk.lease import Lease
from keepfs.disk.link import Link
from keepfs.disk.redo import Redo
from keepfs.errors import ConflictError, KeepfsError, NewerFormatError, StorageError
from keepfs.system.machine import state_home, sync_folder
from keepfs.wire import chunks
from keepfs.wire.chunks import hash_of
from keepfs.wire.messages import Changes, FailureError, Inode, Rows, Stat

_FORMAT = 1
_REPLAY_SECONDS = 5
"""How long a replay waits for a server that does not answer."""
_FETCH_SECONDS = 10
"""How long a recovery waits for one chunk."""


class _Header(msgspec.Struct):
    keepfs: int


class _KeptFile(msgspec.Struct):
    """A file whose contents changed, with what `recover_into` needs to copy it out."""

    path: bytes
    mode: int
    size: int
    extents: bytes
    is_complete: bool = True


class _Rescue(_Header):
    agent: str
    disk: str
    fence: int
    """Its writer's fencing number, or 0 if that writer was fenced or revoked. Only the next number may replay it."""
    changes: Changes
    chunks: dict[bytes, bytes]
    files: list[_KeptFile]
    tick: int = 0


class _Origin(_Header):
    """The header of a journal's file."""

    agent: str
    disk: str
    fence: int
    boot: str


class Keeper:
    """Keeps one writer's rescue file.

    The file is never older than what the server has, so replaying it undoes nothing.
    """

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._turn = threading.Lock()
        self._file: IO[bytes] | None = None
        self._kept = 0, 0  # the tick and the fencing number that the file was written at
        self._is_closed = False
        self.path = _folder() / f"{volume.lease.session.hex()[:16]}.rescue"

    def new_journal(self) -> journal.Journal:
        volume = self._volume
        identity = volume.link.identity
        origin = _Origin(_FORMAT, identity.agent, identity.disk, volume.lease.fence, _boot())
        return journal.Journal(volume.pending, self.path.with_suffix(""), origin)

    def keep(self, *, can_replay: bool) -> None:
        """Write all unsent changes to the file, unless it has them already."""
        volume = self._volume
        fence = volume.lease.fence if can_replay else 0
        with self._turn:
            with volume.lock:
                state = volume.pending.tick, fence
                if self._is_closed or not volume.pending or self._kept == state:
                    return
                rescue = _rescue_of(volume, fence)
            old = self._file
            self._file = _write(self.path, rescue)
            self._kept = state
            if old:
                old.close()

    def before_sending(self, tick: int) -> None:
        """Remove the file if a batch with changes up to `tick` would make it older than the server."""
        with self._turn:
            if tick > self._kept[0]:
                self._remove()

    def after_sending(self) -> None:
        """Remove the file if the server has all that it holds."""
        with self._turn:
            if self._volume.sender.committed >= self._kept[0]:
                self._remove()

    def close(self) -> None:
        with self._turn:
            self._is_closed = True
            if self._file:
                self._file.close()

    def _remove(self) -> None:
        if self._file:
            self.path.unlink(missing_ok=True)
            sync_folder(str(self.path.parent))
            self._file.close()
            self._file = None
            self._kept = (0, 0)


class Replayer:
    """Sends what an earlier mount on this machine could not, before the new writer changes anything."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._unsent: Path | None = None
        """A rescue file that was fit to replay, but that the server did not take."""

    def replay(self) -> list[str]:
        """Replay this disk's abandoned rescue files, and return notices for the user.

        Raises UnreachableError if it cannot learn whether the server took the changes.
        """
        volume = self._volume
        notices = _settle_journals(volume.link.identity.disk, lambda: volume)
        with volume.lock:
            volume.inventory.forget_all()  # it may have loaded what a replay is about to change
        for path in _abandoned():
            try:
                rescue = _read(path)
                if rescue.disk == self._volume.link.identity.disk:
                    self._replay(path, rescue)
                    notices.append("Sent the changes that an earlier mount could not.")
            except UnreachableError as error:
                raise UnreachableError(f"{error} An earlier mount's changes are still in {path}. Try again.") from None
            except (KeepfsError, FailureError) as error:
                notice = f"An earlier mount left changes that it could not send, in {path}. {error}"
                if path == self._unsent:
                    notice += " The next mount tries again, if this one changes nothing."
                notices.append(f"{notice} `keepfs disk recover DIR` copies the files out.")
        return notices

    def hand_on(self) -> None:
        """Call as this writer ends. If it changed nothing, the next writer may replay the file that it could not."""
        if self._unsent and not self._volume.pending.tick:
            with suppress(KeepfsError, OSError):
                rescue = _read(self._unsent)
                rescue.fence = self._volume.lease.fence
                _write(self._unsent, rescue).close()

    def _replay(self, path: Path, rescue: _Rescue) -> None:
        volume = self._volume
        if not rescue.fence or rescue.fence + 1 != volume.lease.fence:
            raise ConflictError("That mount has since lost the disk.")
        self._unsent = path
        if self._is_outdated(rescue.changes.inodes):
            self._unsent = None
            raise ConflictError("The disk has later changes.")
        batch = Batch(rescue.changes, rescue.chunks, 0, is_suspect=True)
        status = volume.sender.send(batch, check_versions=False, patience=_REPLAY_SECONDS)
        volume.used = status.used
        volume.next_inode = status.next_inode
        self._unsent = None
        with suppress(OSError):  # no later writer would replay it
            path.unlink()

    def _is_outdated(self, kept: list[Inode]) -> bool:
        """Whether the server has a later version of any kept inode.

        A copy of a rescue file, as in a sandbox's image, outlives its writer's later commits, and must not undo them.
        """
        stored: dict[int, Inode] = {}
        for inode in sorted(kept, key=lambda one: one.number):
            if inode.number not in stored and inode.number < self._volume.next_inode:
                stored |= {one.number: one for one in self._volume.link.call(Stat(inode.number), Rows).inodes}
            current = stored.get(inode.number)
            if current and current.version != inode.version and current.ctime > inode.ctime:
                return True
        return False


@dataclass(frozen=True)
class Recovered:
    agent: str
    folder: Path
    files: int
    incomplete: list[str]
    """The copies that have zeros where a chunk could not be found."""


def recover_into(folder: Path) -> list[Recovered]:
    """Copy the changed files out of every abandoned rescue file, each rescue file into a subfolder of its own.

    A rescue file moves into its subfolder once all its files are complete.
    """
    recovered = []
    unreadable: list[str] = []
    with ExitStack() as stack:
        unchanged = _UnchangedChunks(stack)
        unreadable += _settle_journals(None, lambda: unchanged.volume)
        for path in _abandoned():
            try:
                rescue = _read(path)
                own = folder / path.stem
            except KeepfsError as error:
                unreadable.append(str(error))
                continue
            own.mkdir(0o700, parents=True, exist_ok=True)
            targets = [(own / "files" / os.fsdecode(kept.path), kept) for kept in rescue.files]
            incomplete = [str(target) for target, kept in targets if not _copy_out(target, kept, rescue, unchanged)]
            recovered.append(Recovered(rescue.agent, own / "files", len(targets), incomplete))
            if not incomplete:
                shutil.move(path, own / path.name)
    if unreadable:
        message = " ".join(unreadable)
        if recovered:
            message += f" The others' files are in {folder}."
        raise StorageError(message)
    return recovered


class _UnchangedChunks:
    """Finds the chunks that a rescue file lacks: in the cache, or on the server if the agent's variables are set."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._cache = Cache(cache_limit())

    def get(self, chunk: Stored) -> Bytes | None:
        if found := self._cache.get(chunk.hash, chunk.size):
            return found
        if volume := self.volume:
            with suppress(KeepfsError, FailureError, OSError):
                volume.lease.freshen(time.monotonic() - volume.lease.beat_seconds)  # renews the certificate when due
                return volume.run(lambda: volume.fetcher.get(chunk), patience=_FETCH_SECONDS)
        return None

    @cached_property
    def volume(self) -> Volume | None:
        """The disk, opened for reading when first needed. None if it cannot be opened."""
        with suppress(KeepfsError, FailureError):
            link = Link(Identity(*variables("CONTROL_PLANE", "AGENT_ID", "ENROLL_TOKEN")))
            volume = Volume(link, Lease(link, writes=False), self._cache, is_snapshot=False)
            self._stack.callback(volume.close)
            return volume
        return None


def _copy_out(target: Path, kept: _KeptFile, rescue: _Rescue, unchanged: _UnchangedChunks) -> bool:
    """Write one kept file to `target`. Returns whether every chunk was found."""
    is_complete = kept.is_complete
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        for start, size, digest in chunks.unpacked(kept.extents):
            data: Bytes | None = rescue.chunks.get(digest)
            if not data or hash_of(data) != digest:
                data = unchanged.get(Stored(size, digest))
            if data:
                file.seek(start)
                file.write(data)
            else:
                is_complete = False
        file.truncate(kept.size)
    target.chmod(kept.mode & 0o777 | 0o600)
    return is_complete


def _folder() -> Path:
    return Path(state_home(), "unsent")


def _write(path: Path, rescue: _Rescue) -> IO[bytes]:
    """Write the file atomically. Returns it open and locked: it counts as abandoned once it is closed.

    `files.replacing` does not fit, since the lock must outlast the rename, and nothing may raise after the rename.
    """
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    file = open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb", buffering=0)  # noqa: SIM115
    try:
        journal.lock(file)
        view = memoryview(msgspec.msgpack.encode(rescue))
        while view:
            view = view[file.write(view) :]
        os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        file.close()
        draft.unlink(missing_ok=True)
        raise
    with suppress(OSError):  # it is in place, so its writer must know of it
        sync_folder(str(path.parent))
    return file


def _abandoned() -> Iterator[Path]:
    """Yield the rescue files of writers that have ended, each under its lock, and remove their leftover drafts."""
    for path in sorted([*_folder().glob("*.rescue"), *_folder().glob("*.draft")]):
        with suppress(OSError), path.open("rb") as file:
            journal.lock(file)
            if not os.path.samestat(found := os.fstat(file.fileno()), path.stat()):
                continue  # its writer is alive, and has just replaced it
            if path.suffix == ".rescue":
                yield path
            elif found.st_size:  # an empty one may be a live writer's, about to be locked
                path.unlink()


def _settle_journals(disk: str | None, opened: Callable[[], Volume | None]) -> list[str]:
    """Make a rescue file of each journal that a killed mount left, of one disk or of all. Returns what went wrong."""
    problems = []
    for stem in sorted({path.name.partition(".")[0] for path in _folder().glob(f"*{journal.SUFFIX}")}):
        with ExitStack() as stack:
            try:
                # An empty file may be a live writer's, about to be locked.
                paths = [path for path in sorted(_folder().glob(f"{stem}.*{journal.SUFFIX}")) if path.stat().st_size]
                files = [stack.enter_context(path.open("rb")) for path in paths]
                for file in files:
                    journal.lock(file)
                if not all(path.exists() for path in paths):  # a live writer has just removed it
                    continue
            except OSError:
                continue
            try:
                if _settle([file.read() for file in files], _folder() / f"{stem}.rescue", disk, opened):
                    for path in paths:
                        path.unlink()
            except UnreachableError:
                raise
            except (KeepfsError, OSError, msgspec.DecodeError) as error:
                cause = str(error).rstrip(".")
                problems.append(f"Cannot use the journal {paths[0]}: {cause}. Move it away if you do not need it.")
    return problems


def _settle(parts: list[bytes], path: Path, disk: str | None, opened: Callable[[], Volume | None]) -> bool:
    """Write a journal's changes to the rescue file `path`. Returns whether the journal is needless now."""
    origin = None
    records: list[journal.Record] = []
    for header, *rest in filter(None, (list(journal.frames(part)) for part in parts)):
        if msgspec.msgpack.decode(header, type=_Header).keepfs > _FORMAT:
            raise NewerFormatError("It was written by a later keepfs. Upgrade to read it.")
        origin = msgspec.msgpack.decode(header, type=_Origin)
        if disk not in (None, origin.disk):
            return False
        with suppress(*(() if origin.boot == _boot() else (msgspec.DecodeError,))):  # a power cut may have torn it
            records.extend(msgspec.msgpack.decode(frame, type=journal.Record) for frame in rest)
    if not origin or not records or (path.exists() and _read(path).tick >= records[-1].tick):
        return True
    volume = opened()
    if volume and volume.link.identity.disk != origin.disk:
        volume = None
    redo = Redo(records, volume)
    if redo.incomplete and not volume:
        raise StorageError(f"It needs the disk of {origin.agent}, so set that agent's variables, with a new token")
    # A journal is not fsynced, so after a restart it may have gaps. Its files can only be copied out.
    fence = origin.fence if origin.boot == _boot() and not redo.incomplete else 0
    if not fence and path.exists():  # that one was fsynced, and may still be replayed
        path = path.with_stem(f"{path.stem}-later")
    files = []
    for number, name in redo.paths().items():
        inode, extents = redo.inodes[number], chunks.packed(redo.contents[number].extents())
        files.append(_KeptFile(name, inode.mode, inode.size, extents, number not in redo.incomplete))
    rescue = _Rescue(_FORMAT, origin.agent, origin.disk, fence, redo.changes(), redo.chunks, files, records[-1].tick)
    _write(path, rescue).close()
    return True


def _boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return ""


def _read(path: Path) -> _Rescue:
    try:
        if msgspec.msgpack.decode(data := path.read_bytes(), type=_Header).keepfs > _FORMAT:
            raise NewerFormatError(f"{path} was written by a later keepfs. Upgrade to read it.")
        return msgspec.msgpack.decode(data, type=_Rescue)
    except (OSError, msgspec.DecodeError) as error:
        raise StorageError(f"Cannot read {path}: {error}. Move it away if you do not need it.") from None


def _rescue_of(volume: Volume, fence: int) -> _Rescue:
    batch = volume.pending.everything()
    identity = volume.link.identity
    changes = batch.changes
    orphans = {inode.number for inode in changes.inodes if not inode.links}  # the next writer's lease removes them
    changes.inodes = [inode for inode in changes.inodes if inode.links]
    changes.pages = [page for page in changes.pages if page.inode not in orphans]
    changes.removed += [(number, 0) for number in orphans]
    written = {page.inode for page in changes.pages}
    nodes = [node for node in volume.pending if node.inode.number in written]
    paths = volume.inventory.paths(written)
    files = [
        _KeptFile(paths[node.inode.number], node.inode.mode, node.inode.size, chunks.packed(node.content.extents()))
        for node in nodes
        if node.content
    ]
    return _Rescue(_FORMAT, identity.agent, identity.disk, fence, changes, batch.chunks, files, volume.pending.tick)
