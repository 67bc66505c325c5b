"""Attributes as NFS carries them."""

from __future__ import annotations

import errno
import stat
import struct
import time
from dataclasses import dataclass

from keepfs.disk.files import shown_size_and_links
from keepfs.disk.nfs.xdr import YES, Reader, hypers, words
from keepfs.disk.owners import Owners
from keepfs.disk.waiting import failure
from keepfs.wire.charges import BLOCK
from keepfs.wire.messages import Inode

KINDS = dict(
    enumerate((stat.S_IFREG, stat.S_IFDIR, stat.S_IFBLK, stat.S_IFCHR, stat.S_IFLNK, stat.S_IFSOCK, stat.S_IFIFO), 1)
)
_TYPES = {kind: number for number, kind in KINDS.items()}
_ATTRIBUTES = struct.Struct(">5I2Q2I2Q6I")
_NANO = 1_000_000_000
_LATEST = (1 << 32) * _NANO - 1
_FILE_SYSTEM_ID = 1
_SERVER_TIME, _CLIENT_TIME = 1, 2
_MAJORS, _MINORS = 1 << 12, 1 << 20


@dataclass
class Wanted:
    """What a client asks to set. Owners are as the mount shows them."""

    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    size: int | None = None
    atime: int | None = None
    mtime: int | None = None
    has_own_time: bool = False
    """Whether a time is the client's choice, and not just the present."""

    @classmethod
    def read(cls, reader: Reader) -> Wanted:
        mode, uid, gid = (reader.optional(reader.word) for _ in range(3))
        wanted = cls(mode and stat.S_IMODE(mode & 0xFFFF), uid, gid, reader.optional(reader.hyper))
        wanted.atime, wanted.mtime = wanted._read_time(reader), wanted._read_time(reader)
        return wanted

    def _read_time(self, reader: Reader) -> int | None:
        if (how := reader.word(_CLIENT_TIME)) != _CLIENT_TIME:
            return time.time_ns() if how == _SERVER_TIME else None
        seconds, nanoseconds = reader.word(), reader.word()
        if nanoseconds >= _NANO:
            raise failure(errno.EINVAL)
        self.has_own_time = True
        return seconds * _NANO + nanoseconds


def encoded(inode: Inode, owners: Owners) -> bytes:
    (size, links), device = shown_size_and_links(inode), inode.device
    return _ATTRIBUTES.pack(
        *(_TYPES.get(stat.S_IFMT(inode.mode), 1), stat.S_IMODE(inode.mode), links),
        *(owners.uid(inode.uid), owners.gid(inode.gid), size, inode.blocks * BLOCK),
        *(device >> 8 & 0xFFF, device & 0xFF | device >> 12 & 0xFFF00, _FILE_SYSTEM_ID, inode.number),
        *(*shown_time(inode.atime), *shown_time(inode.mtime), *shown_time(inode.ctime)),
    )


def before(inode: Inode) -> bytes:
    """By this a client tells that no one else has changed the file, and keeps its cache."""
    return YES + hypers(shown_size_and_links(inode)[0]) + words(*shown_time(inode.mtime), *shown_time(inode.ctime))


def shown_time(nanoseconds: int) -> tuple[int, int]:
    return divmod(max(0, min(nanoseconds, _LATEST)), _NANO)


def device_number(major: int, minor: int) -> int:
    """A disk keeps it as Linux encodes it."""
    if major >= _MAJORS or minor >= _MINORS:
        raise failure(errno.EINVAL)
    return minor & 0xFF | major << 8 | (minor & ~0xFF) << 12
