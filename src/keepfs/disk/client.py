"""The Python client: an agent's disk with no mount. It reaches the same files, under the same identity."""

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

_MOST_LINKS = 40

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
    """An agent's disk, opened without a mount.

    A path starts at the disk's root, and cannot leave it. A change is durable on the server when its call returns.
    """

    def __init__(
        self, control_plane: str, agent_id: str, token: str, *, read_only: bool = False, take_over: bool = False
    ) -> None:
        """Open the disk. Unless `read_only`, this is the disk's one writer until it is closed."""
        identity = Identity(control_plane, agent_id, token)
        writes = not (read_only or identity.read_only)
        self._attachment = Attachment(identity, cache_limit(), writes=writes, take_over=take_over)
        self._volume = self._attachment.volume
        self._names = self._attachment.names
        self._files = self._attachment.files
        self._paths = _Paths(self._names, self._files)

    @classmethod
    def from_env(cls, *, read_only: bool = False, take_over: bool = False) -> Self:
        """Open the disk with the variables that `mount --from-env` reads."""
        return cls(*variables("CONTROL_PLANE", "AGENT_ID", "ENROLL_TOKEN"), read_only=read_only, take_over=take_over)

    def stat(self, path: str) -> FileInfo:
        with self._reading(path):
            return self._run(lambda: _info(path.rstrip("/").rpartition("/")[2], self._paths.existing(path)))

    def list(self, path: str = "/") -> list[FileInfo]:
        """A folder's entries, sorted by name. Symbolic links among them are not followed."""
        with self._reading(path):
            found = self._run(lambda: self._names.listing(self._paths.existing(path).number))
            return [_info(os.fsdecode(name), self._run(partial(self._files.stat, n))) for name, n in sorted(found)]

    def read_bytes(self, path: str) -> bytes:
        data = io.BytesIO()
        self.download(path, data)
        return data.getvalue()

    def download(self, path: str, target: BinaryIO) -> FileInfo:
        """Copy one whole version of the file to `target`, even if the file changes meanwhile."""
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
        """Create or replace a file atomically, and make its folders. `if_version=0` means that it must not exist."""

        def check_version() -> Inode | None:
            old = self._paths.find(path)
            version = old.version if old else 0
            if if_version is not None and if_version != version:
                raise ConflictError(f"{path} is at version {version}, not {if_version}. Read it again.")
            return old

        def place(number: int) -> None:
            check_version()
            self._names.link(number, *self._paths.place(path, make_folders=True), replace=True)

        with _explained(path):
            old = self._run(check_version) or Inode(0, 0o644)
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
        """Make a folder and any missing folders above it. It is no error if the folder exists."""
        # Finding the place of a name inside the folder makes every folder on the way.
        self._change(path, lambda: self._paths.place(f"{path}/-", make_folders=True, follow=False))

    def remove(self, path: str) -> None:
        """Remove a file, a link or an empty folder."""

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
        """Explain errors. A reader first learns whether the writer has changed the disk."""
        with _explained(path):
            if not self._volume.is_writable:
                self._volume.run(lambda: None, patience=_PATIENCE_SECONDS, wait=Wait(self._attachment.refresh))
            yield


class _Paths:
    """Follows paths on a disk, as a kernel would for a mount. As under chroot, `..` and links cannot lead out.

    Each method runs under the volume's lock, and may raise Wait.
    """

    def __init__(self, names: Names, files: Files) -> None:
        self._names = names
        self._files = files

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
        """The number of the folder that holds `path`, and the name in it, which need not exist."""
        folder, name = self._walk(path, make_folders=make_folders, follow=follow)
        if not name:
            raise failure(errno.EISDIR)
        return folder, name

    def _walk(self, path: str, *, make_folders: bool, follow: bool) -> tuple[int, bytes]:
        """As `place`, but the name is empty if the path ends at a folder itself, as `/` and `a/..` do."""
        raw = os.fsencode(path)
        if len(raw) > TARGET_BYTES:
            raise failure(errno.ENAMETOOLONG)
        folders = [ROOT]
        steps = _steps(raw)
        links = 0
        while steps:
            name = steps.pop()
            if name == b"..":
                if len(folders) > 1:
                    folders.pop()
                continue
            found = self._names.lookup(folders[-1], name)
            if found and found.target and (steps or follow):
                links += 1
                if links > _MOST_LINKS:
                    raise failure(errno.ELOOP)
                if found.target.startswith(b"/"):
                    folders = [ROOT]
                steps += _steps(found.target)
            elif not steps:
                return folders[-1], name
            elif found:
                folders.append(found.number)
            elif make_folders:
                folders.append(self._names.create(folders[-1], name, stat.S_IFDIR | 0o755, 0, 0).number)
            else:
                raise failure(errno.ENOENT)
        return folders[-1], b""


def _steps(path: bytes) -> list[bytes]:
    """The names in a path, last first, so that `pop` gives the next."""
    return [name for name in reversed(path.split(b"/")) if name not in (b"", b".")]


def _info(name: str, inode: Inode) -> FileInfo:
    kind = _KINDS.get(stat.S_IFMT(inode.mode), "other")
    size = 0 if kind == "folder" else inode.size
    return FileInfo(name or "/", kind, size, stat.S_IMODE(inode.mode), inode.mtime, inode.version)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    """Turn the core's errors into keepfs's public ones, which name the path."""
    try:
        with explained():
            yield
    except OSError as error:
        text = f"{path}: {str(error.strerror).rstrip('.')}."
        if error.errno in (errno.ENOENT, errno.ESTALE):
            raise NotFoundError(f"The disk has no {path}.") from None
        if error.errno in (errno.ENOSPC, errno.EROFS):
            raise RefusedError(text, "quota" if error.errno == errno.ENOSPC else "policy") from None
        if error.errno == errno.EIO:
            raise StorageError(text) from None
        raise InvalidInputError(text) from None
