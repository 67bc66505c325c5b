"""Each FUSE request, as a call on the file system core.

The kernel checks permissions and keeps locks. CREATE, FLUSH and OPEN are declined, so it opens and closes files
without asking; an unlinked file lives until the kernel forgets it.
"""

from __future__ import annotations

import errno
import itertools
import os
import stat
from contextlib import suppress
from functools import partial

from keepfs.disk.attachment import Attachment
from keepfs.disk.core.files import shown_size_and_links
from keepfs.disk.core.waits import Wait, failure
from keepfs.disk.fuse import abi
from keepfs.disk.fuse.abi import Call, Expire, Handler, Op, Parts
from keepfs.disk.owners import Owners
from keepfs.wire import limits
from keepfs.wire.limits import BLOCK
from keepfs.wire.messages import Inode

_NANO = 1_000_000_000
_IO_BYTES = 128 << 10
_NO_ATTRIBUTES = (0,) * 16
_XATTR_SPACES = (b"user.", b"trusted.", b"security.")


class Operations:
    """A method for each `Op`, under the same name. It runs under the volume's lock, and returns the reply's parts."""

    VALID = (86400, 0)
    """How long the kernel may cache, in seconds and nanoseconds. Long, since the kernel sees every change."""
    FEATURES = abi.ASYNC_READ | abi.BIG_WRITES | abi.DO_READDIRPLUS | abi.READDIRPLUS_AUTO | abi.ASYNC_DIO
    FEATURES |= abi.PARALLEL_DIROPS | abi.MAX_PAGES | abi.CACHE_SYMLINKS

    def __init__(self, attachment: Attachment, expire: Expire) -> None:
        self._expire = expire
        self._volume = attachment.volume
        self._names = attachment.names
        self._files = attachment.files
        self._valid = self.VALID
        self._owners = Owners()
        self._lookups: dict[int, int] = {}  # by inode: how many references the kernel holds
        self._listings: dict[int, list[tuple[bytes, int]]] = {}  # by the handle of an open folder
        self._written_back: set[int] = set()
        self._handles = itertools.count(1)
        self._volume.is_in_use = self._lookups.__contains__
        self.handlers: dict[int, Handler] = {
            op.value: getattr(self, op.name.lower()) for op in Op if op != Op.INTERRUPT
        }

    def init(self, call: Call) -> Parts:
        _, minor, ahead, offered = abi.INIT_IN.unpack_from(call.body)
        pages = abi.MOST_BYTES // os.sysconf("SC_PAGE_SIZE")
        version = abi.MAJOR, min(minor, abi.MINOR)
        return (abi.INIT_OUT.pack(*version, ahead, self.FEATURES & offered, 32, 24, abi.MOST_BYTES, 1, pages),)

    def lookup(self, call: Call) -> Parts:
        return (self._entry(self._names.lookup(call.node, call.names()[0])),)

    def forget(self, call: Call) -> None:
        self._forget(call.node, abi.U64.unpack_from(call.body)[0])

    def batch_forget(self, call: Call) -> None:
        for number, count in abi.TWO_U64.iter_unpack(call.body[8:]):
            self._forget(number, count)

    def getattr(self, call: Call) -> Parts:
        return (abi.ATTR_OUT.pack(*self._valid, 0, *self._attributes(self._files.stat(call.node))),)

    def setattr(self, call: Call) -> Parts:
        valid, size, atime, mtime, atime_ns, mtime_ns, mode, uid, gid = abi.SETATTR_IN.unpack_from(call.body)
        inode = self._files.stat(call.node)
        mode = mode if valid & abi.MODE else inode.mode
        # Writing, truncating and chown clear setgid. The kernel sees to that only where the group may execute.
        is_touch = valid & (abi.ATIME | abi.MTIME) and not valid & abi.SIZE
        may_lose_setgid = mode & stat.S_ISGID and not is_touch and not stat.S_ISDIR(inode.mode)
        if may_lose_setgid and call.is_outside(self._owners.gid(inode.gid)):
            mode &= ~stat.S_ISGID
        inode = self._files.change(
            call.node,
            mode=mode,
            uid=self._owners.uid(uid) if valid & abi.UID else None,
            gid=self._owners.gid(gid) if valid & abi.GID else None,
            size=size if valid & abi.SIZE else None,
            atime=atime * _NANO + atime_ns if valid & abi.ATIME else None,
            mtime=mtime * _NANO + mtime_ns if valid & abi.MTIME else None,
        )
        if valid & abi.ATIME_NOW:
            inode.atime = inode.ctime
        if valid & abi.MTIME_NOW:
            inode.mtime = inode.ctime
        return self.getattr(call)

    def readlink(self, call: Call) -> Parts:
        return (self._files.stat(call.node).target,)

    def symlink(self, call: Call) -> Parts:
        name, target = call.names()[:2]
        return self._create(call, name, stat.S_IFLNK | 0o777, target=target)

    def mknod(self, call: Call) -> Parts:
        mode, device = abi.MKNOD_IN.unpack_from(call.body)
        return self._create(call, call.names(abi.MKNOD_IN.size)[0], mode, device=device)

    def mkdir(self, call: Call) -> Parts:
        mode = stat.S_IFDIR | stat.S_IMODE(abi.MKDIR_IN.unpack_from(call.body)[0])
        return self._create(call, call.names(abi.MKDIR_IN.size)[0], mode)

    def tmpfile(self, call: Call) -> Parts:
        folder = self._files.stat(call.node)
        mode = abi.TWO_U32.unpack_from(call.body)[1]
        gid = folder.gid if folder.mode & stat.S_ISGID else self._owners.gid(call.gid)
        inode = self._names.create_unnamed(stat.S_IFREG | stat.S_IMODE(mode), self._owners.uid(call.uid), gid)
        return self._entry(inode), abi.OPEN_OUT.pack(0, abi.KEEP_CACHE)

    def link(self, call: Call) -> Parts:
        return (self._entry(self._names.link(abi.U64.unpack_from(call.body)[0], call.node, call.names(8)[0])),)

    def unlink(self, call: Call) -> None:
        self._names.remove(call.node, call.names()[0], as_folder=False)

    def rmdir(self, call: Call) -> None:
        self._names.remove(call.node, call.names()[0], as_folder=True)

    def rename(self, call: Call) -> None:
        name, new_name = call.names(8)
        self._names.rename(call.node, name, abi.U64.unpack_from(call.body)[0], new_name)

    def rename2(self, call: Call) -> None:
        parent, flags = abi.RENAME2_IN.unpack_from(call.body)
        name, new_name = call.names(abi.RENAME2_IN.size)
        if flags == abi.EXCHANGE:
            self._names.exchange(call.node, name, parent, new_name)
        elif flags in (0, abi.NO_REPLACE):
            self._names.rename(call.node, name, parent, new_name, replace=not flags)
        else:
            raise failure(errno.EINVAL)

    def open(self, _: Call) -> Parts:
        raise failure(errno.ENOSYS)

    def read(self, call: Call) -> Parts:
        _, offset, size = abi.IO_IN.unpack_from(call.body)
        return self._files.read(call.node, offset, size)

    def write(self, call: Call) -> Parts:
        _, offset, size = abi.IO_IN.unpack_from(call.body)
        if offset < limits.FILE_BYTES < offset + size:
            size = limits.FILE_BYTES - offset
        self._files.write(call.node, offset, call.body[abi.IO_IN.size : abi.IO_IN.size + size])
        return (abi.TWO_U32.pack(size, 0),)

    def copy_file_range(self, call: Call) -> Parts:
        start, target, target_start, length = abi.COPY_IN.unpack_from(call.body)
        if start != target_start or not (copied := self._files.copy(call.node, target, start, min(length, 1 << 30))):
            raise failure(errno.EOPNOTSUPP)  # the kernel then reads and writes
        return (abi.TWO_U32.pack(copied, 0),)

    def fallocate(self, call: Call) -> None:
        start, length, mode = abi.FALLOCATE_IN.unpack_from(call.body)
        if mode == abi.PUNCH_HOLE | abi.KEEP_SIZE:
            self._files.punch(call.node, start, start + length)
        elif mode & ~abi.KEEP_SIZE in (0, abi.ZERO_RANGE):
            self._files.allocate(call.node, start, start + length, keep_size=bool(mode & abi.KEEP_SIZE))
            if mode & abi.ZERO_RANGE:
                self._files.punch(call.node, start, start + length)
        else:
            raise failure(errno.EOPNOTSUPP)

    def lseek(self, call: Call) -> Parts:
        """Before reporting a hole, have the kernel write back that range, which a mapping may have filled.

        One mark for each inode is enough, since the kernel sends one lseek on a file at a time.
        """
        offset, whence = abi.LSEEK_IN.unpack_from(call.body)
        hole = self._files.seek(call.node, offset, hole=True)
        is_about_a_hole = hole < self._files.stat(call.node).size and (whence == abi.SEEK_HOLE or hole == offset)
        if is_about_a_hole and call.node not in self._written_back:
            length = 0
            with suppress(OSError):
                length = self._files.seek(call.node, hole, hole=False) - hole
            raise Wait(partial(self._write_back, call.node, hole, length))
        self._written_back.discard(call.node)
        return (abi.U64.pack(self._files.seek(call.node, offset, hole=whence == abi.SEEK_HOLE)),)

    def fsync(self, _: Call) -> None:
        self._volume.sync()

    fsyncdir = syncfs = fsync

    def release(self, _: Call) -> None:
        pass

    def destroy(self, _: Call) -> None:
        pass

    def statfs(self, _: Call) -> Parts:
        status = self._volume.lease.status
        per_file = limits.INODE_CHARGE + limits.LINK_CHARGE
        free = max(0, status.limit - self._volume.used)
        blocks = status.grant // BLOCK, max(0, status.grant - self._volume.used) // BLOCK, free // BLOCK
        return (
            abi.STATFS_OUT.pack(*blocks, status.grant // per_file, free // per_file, BLOCK, limits.NAME_BYTES, BLOCK),
        )

    def getxattr(self, call: Call) -> Parts:
        return _sized(call, self._files.xattr(call.node, _supported(call.names(8)[0])))

    def listxattr(self, call: Call) -> Parts:
        names = [name for name in self._files.stat(call.node).xattrs if not (call.uid and name.startswith(b"trusted."))]
        return _sized(call, b"".join(name + b"\0" for name in names))

    def setxattr(self, call: Call) -> None:
        size, flags = abi.TWO_U32.unpack_from(call.body)
        name, _, value = bytes(call.body[8:]).partition(b"\0")
        must_exist = {abi.XATTR_CREATE: False, abi.XATTR_REPLACE: True}.get(flags)
        if flags == abi.XATTR_CREATE | abi.XATTR_REPLACE:  # one of the two must fail, so choose that one
            must_exist = name not in self._files.stat(call.node).xattrs
        self._files.set_xattr(call.node, _supported(name), value[:size], must_exist=must_exist)

    def removexattr(self, call: Call) -> None:
        self._files.set_xattr(call.node, _supported(call.names()[0]), None, must_exist=True)

    def opendir(self, _: Call) -> Parts:
        return (abi.OPEN_OUT.pack(next(self._handles), 0),)

    def releasedir(self, call: Call) -> None:
        self._listings.pop(abi.U64.unpack_from(call.body)[0], None)

    def readdir(self, call: Call, *, with_attributes: bool = False) -> Parts:
        """List the names as they were when reading began, so that removing some meanwhile skips no other."""
        handle, offset, room = abi.IO_IN.unpack_from(call.body)
        if not offset or handle not in self._listings:
            dots = [(b".", call.node), (b"..", self._names.parent(call.node))]
            self._listings[handle] = dots + self._names.listing(call.node)
        listing = self._listings[handle]
        inventory = self._volume.inventory
        reply = bytearray()
        folder = inventory.at_hand(call.node)
        for at in range(offset, len(listing)):
            name, number = listing[at]
            if at > 1 and folder and folder.is_listed:  # past the dots, a name may have been removed or replaced
                number = folder.names.get(name, 0)
                if not number:
                    continue
            size = abi.DIRENT.size + len(name) + -len(name) % 8
            room -= size + abi.ENTRY_OUT.size if with_attributes else size
            if room < 0:
                break
            node = inventory.at_hand(number)
            if with_attributes:
                reply += self._entry(node.inode if node and folder and folder.names.get(name) == number else None)
            kind = stat.S_IFMT(node.inode.mode) >> 12 if node else 0
            reply += (abi.DIRENT.pack(number, at + 1, len(name), kind) + name).ljust(size, b"\0")
        return (reply,)

    def readdirplus(self, call: Call) -> Parts:
        return self.readdir(call, with_attributes=True)

    def _write_back(self, number: int, start: int, length: int) -> None:
        self._expire(number, start, length)
        self._written_back.add(number)

    def _create(self, call: Call, name: bytes, mode: int, device: int = 0, target: bytes = b"") -> Parts:
        uid, gid = self._owners.uid(call.uid), self._owners.gid(call.gid)
        return (self._entry(self._names.create(call.node, name, mode, uid, gid, device=device, target=target)),)

    def _entry(self, inode: Inode | None) -> bytes:
        """The reply to a lookup, which gives the kernel a reference to the inode. None means no such name."""
        seconds, nanoseconds = self._valid
        if not inode:
            return abi.ENTRY_OUT.pack(0, 0, seconds, 0, nanoseconds, 0, *_NO_ATTRIBUTES)
        self._lookups[inode.number] = self._lookups.get(inode.number, 0) + 1
        return abi.ENTRY_OUT.pack(inode.number, 0, seconds, seconds, nanoseconds, nanoseconds, *self._attributes(inode))

    def _attributes(self, inode: Inode) -> tuple[int, ...]:
        size, links = shown_size_and_links(inode)
        atime, mtime, ctime = inode.atime, inode.mtime, inode.ctime
        # A mapping may have filled a hole unseen. With no sector, `tar --sparse` would not ask where the data is.
        sectors = inode.blocks * (BLOCK // 512) or int(inode.size > 0 and stat.S_ISREG(inode.mode))
        return (
            *(inode.number, size, sectors),
            *(atime // _NANO, mtime // _NANO, ctime // _NANO, atime % _NANO, mtime % _NANO, ctime % _NANO),
            *(inode.mode, links, self._owners.uid(inode.uid), self._owners.gid(inode.gid), inode.device, _IO_BYTES, 0),
        )

    def _forget(self, number: int, count: int) -> None:
        if (left := self._lookups.pop(number, 0) - count) > 0:
            self._lookups[number] = left
        else:
            self._volume.release(number)


def _supported(name: bytes) -> bytes:
    """Return an extended attribute's name if it is supported. ACLs are not, since nothing would enforce them."""
    if not name.startswith(_XATTR_SPACES):
        raise failure(errno.EOPNOTSUPP)
    if name in _XATTR_SPACES:
        raise failure(errno.EINVAL)
    return name


def _sized(call: Call, value: bytes) -> Parts:
    """Reply with the value, or with its size if the caller gave no room for it."""
    if not (room := abi.TWO_U32.unpack_from(call.body)[0]):
        return (abi.TWO_U32.pack(len(value), 0),)
    if room < len(value):
        raise failure(errno.ERANGE)
    return (value,)
