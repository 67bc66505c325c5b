"""Procedures that find, make, move and remove names."""

from __future__ import annotations

import errno
import stat

from keepfs.disk.nfs import attributes
from keepfs.disk.nfs.attributes import Wanted
from keepfs.disk.nfs.context import Context
from keepfs.disk.nfs.permissions import EXECUTE, WRITE
from keepfs.disk.nfs.rpc import User
from keepfs.disk.nfs.status import Status, StatusError
from keepfs.disk.nfs.xdr import YES, Reader
from keepfs.disk.waiting import failure
from keepfs.wire import limits
from keepfs.wire.messages import Inode

_UNCHECKED, _EXCLUSIVE = 0, 2
_VERIFIER_BYTES, _MOST_VERIFIERS = 8, 4096


class NameProcedures:
    def __init__(self, context: Context) -> None:
        self._context, self._after, self._export = context, context.after, context.export
        self._names, self._files, self._permissions = context.names, context.files, context.permissions

    def child(self, user: User, folder: Inode, name: bytes) -> Inode | None:
        self._permissions.check_folder(user, folder, EXECUTE)
        if name in (b".", b".."):
            return folder if name == b"." else self._files.stat(self._names.parent(folder.number))
        return self._names.lookup(folder.number, name)

    def lookup(self, user: User, folder: Inode, reader: Reader) -> bytes:
        if not (child := self.child(user, folder, reader.opaque())):
            raise failure(errno.ENOENT)
        return self._export.handle(child.number) + self._after(child) + self._after(folder)

    def create(self, user: User, folder: Inode, reader: Reader) -> bytes:
        name, how, exclusive = reader.opaque(), reader.word(_EXCLUSIVE), self._context.exclusive
        verifier = bytes(reader.fixed(_VERIFIER_BYTES)) if how == _EXCLUSIVE else None
        wanted, before = Wanted() if verifier else Wanted.read(reader), attributes.before(folder)
        if not (file := self.child(user, folder, name)):
            file = self._new(user, folder, name, stat.S_IFREG, wanted)
            if verifier:
                exclusive[file.number] = verifier
                if len(exclusive) > _MOST_VERIFIERS:
                    del exclusive[next(iter(exclusive))]
        elif how == _UNCHECKED and stat.S_ISREG(file.mode):
            if wanted.size is not None:  # as with open(2), nothing else applies to a file that exists
                self._permissions.check(user, file, WRITE)
                self._files.change(file.number, size=wanted.size, mode=self._permissions.mode_after_write(user, file))
        elif not verifier or verifier != exclusive.get(file.number):
            raise failure(errno.EEXIST)
        return self._made(file, before, folder)

    def mkdir(self, user: User, folder: Inode, reader: Reader) -> bytes:
        name, before = reader.opaque(), attributes.before(folder)
        return self._made(self._new(user, folder, name, stat.S_IFDIR, Wanted.read(reader)), before, folder)

    def symlink(self, user: User, folder: Inode, reader: Reader) -> bytes:
        name, wanted, target, before = reader.opaque(), Wanted.read(reader), reader.opaque(), attributes.before(folder)
        wanted.mode = 0o777
        return self._made(self._new(user, folder, name, stat.S_IFLNK, wanted, target=target), before, folder)

    def mknod(self, user: User, folder: Inode, reader: Reader) -> bytes:
        name, kind = reader.opaque(), attributes.KINDS.get(reader.word(), 0)
        if kind not in (stat.S_IFBLK, stat.S_IFCHR, stat.S_IFSOCK, stat.S_IFIFO):
            raise StatusError(Status.BAD_TYPE)
        wanted, before, is_device = Wanted.read(reader), attributes.before(folder), kind in (stat.S_IFBLK, stat.S_IFCHR)
        device = attributes.device_number(reader.word(), reader.word()) if is_device else 0
        return self._made(self._new(user, folder, name, kind, wanted, device=device), before, folder)

    def remove(self, user: User, folder: Inode, reader: Reader, *, as_folder: bool = False) -> bytes:
        """It goes at once. A client hides a file that it still has open under another name."""
        name, before = reader.opaque(), attributes.before(folder)
        self._removable(user, folder, name)
        self._names.remove(folder.number, name, as_folder=as_folder)
        return before + self._after(folder)

    def rmdir(self, user: User, folder: Inode, reader: Reader) -> bytes:
        return self.remove(user, folder, reader, as_folder=True)

    def rename(self, user: User, source: Inode, reader: Reader) -> bytes:
        name, target, new_name = reader.opaque(), self._files.stat(self._export.read_handle(reader)), reader.opaque()
        moved = self._removable(user, source, name)
        self._removable(user, target, new_name)
        if moved and stat.S_ISDIR(moved.mode) and source.number != target.number:
            self._permissions.check(user, moved, WRITE)  # its ".." changes
        source_before, target_before = attributes.before(source), attributes.before(target)
        self._names.rename(source.number, name, target.number, new_name)
        return source_before + self._after(source) + target_before + self._after(target)

    def link(self, user: User, file: Inode, reader: Reader) -> bytes:
        folder, name = self._files.stat(self._export.read_handle(reader)), reader.opaque()
        self._check_vacant(user, folder, name)
        before = attributes.before(folder)
        self._names.link(file.number, folder.number, name)
        return self._after(file) + before + self._after(folder)

    def _check_vacant(self, user: User, folder: Inode, name: bytes) -> None:
        if self.child(user, folder, name):
            raise failure(errno.EEXIST)
        self._permissions.check(user, folder, WRITE)

    def _removable(self, user: User, folder: Inode, name: bytes) -> Inode | None:
        child = self.child(user, folder, name)
        self._permissions.check(user, folder, WRITE)
        self._permissions.check_sticky(user, folder, child)
        return child

    def _new(
        self, user: User, folder: Inode, name: bytes, kind: int, wanted: Wanted, *, device: int = 0, target: bytes = b""
    ) -> Inode:
        self._check_vacant(user, folder, name)
        if (size := wanted.size or 0 if kind == stat.S_IFREG else 0) > limits.FILE_BYTES:
            raise failure(errno.EFBIG)
        private = 0o700 if kind == stat.S_IFDIR else 0o600
        mode = kind | (private if wanted.mode is None else wanted.mode)
        mode, uid, gid = self._permissions.allowed_new(user, folder, mode, wanted)
        inode = self._names.create(folder.number, name, mode, uid, gid, device=device, target=target)
        # It is marked as changed, and a second call on the core could wait.
        inode.size = size
        inode.atime = inode.atime if wanted.atime is None else wanted.atime
        inode.mtime = inode.mtime if wanted.mtime is None else wanted.mtime
        return inode

    def _made(self, inode: Inode, before: bytes, folder: Inode) -> bytes:
        return YES + self._export.handle(inode.number) + self._after(inode) + before + self._after(folder)
