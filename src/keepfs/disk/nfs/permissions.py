"""Who may do what. Under FUSE the kernel decides that; an NFS server must."""

from __future__ import annotations

import errno
import os
import stat
from dataclasses import replace

from keepfs.disk.nfs.attributes import Wanted
from keepfs.disk.nfs.rpc import User
from keepfs.disk.owners import Owners
from keepfs.disk.waiting import failure
from keepfs.wire.messages import Inode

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
