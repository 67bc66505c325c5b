"""What operations on names and on files share: the lock, the tree in memory, the grant, and the server."""

from __future__ import annotations

import errno
import threading
import time
from collections.abc import Callable
from contextlib import suppress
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
from keepfs.wire.messages import NOW, FailureError

T = TypeVar("T")
_PATIENCE_SECONDS = 300
_INTERRUPTIBLE_SECONDS = 2
"""How long an outage must last before an operation that is no longer wanted gives up."""
_FRESH_SECONDS = 0.05
"""A status older than this is asked for again before a change is refused for lack of room."""


class Volume:
    def __init__(self, link: Link, lease: Lease, cache: Cache, *, is_snapshot: bool) -> None:
        self.link = link
        self.lease = lease
        self.lock = threading.RLock()
        self.is_writable = bool(lease.session)
        at = lease.status.version if is_snapshot else NOW
        self.inventory = Inventory(link, self.lock, at, is_reader=not self.is_writable)
        self.fetcher = Fetcher(link, cache)
        self.pending = Pending(self.fetcher.unsent)
        self.sender = Sender(link, lease, self.fetcher, self.pending, self.lock)
        self.used = lease.status.used
        self.next_inode = lease.status.next_inode
        self.is_in_use: Callable[[int], bool] = lambda _: False
        """Whether an inode is open, and so must outlive its last name. If so, `release` is called when it is closed."""

    def run(
        self,
        operation: Callable[[], T],
        *,
        patience: float = _PATIENCE_SECONDS,
        is_unwanted: Callable[[], bool] = lambda: False,
        wait: Wait | None = None,
    ) -> T:
        """Run an operation under the lock. Each time it raises Wait, do the waiting and run it again.

        An outage pauses it for at most `patience` seconds, or less if `is_unwanted`. Pass `wait` if the operation has
        already been tried and raised that.
        """
        outage_began = 0.0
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
                outage_began = outage_began or time.monotonic()
                waited = time.monotonic() - outage_began
                if waited >= patience or (waited > _INTERRUPTIBLE_SECONDS and is_unwanted()):
                    raise
                time.sleep(min(0.02 + waited / 4, 0.5))
                continue
            if wait.completes:
                return cast(T, None)
            wait = None
            # Only a heartbeat ends an outage: the action may just have waited for another thread's fetch, which failed.
            if self.lease.heard > outage_began:
                outage_began = 0.0

    def sync(self) -> None:
        """An operation that ends once every change so far is durable on the server."""
        if self.sender.committed < self.pending.tick:
            raise Wait(partial(self.sender.wait_for, self.pending.tick), completes=True)

    def prepare_change(self, *, frees: bool = False) -> int:
        """Check that a change may be made now, and return its time in nanoseconds. Every change starts here.

        A change that `frees` space need not wait for a server that is refusing changes for lack of space.
        """
        if not self.is_writable:
            raise failure(errno.EROFS)
        self.link.check()
        if self.pending.is_large:
            self.sender.hurry()
        if self.pending.is_full and not (frees and self.sender.refusal and not self.pending.is_overfull):
            raise Wait(self.sender.wait_for_room)
        return time.time_ns()

    def check_room(self, more: int) -> None:
        """Raise ENOSPC if `more` bytes would not fit the grant and the owner's budget."""
        if more > 0 and self.used + more > self.lease.status.limit:
            if self.lease.asked < (now := time.monotonic()) - _FRESH_SECONDS:
                raise Wait(partial(self.lease.freshen, now))  # the grant may just have been raised
            raise failure(errno.ENOSPC, "The disk's grant, or its owner's budget, is spent. Remove files, or raise it.")

    def release(self, number: int) -> None:
        """Note that an inode is no longer open. It is removed if it has no name."""
        if (node := self.inventory.at_hand(number)) and self.is_writable and not self.link.ended:
            self.drop_if_unused(node)

    def close(self) -> None:
        """Give up the lease, and end every connection."""
        with suppress(UnreachableError, FailureError):
            self.lease.release()
        self.link.drop(busy_too=True)
        self.fetcher.close()
        self.link.drop()

    def drop_if_unused(self, node: Node) -> None:
        if not node.inode.links and not node.is_gone and not self.is_in_use(node.inode.number):
            self.used -= charge(node.inode)
            node.is_gone = True
            node.content = None
            node.page = None
            self.pending.changed(node)
