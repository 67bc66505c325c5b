"""Which memories must not be shown while other files are damaged.

Without its event, a forgotten or restricted memory would show as it was before, and so would a corrected one without
its correction. A lost file cannot say what it was about, so each row of `files` notes that while it can still be read.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import bindparam, select, update

from keepfs.errors import KeepfsError
from keepfs.model import names
from keepfs.model.times import EPOCH
from keepfs.server.storage.database import in_batches
from keepfs.server.teams.contents import Contents
from keepfs.server.teams.tables import files
from keepfs.store import formats
from keepfs.store.store import EVENTS, MEMORY
from keepfs.sync import protocol
from keepfs.sync.purges import stated_id

UNTIED = {"memory": "", "affects": ""}
_NOTE = update(files).where(*(files.c[name] == bindparam(f"its_{name}") for name in ("project", "key", "hash")))


def ties_of(store: Contents, project: str, hashes: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The columns `memory` and `affects` by path, given each file's hash. A file that cannot be read is left out."""
    ties = {path: UNTIED for path in hashes if not path.startswith((MEMORY, EVENTS))}
    for paths in in_batches([path for path in hashes if path not in ties]):
        found = store.get(project, [hashes[path] for path in paths])
        ties |= {path: _ties(path, found[hashes[path]]) for path in paths if hashes[path] in found}
    return ties


def note_missing_ties(store: Contents, project: str | None = None) -> None:
    """Fills in the rows from before schema 0004, in one project or in all."""
    query = select(*files.c["project", "key", "hash"]).where(files.c.affects.is_(None), files.c.hash.is_not(None))
    with store.database.reading() as connection:
        rows = connection.execute(query if project is None else query.where(files.c.project == project)).all()
    for each in {row.project for row in rows}:
        by_key = {row.key: row.hash for row in rows if row.project == each}
        hashes = {path.decode(): by_key[key] for key, path in store.get(each, [*by_key]).items()}
        for some in in_batches([*ties_of(store, each, hashes).items()]):
            values = [
                {"its_project": each, "its_key": protocol.key_of(path), "its_hash": hashes[path], **ties}
                for path, ties in some
            ]
            with store.database.writing() as connection:
                connection.execute(_NOTE, values)


def withheld(rows: Sequence[Any], damaged: Mapping[str, str | None]) -> list[Any]:
    """Those of a project's rows to withhold. `damaged` has the path of each damaged file by key, if that is known."""
    lost = [row for row in rows if row.key in damaged]
    sound = [row for row in rows if row.memory and row.key not in damaged]
    if any(row.affects is None and (damaged[row.key] or EVENTS).startswith(EVENTS) for row in lost):
        return sound  # it was lost before its ties were noted, so it may be about any memory
    found = []
    while affected := {mark for row in lost for mark in (row.affects or "").split()}:
        lost = [row for row in sound if row.memory in affected]  # what these corrected would show in their place
        sound = [row for row in sound if row.memory not in affected]
        found += lost
    return found


def _ties(path: str, data: bytes) -> dict[str, str]:
    with suppress(KeepfsError):
        if path.startswith(EVENTS):
            return {"memory": "", "affects": _mark(formats.parse_event(data).memory)}
        if b"supersedes" not in data and (id := stated_id(data.partition(b"\n---")[0])) and data.startswith(b"---"):
            return {"memory": _mark(id), "affects": ""}  # most files, and a large push is slow to parse
        record = formats.parse_memory(path, data, EPOCH)
        return {"memory": _mark(record.id), "affects": " ".join(map(_mark, record.supersedes))}
    return UNTIED


def _mark(id: str) -> str:
    """An id's digest, since an imported id may be words, and the database holds none of a project's."""
    return names.derived_id(id)
