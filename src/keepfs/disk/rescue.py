"""Changes that could not be sent, kept in a local file until they are sent or taken out."""

from __future__ import annotations

import os
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

import msgspec

from keepfs.disk.cache import Bytes, Cache, cache_limit
from keepfs.disk.core.fetcher import Stored
from keepfs.disk.core.pending import Batch
from keepfs.disk.core.volume import Volume
from keepfs.disk.core.waits import UnreachableError
from keepfs.disk.identity import Identity, variables
from keepfs.errors import ConflictError, KeepfsError, NewerFormatError, StorageError
from keepfs.system.machine import state_home, sync_folder
from keepfs.wire import chunks
from keepfs.wire.chunks import hash_of
from keepfs.wire.messages import Changes, FailureError, Inode, Rows, Stat

if TYPE_CHECKING:
    from keepfs.disk.attachment import Attachment

# Changes that could not be sent, kept in a local file until they are sent or taken out.

_FORMAT = 1


class _Header(msgspec.Struct):
    keepfs: int


class KeptFile(msgspec.Struct):
    path: bytes
    mode: int
    size: int
    extents: bytes


class Rescue(_Header):
    agent: str
    disk: str
    fence: int
    """Of its writer, or 0 if that was fenced or revoked. Only the very next writer may replay it."""
    changes: Changes
    chunks: dict[bytes, bytes]
    files: list[KeptFile]


def rescue_folder() -> Path:
    return Path(state_home(), "unsent")


class Keeper:
    """Holds one writer's rescue file. It is never older than what the server has, so replaying it undoes nothing."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._turn = threading.Lock()
        self._file: IO[bytes] | None = None
        self._kept = 0, 0  # its tick and fence
        self._is_closed = False
        self.path = rescue_folder() / f"{volume.lease.session.hex()[:16]}.rescue"

    def keep(self, *, can_replay: bool) -> None:
        volume, fence = self._volume, self._volume.lease.fence * can_replay
        with self._turn:
            with volume.lock:
                if self._is_closed or not volume.pending or self._kept == (state := (volume.pending.tick, fence)):
                    return
                rescue = _rescue_of(volume, fence)
            old, self._file, self._kept = self._file, write_rescue(self.path, rescue), state
            if old:
                old.close()

    def before_sending(self, tick: int) -> None:
        with self._turn:
            if tick > self._kept[0]:
                self._remove()

    def after_sending(self) -> None:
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
            self._file, self._kept = None, (0, 0)


def write_rescue(path: Path, rescue: Rescue) -> IO[bytes]:
    """Whole or not at all. It is not abandoned until what this returns is closed."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    file = open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb", buffering=0)  # noqa: SIM115
    try:
        _claim(file)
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


def abandoned() -> Iterator[Path]:
    """The rescue files of writers that have ended. Drafts that a killed one left are removed."""
    for path in sorted([*rescue_folder().glob("*.rescue"), *rescue_folder().glob("*.draft")]):
        with suppress(OSError), path.open("rb") as file:
            _claim(file)
            if not os.path.samestat(found := os.fstat(file.fileno()), path.stat()):
                continue  # its writer is alive, and has just replaced it
            if path.suffix == ".rescue":
                yield path
            elif found.st_size:  # an empty one may not be claimed yet
                path.unlink()


def read_rescue(path: Path) -> Rescue:
    try:
        if msgspec.msgpack.decode(data := path.read_bytes(), type=_Header).keepfs > _FORMAT:
            raise NewerFormatError(f"{path} was written by a later keepfs. Upgrade to read it.")
        return msgspec.msgpack.decode(data, type=Rescue)
    except (OSError, msgspec.DecodeError) as error:
        raise StorageError(f"Cannot read {path}: {error}. Move it away if you do not need it.") from None


def _rescue_of(volume: Volume, fence: int) -> Rescue:
    batch, identity = volume.pending.everything(), volume.link.identity
    changes = batch.changes
    orphans = {inode.number for inode in changes.inodes if not inode.links}  # the next writer's lease removes them
    changes.inodes = [inode for inode in changes.inodes if inode.links]
    changes.pages = [page for page in changes.pages if page.inode not in orphans]
    changes.removed += [(number, 0) for number in orphans]
    written = {page.inode for page in changes.pages}
    nodes = [node for node in volume.pending if node.inode.number in written]
    paths = volume.inventory.paths(written)
    files = [
        KeptFile(paths[node.inode.number], node.inode.mode, node.inode.size, chunks.packed(node.content.extents()))
        for node in nodes
        if node.content
    ]
    return Rescue(_FORMAT, identity.agent, identity.disk, fence, changes, batch.chunks, files)


def _claim(file: IO[bytes]) -> None:
    """A lock, which tells others that its writer is alive. OSError if one is."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


# Send what an earlier mount on this machine could not, before this writer changes anything.

_PATIENCE_SECONDS = 5


class Replayer:
    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._unsent: Path | None = None

    def replay(self) -> list[str]:
        """Returns what the user should be told. It raises if it cannot learn whether the server took the changes."""
        notices = []
        for path in abandoned():
            try:
                if (rescue := read_rescue(path)).disk == self._volume.link.identity.disk:
                    self._replay(path, rescue)
                    notices.append("Sent the changes that an earlier mount could not.")
            except UnreachableError as error:
                raise UnreachableError(f"{error} An earlier mount's changes are still in {path}. Try again.") from None
            except (KeepfsError, FailureError) as error:
                again = "The next mount tries again, if this one changes nothing. " * (path == self._unsent)
                notices.append(
                    f"An earlier mount left changes that it could not send, in {path}. {error} {again}"
                    "`keepfs disk recover DIR` copies the files out."
                )
        return notices

    def hand_on(self) -> None:
        """As this writer ends. If it changed nothing, what it could not replay is as good for the next."""
        if self._unsent and not self._volume.pending.tick:
            with suppress(KeepfsError, OSError):
                (rescue := read_rescue(self._unsent)).fence = self._volume.lease.fence
                write_rescue(self._unsent, rescue).close()

    def _replay(self, path: Path, rescue: Rescue) -> None:
        volume = self._volume
        if not rescue.fence or rescue.fence + 1 != volume.lease.fence:
            raise ConflictError("The disk has been taken from it since.")
        self._unsent = path
        if self._is_outdated(rescue.changes.inodes):
            self._unsent = None
            raise ConflictError("The disk has later changes.")
        batch = Batch(rescue.changes, rescue.chunks, 0, is_suspect=True)
        status = volume.sender.send(batch, check_versions=False, patience=_PATIENCE_SECONDS)
        volume.used, volume.next_inode, self._unsent = status.used, status.next_inode, None
        with suppress(OSError):  # no later writer would replay it
            path.unlink()

    def _is_outdated(self, kept: list[Inode]) -> bool:
        """A copy of the file, as in a sandbox's image, outlives its writer's later commits, and must not undo them."""
        stored = dict[int, Inode]()
        for inode in sorted(kept, key=lambda one: one.number):
            if inode.number not in stored and inode.number < self._volume.next_inode:
                stored |= {one.number: one for one in self._volume.link.call(Stat(inode.number), Rows).inodes}
            if (now := stored.get(inode.number)) and now.version != inode.version and now.ctime > inode.ctime:
                return True
        return False


# Turn rescue files into plain files.


@dataclass(frozen=True)
class Recovered:
    agent: str
    folder: Path
    files: int
    incomplete: list[str]


def recover_into(folder: Path) -> list[Recovered]:
    """A subfolder for each rescue file, into which that file moves once all of it is out."""
    recovered, unreadable = [], []
    with ExitStack() as stack:
        unchanged = _Unchanged(stack)
        for path in abandoned():
            try:
                rescue, own = read_rescue(path), folder / path.stem
            except KeepfsError as error:
                unreadable.append(str(error))
                continue
            own.mkdir(0o700, parents=True, exist_ok=True)
            targets = [(own / "files" / os.fsdecode(kept.path), kept) for kept in rescue.files]
            incomplete = [str(target) for target, kept in targets if not _write(target, kept, rescue, unchanged)]
            recovered.append(Recovered(rescue.agent, own / "files", len(targets), incomplete))
            if not incomplete:
                shutil.move(path, own / path.name)
    if unreadable:
        raise StorageError(" ".join([*unreadable, *[f"The others' files are in {folder}."] * bool(recovered)]))
    return recovered


class _Unchanged:
    """The chunks that a changed file kept: from the cache, or from the server if the agent's variables are set."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._cache = Cache(cache_limit())

    def get(self, chunk: Stored) -> Bytes | None:
        from keepfs.disk.attachment import FLUSH_SECONDS

        if (found := self._cache.get(chunk.hash, chunk.size)) or not (attachment := self._attachment):
            return found
        with suppress(KeepfsError, FailureError, OSError):
            return attachment.volume.run(lambda: attachment.volume.fetcher.get(chunk), patience=FLUSH_SECONDS)
        return None

    @cached_property
    def _attachment(self) -> Attachment | None:
        from keepfs.disk.attachment import Attachment  # which imports this module

        with suppress(KeepfsError):
            identity = Identity(*variables("CONTROL_PLANE", "AGENT_ID", "ENROLL_TOKEN"))
            self._stack.callback((attachment := Attachment(identity, cache_limit(), writes=False)).close)
            return attachment
        return None


def _write(target: Path, kept: KeptFile, rescue: Rescue, unchanged: _Unchanged) -> bool:
    """Whether it is complete."""
    is_complete = True
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        for start, size, digest in chunks.unpacked(kept.extents):
            own = rescue.chunks.get(digest)
            if data := own if own and hash_of(own) == digest else unchanged.get(Stored(size, digest)):
                file.seek(start)
                file.write(data)
            else:
                is_complete = False
        file.truncate(kept.size)
    target.chmod(kept.mode & 0o777 | 0o600)
    return is_complete
