"""An agent's disk with no mount: the same files, under the same identity."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, Literal, Self, TypeVar

from keepfs.disk.attachment import Attachment, explained
from keepfs.disk.cache import cache_limit
from keepfs.disk.core.files import Files
from keepfs.disk.core.names import Names
from keepfs.disk.core.waits import Wait, failure
from keepfs.disk.identity import Identity, variables
from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, RefusedError, StorageError
from keepfs.wire.limits import MIB, TARGET_BYTES
from keepfs.wire.messages import ROOT, Inode

# Follow a path on a disk, where no kernel does. As under chroot, `..` and links cannot lead out of it.

_MOST_LINKS = 40


class Paths:
    """Each method runs under the volume's lock, and may raise Wait."""

    def __init__(self, names: Names, files: Files) -> None:
        self._names, self._files = names, files

    def existing(self, path: str) -> Inode:
        folder, name = self._walk(path, make_folders=False, follow=True)
        if not (found := self._names.lookup(folder, name) if name else self._files.stat(folder)):
            raise failure(errno.ENOENT)
        return found

    def find(self, path: str) -> Inode | None:
        try:
            return self.existing(path)
        except FileNotFoundError:
            return None

    def place(self, path: str, *, make_folders: bool = False, follow: bool = True) -> tuple[int, bytes]:
        """Its folder and its name, which need not exist."""
        folder, name = self._walk(path, make_folders=make_folders, follow=follow)
        if not name:
            raise failure(errno.EISDIR)
        return folder, name

    def _walk(self, path: str, *, make_folders: bool, follow: bool) -> tuple[int, bytes]:
        if len(raw := os.fsencode(path)) > TARGET_BYTES:
            raise failure(errno.ENAMETOOLONG)
        folders, steps, links = [ROOT], _steps(raw), 0
        while steps:
            if (name := steps.pop()) == b"..":
                del folders[max(1, len(folders) - 1) :]
                continue
            found = self._names.lookup(folders[-1], name)
            if found and found.target and (steps or follow):
                if (links := links + 1) > _MOST_LINKS:
                    raise failure(errno.ELOOP)
                folders = [ROOT] if found.target.startswith(b"/") else folders
                steps += _steps(found.target)
            elif not steps:
                return folders[-1], name
            elif found or make_folders:
                folders.append((found or self._names.create(folders[-1], name, stat.S_IFDIR | 0o755, 0, 0)).number)
            else:
                raise failure(errno.ENOENT)
        return folders[-1], b""


def _steps(path: bytes) -> list[bytes]:
    return [name for name in reversed(path.split(b"/")) if name not in (b"", b".")]


# An agent's disk with no mount: the same files, under the same identity.

T = TypeVar("T")
Kind = Literal["file", "folder", "link", "other"]
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class FileInfo:
    name: str
    type: Kind
    size: int
    mode: int
    modified_ns: int
    version: int
    """It rises with every change. Give it as `if_version` to replace only what you read."""


class Disk:
    """A path is from the disk's root, and cannot leave it. A change is durable on the server when its call returns."""

    def __init__(
        self, control_plane: str, agent_id: str, token: str, *, read_only: bool = False, take_over: bool = False
    ) -> None:
        """Unless `read_only`, it is the disk's one writer until it is closed."""
        identity = Identity(control_plane, agent_id, token)
        writes = not (read_only or identity.read_only)
        self._attachment = Attachment(identity, cache_limit(), writes=writes, take_over=take_over)
        self._volume, self._names, self._files = self._attachment.volume, self._attachment.names, self._attachment.files
        self._paths = Paths(self._names, self._files)

    @classmethod
    def from_env(cls, *, read_only: bool = False, take_over: bool = False) -> Self:
        """By the variables of `mount --from-env`."""
        return cls(*variables("CONTROL_PLANE", "AGENT_ID", "ENROLL_TOKEN"), read_only=read_only, take_over=take_over)

    def stat(self, path: str) -> FileInfo:
        with self._reading(path):
            return self._run(lambda: _info(path.rstrip("/").rpartition("/")[2], self._paths.existing(path)))

    def list(self, path: str = "/") -> list[FileInfo]:
        """By name. Symbolic links in it are not followed."""
        with self._reading(path):
            found = self._run(lambda: self._names.listing(self._paths.existing(path).number))
            return [_info(os.fsdecode(name), self._run(partial(self._files.stat, n))) for name, n in sorted(found)]

    def read_bytes(self, path: str) -> bytes:
        self.download(path, data := io.BytesIO())
        return data.getvalue()

    def download(self, path: str, target: BinaryIO) -> FileInfo:
        """One version of the file, whole, whatever is written meanwhile."""
        with self._reading(path):
            node, content = self._run(lambda: self._files.opened(self._paths.existing(path).number))
            info = _info(path.rpartition("/")[2], node.inode)
        for offset in range(0, info.size, MIB):
            with _explained(path):
                parts = self._run(partial(self._files.read_opened, node, content, offset, MIB))
            target.writelines(parts)
        return info

    def write_bytes(self, path: str, data: bytes, *, if_version: int | None = None) -> FileInfo:
        return self.upload(path, io.BytesIO(data), if_version=if_version)

    def upload(
        self, path: str, source: BinaryIO, *, if_version: int | None = None, mode: int | None = None
    ) -> FileInfo:
        """Replace it whole or not at all, making its folders. `if_version` 0 means that it must not exist."""

        def replaced() -> Inode | None:
            old = self._paths.find(path)
            if if_version is not None and if_version != (version := old.version if old else 0):
                raise ConflictError(f"{path} is at version {version}, not {if_version}. Read it again.")
            return old

        def place(number: int) -> None:
            replaced()
            self._names.link(number, *self._paths.place(path, make_folders=True), replace=True)

        with _explained(path):
            old = self._run(replaced) or Inode(0, 0o644)
            new_mode = stat.S_IFREG | stat.S_IMODE(old.mode if mode is None else mode)
            inode = self._run(lambda: self._names.create_unnamed(new_mode, old.uid, old.gid))
        try:
            while data := source.read(MIB):
                with _explained(path):
                    self._run(partial(self._files.write, inode.number, inode.size, data))
            self._change(path, partial(place, inode.number))
        finally:
            with self._volume.lock:
                self._volume.release(inode.number)
        return _info(path.rpartition("/")[2], inode)

    def mkdir(self, path: str) -> None:
        """With the folders above it. It is no error if it exists."""
        self._change(path, lambda: self._paths.place(f"{path}/-", make_folders=True, follow=False))

    def remove(self, path: str) -> None:
        """A file, a link or an empty folder."""

        def remove() -> None:
            parent, name = self._paths.place(path, follow=False)
            found = self._names.lookup(parent, name)
            self._names.remove(parent, name, as_folder=bool(found and stat.S_ISDIR(found.mode)))

        self._change(path, remove)

    def rename(self, path: str, new_path: str) -> None:
        place = partial(self._paths.place, follow=False)
        self._change(path, lambda: self._names.rename(*place(path), *place(new_path)))

    def close(self) -> None:
        self._attachment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, operation: Callable[[], T]) -> T:
        return self._volume.run(operation, patience=_PATIENCE_SECONDS)

    def _change(self, path: str, operation: Callable[[], object]) -> None:
        with _explained(path):
            self._run(operation)
            self._run(self._volume.sync)

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        with _explained(path):
            if not self._volume.is_writable:
                self._volume.run(bool, patience=_PATIENCE_SECONDS, wait=Wait(self._attachment.refresh))
            yield


def _info(name: str, inode: Inode) -> FileInfo:
    kind = _KINDS.get(stat.S_IFMT(inode.mode), "other")
    size = 0 if kind == "folder" else inode.size
    return FileInfo(name or "/", kind, size, stat.S_IMODE(inode.mode), inode.mtime, inode.version)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        with explained():
            yield
    except OSError as error:
        text = f"{path}: {str(error.strerror).rstrip('.')}."
        if error.errno in (errno.ENOENT, errno.ESTALE):
            raise NotFoundError(f"The disk has no {path}.") from None
        if error.errno in (errno.ENOSPC, errno.EROFS):
            raise RefusedError(text, "quota" if error.errno == errno.ENOSPC else "policy") from None
        raise (StorageError if error.errno == errno.EIO else InvalidInputError)(text) from None
