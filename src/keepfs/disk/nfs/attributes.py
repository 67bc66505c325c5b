"""Attributes as NFS carries them."""

from __future__ import annotations

import errno
import os
import stat
import struct
import time
from dataclasses import dataclass, replace

from keepfs.disk.core.files import shown_size_and_links
from keepfs.disk.core.waits import failure
from keepfs.disk.nfs.rpc import YES, Reader, User, hypers, words
from keepfs.disk.owners import Owners
from keepfs.wire.limits import BLOCK
from keepfs.wire.messages import Inode

# Attributes as NFS carries them.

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


# Who may do what. Under FUSE the kernel decides that; an NFS server must.

READ, WRITE, EXECUTE = os.R_OK, os.W_OK, os.X_OK


class Permissions:
    def __init__(self, owners: Owners, *, allow_other: bool) -> None:
        self._owners = owners
        self._admitted = None if allow_other else {0, os.geteuid()}

    def admits(self, user: User) -> bool:
        """Root always, since a kernel does some of its own work as root."""
        return self._admitted is None or user.uid in self._admitted

    def granted(self, user: User, inode: Inode) -> int:
        if not self.admits(user):
            return 0
        if not user.uid:
            return READ | WRITE | EXECUTE * bool(inode.mode & 0o111 or stat.S_ISDIR(inode.mode))
        shift = 6 if self._owns(user, inode) else 3 if user.is_in(self._owners.gid(inode.gid)) else 0
        return inode.mode >> shift & 0o7

    def check(self, user: User, inode: Inode, needed: int) -> None:
        if needed & ~self.granted(user, inode):
            raise failure(errno.EACCES)

    def check_folder(self, user: User, folder: Inode, needed: int) -> None:
        if not stat.S_ISDIR(folder.mode):
            raise failure(errno.ENOTDIR)
        self.check(user, folder, needed)

    def check_bytes(self, user: User, file: Inode, any_of: int) -> None:
        """The owner always may, having perhaps opened it before its mode changed (RFC 1813, 4.4)."""
        if not self._owns(user, file) and not any_of & self.granted(user, file):
            raise failure(errno.EACCES)

    def check_sticky(self, user: User, folder: Inode, child: Inode | None) -> None:
        if child and folder.mode & stat.S_ISVTX and not (self._owns(user, folder) or self._owns(user, child)):
            raise failure(errno.EPERM)

    def mode_after_write(self, user: User, file: Inode) -> int:
        return _unprivileged(file.mode) if user.uid else file.mode

    def allowed_change(self, user: User, inode: Inode, wanted: Wanted) -> Wanted:
        """With the mode that it leads to."""
        uid, gid, mode = self._owners.uid(inode.uid), self._owners.gid(inode.gid), wanted.mode
        new_gid, is_chown = gid if wanted.gid is None else wanted.gid, (wanted.uid, wanted.gid) != (None, None)
        if wanted.size is not None:
            self.check_bytes(user, inode, WRITE)
        if not self._owns(user, inode):
            if mode is not None or is_chown or wanted.has_own_time:
                raise failure(errno.EPERM)
            if (wanted.atime, wanted.mtime) != (None, None):
                self.check(user, inode, WRITE)
        if user.uid and (wanted.uid not in (None, uid) or not (new_gid == gid or user.is_in(new_gid))):
            raise failure(errno.EPERM)
        if mode is not None:
            mode &= ~stat.S_ISGID if user.uid and not user.is_in(new_gid) else mode
        elif is_chown and not stat.S_ISDIR(inode.mode):
            mode = _unprivileged(inode.mode)
        elif wanted.size is not None:
            mode = self.mode_after_write(user, inode)
        return replace(wanted, mode=mode)

    def allowed_new(self, user: User, folder: Inode, mode: int, wanted: Wanted) -> tuple[int, int, int]:
        """Its mode and owners, as stored. A Mac asks for the folder's group, whoever is in it."""
        inherited = self._owners.gid(folder.gid)
        uid, gid = user.uid if wanted.uid is None else wanted.uid, user.gid if wanted.gid is None else wanted.gid
        gid = inherited if folder.mode & stat.S_ISGID else gid
        if user.uid:
            if uid != user.uid or not (gid == inherited or user.is_in(gid)) or stat.S_ISBLK(mode) or stat.S_ISCHR(mode):
                raise failure(errno.EPERM)
            mode &= mode if user.is_in(gid) else ~stat.S_ISGID
        return mode, self._owners.uid(uid), self._owners.gid(gid)

    def _owns(self, user: User, inode: Inode) -> bool:
        return user.uid in (0, self._owners.uid(inode.uid))


def _unprivileged(mode: int) -> int:
    return mode & ~(stat.S_ISUID | (stat.S_ISGID if mode & stat.S_IXGRP else 0))
