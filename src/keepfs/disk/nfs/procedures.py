"""The procedures of NFS version 3.

A procedure is given the user, the inode that its first argument names, and a reader for the rest of its arguments. It
runs under the volume's lock, raises before it changes anything, and returns what follows the status in a successful
reply.
"""

from __future__ import annotations

import errno
import hashlib
import secrets
import stat
from bisect import bisect_left
from collections.abc import Iterator

from keepfs.disk.attachment import Attachment
from keepfs.disk.core.waits import failure
from keepfs.disk.nfs import attributes
from keepfs.disk.nfs.attributes import Wanted
from keepfs.disk.nfs.export import Export
from keepfs.disk.nfs.permissions import EXECUTE, READ, WRITE, Permissions
from keepfs.disk.nfs.rpc import IO_BYTES, NO, YES, Reader, Status, StatusError, User, hypers, opaque, words
from keepfs.disk.owners import Owners
from keepfs.wire import limits
from keepfs.wire.messages import Inode

_UNSTABLE, _FILE_SYNC = 0, 2
_MAY_READ, _MAY_LOOK_UP, _MAY_MODIFY, _MAY_EXTEND, _MAY_DELETE, _MAY_EXECUTE = (1 << bit for bit in range(6))
_HAS_LINKS = 1
_HAS_SYMLINKS = 2
_IS_HOMOGENEOUS = 8
_CAN_SET_TIME = 16
_LISTING_BYTES = 64 * limits.KIB

_UNCHECKED, _EXCLUSIVE = 0, 2
_VERIFIER_BYTES = 8
_MOST_VERIFIERS = 4096

_NO_VERIFIER = bytes(8)
_FRAME_BYTES = 12  # the status, the end of the list, and whether that is the end of the folder
_FIRST_COOKIE = 3
_MOST_ORDERS = 16
_Order = list[tuple[int, bytes]]


class Context:
    """What all procedures share."""

    def __init__(self, attachment: Attachment, export: Export, *, allow_other: bool) -> None:
        self.volume = attachment.volume
        self.names = attachment.names
        self.files = attachment.files
        self.export = export
        self.owners = Owners()
        self.permissions = Permissions(self.owners, allow_other=allow_other)
        self.exclusive: dict[int, bytes] = {}
        """The verifier of each file that was created exclusively, until its creator sets its attributes.

        Memory is enough for these, since no handle outlives this process. So no file has a verifier stored as its time,
        as on other servers.
        """

    def after(self, inode: Inode | None) -> bytes:
        """The optional attributes that a reply carries, which describe the inode after the call."""
        return YES + attributes.encoded(inode, self.owners) if inode else NO

    def at_hand(self, number: int) -> Inode | None:
        """The inode, if it is already loaded. A reply may leave out some attributes, and never waits for those."""
        node = self.volume.inventory.at_hand(number)
        return node.inode if node and not node.is_gone else None


class FileProcedures:
    """Procedures on one inode, and on the disk as a whole."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._after = context.after
        self._volume = context.volume
        self._files = context.files
        self._permissions = context.permissions
        # Unstable writes are lost only with this process. If the disk is lost sooner, COMMIT fails.
        self._verifier = secrets.token_bytes(8)

    def getattr(self, user: User, inode: Inode, reader: Reader) -> bytes:
        return attributes.encoded(inode, self._context.owners)

    def setattr(self, user: User, inode: Inode, reader: Reader) -> bytes:
        wanted = Wanted.read(reader)
        guard = reader.optional(lambda: (reader.word(), reader.word()))
        if guard and guard != attributes.shown_time(inode.ctime):
            raise StatusError(Status.NOT_SYNC)
        wanted = self._permissions.allowed_change(user, inode, wanted)
        before = attributes.before(inode)
        owners = self._context.owners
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
        may_write = granted & WRITE and self._volume.is_writable
        allowed = _MAY_READ if granted & READ else 0
        if not stat.S_ISDIR(inode.mode):
            if granted & EXECUTE:
                allowed |= _MAY_EXECUTE
            if may_write:
                allowed |= _MAY_MODIFY | _MAY_EXTEND
        elif granted & EXECUTE:
            allowed |= _MAY_LOOK_UP
            if may_write:
                allowed |= _MAY_MODIFY | _MAY_EXTEND | _MAY_DELETE
        return self._after(inode) + words(reader.word() & allowed)

    def readlink(self, user: User, inode: Inode, reader: Reader) -> bytes:
        if not stat.S_ISLNK(inode.mode):
            raise failure(errno.EINVAL)
        return self._after(inode) + opaque(inode.target)

    def read(self, user: User, file: Inode, reader: Reader) -> bytes:
        offset = reader.hyper()
        count = min(reader.word(), IO_BYTES)
        self._permissions.check_bytes(user, file, READ | EXECUTE)  # a client reads a program to run it
        data = b"".join(self._files.read(file.number, min(offset, file.size), count))
        return self._after(file) + words(len(data), offset + len(data) >= file.size) + opaque(data)

    def write(self, user: User, file: Inode, reader: Reader) -> bytes:
        offset = reader.hyper()
        count = reader.word()
        stability = reader.word(_FILE_SYNC)
        data = reader.opaque()
        if count != len(data):
            raise failure(errno.EINVAL)
        self._permissions.check_bytes(user, file, WRITE)
        before = attributes.before(file)
        self._files.write(file.number, offset, data)
        if data:  # set directly: the inode is already marked as changed, and a second call on the core could wait
            file.mode = self._permissions.mode_after_write(user, file)
        committed = _UNSTABLE if stability == _UNSTABLE else _FILE_SYNC
        return before + self._after(file) + words(count, committed) + self._verifier

    def commit(self, user: User, file: Inode, reader: Reader) -> bytes:
        reader.hyper(), reader.word()  # whatever the range, the whole disk becomes durable
        return attributes.before(file) + self._after(file) + self._verifier

    def fsstat(self, user: User, inode: Inode, reader: Reader) -> bytes:
        status = self._volume.lease.status
        used = self._volume.used
        per_file = limits.INODE_CHARGE + limits.LINK_CHARGE
        free = max(0, status.limit - used)
        room = (
            status.grant,
            max(0, status.grant - used),
            free,
            status.grant // per_file,
            free // per_file,
            free // per_file,
        )
        return self._after(inode) + hypers(*room) + words(0)

    def fsinfo(self, user: User, inode: Inode, reader: Reader) -> bytes:
        transfers = words(IO_BYTES, IO_BYTES, limits.BLOCK) * 2 + words(_LISTING_BYTES)
        properties = _HAS_LINKS | _HAS_SYMLINKS | _IS_HOMOGENEOUS | _CAN_SET_TIME
        return self._after(inode) + transfers + hypers(limits.FILE_BYTES) + words(0, 1, properties)

    def pathconf(self, user: User, inode: Inode, reader: Reader) -> bytes:
        # The four flags: a long name is refused, only root gives a file away, case is not ignored, and case is kept.
        return self._after(inode) + words(limits.LINKS, limits.NAME_BYTES, True, True, False, True)


class NameProcedures:
    """Procedures that find, make, move and remove names."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._after = context.after
        self._export = context.export
        self._names = context.names
        self._files = context.files
        self._permissions = context.permissions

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
        name = reader.opaque()
        how = reader.word(_EXCLUSIVE)
        exclusive = self._context.exclusive
        verifier = bytes(reader.fixed(_VERIFIER_BYTES)) if how == _EXCLUSIVE else None
        wanted = Wanted() if verifier else Wanted.read(reader)
        before = attributes.before(folder)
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
        name = reader.opaque()
        before = attributes.before(folder)
        return self._made(self._new(user, folder, name, stat.S_IFDIR, Wanted.read(reader)), before, folder)

    def symlink(self, user: User, folder: Inode, reader: Reader) -> bytes:
        name = reader.opaque()
        wanted = Wanted.read(reader)
        target = reader.opaque()
        before = attributes.before(folder)
        wanted.mode = 0o777
        return self._made(self._new(user, folder, name, stat.S_IFLNK, wanted, target=target), before, folder)

    def mknod(self, user: User, folder: Inode, reader: Reader) -> bytes:
        name = reader.opaque()
        kind = attributes.KINDS.get(reader.word(), 0)
        if kind not in (stat.S_IFBLK, stat.S_IFCHR, stat.S_IFSOCK, stat.S_IFIFO):
            raise StatusError(Status.BAD_TYPE)
        wanted = Wanted.read(reader)
        before = attributes.before(folder)
        is_device = kind in (stat.S_IFBLK, stat.S_IFCHR)
        device = attributes.device_number(reader.word(), reader.word()) if is_device else 0
        return self._made(self._new(user, folder, name, kind, wanted, device=device), before, folder)

    def remove(self, user: User, folder: Inode, reader: Reader, *, as_folder: bool = False) -> bytes:
        """Remove the name at once. A client that still has the file open renames it instead of calling this."""
        name = reader.opaque()
        before = attributes.before(folder)
        self._removable(user, folder, name)
        self._names.remove(folder.number, name, as_folder=as_folder)
        return before + self._after(folder)

    def rmdir(self, user: User, folder: Inode, reader: Reader) -> bytes:
        return self.remove(user, folder, reader, as_folder=True)

    def rename(self, user: User, source: Inode, reader: Reader) -> bytes:
        name = reader.opaque()
        target = self._files.stat(self._export.read_handle(reader))
        new_name = reader.opaque()
        moved = self._removable(user, source, name)
        self._removable(user, target, new_name)
        if moved and stat.S_ISDIR(moved.mode) and source.number != target.number:
            self._permissions.check(user, moved, WRITE)  # its ".." changes
        source_before = attributes.before(source)
        target_before = attributes.before(target)
        self._names.rename(source.number, name, target.number, new_name)
        return source_before + self._after(source) + target_before + self._after(target)

    def link(self, user: User, file: Inode, reader: Reader) -> bytes:
        folder = self._files.stat(self._export.read_handle(reader))
        name = reader.opaque()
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
        size = (wanted.size or 0) if kind == stat.S_IFREG else 0
        if size > limits.FILE_BYTES:
            raise failure(errno.EFBIG)
        private = 0o700 if kind == stat.S_IFDIR else 0o600
        mode = kind | (private if wanted.mode is None else wanted.mode)
        mode, uid, gid = self._permissions.allowed_new(user, folder, mode, wanted)
        inode = self._names.create(folder.number, name, mode, uid, gid, device=device, target=target)
        # Set directly: the inode is already marked as changed, and a second call on the core could wait.
        inode.size = size
        if wanted.atime is not None:
            inode.atime = wanted.atime
        if wanted.mtime is not None:
            inode.mtime = wanted.mtime
        return inode

    def _made(self, inode: Inode, before: bytes, folder: Inode) -> bytes:
        """The reply of a procedure that made an inode."""
        return YES + self._export.handle(inode.number) + self._after(inode) + before + self._after(folder)


class Listing:
    """READDIR and READDIRPLUS.

    Names come in the order of their hashes, and a name's hash is its cookie. So a cookie stays good whatever is added
    or removed, its own name included, and there is nothing for a cookie verifier to verify.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._salt = secrets.token_bytes(16)  # so that no one can choose two names with one cookie
        self._orders: dict[int, tuple[tuple[int, int], _Order]] = {}

    def readdir(self, user: User, folder: Inode, reader: Reader, *, is_plus: bool = False) -> bytes:
        context = self._context
        cookie = reader.hyper()
        reader.fixed(len(_NO_VERIFIER))
        names_room = reader.word()
        room = min(reader.word() if is_plus else names_room, IO_BYTES)
        context.permissions.check_folder(user, folder, READ)
        may_look = context.permissions.granted(user, folder) & EXECUTE
        parts = [context.after(folder) + _NO_VERIFIER]
        room -= _FRAME_BYTES + len(parts[0])
        is_complete = room >= 0
        for number, name, its_cookie in self._entries(folder, cookie):
            entry = YES + hypers(number) + opaque(name) + hypers(its_cookie)
            names_room -= len(entry)
            if is_plus:
                inode = context.at_hand(number) if may_look else None
                entry += context.after(inode) + (YES + context.export.handle(number) if inode else NO)
            room -= len(entry)
            if room < 0 or (names_room < 0 and len(parts) > 1):
                is_complete = False
                break
            parts.append(entry)
        if not is_complete and len(parts) == 1:
            raise StatusError(Status.TOO_SMALL)
        return b"".join(parts) + NO + words(is_complete)

    def readdirplus(self, user: User, folder: Inode, reader: Reader) -> bytes:
        return self.readdir(user, folder, reader, is_plus=True)

    def _entries(self, folder: Inode, after: int) -> Iterator[tuple[int, bytes, int]]:
        """Yield the inode number, name and cookie of each entry after a cookie."""
        inventory = self._context.volume.inventory
        names = inventory.names(inventory.node(folder.number))
        yield from [(folder.number, b".", 1), (self._context.names.parent(folder.number), b"..", 2)][after:]
        order = self._order(folder, names)
        for at in range(bisect_left(order, (after + 1,)), len(order)):
            cookie, name = order[at]
            if number := names.get(name):
                yield number, name, cookie

    def _order(self, folder: Inode, names: dict[bytes, int]) -> _Order:
        """The folder's cookies and names, sorted. Kept between pages, and after a change only new names are hashed."""
        state, order = self._orders.pop(folder.number, (None, []))
        now = folder.ctime, len(names)
        if state != now:
            order = [entry for entry in order if entry[1] in names]
            order += [(self._cookie(name), name) for name in names.keys() - {name for _, name in order}]
            order.sort()
        self._orders[folder.number] = now, order
        if len(self._orders) > _MOST_ORDERS:
            del self._orders[next(iter(self._orders))]
        return order

    def _cookie(self, name: bytes) -> int:
        """A hash of 62 bits, so that it is positive even where a client takes it for a signed offset."""
        return _FIRST_COOKIE + (int.from_bytes(hashlib.blake2b(name, key=self._salt, digest_size=8).digest()) >> 2)


def is_unstable(write_arguments: memoryview) -> bool:
    """Whether a WRITE may be answered before its data is durable."""
    reader = Reader(write_arguments)
    reader.opaque(), reader.hyper(), reader.word()  # skip the handle, the offset and the count
    return reader.word() == _UNSTABLE
