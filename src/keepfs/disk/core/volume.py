"""What operations on names and on files share: the lock, the tree in memory, the grant, and the server."""

from __future__ import annotations

import errno
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar, cast

from keepfs.disk.cache import Cache
from keepfs.disk.core.fetcher import Fetcher
from keepfs.disk.core.inventory import Inventory, Node
from keepfs.disk.core.pending import Pending
from keepfs.disk.core.sender import Sender
from keepfs.disk.core.waits import UnreachableError, Wait, failure
from keepfs.disk.lease import Lease
from keepfs.disk.link import Link
from keepfs.wire.limits import charge
from keepfs.wire.messages import NOW

T = TypeVar("T")
PATIENCE_SECONDS = 300
_FRESH_SECONDS = 0.05


class Volume:
    def __init__(self, link: Link, lease: Lease, cache: Cache, *, is_snapshot: bool) -> None:
        self.link, self.lease = link, lease
        self.lock = threading.RLock()
        self.is_writable = bool(lease.session)
        at = lease.status.version if is_snapshot else NOW
        self.inventory = Inventory(link, self.lock, at, is_reader=not self.is_writable)
        self.fetcher = Fetcher(link, cache)
        self.pending = Pending(self.fetcher.unsent)
        self.sender = Sender(link, lease, self.fetcher, self.pending, self.lock)
        self.used, self.next_inode = lease.status.used, lease.status.next_inode
        self.is_in_use: Callable[[int], bool] = lambda _: False
        """Whether an inode must outlive its last name. If so, `release` follows."""

    def run(
        self,
        operation: Callable[[], T],
        *,
        patience: float = PATIENCE_SECONDS,
        is_unwanted: Callable[[], bool] = bool,
        wait: Wait | None = None,
    ) -> T:
        """Run it atomically, after whatever it waits for. An outage pauses it for `patience` seconds at most."""
        since = 0.0
        while True:
            if not wait:
                try:
                    with self.lock:
                        return operation()
                except Wait as needed:
                    wait = needed
            try:
                wait.action()
            except UnreachableError:
                since = since or time.monotonic()
                if (waited := time.monotonic() - since) >= patience or (waited > 2 and is_unwanted()):
                    raise
                time.sleep(min(0.02 + waited / 4, 0.5))
                continue
            if wait.is_all:
                return cast(T, None)
            wait = None
            if self.lease.heard > since:  # else the action may only have waited for another's fetch, which failed
                since = 0.0

    def sync(self) -> None:
        """An operation that ends once every change so far is durable on the server."""
        if self.sender.committed < self.pending.tick:
            raise Wait(partial(self.sender.wait_for, self.pending.tick), is_all=True)

    def prepare_change(self, *, frees: bool = False) -> int:
        """Every change starts here. Returns its time."""
        if not self.is_writable:
            raise failure(errno.EROFS)
        self.link.check()
        if self.pending.is_large:
            self.sender.hurry()
        if self.pending.is_full and not (frees and self.sender.refusal and not self.pending.is_overfull):
            raise Wait(self.sender.wait_for_room)
        return time.time_ns()

    def check_room(self, more: int) -> None:
        if more > 0 and self.used + more > self.lease.status.limit:
            if self.lease.asked < (now := time.monotonic()) - _FRESH_SECONDS:
                raise Wait(partial(self.lease.freshen, now))  # the grant may just have been raised
            raise failure(errno.ENOSPC, "The disk's grant, or its owner's budget, is spent. Remove files, or raise it.")

    def release(self, number: int) -> None:
        if (node := self.inventory.at_hand(number)) and self.is_writable and not self.link.ended:
            self.drop_if_unused(node)

    def drop_if_unused(self, node: Node) -> None:
        if not node.inode.links and not node.is_gone and not self.is_in_use(node.inode.number):
            self.used -= charge(node.inode)
            node.is_gone, node.content, node.page = True, None, None
            self.pending.changed(node)
