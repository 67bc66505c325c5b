"""The kernel's structures and numbers, as in linux/fuse.h at protocol 7.31. Later requests come regardless."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from struct import Struct
from typing import NamedTuple

# The kernel's structures and numbers, as in linux/fuse.h at protocol 7.31. Later requests come regardless.

MAJOR, MINOR = 7, 31
MOST_BYTES = 1 << 20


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


# What INIT asks for.
ASYNC_READ, BIG_WRITES, AUTO_INVAL_DATA, DO_READDIRPLUS, READDIRPLUS_AUTO = 1, 1 << 5, 1 << 12, 1 << 13, 1 << 14
ASYNC_DIO, PARALLEL_DIROPS, MAX_PAGES, CACHE_SYMLINKS = 1 << 15, 1 << 18, 1 << 22, 1 << 23
# What SETATTR sets.
MODE, UID, GID, SIZE, ATIME, MTIME, ATIME_NOW, MTIME_NOW = 1, 2, 4, 8, 16, 32, 128, 256
NO_REPLACE, EXCHANGE = 1, 2
KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE = 1, 2, 16
XATTR_CREATE, XATTR_REPLACE = 1, 2
SEEK_HOLE = 4
KEEP_CACHE = 2
NOTIFY_INVAL_INODE, NO_PAGES = 2, -1

_ATTR = "QQQqqqIIIIIIIIII"
IN_HEADER = Struct("=IIQQIII4x")
OUT_HEADER = Struct("=IiQ")
ENTRY_OUT = Struct(f"=QQQQII{_ATTR}")
ATTR_OUT = Struct(f"=QII{_ATTR}")
INIT_IN, INIT_OUT = Struct("=IIII"), Struct("=IIIIHHIIH34x")
SETATTR_IN = Struct("=I12xQ8xqq8xII4xI4xII")
MKNOD_IN, MKDIR_IN = Struct("=II8x"), Struct("=I4x")
RENAME2_IN = Struct("=QI4x")
IO_IN = Struct("=QQI20x")
OPEN_OUT = Struct("=QI4x")
STATFS_OUT = Struct("=QQQQQIII28x")
DIRENT = Struct("=QQII")
FALLOCATE_IN, LSEEK_IN, COPY_IN = Struct("=8xQQI"), Struct("=8xqI"), Struct("=8xQQ8xQQ")
INVAL_INODE_OUT = Struct("=Qqq")
U64, TWO_U32, TWO_U64 = Struct("=Q"), Struct("=II"), Struct("=QQ")


# A request from the kernel, and who made it.

Parts = Sequence[bytes | bytearray | memoryview]
_CAP_FSETID = 1 << 4


class Call(NamedTuple):
    node: int
    uid: int
    gid: int
    pid: int
    body: memoryview

    def names(self, skip: int = 0) -> list[bytes]:
        return bytes(self.body[skip:-1]).split(b"\0")

    def is_outside(self, group: int) -> bool:
        """Whether its caller is known to have neither this group nor the right to act as if it had."""
        if group == self.gid:
            return False
        try:
            with open(f"/proc/{self.pid}/status", "rb") as status:
                fields = {name: values.split() for name, _, values in (line.partition(b":") for line in status)}
            return group not in map(int, fields[b"Groups"]) and not int(fields[b"CapEff"][0], 16) & _CAP_FSETID
        except (OSError, KeyError):  # it is in a process namespace that this one cannot see
            return False


Handler = Callable[[Call], Parts | None]
Expire = Callable[[int, int, int], None]
"""Makes the kernel forget an inode's attributes, and write back and drop its pages from an offset, for a length or (0)
to the end. That waits for requests under way, so unless the offset is NO_PAGES, it must be the action of a Wait."""
