"""A read-only mount, whose disk changes behind the kernel's back.

The kernel cuts each read to the size that it was last told, and keeps pages until it is told another size or mtime. So
an open file is read at the version that the kernel knows, and moves to the next only when the kernel asks for its
attributes, which it does before a read once they have expired. A file that the writer removes stays as it last was.
"""

from __future__ import annotations

import errno
import stat
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from keepfs.disk.attachment import Attachment
from keepfs.disk.core.content import Content
from keepfs.disk.core.inventory import Node
from keepfs.disk.core.waits import Wait
from keepfs.disk.fuse import abi
from keepfs.disk.fuse.abi import Call, Expire, Handler, Parts
from keepfs.disk.fuse.operations import Operations
from keepfs.wire.messages import Inode

_RECENT_FILES = 1024


@dataclass
class _View:
    """The version of an open file that the kernel knows."""

    node: Node
    content: Content
    handles: int = 0
    is_removed: bool = False


class Follower(Operations):
    VALID = (0, 250_000_000)
    FEATURES = Operations.FEATURES | abi.AUTO_INVAL_DATA

    def __init__(self, attachment: Attachment, expire: Expire) -> None:
        super().__init__(attachment, expire)
        self._refresh = attachment.refresh
        self._inventory = attachment.volume.inventory
        self._views: dict[int, _View] = {}
        self._recent = OrderedDict[int, Node]()  # so that a file that was just found can be opened
        self.handlers = {op: partial(self._handle, handler) for op, handler in self.handlers.items()}

    def open(self, call: Call) -> Parts:
        if not (view := self._views.get(call.node)):
            node = self._inventory.at_hand(call.node) or self._recent.get(call.node) or self._inventory.node(call.node)
            content = self._inventory.content(node)
            view = self._views[call.node] = _View(node, content)
        view.handles += 1
        self._expire(call.node, abi.NO_PAGES, 0)
        return (abi.OPEN_OUT.pack(0, 0),)  # with no KEEP_CACHE, the kernel drops the pages itself

    def release(self, call: Call) -> None:
        view = self._views[call.node]
        view.handles -= 1
        if not view.handles:
            del self._views[call.node]

    def getattr(self, call: Call) -> Parts:
        if not (view := self._views.get(call.node)):
            return super().getattr(call)
        if not view.is_removed:
            self._advance(view)
        inode = replace(view.node.inode, links=0) if view.is_removed else view.node.inode
        return (abi.ATTR_OUT.pack(*self.VALID, 0, *self._attributes(inode)),)

    def read(self, call: Call) -> Parts:
        _, offset, size = abi.IO_IN.unpack_from(call.body)
        view = self._views[call.node]
        return self._files.read_opened(view.node, view.content, offset, size)

    def lseek(self, call: Call) -> Parts:
        offset, whence = abi.LSEEK_IN.unpack_from(call.body)
        view = self._views[call.node]
        return (abi.U64.pack(view.content.seek(offset, view.node.inode.size, hole=whence == abi.SEEK_HOLE)),)

    def _advance(self, view: _View) -> None:
        """Move to the file's latest version. If its size and mtime are the same, tell the kernel to drop its pages."""
        old = view.node.inode
        view.node, view.content = self._files.opened(old.number)
        new = view.node.inode
        if new.version != old.version and (new.size, new.mtime) == (old.size, old.mtime):
            raise Wait(partial(self._expire, old.number, 0, 0))

    def _entry(self, inode: Inode | None) -> bytes:
        if not inode or not stat.S_ISREG(inode.mode):
            return super()._entry(inode)
        number = inode.number
        seconds, nanoseconds = self.VALID
        if view := self._views.get(number):
            self._lookups[number] = self._lookups.get(number, 0) + 1
            return abi.ENTRY_OUT.pack(number, 0, seconds, 0, nanoseconds, 0, *self._attributes(view.node.inode))
        self._recent[number] = self._inventory.node(number)
        self._recent.move_to_end(number)
        if len(self._recent) > _RECENT_FILES:
            self._recent.popitem(last=False)
        return super()._entry(inode)

    def _handle(self, handler: Handler, call: Call) -> Parts | None:
        """Run a handler, and route whatever it waits for through `_load`."""
        try:
            return handler(call)
        except Wait as wait:
            raise Wait(
                partial(self._load, wait, call.node, handler == self.getattr), completes=wait.completes
            ) from None

    def _load(self, wait: Wait, number: int, is_getattr: bool) -> None:
        """Do the waiting, and deal with an inode that the writer has removed.

        After ESTALE the kernel follows the path once more, and must then find what is there now.
        """
        try:
            wait.action()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            with self._volume.lock:
                if is_getattr and (view := self._views.get(number)):
                    view.is_removed = True
                    return
            self._refresh()
            raise
