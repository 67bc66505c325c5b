"""The kernel's FUSE structures and numbers, as in linux/fuse.h at protocol 7.31, and a parsed request.

A newer kernel sends requests of later versions, such as SYNCFS and TMPFILE, whatever version was agreed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from struct import Struct
from typing import NamedTuple

MAJOR, MINOR = 7, 31
MOST_BYTES = 1 << 20

# What INIT asks for.
ASYNC_READ = 1
BIG_WRITES = 1 << 5
AUTO_INVAL_DATA = 1 << 12
DO_READDIRPLUS = 1 << 13
READDIRPLUS_AUTO = 1 << 14
ASYNC_DIO = 1 << 15
PARALLEL_DIROPS = 1 << 18
MAX_PAGES = 1 << 22
CACHE_SYMLINKS = 1 << 23
# What SETATTR sets.
MODE = 1
UID = 2
GID = 4
SIZE = 8
ATIME = 16
MTIME = 32
ATIME_NOW = 128
MTIME_NOW = 256
# Flags of RENAME2, FALLOCATE, SETXATTR, LSEEK and OPEN, in that order.
NO_REPLACE, EXCHANGE = 1, 2
KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE = 1, 2, 16
XATTR_CREATE, XATTR_REPLACE = 1, 2
SEEK_HOLE = 4
KEEP_CACHE = 2
NOTIFY_INVAL_INODE = 2
NO_PAGES = -1

_ATTR = "QQQqqqIIIIIIIIII"
IN_HEADER = Struct("=IIQQIII4x")
OUT_HEADER = Struct("=IiQ")
ENTRY_OUT = Struct(f"=QQQQII{_ATTR}")
ATTR_OUT = Struct(f"=QII{_ATTR}")
INIT_IN = Struct("=IIII")
INIT_OUT = Struct("=IIIIHHIIH34x")
SETATTR_IN = Struct("=I12xQ8xqq8xII4xI4xII")
MKNOD_IN = Struct("=II8x")
MKDIR_IN = Struct("=I4x")
RENAME2_IN = Struct("=QI4x")
IO_IN = Struct("=QQI20x")
OPEN_OUT = Struct("=QI4x")
STATFS_OUT = Struct("=QQQQQIII28x")
DIRENT = Struct("=QQII")
FALLOCATE_IN = Struct("=8xQQI")
LSEEK_IN = Struct("=8xqI")
COPY_IN = Struct("=8xQQ8xQQ")
INVAL_INODE_OUT = Struct("=Qqq")
U64 = Struct("=Q")
TWO_U32 = Struct("=II")
TWO_U64 = Struct("=QQ")

Parts = Sequence[bytes | bytearray | memoryview]
_CAP_FSETID = 1 << 4
Expire = Callable[[int, int, int], None]
"""Takes an inode, an offset and a length (0 for all the rest). Makes the kernel forget the inode's attributes, and
write back and drop its pages in that range.

The kernel first waits for requests under way, so unless the offset is NO_PAGES, call it only as the action of a Wait.
"""


class Op(IntEnum):
    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    READLINK = 5
    SYMLINK = 6
    MKNOD = 8
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    LINK = 13
    OPEN = 14
    READ = 15
    WRITE = 16
    STATFS = 17
    RELEASE = 18
    FSYNC = 20
    SETXATTR = 21
    GETXATTR = 22
    LISTXATTR = 23
    REMOVEXATTR = 24
    INIT = 26
    OPENDIR = 27
    READDIR = 28
    RELEASEDIR = 29
    FSYNCDIR = 30
    INTERRUPT = 36
    DESTROY = 38
    BATCH_FORGET = 42
    FALLOCATE = 43
    READDIRPLUS = 44
    RENAME2 = 45
    LSEEK = 46
    COPY_FILE_RANGE = 47
    SYNCFS = 50
    TMPFILE = 51


class Call(NamedTuple):
    """A request from the kernel, and who made it."""

    node: int
    uid: int
    gid: int
    pid: int
    body: memoryview

    def names(self, skip: int = 0) -> list[bytes]:
        """The NUL-terminated names in the body, after its first `skip` bytes."""
        return bytes(self.body[skip:-1]).split(b"\0")

    def is_outside(self, group: int) -> bool:
        """Whether the calling process is known to be neither in this group nor privileged to act as if it were."""
        if group == self.gid:
            return False
        try:
            with open(f"/proc/{self.pid}/status", "rb") as status:
                fields = {name: values.split() for name, _, values in (line.partition(b":") for line in status)}
            return group not in map(int, fields[b"Groups"]) and not int(fields[b"CapEff"][0], 16) & _CAP_FSETID
        except (OSError, KeyError):  # the caller is in a process namespace that the mount cannot see
            return False


Handler = Callable[[Call], Parts | None]
