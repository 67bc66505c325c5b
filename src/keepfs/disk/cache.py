"""Chunks on the local disk, one file each, shared by this user's mounts.

Nothing here is trusted or needed: a chunk is verified when it is read, and a failed write is ignored.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from keepfs.disk.sizes import parse_size
from keepfs.system.files import BINARY
from keepfs.system.machine import cache_home
from keepfs.wire.chunks import hash_of
from keepfs.wire.limits import BLOCK, MIB

Bytes = bytes | memoryview
_QUEUED_BYTES = 24 * MIB
_USE_SECONDS = 60
"""A chunk's mtime records its last use, and is updated no more often than this."""
_LINGER_SECONDS = 0.5
"""How long the writing thread waits for more chunks before it ends."""


def cache_limit(given: str | None = None) -> int:
    """The cache's size in bytes: as given, or from the environment, or the default."""
    return parse_size(given or os.environ.get("KEEPFS_CACHE_SIZE") or "2G")


class Cache:
    def __init__(self, limit: int) -> None:
        self._folder = os.path.join(cache_home(), "chunks-1")
        self._limit = limit
        self._room = 0  # bytes that may be written before the next trim
        self._queue = deque[tuple[bytes, Bytes]]()
        self._queued = 0
        self._changed = threading.Condition()
        self._writer: threading.Thread | None = None

    def has(self, digest: bytes) -> bool:
        return os.access(self._path(digest), os.R_OK)

    def get(self, digest: bytes, size: int) -> bytes | None:
        with suppress(OSError):
            path = self._path(digest)
            descriptor = os.open(path, os.O_RDONLY | BINARY)
            try:
                data = os.read(descriptor, size + 1)
                is_old = os.fstat(descriptor).st_mtime < time.time() - _USE_SECONDS
            finally:
                os.close(descriptor)
            if len(data) != size or hash_of(data) != digest:
                os.unlink(path)
                return None
            if is_old:
                os.utime(path)
            return data
        return None

    def add(self, chunks: Mapping[bytes, Bytes]) -> None:
        """Queue chunks to be written in the background. Blocks while the queue is full."""
        if not chunks or not self._limit:
            return
        with self._changed:
            self._changed.wait_for(lambda: self._queued < _QUEUED_BYTES)
            self._queue += chunks.items()
            self._queued += sum(map(len, chunks.values()))
            if not self._writer:
                self._writer = threading.Thread(target=self._write_queue, daemon=True)
                self._writer.start()
            if self._queued >= _QUEUED_BYTES // 2:  # a shorter queue waits, so as not to slow a read or fsync
                self._changed.notify_all()

    def drain(self) -> None:
        """Wait until every queued chunk is written."""
        with self._changed:
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._queued)

    def _write_queue(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._queue, _LINGER_SECONDS):
                    self._writer = None
                    return
                digest, data = self._queue.popleft()
            with suppress(OSError):
                self._write(digest, data)
            with self._changed:
                self._queued -= len(data)
                if self._queued < _QUEUED_BYTES <= self._queued + len(data) or not self._queued:
                    self._changed.notify_all()

    def _write(self, digest: bytes, data: Bytes) -> None:
        if self.has(digest):
            return
        if self._room < _space(len(data)):
            self._trim()
        if self._room < _space(len(data)):
            return
        self._room -= _space(len(data))
        path = self._path(digest)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY
        try:
            descriptor = os.open(path, flags, 0o600)
        except FileNotFoundError:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            descriptor = os.open(path, flags, 0o600)
        try:
            os.write(descriptor, data)  # a chunk that is cut short fails its hash when it is read
        finally:
            os.close(descriptor)

    def _trim(self) -> None:
        """Remove the least recently used chunks until an eighth of the cache is free.

        This process then fills only that eighth before it looks again, so that several mounts can share the cache.
        """
        files = []
        share = self._limit // 8
        for folder, _, names in os.walk(self._folder):
            for name in names:
                with suppress(OSError):
                    path = os.path.join(folder, name)
                    info = os.stat(path)
                    files.append((info.st_mtime, _space(info.st_size), path))
        over = sum(size for _, size, _ in files) + share - self._limit
        for _, size, path in sorted(files) if over > 0 else ():
            with suppress(OSError):
                os.unlink(path)
            over -= size
            if over <= 0:
                break
        self._room = share

    def _path(self, digest: bytes) -> str:
        name = digest.hex()
        return f"{self._folder}/{name[:2]}/{name}"


def _space(size: int) -> int:
    """The size rounded up to whole blocks."""
    return -(-size // BLOCK) * BLOCK
