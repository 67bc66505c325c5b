"""Chunks at rest. Those of one upload share a pack: a header with the format's version, then each as it was encoded.

In an encrypted pack each is sealed by itself, so that one can still be read without the rest.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, insert, select

from keepfs.server.storage.blobs import Blobs
from keepfs.server.storage.database import MANY, Database, in_batches, rows_of, run_for_each
from keepfs.server.storage.keys import Keys, PackCipher
from keepfs.server.storage.tables import chunks, packs
from keepfs.wire.limits import KIB, TRANSFER_BYTES
from keepfs.wire.messages import INVALID, UNAVAILABLE, Chunk, FailureError

HEADER = b"KFP\x01"
KIND = "packs"
ROW_BYTES = 128
"""What a chunk's row adds to `disks.stored`."""
UNNAMED_SECONDS = 3600
"""How long an object that no row names is left alone, since its row may be on the way."""
_INLINE_BYTES = 256 * KIB
_GAP_BYTES = 256 * KIB  # reading past this much costs less than another request

_MINE = (chunks.c.disk == bindparam("disk")) & chunks.c.hash.in_(bindparam(MANY, expanding=True))
_SIZES = select(chunks.c.hash, chunks.c.size, chunks.c.unused_since).where(_MINE)
_PLACES = select(chunks).where(_MINE)
_PACK = select(packs.c.key, packs.c.data).where(packs.c.id == bindparam("pack"))
_ADD_PACK, _ADD_CHUNKS = insert(packs), insert(chunks)


@dataclass(frozen=True)
class Pack:
    """One that is durable or inline, and that no row names yet."""

    row: dict[str, Any]
    chunks: list[dict[str, Any]]


class _Located(NamedTuple):
    rows: list[Any]
    owner: str | None
    inline: dict[bytes, memoryview] | None


class Packs:
    def __init__(self, database: Database, blobs: Blobs, keys: Keys | None = None) -> None:
        self._database = database
        self.blobs = blobs
        self.keys = keys or Keys(database, None)

    def write(self, disk: int, verified: Sequence[Chunk], *, may_be_inline: bool = True) -> Pack:
        """Outside any transaction, since it may wait for the store."""
        pack, rows, size = secrets.token_hex(16), [], len(HEADER)
        owner = self.keys.owner_to_encrypt_for(disk)
        cipher = self.keys.for_pack(owner, pack)
        parts: list[bytes | memoryview] = [HEADER]
        for chunk in {chunk.hash: chunk for chunk in verified}.values():
            parts.append(cipher.seal(size, chunk.hash, chunk.encoded) if cipher else chunk.encoded)
            place = {"pack": pack, "start": size, "length": len(parts[-1])}
            rows.append({"disk": disk, "hash": chunk.hash, "size": chunk.size, **place})
            size += len(parts[-1])
        data = b"".join(parts) if may_be_inline and size <= _INLINE_BYTES else None
        row = {"id": pack, "size": size, "created": time.time(), "key": owner, "data": data}
        if data is None:
            self.blobs.put(f"{KIND}/{pack}", parts)
        return Pack(row, rows)

    def register(self, connection: Connection, disk: int, pack: Pack) -> int:
        """With the disk's row locked. Leaves only new chunks in `pack`, and returns what to add to `disks.stored`."""
        known = held(connection, disk, [row["hash"] for row in pack.chunks])
        pack.chunks[:] = [row for row in pack.chunks if row["hash"] not in known]
        if not pack.chunks:
            return 0
        add_row(connection, pack)
        run_for_each(connection, _ADD_CHUNKS, pack.chunks)
        return int(pack.row["size"]) + ROW_BYTES * len(pack.chunks)  # what it repeats takes space too

    def discard(self, pack: Pack) -> None:
        """One that was not registered, or that added nothing."""
        if pack.row["data"] is None:
            self.blobs.delete(f"{KIND}/{pack.row['id']}")

    def read(self, disk: int, hashes: Sequence[bytes]) -> dict[bytes, memoryview]:
        """Encoded and not verified. One that the disk or the store lacks, or that fails to decrypt, is left out."""
        found = self._read(disk, hashes)
        # The collector may have moved one between the look at its row and the read of its pack.
        return found | self._read(disk, lost) if (lost := [one for one in hashes if one not in found]) else found

    def read_rows(self, rows: Sequence[Any]) -> dict[bytes, memoryview]:
        """Likewise, from the very places that these rows of `chunks` give."""
        with self._database.reading() as connection:
            located = _locate(connection, rows)
        return self._fetch(located)

    def _read(self, disk: int, hashes: Sequence[bytes]) -> dict[bytes, memoryview]:
        with self._database.reading() as connection:
            rows = rows_of(connection, _PLACES, {"disk": disk, MANY: hashes})
            if sum(row.size for row in rows) > TRANSFER_BYTES:
                raise FailureError(INVALID, f"Ask for at most {TRANSFER_BYTES:,} bytes at a time.")
            located = _locate(connection, rows)
        return self._fetch(located)

    def _fetch(self, located: list[_Located]) -> dict[bytes, memoryview]:
        found = dict[bytes, memoryview]()
        for rows, owner, inline in located:
            cipher = self.keys.for_pack(owner, rows[0].pack)
            pieces = self._from_store(rows) if inline is None else inline
            found |= _opened(cipher, rows, pieces) if cipher else pieces
        return found

    def _from_store(self, rows: list[Any]) -> dict[bytes, memoryview]:
        found = dict[bytes, memoryview]()
        with suppress(FileNotFoundError):
            for span in _spans(rows):
                start, stop = span[0].start, span[-1].start + span[-1].length
                found |= _cut(self.blobs.get(f"{KIND}/{span[0].pack}", start, stop - start), start, span)
        return found


def add_row(connection: Connection, pack: Pack) -> None:
    if time.time() - pack.row["created"] > UNNAMED_SECONDS / 2:
        raise FailureError(UNAVAILABLE, "The upload took so long that it may have been collected. Send it again.")
    run_for_each(connection, _ADD_PACK, [pack.row])


def held(connection: Connection, disk: int, hashes: Sequence[bytes]) -> dict[bytes, Any]:
    """Of these chunks, the `size` and `unused_since` of those that the disk has."""
    batches = (rows_of(connection, _SIZES, {"disk": disk, MANY: batch}) for batch in in_batches(hashes))
    return {row[0]: row for rows in batches for row in rows}


def _locate(connection: Connection, rows: Sequence[Any]) -> list[_Located]:
    located = []
    for name, group in groupby(sorted(rows, key=lambda row: (row.pack, row.start)), lambda row: row.pack):
        members = list(group)
        for pack in rows_of(connection, _PACK, {"pack": name}):
            located.append(_Located(members, pack.key, None if pack.data is None else _cut(pack.data, 0, members)))
    return located


def _opened(cipher: PackCipher, rows: list[Any], sealed: dict[bytes, memoryview]) -> dict[bytes, memoryview]:
    opened = ((row.hash, cipher.open(row.start, row.hash, sealed[row.hash])) for row in rows if row.hash in sealed)
    return {digest: memoryview(data) for digest, data in opened if data is not None}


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
