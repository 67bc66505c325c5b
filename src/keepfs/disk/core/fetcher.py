"""Find a chunk's bytes: among the unsent, in memory, in the cache, or on the server."""

from __future__ import annotations

import errno
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from keepfs.disk.cache import Bytes, Cache
from keepfs.disk.core.waits import UnreachableError, Wait, failure
from keepfs.disk.link import Link
from keepfs.wire import chunks
from keepfs.wire.limits import MIB, in_transfers
from keepfs.wire.messages import Chunks, FailureError, Get

_MEMORY_BYTES = 40 * MIB
_OVERHEAD_BYTES = 200  # of each chunk that is held in memory
_REQUEST_BYTES = 4 * MIB


class Stored(NamedTuple):
    """A reference to a chunk."""

    size: int
    hash: bytes


class Fetcher:
    def __init__(self, link: Link, cache: Cache) -> None:
        self._link = link
        self.cache = cache
        self.unsent: dict[bytes, bytes] = {}
        """Chunks that no commit has carried yet. Guarded by the volume's lock."""
        self._lock = threading.Lock()
        self._recent = OrderedDict[bytes, Bytes]()
        self._recent_bytes = 0
        self._coming: dict[bytes, threading.Event] = {}
        """The chunks that are being fetched, each with an event that is set when its request ends."""
        self._damaged: set[bytes] = set()
        self._pool = ThreadPoolExecutor(4, "keepfs-fetch")

    def at_hand(self, chunk: Stored) -> Bytes | None:
        """The chunk's bytes, if they can be had without the server."""
        found: Bytes | None = self.unsent.get(chunk.hash) or self._recent.get(chunk.hash)
        if not found and chunk.hash not in self._coming and (found := self.cache.get(chunk.hash, chunk.size)):
            self.remember({chunk.hash: found})
        return found if found and len(found) == chunk.size else None

    def get(self, chunk: Stored, likely_next: Iterable[Stored] = ()) -> Bytes:
        """Return the chunk's bytes, or raise Wait to fetch them. `likely_next` are fetched in the same request."""
        if found := self.at_hand(chunk):
            return found
        if chunk.hash in self._damaged:
            self._damaged.discard(chunk.hash)  # the next read asks again
            raise failure(errno.EIO, "A chunk is damaged or missing on the server. `keepfs disk fsck` names the files.")
        raise Wait(partial(self._need, chunk, [] if chunk.hash in self._coming else list(likely_next)))

    def has_seen(self, digest: bytes) -> bool:
        """Whether the chunk is in memory or in the cache."""
        return digest in self._recent or self.cache.has(digest)

    def prefetch(self, wanted: Iterable[Stored]) -> None:
        for group in in_transfers([chunk for chunk in wanted if not self.has_seen(chunk.hash)], _REQUEST_BYTES):
            self._pool.submit(self._fetch_quietly, *self._claim(group))

    def remember(self, found: Mapping[bytes, Bytes]) -> None:
        """Keep chunks in memory, and drop the oldest to make room."""
        with self._lock:
            for digest, data in found.items():
                self._recent_bytes += len(data) - len(self._recent.pop(digest, b""))
                self._recent[digest] = data
            while self._recent_bytes + _OVERHEAD_BYTES * len(self._recent) > _MEMORY_BYTES:
                self._recent_bytes -= len(self._recent.popitem(last=False)[1])

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self.cache.drain()

    def _need(self, chunk: Stored, others: list[Stored]) -> None:
        if coming := self._coming.get(chunk.hash):
            coming.wait(1)
            return
        others = [other for other in others if not self.has_seen(other.hash)]
        claimed, done = self._claim(next(in_transfers([chunk, *others], _REQUEST_BYTES)))
        if chunk.hash not in self._fetch(claimed, done) and chunk in claimed:
            self._damaged.add(chunk.hash)

    def _claim(self, wanted: list[Stored]) -> tuple[list[Stored], threading.Event]:
        """Mark chunks as being fetched. Returns those that no other thread is fetching, and their event."""
        done = threading.Event()
        claimed = []
        with self._lock:
            for chunk in wanted:
                if chunk.hash not in self._coming:
                    self._coming[chunk.hash] = done
                    claimed.append(chunk)
        return claimed, done

    def _fetch_quietly(self, claimed: list[Stored], done: threading.Event) -> None:
        with suppress(UnreachableError, FailureError):  # whoever needs them will try again, and report
            self._fetch(claimed, done)

    def _fetch(self, claimed: list[Stored], done: threading.Event) -> dict[bytes, Bytes]:
        try:
            reply = self._link.call(Get([chunk.hash for chunk in claimed]), Chunks).chunks if claimed else []
            decoded = ((c.hash, chunks.decode(data, c.hash, c.size)) for c, data in zip(claimed, reply, strict=False))
            found = {digest: data for digest, data in decoded if data is not None}
            self.remember(found)
        finally:
            with self._lock:
                for chunk in claimed:
                    del self._coming[chunk.hash]
            done.set()
        self._link.counts.update(chunks_fetched=len(found))
        self.cache.add(found)
        return found
