"""A mount's journal: each change goes to a local file before the kernel is answered, so a kill loses none.

Linux does not tell a FUSE file system of `sync` or `syncfs`, so they hold only if every change is safe beforehand.

A record says what things became, and not how. So records can be replayed on a disk that has some of them already. The
files are never fsynced: they outlive the process, and not the machine.
"""

from __future__ import annotations

import logging
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from keepfs.disk.core.pending import Edit, Latest, Pending
from keepfs.wire.limits import MIB
from keepfs.wire.messages import Entry, Inode

SUFFIX = ".journal"
_LENGTH = struct.Struct("<I")
_MOST_BYTES = 512 * MIB  # of one file. Only rewriting the same bytes in an outage gets this far
_log = logging.getLogger("keepfs.disk")


class Record(Struct, array_like=True):
    """What one operation did."""

    tick: int
    inodes: list[Inode]
    entries: list[Entry]
    edits: list[Edit]


class Journal:
    """At most two files: one that a batch under way has made needless, and one that grows. Used under the lock."""

    def __init__(self, pending: Pending, stem: Path, header: Struct) -> None:
        self._pending = pending
        pending.latest = Latest()
        self._stem = stem
        self._encoder = msgspec.msgpack.Encoder()
        self._header = header
        self._buffer = bytearray()
        self._files = 0
        self._older: IO[bytes] | None = None
        self._newer: IO[bytes] | None = None
        self._size = 0
        self._has_gap = False
        self._trouble: str | None = None

    def write(self) -> None:
        """Record what has changed since the last call."""
        if not (latest := self._pending.latest) or not latest.nodes:
            return
        if not self._has_gap:
            inodes = [node.inode for node in latest.nodes.values()]
            try:
                if not self._newer:
                    self._begin()
                self._append(Record(self._pending.tick, inodes, latest.entries, latest.edits))
            except OSError as error:
                self._give_up(error.strerror or str(error))
        latest.clear()

    def after_cut(self) -> None:
        if not self._older:
            self._older, self._newer = self._newer, None
        self.write()  # the tail that the batch left out

    def after_commit(self) -> None:
        self._older = _removed(self._older)
        if not self._pending:
            self._newer = _removed(self._newer)
            self._has_gap = False

    def close(self) -> None:
        """Leave what is unsent to the next mount."""
        self._has_gap = True
        self._pending.latest = None
        for file in filter(None, (self._older, self._newer)):
            file.close()
        self._older = self._newer = None

    def _begin(self) -> None:
        self._files += 1
        self._stem.parent.mkdir(0o700, parents=True, exist_ok=True)
        path = f"{self._stem}.{self._files:012}{SUFFIX}"
        self._newer = open(path, "xb", 0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        lock(self._newer)
        self._size = 0
        self._append(self._header)

    def _append(self, value: Struct) -> None:
        assert self._newer
        buffer = self._buffer
        self._encoder.encode_into(value, buffer, _LENGTH.size)
        _LENGTH.pack_into(buffer, 0, len(buffer) - _LENGTH.size)
        self._size += len(buffer)
        if self._size > _MOST_BYTES or self._newer.write(buffer) != len(buffer):
            raise OSError("No room is left for it")

    def _give_up(self, cause: str) -> None:
        """Remove the journal, which could now undo later commits. It starts again once the server has everything."""
        if cause != self._trouble:
            _log.warning("Cannot keep a journal in %s: %s. A kill would lose unsent changes.", self._stem.parent, cause)
        self._trouble = cause
        self._has_gap = True
        self._newer = _removed(self._newer)  # first, since it means nothing without the older
        self._older = _removed(self._older)


def frames(data: bytes) -> Iterator[memoryview]:
    """A journal file's header and records, still encoded. One that a kill cut short is left out."""
    rest = memoryview(data)
    while len(rest) >= _LENGTH.size and (stop := _LENGTH.size + _LENGTH.unpack_from(rest)[0]) <= len(rest):
        yield rest[_LENGTH.size : stop]
        rest = rest[stop:]


def lock(file: IO[bytes]) -> None:
    """Lock the file, to tell others that its writer is alive. Raises OSError if another process has the lock."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _removed(file: IO[bytes] | None) -> IO[bytes] | None:
    if file:
        with file, suppress(OSError):
            os.unlink(file.name)
    return None
