"""Send batches in order, on a thread of their own: the chunks that the disk lacks, then the commit that names them."""

from __future__ import annotations

import errno
import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from keepfs.disk.core.fetcher import Fetcher, Stored, in_groups
from keepfs.disk.core.pending import Batch, Pending
from keepfs.disk.core.waits import UnreachableError, failure
from keepfs.disk.lease import Lease
from keepfs.disk.link import Link
from keepfs.wire import chunks
from keepfs.wire import messages as wire
from keepfs.wire.limits import KIB, MIB, TRANSFER_CHUNKS
from keepfs.wire.messages import FULL, MISSING, QUOTA, SPENT, FailureError

_DELAY_SECONDS, _RETRY_SECONDS = 0.5, 0.1
_ALONG_BYTES = 256 * KIB  # this much rides with its commit, in one round trip
_PUT_BYTES = 6 * MIB
_log = logging.getLogger("keepfs.disk")


class Sender:
    def __init__(self, link: Link, lease: Lease, fetcher: Fetcher, pending: Pending, lock: threading.RLock) -> None:
        self._link, self._lease, self._fetcher, self._pending = link, lease, fetcher, pending
        self._has_work, self._progress = threading.Condition(lock), threading.Condition(lock)
        self._pool = ThreadPoolExecutor(4, "keepfs-put")
        self._number = self._wanted = self._cut_at = 0
        self._is_stopped = False
        self.committed = 0
        """The tick up to which every change is durable."""
        self.trouble: str | None = None
        """Why the batch under way has not got through yet."""
        self.refusal: str | None = None
        """Why the server had no room for the last batch."""
        self._attempt = self._refused = 0  # the one under way, and the latest that had no room

    def start(self, before_sending: Callable[[int], None]) -> None:
        """`before_sending` is given the latest tick that a batch may hold."""
        threading.Thread(target=self._run, args=(before_sending,), name="keepfs-send", daemon=True).start()

    def stop(self) -> None:
        with self._has_work:
            self._is_stopped = True
            self._has_work.notify()
        self._pool.shutdown(wait=False)

    def hurry(self) -> None:
        """With the lock held."""
        self._has_work.notify()

    def wait_for(self, tick: int) -> None:
        """Until it is durable."""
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
        """After a FailureError the server does not have it. After an UnreachableError it may."""
        lease, along, lost = self._lease, None, list[bytes]()
        self._number += 1
        give_up = time.monotonic() + patience
        while not self._is_stopped and time.monotonic() < give_up:
            try:
                along = self._upload(batch) if along is None else along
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
                    self._report_refusal(str(error))  # it may have got in, so it must be asked again
                    continue
                if error.code not in (MISSING, SPENT):
                    raise
                self._number += 1
                lost += self._recover(batch, error.failure.hashes)
                along, batch.is_suspect = None, True
        raise UnreachableError(self.trouble or self.refusal or "The disk was detached.")

    def _await_progress(self, attempt: int) -> None:
        """A refusal counts only if its attempt began after this one: the caller may have made room since."""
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
            self.trouble, self.refusal = None, cause
            if not may_fit_now:
                self._refused, self._wanted = self._attempt, 0
                self._progress.notify_all()
                self._has_work.wait(_DELAY_SECONDS)
            self._attempt += 1

    def _run(self, before_sending: Callable[[int], None]) -> None:
        """Whatever ends this ends the link, or `fsync` would wait for good."""
        try:
            while self._send_next(before_sending):
                pass
        except Exception as error:
            if not self._is_stopped:
                _log.error("Changes cannot be sent. %s", error, exc_info=not isinstance(error, FailureError))
            self._link.ended = self._link.ended or FailureError(wire.INVALID, str(error) or type(error).__name__)

    def _send_next(self, before_sending: Callable[[int], None]) -> bool:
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
            self.committed, self._refused = max(self.committed, batch.tick), 0
            self._progress.notify_all()
        self._fetcher.cache.add(batch.chunks)
        return True

    def _next(self) -> Batch | None:
        pending = self._pending
        with self._has_work:
            while not self._is_stopped:
                left = pending.since + _DELAY_SECONDS - time.monotonic() if pending.since else _DELAY_SECONDS
                is_wanted = self._wanted > self.committed
                if pending and (is_wanted or left <= 0 or pending.is_large or pending.is_full or self.refusal):
                    self._attempt, self._cut_at = self._attempt + 1, pending.tick
                    return pending.cut(whole=is_wanted)
                self._has_work.wait(left)
        return None

    def _upload(self, batch: Batch) -> list[wire.Chunk]:
        """Returns those that ride with the commit."""
        wanted = [Stored(len(data), digest) for digest, data in batch.chunks.items()]
        if batch.is_suspect or sum(chunk.size for chunk in wanted) > _ALONG_BYTES:
            groups = (wanted[at : at + TRANSFER_CHUNKS] for at in range(0, len(wanted), TRANSFER_CHUNKS))
            replies = (self._link.call(wire.Have([chunk.hash for chunk in group]), wire.Hashes) for group in groups)
            wanted = [Stored(len(batch.chunks[digest]), digest) for reply in replies for digest in reply.hashes]
        else:  # if the guess is wrong, the commit says so
            wanted = [chunk for chunk in wanted if not self._fetcher.has_seen(chunk.hash)]

        def encoded(group: list[Stored]) -> list[wire.Chunk]:
            return [wire.Chunk(one.hash, one.size, memoryview(chunks.encode(batch.chunks[one.hash]))) for one in group]

        def put(group: list[Stored]) -> None:
            self._link.call(wire.Put(encoded(group)), wire.Done)
            self._link.counts.update(chunks_sent=len(group))
            self.trouble = None

        if sum(chunk.size for chunk in wanted) <= _ALONG_BYTES and len(wanted) <= TRANSFER_CHUNKS:
            return encoded(wanted)
        list(self._pool.map(put, in_groups(wanted, _PUT_BYTES)))
        return []

    def _recover(self, batch: Batch, missing: list[bytes]) -> list[bytes]:
        """The server has lost chunks that it once had. Those in the cache join the batch; the rest are returned."""
        sizes = {digest: size for page in batch.changes.pages for _, size, digest in chunks.unpacked(page.extents)}
        for digest in missing:
            if digest not in batch.chunks and (data := self._fetcher.at_hand(Stored(sizes[digest], digest))):
                batch.chunks[digest] = bytes(data)
        return [digest for digest in missing if digest not in batch.chunks]
