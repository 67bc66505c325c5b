"""Give back the space of packs: drop those that no chunk is in, and rewrite those that are mostly dead.

A row comes to name an existing pack in two ways. A fork copies it, under the lock of a disk whose own row stays
meanwhile. A move locks the pack, as dropping one does. So no row ever names a pack that was dropped.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, delete, exists, func, select, update

from keepfs.server.storage import tables
from keepfs.server.storage.database import Database, in_batches
from keepfs.server.storage.duties import is_being_copied
from keepfs.server.storage.packs import HEADER, KIND, Pack, Packs, add_row
from keepfs.server.storage.tables import chunks, disks
from keepfs.wire.chunks import decode
from keepfs.wire.limits import TRANSFER_BYTES, TRANSFER_CHUNKS
from keepfs.wire.messages import Chunk

_pack = tables.packs.c
IS_EMPTY = ~exists().where(chunks.c.pack == _pack.id)
_IS_INLINE = func.length(_pack.data).label("is_inline")  # some SQLite versions get IS NULL wrong in a RETURNING
_PLACE = (chunks.c.pack, chunks.c.start, chunks.c.length, chunks.c.hash, chunks.c.size)
_PACKS_AT_ONCE = 500
_MOVE = update(chunks).where(chunks.c.disk == bindparam("of"), chunks.c.hash == bindparam("digest"))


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
            query = delete(tables.packs).where(_pack.id.in_(_lock_packs(connection, batch)), IS_EMPTY)
            dropped += connection.execute(query.returning(_pack.id, _pack.size, _IS_INLINE))
    delete_objects(database, packs, [row.id for row in dropped if not row.is_inline])
    return sum(row.size for row in dropped)


def delete_objects(database: Database, packs: Packs, unnamed: Sequence[str]) -> None:
    with database.reading() as connection:
        if is_being_copied(connection):
            return
    for name in unnamed:
        packs.blobs.delete(f"{KIND}/{name}")


def lock_any(connection: Connection, disk: int) -> Any:
    """Its row even if it is deleted, or None once that is collected."""
    return connection.execute(select(disks).where(disks.c.id == disk).with_for_update()).first()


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
    old = {place.pack for place in places}
    with database.reading() as connection:
        sharers = connection.scalars(select(chunks.c.disk).distinct().where(chunks.c.pack.in_(old))).all()
    if not (sound and sharers):
        return 0
    pack = packs.write(sharers[0], sound, may_be_inline=False)
    for disk in sharers:  # one at a time, since a disk may have thousands of forks
        with database.writing() as connection:
            lock_any(connection, disk)
            if disk == sharers[0]:
                add_row(connection, pack)
            if _lock_packs(connection, [pack.row["id"]]):
                _point_at(connection, disk, old, pack)
    return int(pack.row["size"])


def _point_at(connection: Connection, disk: int, old: set[str], pack: Pack) -> None:
    new = {row["hash"]: {name: row[name] for name in ("pack", "start", "length")} for row in pack.chunks}
    rows = connection.execute(select(chunks.c.hash, chunks.c.pack).where(chunks.c.disk == disk, chunks.c.hash.in_(new)))
    if moves := [{"of": disk, "digest": digest, **new[digest]} for digest, now_in in rows if now_in in old]:
        connection.execute(_MOVE, moves)


def _lock_packs(connection: Connection, names: Sequence[str]) -> Sequence[str]:
    """Those that still exist."""
    return connection.scalars(select(_pack.id).where(_pack.id.in_(names)).order_by(_pack.id).with_for_update()).all()
