"""Send batches in order, on a thread of their own: the chunks that the disk lacks, then the commit that names them."""

from __future__ import annotations

import errno
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from keepfs.disk.core.fetcher import Fetcher, Stored
from keepfs.disk.core.journal import Journal
from keepfs.disk.core.pending import Batch, Pending
from keepfs.disk.core.waits import UnreachableError, failure
from keepfs.disk.lease import Lease
from keepfs.disk.link import Link
from keepfs.wire import chunks
from keepfs.wire import messages as wire
from keepfs.wire.limits import KIB, MIB, TRANSFER_CHUNKS, in_transfers
from keepfs.wire.messages import FULL, MISSING, QUOTA, SPENT, FailureError

_DELAY_SECONDS = 0.5  # how long changes gather before they are sent unasked
_RETRY_SECONDS = 0.1
_ALONG_BYTES = 256 * KIB  # chunks up to this total go inside their commit, which saves a round trip
_PUT_BYTES = 6 * MIB
_log = logging.getLogger("keepfs.disk")


class Sender:
    def __init__(self, link: Link, lease: Lease, fetcher: Fetcher, pending: Pending, lock: threading.RLock) -> None:
        self._link = link
        self._lease = lease
        self._fetcher = fetcher
        self._pending = pending
        self._has_work = threading.Condition(lock)
        self._progress = threading.Condition(lock)
        self._pool = ThreadPoolExecutor(4, "keepfs-put")
        self._number = 0  # of the latest commit. The server knows a repeated commit by it
        self._wanted = 0  # the latest tick that an fsync waits for
        self._cut_at = 0  # the tick at which the latest batch was cut
        self._is_stopped = False
        self.journal: Journal | None = None
        self.committed = 0
        """The tick up to which every change is durable."""
        self.trouble: str | None = None
        """Why the batch under way has not got through yet."""
        self.refusal: str | None = None
        """Why the server had no room for the last batch."""
        self._attempt = 0  # counts attempts to send a batch
        self._refused = 0  # the latest attempt for which the server had no room

    def start(self, before_sending: Callable[[int], None]) -> None:
        """Start the thread. Before each batch, it calls `before_sending` with the latest tick that it may send."""
        threading.Thread(target=self._run, args=(before_sending,), name="keepfs-send", daemon=True).start()

    def stop(self) -> None:
        with self._has_work:
            self._is_stopped = True
            self._has_work.notify()
        self._pool.shutdown(wait=False)

    def hurry(self) -> None:
        """Wake the thread, to see whether a batch is due. The caller holds the volume's lock."""
        self._has_work.notify()

    def wait_for(self, tick: int) -> None:
        """Wait until every change up to this tick is durable."""
        with self._progress:
            attempt = self._attempt
            while self.committed < tick:
                if self._wanted < tick and self._refused <= attempt:
                    self._wanted = tick
                    self._has_work.notify()
                self._await_progress(attempt)

    def wait_for_room(self) -> None:
        with self._progress:
            attempt = self._attempt
            self._has_work.notify()
            while self._pending.is_full:
                self._await_progress(attempt)

    def send(self, batch: Batch, *, check_versions: bool = True, patience: float = math.inf) -> wire.Status:
        """Upload a batch's chunks and commit it, retrying for up to `patience` seconds.

        After a FailureError the server does not have the batch. After an UnreachableError it may.
        """
        lease = self._lease
        along = None
        lost: list[bytes] = []
        self._number = _number_after(self._number)
        give_up = time.monotonic() + patience
        while not self._is_stopped and time.monotonic() < give_up:
            try:
                if along is None:
                    along = self._upload(batch)
                commit = wire.Commit(
                    lease.session, lease.fence, self._number, batch.changes, along, check_versions, lost
                )
                status = self._link.call(commit, wire.Status)
                self._link.counts.update(commits=1, chunks_sent=len(along))
                self.trouble = self.refusal = None
                return status
            except UnreachableError as error:
                self._report_trouble(str(error))
            except FailureError as error:
                if error.code == FULL and along is not None:
                    self._report_refusal(str(error))  # the commit may have got in, so it must be repeated
                    continue
                if error.code not in (MISSING, SPENT):
                    raise
                self._number = _number_after(self._number)
                lost += self._recover(batch, error.failure.hashes)
                along = None
                batch.is_suspect = True
        raise UnreachableError(self.trouble or self.refusal or "The disk was detached.")

    def _await_progress(self, attempt: int) -> None:
        """Wait briefly for the thread, and raise if it cannot send.

        A refusal counts only if it came in an attempt after `attempt`, since the caller may have made room before.
        """
        self._link.check()
        if self._refused > attempt:
            raise failure(errno.ENOSPC, self.refusal)
        self._progress.wait(0.25)
        if self.trouble:
            raise UnreachableError(self.trouble)

    def _report_trouble(self, cause: str) -> None:
        with self._progress:
            if not self.trouble:
                _log.warning("Changes are waiting. %s", cause)
            self.trouble = cause
            self._has_work.wait(_RETRY_SECONDS)

    def _report_refusal(self, cause: str, *, may_fit_now: bool = False) -> None:
        with self._progress:
            if cause != self.refusal:
                _log.warning("Changes are waiting. %s", cause)
            self.trouble = None
            self.refusal = cause
            if not may_fit_now:
                self._refused = self._attempt
                self._wanted = 0
                self._progress.notify_all()
                self._has_work.wait(_DELAY_SECONDS)
            self._attempt += 1

    def _run(self, before_sending: Callable[[int], None]) -> None:
        """The thread. Any error ends the link as well, since `fsync` would otherwise wait forever."""
        try:
            while self._send_next(before_sending):
                pass
        except Exception as error:
            if not self._is_stopped:
                _log.error("Changes cannot be sent. %s", error, exc_info=not isinstance(error, FailureError))
            self._link.ended = self._link.ended or FailureError(wire.INVALID, str(error) or type(error).__name__)

    def _send_next(self, before_sending: Callable[[int], None]) -> bool:
        """Send one batch. Returns whether the thread should go on."""
        if not (batch := self._next()):
            return False
        before_sending(self._cut_at)
        try:
            status = self.send(batch)
        except UnreachableError:
            return False
        except FailureError as error:
            if error.code not in (QUOTA, FULL):
                raise
            with self._progress:  # the kernel lets go of a removed file a moment after `rm` returns
                self._report_refusal(str(error), may_fit_now=error.code == QUOTA and self._pending.has_new_removals)
            return True
        self._fetcher.remember(batch.chunks)
        with self._progress:
            self._pending.confirm(batch, status.version)
            if self.journal:
                self.journal.after_commit()
            self.committed = max(self.committed, batch.tick)
            self._refused = 0
            self._progress.notify_all()
        self._fetcher.cache.add(batch.chunks)
        return True

    def _next(self) -> Batch | None:
        """Wait until a batch is due, and cut it. Returns None once the sender is stopped."""
        pending = self._pending
        with self._has_work:
            while not self._is_stopped:
                left = pending.since + _DELAY_SECONDS - time.monotonic() if pending.since else _DELAY_SECONDS
                is_wanted = self._wanted > self.committed
                if pending and (is_wanted or left <= 0 or pending.is_large or pending.is_full or self.refusal):
                    self._attempt += 1
                    self._cut_at = pending.tick
                    batch = pending.cut(whole=is_wanted)
                    if self.journal:
                        self.journal.after_cut()
                    return batch
                self._has_work.wait(left)
        return None

    def _upload(self, batch: Batch) -> list[wire.Chunk]:
        """Upload the batch's chunks that the server lacks. If they are few, return them to go inside the commit."""
        wanted = [Stored(len(data), digest) for digest, data in batch.chunks.items()]
        is_large = sum(chunk.size for chunk in wanted) > _ALONG_BYTES
        # A chunk that was seen before is asked about too, since the server's copy may have been damaged since.
        if batch.is_suspect or is_large or any(map(self._fetcher.has_seen, batch.chunks)):
            groups = (wanted[at : at + TRANSFER_CHUNKS] for at in range(0, len(wanted), TRANSFER_CHUNKS))
            replies = (self._link.call(wire.Have([chunk.hash for chunk in group]), wire.Hashes) for group in groups)
            wanted = [Stored(len(batch.chunks[digest]), digest) for reply in replies for digest in reply.hashes]

        def encoded(group: list[Stored]) -> list[wire.Chunk]:
            return [wire.Chunk(one.hash, one.size, memoryview(chunks.encode(batch.chunks[one.hash]))) for one in group]

        def put(group: list[Stored]) -> None:
            self._link.call(wire.Put(encoded(group)), wire.Done)
            self._link.counts.update(chunks_sent=len(group))
            self.trouble = None

        if sum(chunk.size for chunk in wanted) <= _ALONG_BYTES and len(wanted) <= TRANSFER_CHUNKS:
            return encoded(wanted)
        list(self._pool.map(put, in_transfers(wanted, _PUT_BYTES)))
        return []

    def _recover(self, batch: Batch, missing: list[bytes]) -> list[bytes]:
        """Add to the batch those missing chunks that are still at hand. Returns the rest, which are lost."""
        sizes = {digest: size for page in batch.changes.pages for _, size, digest in chunks.unpacked(page.extents)}
        for digest in missing:
            if digest not in batch.chunks and (data := self._fetcher.at_hand(Stored(sizes[digest], digest))):
                batch.chunks[digest] = bytes(data)
        return [digest for digest in missing if digest not in batch.chunks]


def _number_after(last: int) -> int:
    """A commit's number: the time in milliseconds, and random bits.

    Two copies of a sandbox that was saved with a live mount share a lease. If both counted up, the server would take
    one's commit for a repeat of the other's, and acknowledge what it never stored.
    """
    return max(last + 1, time.time_ns() // 1_000_000 << 19) + secrets.randbits(19)
