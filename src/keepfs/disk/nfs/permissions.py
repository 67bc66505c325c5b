"""Who may do what. Under FUSE the kernel decides that, but an NFS server must decide it itself."""

from __future__ import annotations

import errno
import os
import stat
from dataclasses import replace

from keepfs.disk.core.waits import failure
from keepfs.disk.nfs.attributes import Wanted
from keepfs.disk.nfs.rpc import User
from keepfs.disk.owners import Owners
from keepfs.wire.messages import Inode

READ, WRITE, EXECUTE = os.R_OK, os.W_OK, os.X_OK


class Permissions:
    def __init__(self, owners: Owners, *, allow_other: bool) -> None:
        self._owners = owners
        self._admitted = None if allow_other else {0, os.geteuid()}

    def admits(self, user: User) -> bool:
        """Whether this user may enter the mount. Root always may, since a kernel does some of its own work as root."""
        return self._admitted is None or user.uid in self._admitted

    def granted(self, user: User, inode: Inode) -> int:
        """Which of READ, WRITE and EXECUTE the user has on an inode."""
        if not self.admits(user):
            return 0
        if not user.uid:
            is_executable = inode.mode & 0o111 or stat.S_ISDIR(inode.mode)
            return READ | WRITE | (EXECUTE if is_executable else 0)
        if self._owns(user, inode):
            return inode.mode >> 6 & 0o7
        if user.is_in(self._owners.gid(inode.gid)):
            return inode.mode >> 3 & 0o7
        return inode.mode & 0o7

    def check(self, user: User, inode: Inode, needed: int) -> None:
        if needed & ~self.granted(user, inode):
            raise failure(errno.EACCES)

    def check_folder(self, user: User, folder: Inode, needed: int) -> None:
        if not stat.S_ISDIR(folder.mode):
            raise failure(errno.ENOTDIR)
        self.check(user, folder, needed)

    def check_bytes(self, user: User, file: Inode, any_of: int) -> None:
        """Check a read or a write.

        The owner is always allowed, having perhaps opened the file before its mode changed (RFC 1813, 4.4).
        """
        if not self._owns(user, file) and not any_of & self.granted(user, file):
            raise failure(errno.EACCES)

    def check_sticky(self, user: User, folder: Inode, child: Inode | None) -> None:
        if child and folder.mode & stat.S_ISVTX and not (self._owns(user, folder) or self._owns(user, child)):
            raise failure(errno.EPERM)

    def mode_after_write(self, user: User, file: Inode) -> int:
        return _unprivileged(file.mode) if user.uid else file.mode

    def allowed_change(self, user: User, inode: Inode, wanted: Wanted) -> Wanted:
        """Check a change of attributes. Returns it with the resulting mode, which may lose setuid or setgid."""
        uid = self._owners.uid(inode.uid)
        gid = self._owners.gid(inode.gid)
        mode = wanted.mode
        new_gid = gid if wanted.gid is None else wanted.gid
        is_chown = (wanted.uid, wanted.gid) != (None, None)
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
            if user.uid and not user.is_in(new_gid):
                mode &= ~stat.S_ISGID
        elif is_chown and not stat.S_ISDIR(inode.mode):
            mode = _unprivileged(inode.mode)
        elif wanted.size is not None:
            mode = self.mode_after_write(user, inode)
        return replace(wanted, mode=mode)

    def allowed_new(self, user: User, folder: Inode, mode: int, wanted: Wanted) -> tuple[int, int, int]:
        """Check a new inode, and return the mode, uid and gid to store.

        The folder's group is always allowed, since a Mac asks for it whether or not the user is in it.
        """
        inherited = self._owners.gid(folder.gid)
        uid, gid = user.uid if wanted.uid is None else wanted.uid, user.gid if wanted.gid is None else wanted.gid
        if folder.mode & stat.S_ISGID:
            gid = inherited
        if user.uid:
            if uid != user.uid or not (gid == inherited or user.is_in(gid)) or stat.S_ISBLK(mode) or stat.S_ISCHR(mode):
                raise failure(errno.EPERM)
            if not user.is_in(gid):
                mode &= ~stat.S_ISGID
        return mode, self._owners.uid(uid), self._owners.gid(gid)

    def _owns(self, user: User, inode: Inode) -> bool:
        return user.uid in (0, self._owners.uid(inode.uid))


def _unprivileged(mode: int) -> int:
    """The mode without setuid, and without setgid if the group may execute."""
    return mode & ~(stat.S_ISUID | (stat.S_ISGID if mode & stat.S_IXGRP else 0))
