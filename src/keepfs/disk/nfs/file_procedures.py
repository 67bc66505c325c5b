"""Procedures on one inode, and on the disk as a whole."""

from __future__ import annotations

import errno
import secrets
import stat

from keepfs.disk.nfs import attributes
from keepfs.disk.nfs.attributes import Wanted
from keepfs.disk.nfs.context import Context
from keepfs.disk.nfs.permissions import EXECUTE, READ, WRITE
from keepfs.disk.nfs.rpc import IO_BYTES, User
from keepfs.disk.nfs.status import Status, StatusError
from keepfs.disk.nfs.xdr import Reader, hypers, opaque, words
from keepfs.disk.waiting import failure
from keepfs.wire import charges, limits
from keepfs.wire.messages import Inode

_UNSTABLE, _FILE_SYNC = 0, 2
_MAY_READ, _MAY_LOOK_UP, _MAY_MODIFY, _MAY_EXTEND, _MAY_DELETE, _MAY_EXECUTE = (1 << bit for bit in range(6))
_HAS_LINKS, _HAS_SYMLINKS, _IS_HOMOGENEOUS, _CAN_SET_TIME = 1, 2, 8, 16
_LISTING_BYTES = 64 * limits.KIB


class FileProcedures:
    def __init__(self, context: Context) -> None:
        self._context, self._after = context, context.after
        self._volume, self._files, self._permissions = context.volume, context.files, context.permissions
        # Unstable writes are lost only with this process. If the disk is lost sooner, COMMIT fails.
        self._verifier = secrets.token_bytes(8)

    def getattr(self, user: User, inode: Inode, reader: Reader) -> bytes:
        return attributes.encoded(inode, self._context.owners)

    def setattr(self, user: User, inode: Inode, reader: Reader) -> bytes:
        wanted, guard = Wanted.read(reader), reader.optional(lambda: (reader.word(), reader.word()))
        if guard and guard != attributes.shown_time(inode.ctime):
            raise StatusError(Status.NOT_SYNC)
        wanted = self._permissions.allowed_change(user, inode, wanted)
        before, owners = attributes.before(inode), self._context.owners
        self._files.change(
            inode.number,
            mode=wanted.mode,
            uid=None if wanted.uid is None else owners.uid(wanted.uid),
            gid=None if wanted.gid is None else owners.gid(wanted.gid),
            size=wanted.size,
            atime=wanted.atime,
            mtime=wanted.mtime,
        )
        self._context.exclusive.pop(inode.number, None)
        return before + self._after(inode)

    def access(self, user: User, inode: Inode, reader: Reader) -> bytes:
        granted = self._permissions.granted(user, inode)
        writes, runs = bool(granted & WRITE) and self._volume.is_writable, bool(granted & EXECUTE)
        if stat.S_ISDIR(inode.mode):
            allowed = runs * (_MAY_LOOK_UP | writes * (_MAY_MODIFY | _MAY_EXTEND | _MAY_DELETE))
        else:
            allowed = runs * _MAY_EXECUTE | writes * (_MAY_MODIFY | _MAY_EXTEND)
        return self._after(inode) + words(reader.word() & (allowed | _MAY_READ * bool(granted & READ)))

    def readlink(self, user: User, inode: Inode, reader: Reader) -> bytes:
        if not stat.S_ISLNK(inode.mode):
            raise failure(errno.EINVAL)
        return self._after(inode) + opaque(inode.target)

    def read(self, user: User, file: Inode, reader: Reader) -> bytes:
        offset, count = reader.hyper(), min(reader.word(), IO_BYTES)
        self._permissions.check_bytes(user, file, READ | EXECUTE)  # a client reads a program to run it
        data = b"".join(self._files.read(file.number, min(offset, file.size), count))
        return self._after(file) + words(len(data), offset + len(data) >= file.size) + opaque(data)

    def write(self, user: User, file: Inode, reader: Reader) -> bytes:
        offset, count, stability = reader.hyper(), reader.word(), reader.word(_FILE_SYNC)
        if count != len(data := reader.opaque()):
            raise failure(errno.EINVAL)
        self._permissions.check_bytes(user, file, WRITE)
        before = attributes.before(file)
        self._files.write(file.number, offset, data)
        if data:  # it is marked as changed, and a second call on the core could wait
            file.mode = self._permissions.mode_after_write(user, file)
        return before + self._after(file) + words(count, stability and _FILE_SYNC) + self._verifier

    def commit(self, user: User, file: Inode, reader: Reader) -> bytes:
        reader.hyper(), reader.word()  # whatever the range, the whole disk becomes durable
        return attributes.before(file) + self._after(file) + self._verifier

    def fsstat(self, user: User, inode: Inode, reader: Reader) -> bytes:
        status, used, each = self._volume.lease.status, self._volume.used, charges.INODE + charges.LINK
        free = max(0, status.limit - used)
        room = status.grant, max(0, status.grant - used), free, status.grant // each, free // each, free // each
        return self._after(inode) + hypers(*room) + words(0)

    def fsinfo(self, user: User, inode: Inode, reader: Reader) -> bytes:
        transfers = words(IO_BYTES, IO_BYTES, charges.BLOCK) * 2 + words(_LISTING_BYTES)
        properties = _HAS_LINKS | _HAS_SYMLINKS | _IS_HOMOGENEOUS | _CAN_SET_TIME
        return self._after(inode) + transfers + hypers(limits.FILE_BYTES) + words(0, 1, properties)

    def pathconf(self, user: User, inode: Inode, reader: Reader) -> bytes:
        """A long name is refused, only root gives a file away, and case matters and is kept."""
        return self._after(inode) + words(limits.LINKS, limits.NAME_BYTES, True, True, False, True)


def is_unstable(write_arguments: memoryview) -> bool:
    reader = Reader(write_arguments)
    reader.opaque(), reader.hyper(), reader.word()
    return reader.word() == _UNSTABLE
