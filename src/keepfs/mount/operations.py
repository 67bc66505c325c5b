"""The memory tree's operations, as libfuse calls them. This is the only module that imports mfusepy."""

from __future__ import annotations

import errno
import functools
import logging
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Concatenate, ParamSpec, TypeVar

import mfusepy

from keepfs.errors import KeepfsError, NotFoundError
from keepfs.gate.secrets import redacted
from keepfs.model.times import to_micros
from keepfs.mount.open_files import failure
from keepfs.mount.session import Session
from keepfs.tree.nodes import OutOfBoundsError, errno_of

P = ParamSpec("P")
R = TypeVar("R")
_log = logging.getLogger("keepfs.mount")

_LONGEST_NAME = 1024
_NO_REPLACE = 1  # RENAME_NOREPLACE, which the kernel has already enforced


def _operation(method: Callable[Concatenate[Operations, P], R]) -> Callable[Concatenate[Operations, P], R]:
    """Run operations one at a time if the mount `takes_turns`, and turn errors into errnos and `_errors.txt`."""

    @functools.wraps(method)
    def call(self: Operations, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.turn and not self.turn.acquire(blocking=False):
            # A call from this very process is a check of the project's code that strayed in. Waiting would deadlock.
            if os.path.exists(f"/proc/self/task/{_caller()}"):
                raise failure(errno.ENOENT)
            self.turn.acquire()
        path = self.subject(args)
        outcome = "ok"
        try:
            return method(self, *args, **kwargs)
        except Exception as error:
            number = self.explain(method.__name__, path, error)
            outcome = errno.errorcode[number]
            raise failure(number) from None
        finally:
            if self.turn:
                self.turn.release()
            if _log.isEnabledFor(logging.DEBUG):
                _log.debug("%s %r: %s", method.__name__, redacted(path), outcome)

    return call


def _caller() -> int:
    """The process id of the current operation's caller."""
    return int(mfusepy.fuse_get_context()[2])


class Operations:
    """Every operation acts as the mount's agent, whoever calls it. Modes and owners are only for show."""

    use_ns = True
    flag_nopath = flag_nullpath_ok = True  # an open file goes by its handle, and so outlives its name

    def __init__(self, session: Session, on_live: Callable[[], None], *, takes_turns: bool) -> None:
        self._session = session
        self._on_live = on_live
        self.turn = threading.Lock() if takes_turns else None
        self._started = time.time_ns()
        self._folders: dict[int, str] = {}
        self._numbers = count(1 << 40)

    def subject(self, args: tuple[Any, ...]) -> str:
        """The path that a call is about: its first argument, or else that of the handle, which is its last."""
        return str(args[0] or self._folders.get(args[-1]) or self._session.files.path_of(args[-1]))

    def explain(self, operation: str, path: str, error: Exception) -> int:
        """Add the error to `_errors.txt` if its errno does not say enough, and return that errno."""
        if isinstance(error, KeepfsError):
            is_absent = isinstance(error, NotFoundError) and not isinstance(error, OutOfBoundsError)
            if not (is_absent and operation in ("getattr", "access")):
                self._session.tree.report(path, error)
            number = errno_of(error)
            # From a rename, mv takes EINVAL to mean a move into itself.
            return errno.EPERM if (operation, number) == ("rename", errno.EINVAL) else number
        if isinstance(error, OSError) and error.errno:
            if error.strerror != os.strerror(error.errno):
                self._session.tree.report(path, error.strerror)
            return error.errno
        _log.exception("%s failed", operation)
        self._session.tree.report(path, f"keepfs failed with a {type(error).__name__}. Mount with -d to see where.")
        return errno.EIO

    def init(self, path: str) -> None:
        self._on_live()

    @_operation
    def getattr(self, path: str | None, handle: int | None = None) -> dict[str, int]:
        path = path or self._folders.get(handle or 0)
        info = self._session.info(path) if path else self._session.open_info(handle or 0)
        mode = stat.S_IFREG | (0o644 if info.is_writable else 0o444)
        moment = to_micros(info.modified) * 1000 if info.modified else self._started
        return {
            "st_mode": stat.S_IFDIR | 0o755 if info.is_folder else mode,
            "st_nlink": 1,  # for a folder: unknown, so that `find` looks for subfolders
            "st_size": info.size,
            "st_blocks": -(-info.size // 512),
            **dict.fromkeys(("st_atime", "st_mtime", "st_ctime"), moment),
            # Each caller is shown as the owner, or the kernel would refuse another user's `sed -i` and `cp -p`.
            **dict(zip(("st_uid", "st_gid"), mfusepy.fuse_get_context(), strict=False)),
        }

    @_operation
    def access(self, path: str, mode: int) -> None:
        info = self._session.info(path)
        if not info.is_folder and (mode & os.X_OK or (mode & os.W_OK and not info.is_writable)):
            raise failure(errno.EACCES)

    def opendir(self, path: str) -> int:
        number = next(self._numbers)
        self._folders[number] = path
        return number

    @_operation
    def readdir(self, path: str | None, handle: int) -> Iterator[tuple[str, int, int]]:
        listing = {".": True, "..": True} | self._session.list(self._folders[handle])
        return (
            (name, stat.S_IFDIR if is_folder else stat.S_IFREG, 0)
            for name, is_folder in listing.items()
            if len(name) <= _LONGEST_NAME // 4 or len(os.fsencode(name)) <= _LONGEST_NAME
        )

    def releasedir(self, path: str | None, handle: int) -> None:
        self._folders.pop(handle, None)

    @_operation
    def create(self, path: str, mode: int, flags: int) -> int:
        return self._session.create(path, flags, mode, _caller())

    @_operation
    def open(self, path: str, flags: int) -> int:
        return self._session.open(path, flags, _caller())

    @_operation
    def read(self, path: str | None, size: int, offset: int, handle: int) -> bytes:
        return self._session.files.read(handle, size, offset)

    @_operation
    def write(self, path: str | None, data: bytes, offset: int, handle: int) -> int:
        self._session.files.write(handle, data, offset)
        return len(data)

    @_operation
    def truncate(self, path: str | None, size: int, handle: int | None = None) -> None:
        if handle:
            self._session.files.truncate(handle, size)
        else:
            self._session.truncate(path or "", size, _caller())

    @_operation
    def flush(self, path: str | None, handle: int) -> None:
        self._session.files.flush(handle, _caller())

    @_operation
    def fsync(self, path: str | None, data_only: int, handle: int) -> None:
        self._session.files.sync(handle)

    @_operation
    def release(self, path: str | None, handle: int) -> None:
        self._session.files.release(handle)

    @_operation
    def mkdir(self, path: str, mode: int) -> None:
        self._session.make_folder(path)

    @_operation
    def rmdir(self, path: str) -> None:
        self._session.remove_folder(path)

    @_operation
    def unlink(self, path: str) -> None:
        self._session.remove(path)

    @_operation
    def rename(self, old: str, new: str) -> None:
        self._session.rename(old, new)

    def statfs(self, path: str) -> dict[str, int]:
        blocks = dict.fromkeys(("f_blocks", "f_bfree", "f_bavail", "f_files", "f_ffree"), 1 << 20)
        return {"f_bsize": 4096, "f_frsize": 4096, "f_namemax": 255, **blocks}

    def _ignore(self, *_: object) -> None:
        """Succeed and do nothing, so that `cp -p`, `tar x` and `sed -i` do not complain."""

    def _unsupported(self, *_: object) -> None:
        raise failure(errno.EPERM)

    chmod = chown = utimens = _ignore
    link = symlink = _unsupported


class _Fuse(mfusepy.FUSE):  # type: ignore[misc]
    def truncate_fuse_3(self, path: bytes | None, length: int, info: Any) -> Any:
        """mfusepy drops the handle here, which is all that ftruncate comes with."""
        return self.ftruncate(path, length, info)

    def rename_fuse_3(self, old: bytes, new: bytes, flags: int) -> Any:
        """mfusepy drops the flags, and so would turn an exchange of two files into a loss of one."""
        return -errno.EINVAL if flags & ~_NO_REPLACE else self.rename_fuse_2(old, new)


def run(operations: Operations, mount_point: str, **options: str | int) -> None:
    """Serve until the tree is unmounted, or the process is signalled.

    The kernel caches no data, attribute or absence, so that every writer's change is seen at once. It may remember a
    name, which saves asking about each folder of a path. Any operation on that name still comes here.
    """
    options |= {"hard_remove": True, "attr_timeout": 0, "entry_timeout": 1, "negative_timeout": 0, "direct_io": True}
    if mfusepy.fuse_version_major == 3:  # libfuse 3.14 complains of its own default
        options["max_idle_threads"] = 10
    elif sys.platform == "linux":  # as in libfuse 3: `>` truncates in its open, and a write is not cut into pages
        options |= {"atomic_o_trunc": True, "big_writes": True}
    if (mfusepy.fuse_version_major, mfusepy.fuse_version_minor) >= (3, 11):
        options["no_rofd_flush"] = True
    _Fuse(operations, mount_point, foreground=True, **options)
