"""Safe reads and durable writes of single files."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter

import webencodings

from keepfs.errors import InvalidInputError, StorageError
from keepfs.model.times import FILE_TICK_SECONDS
from keepfs.system.machine import sync_folder

BINARY = getattr(os, "O_BINARY", 0)
NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
NOT_FOLLOWED = "It is a symbolic link, which keepfs does not follow. Put the real file or folder here."

TICK_NS = int(FILE_TICK_SECONDS * 1e9)
_COARSE_TICK_NS = 2_000_000_000
UNSETTLED = 0

_FIXES = {
    errno.ENOSPC: "the disk is full. Free some space, then retry",
    errno.EDQUOT: "the disk quota is used up. Free some space, then retry",
    errno.EROFS: "the file system is read-only. Use a writable copy",
    errno.EACCES: "permission denied. It is read-only or belongs to another user: fix its permissions",
    errno.EISDIR: "it is a folder. Give a file",
    errno.ENOENT: "there is no such file or folder. Check the path",
}


@contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    """Turn an operating system error into one that names the file and the fix."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = _FIXES.get(error.errno or 0, error.strerror or str(error))
        raise StorageError(f"Cannot {action} {path}: {cause}.") from error


def stamp(info: os.stat_result) -> int:
    """A number that changes when the file does. Its ctime is included, to catch tools that put the mtime back."""
    return (info.st_mtime_ns + 3 * info.st_ctime_ns + info.st_size) & 0x3FFF_FFFF_FFFF_FFFF


def settled_stamp(info: os.stat_result) -> int:
    """The stamp to remember a file by. It is UNSETTLED while the file is so new that a change might not show in it."""
    tick = TICK_NS if info.st_mtime_ns % 1_000_000_000 else _COARSE_TICK_NS
    return stamp(info) if abs(time.time_ns() - info.st_mtime_ns) >= tick else UNSETTLED


def settle(path: str) -> None:
    """Date a file that we just changed one tick back, so that any later change gives it another stamp."""
    moment = time.time_ns() - TICK_NS
    with suppress(OSError):
        os.utime(path, ns=(moment, moment))


def read_bytes(path: str, limit: int, info: os.stat_result | None = None) -> bytes:
    """Read a regular file. A link could lead out of the store, and a pipe would never end."""
    info = info or os.lstat(path)
    if stat.S_ISLNK(info.st_mode):
        raise InvalidInputError(NOT_FOLLOWED)
    if not stat.S_ISREG(info.st_mode):
        raise InvalidInputError("It is not a regular file. Remove it.")
    if info.st_size <= limit:
        with open(os.open(path, os.O_RDONLY | BINARY | NO_FOLLOW), "rb") as file:
            data = file.read(info.st_size + 1)
            data += file.read(limit) if len(data) > info.st_size else b""
        if len(data) <= limit:
            return data
    raise InvalidInputError(f"It is over the limit of {limit // 1024} KiB. Split or shorten it.")


def encoding_of(start: bytes) -> str:
    """The codec for a stream that starts with these bytes. It reads a byte order mark as U+FEFF."""
    return str(webencodings.decode(start[:2], "utf-8")[1].name)


def as_text(data: bytes, errors: str = "replace") -> str:
    """UTF-8, or UTF-16 where a byte order mark says so. The mark is left out."""
    return str(webencodings.decode(data, "utf-8", errors)[0])


def decode(data: bytes) -> str:
    """A whole text file, with line feeds only."""
    try:
        text = as_text(data, "strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f"Line {line} is not UTF-8, or is cut short. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def sha256(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()


def write_new(path: str, data: bytes, *, sync: bool = True, mode: int = 0o666) -> None:
    """Write a file that nothing reads yet. Callers then rename it into place."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, mode)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
        settle(path)
        if sync:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_file(path: str) -> None:
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(
    path: str | os.PathLike[str],
    *,
    mode: int = 0,
    modified: int = 0,
    draft: str | os.PathLike[str] | None = None,
    still_wanted: Callable[[], None] | None = None,
) -> Iterator[BufferedWriter]:
    """A file to write, which takes the place of `path` at once and durably when the block ends.

    If the block raises, `path` stays as it was. The new file has the permissions of the old, unless `mode` is given.
    `draft` names the file while it is written. `still_wanted` runs at the last moment, and may raise.
    `modified` dates the file, in nanoseconds.
    """
    folder, name = os.path.split(os.path.abspath(path))
    draft = os.fspath(draft or os.path.join(folder, f".{name[:60]}.{os.urandom(4).hex()}.tmp"))
    with suppress(FileNotFoundError):
        mode = mode or stat.S_IMODE(os.stat(path).st_mode)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, mode or 0o666), "wb") as file:
            if mode:
                os.chmod(draft, mode)
            yield file
            file.flush()
            if modified:
                os.utime(draft, ns=(modified, modified))
            else:
                settle(draft)
            os.fsync(file.fileno())
        if still_wanted:
            still_wanted()
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.remove(draft)
        raise
    sync_folder(folder)


def replace_file(
    path: str, data: bytes, still_wanted: Callable[[], None] | None = None, *, mode: int = 0, modified: int = 0
) -> None:
    with replacing(path, mode=mode, modified=modified, still_wanted=still_wanted) as file:
        file.write(data)
