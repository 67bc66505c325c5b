"""Packs, in which the chunks of disks are stored. The chunks of one upload share a pack.

A pack is a header with the format's version, and then each chunk as it was encoded. In an encrypted pack each chunk is
sealed separately, so that it can be read without the rest. A small pack is inline: it is kept in its database row.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select

from keepfs.server.storage.blobs import PACKS, Blobs
from keepfs.server.storage.database import MANY, Database, in_batches, rows_of, run_for_each
from keepfs.server.storage.keys import Keys, PackCipher
from keepfs.server.storage.tables import chunks, packs
from keepfs.wire.chunks import decode
from keepfs.wire.limits import KIB, TRANSFER_BYTES, in_transfers
from keepfs.wire.messages import INVALID, UNAVAILABLE, Chunk, FailureError

HEADER = b"KFP\x01"
ROW_BYTES = 128
"""What a chunk's row adds to `disks.stored`."""
UNNAMED_SECONDS = 3600
"""How long an object that no row names is left alone, since its row may be about to be written."""
_INLINE_BYTES = 256 * KIB
_GAP_BYTES = 256 * KIB  # reading through a gap of this size costs less than another request

_OF_DISK = (chunks.c.disk == bindparam("disk")) & chunks.c.hash.in_(bindparam(MANY, expanding=True))
_SIZES = select(chunks.c.hash, chunks.c.size, chunks.c.unused_since).where(_OF_DISK)
_PLACES = select(chunks).where(_OF_DISK)
_PACK = select(packs.c.key, packs.c.data).where(packs.c.id == bindparam("pack"))
_ADD_PACK = insert(packs)
_ADD_CHUNKS = insert(chunks)


@dataclass(frozen=True)
class Pack:
    """A pack that has been written, and the rows for it and its chunks, which are not in the database yet."""

    row: dict[str, Any]
    chunks: list[dict[str, Any]]


class _Located(NamedTuple):
    """The wanted chunks of one pack: their rows, the owner whose key encrypts them, and their bytes if it is inline."""

    rows: list[Any]
    owner: str | None
    inline: dict[bytes, memoryview] | None


class Packs:
    def __init__(self, database: Database, blobs: Blobs, keys: Keys) -> None:
        self._database = database
        self.blobs = blobs
        self.keys = keys

    def write(self, disk: int, verified: Sequence[Chunk], *, may_be_inline: bool = True) -> Pack:
        """Stores a new pack, unless it is inline. Call this outside any transaction: it may wait for the store."""
        pack = secrets.token_hex(16)
        owner = self.keys.owner_to_encrypt_for(disk)
        cipher = self.keys.for_pack(owner, pack)
        parts: list[bytes | memoryview] = [HEADER]
        rows = []
        size = len(HEADER)
        for chunk in {chunk.hash: chunk for chunk in verified}.values():
            parts.append(cipher.seal(size, chunk.hash, chunk.encoded) if cipher else chunk.encoded)
            place = {"pack": pack, "start": size, "length": len(parts[-1])}
            rows.append({"disk": disk, "hash": chunk.hash, "size": chunk.size, **place})
            size += len(parts[-1])
        data = b"".join(parts) if may_be_inline and size <= _INLINE_BYTES else None
        row = {"id": pack, "size": size, "created": time.time(), "key": owner, "data": data}
        if data is None:
            self.blobs.put(f"{PACKS}/{pack}", parts)
        return Pack(row, rows)

    def register(self, connection: Connection, disk: int, pack: Pack) -> int:
        """Adds the rows of a pack and of its new chunks, and returns what to add to `disks.stored`.

        The disk's row must be locked. Chunks that the disk already has are removed from `pack.chunks`.
        """
        known = held_chunks(connection, disk, [row["hash"] for row in pack.chunks])
        pack.chunks[:] = [row for row in pack.chunks if row["hash"] not in known]
        if not pack.chunks:
            return 0
        add_pack_row(connection, pack)
        run_for_each(connection, _ADD_CHUNKS, pack.chunks)
        return int(pack.row["size"]) + ROW_BYTES * len(pack.chunks)  # the chunks that it repeats take space too

    def discard(self, pack: Pack) -> None:
        """Deletes a pack that was never registered, or that had no new chunk."""
        if pack.row["data"] is None:
            self.blobs.delete(f"{PACKS}/{pack.row['id']}")

    def read(self, disk: int, hashes: Sequence[bytes]) -> dict[bytes, memoryview]:
        """A disk's chunks by hash, still encoded and not verified.

        A chunk that the disk or the store lacks, or that fails to decrypt, is left out.
        """
        found = self._read(disk, hashes)
        if lost := [digest for digest in hashes if digest not in found]:
            # The collector may have moved a chunk after its row was read and before its pack was.
            found |= self._read(disk, lost)
        return found

    def places(self, disk: int, hashes: Sequence[bytes]) -> list[Any]:
        """The rows of those of these chunks that the disk has."""
        with self._database.without_transaction() as connection:
            return [
                row for some in in_batches(hashes) for row in rows_of(connection, _PLACES, {"disk": disk, MANY: some})
            ]

    def unsound(self, disk: int, rows: Sequence[Any]) -> list[Any]:
        """Those of these rows of `chunks` whose chunk is missing or does not match its hash."""
        bad = []
        for some in in_transfers(sorted(rows, key=lambda row: (row.pack, row.start))):
            found = self.read(disk, [row.hash for row in some])
            bad += [row for row in some if decode(found.get(row.hash, b""), row.hash, row.size) is None]
        return bad

    def read_rows(self, rows: Sequence[Any]) -> dict[bytes, memoryview]:
        """Like `read`, but from exactly the places that these rows of `chunks` give."""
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
            found |= _decrypted(cipher, rows, pieces) if cipher else pieces
        return found

    def _from_store(self, rows: list[Any]) -> dict[bytes, memoryview]:
        found = dict[bytes, memoryview]()
        with suppress(FileNotFoundError):
            for span in _spans(rows):
                start, stop = span[0].start, span[-1].start + span[-1].length
                found |= _cut(self.blobs.get(f"{PACKS}/{span[0].pack}", start, stop - start), start, span)
        return found


def add_pack_row(connection: Connection, pack: Pack) -> None:
    """Adds a pack's row, unless its object is so old that a collection may have taken it for garbage."""
    if time.time() - pack.row["created"] > UNNAMED_SECONDS / 2:
        raise FailureError(UNAVAILABLE, "The upload took so long that it may have been collected. Send it again.")
    run_for_each(connection, _ADD_PACK, [pack.row])


def forget_chunk(connection: Connection, disk: int, digest: bytes, pack: str) -> None:
    """Deletes the row of a damaged chunk, unless it has been stored in another pack since."""
    connection.execute(delete(chunks).where(chunks.c.disk == disk, chunks.c.hash == digest, chunks.c.pack == pack))


def held_chunks(connection: Connection, disk: int, hashes: Sequence[bytes]) -> dict[bytes, Any]:
    """The `size` and `unused_since` of each of these chunks that the disk has, by hash."""
    batches = (rows_of(connection, _SIZES, {"disk": disk, MANY: batch}) for batch in in_batches(hashes))
    return {row[0]: row for rows in batches for row in rows}


def _locate(connection: Connection, rows: Sequence[Any]) -> list[_Located]:
    located = []
    for name, group in groupby(sorted(rows, key=lambda row: (row.pack, row.start)), lambda row: row.pack):
        members = list(group)
        for pack in rows_of(connection, _PACK, {"pack": name}):
            inline = None if pack.data is None else _cut(pack.data, 0, members)
            located.append(_Located(members, pack.key, inline))
    return located


def _decrypted(cipher: PackCipher, rows: list[Any], sealed: dict[bytes, memoryview]) -> dict[bytes, memoryview]:
    opened = ((row.hash, cipher.open(row.start, row.hash, sealed[row.hash])) for row in rows if row.hash in sealed)
    return {digest: memoryview(data) for digest, data in opened if data is not None}


def _spans(rows: list[Any]) -> list[list[Any]]:
    """Groups the sorted rows of one pack into runs that are each worth reading in one request."""
    spans = [[rows[0]]]
    for row in rows[1:]:
        previous = spans[-1][-1]
        if row.start - (previous.start + previous.length) > _GAP_BYTES:
            spans.append([])
        spans[-1].append(row)
    return spans


def _cut(data: bytes, start: int, rows: list[Any]) -> dict[bytes, memoryview]:
    """Cuts chunks out of `data`, which begins at the pack's offset `start`.

    If they are under half of it they are copied, so that they do not keep all of it in memory.
    """
    view = memoryview(data) if 2 * sum(row.length for row in rows) > len(data) else data
    return {row.hash: memoryview(view[row.start - start : row.start - start + row.length]) for row in rows}
