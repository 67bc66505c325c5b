"""Give back the space of packs: drop those that no chunk is in, and rewrite those that are mostly dead.

A new row names an old pack only when a fork copies it, under the lock of the disk that has it. So once no committed
row names a pack, none ever will.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, delete, exists, func, select, update

from keepfs.server.storage import tables
from keepfs.server.storage.database import Database, in_batches
from keepfs.server.storage.duties import is_being_copied
from keepfs.server.storage.packs import HEADER, KIND, Packs, add_row
from keepfs.server.storage.tables import chunks, disks
from keepfs.wire.chunks import decode
from keepfs.wire.limits import TRANSFER_BYTES, TRANSFER_CHUNKS
from keepfs.wire.messages import Chunk

_pack = tables.packs.c
IS_EMPTY = ~exists().where(chunks.c.pack == _pack.id)
_IS_INLINE = func.length(_pack.data).label("is_inline")  # some SQLite versions get IS NULL wrong in a RETURNING
_PLACE = (chunks.c.pack, chunks.c.start, chunks.c.length, chunks.c.hash, chunks.c.size)
_PACKS_AT_ONCE = 500
_MOVE = update(chunks).where(
    chunks.c.disk == bindparam("of"), chunks.c.hash == bindparam("digest"), chunks.c.pack == bindparam("old")
)


def tidy(database: Database, packs: Packs, names: Collection[str]) -> tuple[int, int]:
    """Returns how many of these were rewritten, and by how many bytes packs shrank in all."""
    rewritten = freed = 0
    ordered = sorted(names)
    for batch in (ordered[at : at + _PACKS_AT_ONCE] for at in range(0, len(ordered), _PACKS_AT_ONCE)):
        with database.reading() as connection:
            due = _due(connection, batch, packs.keys.encrypting)
            places = connection.execute(select(*_PLACE).distinct().where(chunks.c.pack.in_(due))).all()
        freed -= sum(_move(database, packs, some) for some in in_transfers(sorted(places)))
        freed += drop_empty(database, packs, batch)
        rewritten += len(due)
    return rewritten, freed


def drop_empty(database: Database, packs: Packs, names: Sequence[str]) -> int:
    """Returns their bytes. The row goes first: an object without one is only garbage."""
    dropped = list[Any]()
    for batch in in_batches(names):
        with database.writing() as connection:
            query = delete(tables.packs).where(_pack.id.in_(batch), IS_EMPTY)
            dropped += connection.execute(query.returning(_pack.id, _pack.size, _IS_INLINE))
    delete_objects(database, packs, [row.id for row in dropped if not row.is_inline])
    return sum(row.size for row in dropped)


def delete_objects(database: Database, packs: Packs, unnamed: Sequence[str]) -> None:
    with database.reading() as connection:
        if is_being_copied(connection):
            return
    for name in unnamed:
        packs.blobs.delete(f"{KIND}/{name}")


def in_transfers(rows: Iterable[Any]) -> Iterator[list[Any]]:
    """Rows of `chunks`, as many at a time as one upload could hold."""
    some, size = list[Any](), 0
    for row in rows:
        if some and (size + row.size > TRANSFER_BYTES or len(some) == TRANSFER_CHUNKS):
            yield some
            some, size = [], 0
        some.append(row)
        size += row.size
    if some:
        yield some


def _due(connection: Connection, names: Sequence[str], encrypting: bool) -> list[str]:
    places = (
        select(chunks.c.pack, chunks.c.start, chunks.c.length).distinct().where(chunks.c.pack.in_(names)).subquery()
    )
    live = dict(connection.execute(select(places.c.pack, func.sum(places.c.length)).group_by(places.c.pack)).all())
    return [
        row.id
        for row in connection.execute(select(_pack.id, _pack.size, _pack.key, _IS_INLINE).where(_pack.id.in_(live)))
        if row.is_inline or 2 * live[row.id] < row.size - len(HEADER) or (encrypting and row.key is None)
    ]


def _move(database: Database, packs: Packs, places: list[Any]) -> int:
    """Into one new pack, whose size is returned. A damaged chunk stays where it is, for fsck to find."""
    found = packs.read_rows(places)
    sizes = {place.hash: place.size for place in places if place.hash in found}
    sound = [Chunk(one, size, found[one]) for one, size in sizes.items() if decode(found[one], one, size) is not None]
    moving = chunks.c.pack.in_({place.pack for place in places}), chunks.c.hash.in_([chunk.hash for chunk in sound])
    with database.reading() as connection:
        rows = connection.execute(select(chunks.c.disk, chunks.c.hash, chunks.c.pack).where(*moving)).all()
    if not (sharers := sorted({row.disk for row in rows})):
        return 0
    pack = packs.write(sharers[0], sound, may_be_inline=False)
    new = {row["hash"]: {name: row[name] for name in ("pack", "start", "length")} for row in pack.chunks}
    with database.writing() as connection:
        for batch in in_batches(sharers):
            connection.execute(select(disks.c.id).where(disks.c.id.in_(batch)).order_by(disks.c.id).with_for_update())
        add_row(connection, pack)
        connection.execute(_MOVE, [{"of": disk, "digest": one, "old": old, **new[one]} for disk, one, old in rows])
    return int(pack.row["size"])
