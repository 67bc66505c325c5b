"""Changes that could not be sent, kept in a local file until they are sent or taken out."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from keepfs.disk.volume import Volume
from keepfs.errors import NewerFormatError, StorageError
from keepfs.model.homes import state_home
from keepfs.store.system import sync_folder
from keepfs.wire import extents
from keepfs.wire.messages import Changes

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
        KeptFile(paths[node.inode.number], node.inode.mode, node.inode.size, extents.packed(node.content.extents()))
        for node in nodes
        if node.content
    ]
    return Rescue(_FORMAT, identity.agent, identity.disk, fence, changes, batch.chunks, files)


def _claim(file: IO[bytes]) -> None:
    """A lock, which tells others that its writer is alive. OSError if one is."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
