"""Chunks at rest. Those of one upload share a pack: a header with the format's version, then each as it was encoded."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select

from keepfs.server.storage.blobs import Blobs
from keepfs.server.storage.database import Database, in_batches
from keepfs.server.storage.tables import chunks, packs
from keepfs.wire.limits import KIB, TRANSFER_BYTES
from keepfs.wire.messages import INVALID, Chunk, FailureError

HEADER = b"KFP\x01"
KIND = "packs"
ROW_BYTES = 128
"""What a chunk's row adds to `disks.stored`."""
_INLINE_BYTES = 256 * KIB
_GAP_BYTES = 256 * KIB  # reading past this much costs less than another request

_MINE = (chunks.c.disk == bindparam("disk")) & chunks.c.hash.in_(bindparam("hashes", expanding=True))
_SIZES = select(chunks.c.hash, chunks.c.size, chunks.c.unused_since).where(_MINE)
_PLACES = select(chunks).where(_MINE)
_INLINE = select(packs.c.id, packs.c.data).where(packs.c.id == bindparam("pack"))
_ADD_PACK, _ADD_CHUNKS = insert(packs), insert(chunks)


@dataclass(frozen=True)
class Pack:
    """One that is durable or inline, and that no row names yet."""

    row: dict[str, Any]
    chunks: list[dict[str, Any]]


class Packs:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self.blobs = blobs

    def write(self, disk: int, verified: Sequence[Chunk]) -> Pack:
        """Outside any transaction, since it may wait for the store."""
        pack, rows, size = secrets.token_hex(16), [], len(HEADER)
        parts: list[bytes | memoryview] = [HEADER]
        for chunk in {chunk.hash: chunk for chunk in verified}.values():
            place = {"pack": pack, "start": size, "length": len(chunk.encoded)}
            rows.append({"disk": disk, "hash": chunk.hash, "size": chunk.size, **place})
            parts.append(chunk.encoded)
            size += len(chunk.encoded)
        if size > _INLINE_BYTES:
            self.blobs.put(f"{KIND}/{pack}", parts)
        data = b"".join(parts) if size <= _INLINE_BYTES else None
        return Pack({"id": pack, "size": size, "created": time.time(), "key": None, "data": data}, rows)

    def register(self, connection: Connection, disk: int, pack: Pack) -> int:
        """With the disk's row locked. Returns what to add to `disks.stored`."""
        known = held(connection, disk, [row["hash"] for row in pack.chunks])
        if new := [row for row in pack.chunks if row["hash"] not in known]:
            connection.execute(_ADD_PACK, pack.row)
            connection.execute(_ADD_CHUNKS, new)
        return sum(row["length"] + ROW_BYTES for row in new)

    def discard(self, pack: Pack) -> None:
        """One that was not registered, or that added nothing."""
        if pack.row["data"] is None:
            self.blobs.delete(f"{KIND}/{pack.row['id']}")

    def read(self, disk: int, hashes: Sequence[bytes]) -> dict[bytes, memoryview]:
        """Encoded and not verified. One that the disk or the store lacks is left out."""
        found = self._read(disk, hashes)
        # The collector may have moved one between the look at its row and the read of its pack.
        return found | self._read(disk, lost) if (lost := [one for one in hashes if one not in found]) else found

    def _read(self, disk: int, hashes: Sequence[bytes]) -> dict[bytes, memoryview]:
        found, spans = {}, list[list[Any]]()
        with self._database.reading() as connection:
            rows = connection.execute(_PLACES, {"disk": disk, "hashes": hashes}).all()
            if sum(row.size for row in rows) > TRANSFER_BYTES:
                raise FailureError(INVALID, f"Ask for at most {TRANSFER_BYTES:,} bytes at a time.")
            for pack, members in groupby(sorted(rows, key=lambda row: (row.pack, row.start)), lambda row: row.pack):
                if (data := connection.execute(_INLINE, {"pack": pack}).one().data) is None:
                    spans += _spans(list(members))
                else:
                    found |= _cut(data, 0, list(members))
        for span in spans:
            start, stop = span[0].start, span[-1].start + span[-1].length
            try:
                found |= _cut(self.blobs.get(f"{KIND}/{span[0].pack}", start, stop - start), start, span)
            except FileNotFoundError:
                continue
        return found


def held(connection: Connection, disk: int, hashes: Sequence[bytes]) -> dict[bytes, Any]:
    """Of these chunks, the `size` and `unused_since` of those that the disk has."""
    batches = (connection.execute(_SIZES, {"disk": disk, "hashes": batch}) for batch in in_batches(hashes))
    return {row[0]: row for rows in batches for row in rows}


def _spans(rows: list[Any]) -> list[list[Any]]:
    spans = [[rows[0]]]
    for row in rows[1:]:
        if row.start - spans[-1][-1].start - spans[-1][-1].length > _GAP_BYTES:
            spans.append([])
        spans[-1].append(row)
    return spans


def _cut(data: bytes, start: int, rows: list[Any]) -> dict[bytes, memoryview]:
    """Copies what is small, which would else keep a whole pack in memory."""
    view = memoryview(data) if 2 * sum(row.length for row in rows) > len(data) else data
    return {row.hash: memoryview(view[row.start - start : row.start - start + row.length]) for row in rows}
