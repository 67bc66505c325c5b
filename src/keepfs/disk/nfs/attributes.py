"""Attributes as NFS carries them."""

from __future__ import annotations

import errno
import stat
import struct
import time
from dataclasses import dataclass

from keepfs.disk.core.files import shown_size_and_links
from keepfs.disk.core.waits import failure
from keepfs.disk.nfs.rpc import YES, Reader, hypers, words
from keepfs.disk.owners import Owners
from keepfs.wire.limits import BLOCK
from keepfs.wire.messages import Inode

KINDS = {
    1: stat.S_IFREG,
    2: stat.S_IFDIR,
    3: stat.S_IFBLK,
    4: stat.S_IFCHR,
    5: stat.S_IFLNK,
    6: stat.S_IFSOCK,
    7: stat.S_IFIFO,
}
"""File types, by NFS's number for each."""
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
        if mode is not None:
            mode = stat.S_IMODE(mode & 0xFFFF)
        wanted = cls(mode, uid, gid, reader.optional(reader.hyper))
        wanted.atime = wanted._read_time(reader)
        wanted.mtime = wanted._read_time(reader)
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
    """An inode's attributes, as `fattr3`."""
    size, links = shown_size_and_links(inode)
    major = inode.device >> 8 & 0xFFF
    minor = inode.device & 0xFF | inode.device >> 12 & 0xFFF00
    return _ATTRIBUTES.pack(
        *(_TYPES.get(stat.S_IFMT(inode.mode), 1), stat.S_IMODE(inode.mode), links),
        *(owners.uid(inode.uid), owners.gid(inode.gid), size, inode.blocks * BLOCK),
        *(major, minor, _FILE_SYSTEM_ID, inode.number),
        *(*shown_time(inode.atime), *shown_time(inode.mtime), *shown_time(inode.ctime)),
    )


def before(inode: Inode) -> bytes:
    """The size and times before a change. If they match its cache, a client knows that nobody else changed the file."""
    return YES + hypers(shown_size_and_links(inode)[0]) + words(*shown_time(inode.mtime), *shown_time(inode.ctime))


def shown_time(nanoseconds: int) -> tuple[int, int]:
    """Seconds and nanoseconds, clamped to the range that NFS can carry."""
    return divmod(max(0, min(nanoseconds, _LATEST)), _NANO)


def device_number(major: int, minor: int) -> int:
    """A device's number as a disk stores it, which is Linux's encoding."""
    if major >= _MAJORS or minor >= _MINORS:
        raise failure(errno.EINVAL)
    return minor & 0xFF | major << 8 | (minor & ~0xFF) << 12
