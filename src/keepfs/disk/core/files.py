"""Operations on one inode: its bytes and its attributes."""

from __future__ import annotations

import errno
import stat
from functools import partial
from itertools import chain
from typing import cast

from keepfs.disk.cache import Bytes
from keepfs.disk.core.content import Content
from keepfs.disk.core.inventory import Node
from keepfs.disk.core.pending import Punched, Truncated, Written
from keepfs.disk.core.volume import Volume
from keepfs.disk.core.waits import Wait, failure
from keepfs.wire import limits
from keepfs.wire.chunks import PAGE_SPAN
from keepfs.wire.limits import BLOCK, FILE_BYTES, MIB, xattr_bytes
from keepfs.wire.messages import Inode

_MOST_AHEAD = 24 * MIB
_STEP_BYTES = PAGE_SPAN * (limits.COMMIT_ROWS // 8)
"""The longest range that one commit removes from a file."""
_LATEST = (1 << 63) - 1
_NO_XATTR = getattr(errno, "ENOATTR", errno.ENODATA)


class Files:
    """Each method runs under the volume's lock, and raises OSError or Wait before it changes anything."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._inventory = volume.inventory
        self._source = volume.fetcher.get

    def stat(self, number: int) -> Inode:
        """The inode itself, not a copy, so read it under the lock."""
        return self._inventory.node(number).inode

    def change(
        self,
        number: int,
        *,
        mode: int | None = None,
        uid: int | None = None,
        gid: int | None = None,
        size: int | None = None,
        atime: int | None = None,
        mtime: int | None = None,
    ) -> Inode:
        """Set each attribute that is not None."""
        node = self._inventory.node(number)
        inode = node.inode
        now = self._volume.prepare_change(frees=size is not None)
        if size is not None:
            self._resize(number, size, now)
        if mode is not None:
            inode.mode = stat.S_IFMT(inode.mode) | stat.S_IMODE(mode)
        if uid is not None:
            inode.uid = uid
        if gid is not None:
            inode.gid = gid
        if atime is not None:
            inode.atime = max(-_LATEST, min(atime, _LATEST))
        if mtime is not None:
            inode.mtime = max(-_LATEST, min(mtime, _LATEST))
        inode.ctime = now
        self._volume.pending.changed(node)
        return inode

    def read(self, number: int, start: int, length: int) -> list[Bytes | bytearray]:
        return self.read_opened(*self.opened(number), start, length)

    def read_opened(self, node: Node, content: Content, start: int, length: int) -> list[Bytes | bytearray]:
        stop = min(start + length, node.inode.size)
        fetcher = self._volume.fetcher
        if node.inode.size > limits.CHUNK_BYTES:
            self._read_ahead(content, start, stop)
            return content.read(start, stop, lambda chunk: fetcher.get(chunk, content.stored(start, stop)))
        likely_next = chain(content.stored(0, node.inode.size), self._inventory.chunks_near(node))
        return content.read(start, stop, lambda chunk: fetcher.get(chunk, likely_next))

    def write(self, number: int, start: int, data: Bytes) -> None:
        node, content = self.opened(number)
        inode = node.inode
        stop = start + len(data)
        now = self._volume.prepare_change()
        if stop > FILE_BYTES:
            raise failure(errno.EFBIG)
        if not data:
            return
        blocks = content.new_blocks(start, stop)
        buffered = content.buffered
        is_append = start == inode.size
        self._volume.check_room(blocks * BLOCK)
        content.write(start, data, self._source)
        if not inode.size:  # so that the journal alone holds a new file
            self._volume.pending.edited(Truncated(number, 0))
        self._volume.pending.edited(Written(number, start, cast(bytes, data)))  # a view is encoded as bytes are
        self._account(inode, max(inode.size, stop), blocks, now)
        # A byte in a block of its own costs a row too, so it counts as that block.
        grown = max(content.buffered - buffered, blocks * BLOCK)
        self._volume.pending.written(node, grown, start if is_append else None)

    def copy(self, source: int, number: int, start: int, length: int) -> int:
        """Append the source's whole chunks from the same offset, with no byte read or sent. Returns the bytes added."""
        original, shared = self.opened(source)
        node, content = self.opened(number)
        inode = node.inode
        now = self._volume.prepare_change()
        stop = shared.whole_chunks_until(start, min(start + length, original.inode.size))
        if start != inode.size or stop == start or (start % BLOCK and not content.stored(start - 1, start)):
            return 0
        blocks = shared.blocks(start, stop)
        self._volume.check_room(blocks * BLOCK)
        content.share(shared, start, stop)
        self._volume.pending.restate(node, start)
        self._account(inode, stop, blocks, now)
        self._volume.pending.written(node, 0)
        return stop - start

    def allocate(self, number: int, start: int, stop: int, *, keep_size: bool) -> None:
        """As fallocate, except that no space is reserved. Fails if the range would not fit now."""
        node, content = self.opened(number)
        now = self._volume.prepare_change()
        if stop > FILE_BYTES:
            raise failure(errno.EFBIG)
        self._volume.check_room(content.new_blocks(start, stop) * BLOCK)
        self._account(node.inode, node.inode.size if keep_size else max(node.inode.size, stop), 0, now)
        self._volume.pending.changed(node)

    def punch(self, number: int, start: int, stop: int) -> None:
        node, content = self.opened(number)
        now = self._volume.prepare_change(frees=True)
        buffered = content.buffered
        if stop > FILE_BYTES:
            raise failure(errno.EFBIG)
        if stop > node.inode.size:
            stop += -stop % BLOCK
        self._remove_in_steps(node, content, start, stop, now, shortens=False)
        blocks = content.punch(start, stop, self._source)
        self._volume.pending.edited(Punched(number, start, stop))
        self._account(node.inode, node.inode.size, -blocks, now)
        self._volume.pending.written(node, content.buffered - buffered)

    def seek(self, number: int, offset: int, *, hole: bool) -> int:
        node, content = self.opened(number)
        return content.seek(offset, node.inode.size, hole=hole)

    def xattr(self, number: int, name: bytes) -> bytes:
        if (value := self.stat(number).xattrs.get(name)) is None:
            raise failure(_NO_XATTR)
        return value

    def set_xattr(self, number: int, name: bytes, value: bytes | None, *, must_exist: bool | None = None) -> None:
        """Set an extended attribute, or remove it if `value` is None. `must_exist=False` means that it must be new."""
        node = self._inventory.node(number)
        inode = node.inode
        now = self._volume.prepare_change(frees=value is None)
        if must_exist is not None and must_exist != (name in inode.xattrs):
            raise failure(_NO_XATTR if must_exist else errno.EEXIST)
        if value is not None and inode.xattrs.get(name) == value:
            return
        xattrs = {key: kept for key, kept in (inode.xattrs | {name: value}).items() if kept is not None}
        if not 0 < len(name) <= limits.NAME_BYTES:
            raise failure(errno.ERANGE)
        if b"\0" in name:
            raise failure(errno.EINVAL)
        if xattr_bytes(xattrs) > limits.XATTR_BYTES:
            raise failure(errno.ENOSPC)
        more = xattr_bytes(xattrs) - xattr_bytes(inode.xattrs)
        self._volume.check_room(more)
        inode.xattrs = xattrs  # a new dict, since a batch may share the old one
        inode.ctime = now
        self._volume.used += more
        self._volume.pending.changed(node, max(0, more))

    def opened(self, number: int) -> tuple[Node, Content]:
        """A regular file's node and content. For a reader, the two keep showing one version of the file."""
        node = self._inventory.node(number)
        if not stat.S_ISREG(node.inode.mode):
            raise failure(errno.EISDIR if stat.S_ISDIR(node.inode.mode) else errno.EINVAL)
        return node, self._inventory.content(node)

    def _resize(self, number: int, size: int, now: int) -> None:
        node, content = self.opened(number)
        if size > FILE_BYTES:
            raise failure(errno.EFBIG)
        self._remove_in_steps(node, content, size, FILE_BYTES, now, shortens=True)
        blocks = content.blocks(size, FILE_BYTES)
        buffered = content.buffered
        content.remove(size, FILE_BYTES, self._source)
        self._volume.pending.edited(Truncated(number, min(size, node.inode.size)))
        self._account(node.inode, size, -blocks, now)
        self._volume.pending.written(node, content.buffered - buffered)

    def _remove_in_steps(
        self, node: Node, content: Content, start: int, stop: int, now: int, *, shortens: bool
    ) -> None:
        """Remove the last step of a huge range, and raise Wait until that is committed. Does nothing to a small range.

        Terabytes may lie in more pages than one commit can name, so each step is sent alone.
        """
        if min(stop, node.inode.size) - start <= _STEP_BYTES:
            return
        stop -= stop % BLOCK
        for step in reversed(range(start - start % BLOCK + _STEP_BYTES, stop, _STEP_BYTES)):
            if (blocks := content.blocks(step, stop)) > _STEP_BYTES // PAGE_SPAN // 2:
                content.remove(step, stop, self._source)
                self._volume.pending.edited(Punched(node.inode.number, step, stop))
                self._account(node.inode, step if shortens else node.inode.size, -blocks, now)
                self._volume.pending.written(node, 0)
                raise Wait(partial(self._volume.sender.wait_for, self._volume.pending.tick))

    def _account(self, inode: Inode, size: int, blocks: int, now: int) -> None:
        """Record a change of contents: the new size, the blocks that were added, and the time."""
        inode.size = size
        inode.blocks += blocks
        inode.mtime = now
        inode.ctime = now
        self._volume.used += blocks * BLOCK

    def _read_ahead(self, content: Content, start: int, stop: int) -> None:
        """Prefetch twice as much as has been read in sequence, up to a limit."""
        if abs(start - content.read_until) > MIB:
            content.read_from = content.asked_until = start
        content.read_until = stop
        ahead = min(_MOST_AHEAD, 2 * (start - content.read_from))
        if ahead >= MIB // 2 and content.asked_until < stop + ahead * 3 // 4:
            wanted = content.stored(max(content.asked_until, stop), stop + ahead)
            content.asked_until = stop + ahead
            self._volume.fetcher.prefetch(wanted)


def shown_size_and_links(inode: Inode) -> tuple[int, int]:
    """The size and the link count that `stat` shows."""
    if stat.S_ISDIR(inode.mode):
        return BLOCK, (2 + inode.subfolders if inode.links else 0)
    return inode.size or len(inode.target), inode.links
