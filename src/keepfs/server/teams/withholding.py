"""Which memories must not be shown while other files are damaged.

Without its event, a forgotten or restricted memory would show as it was before, and so would a corrected one without
its correction. A lost file cannot say what it was about, so each row of `files` notes that while it can still be read.
It notes whose the file is, too.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, bindparam, select, update

from keepfs.errors import KeepfsError
from keepfs.model.times import EPOCH
from keepfs.server.storage.database import in_batches, run_for_each
from keepfs.server.teams.contents import Contents, lock_project, name
from keepfs.server.teams.owners import PROJECT, mark_of, owner_by_path, owner_of, touch
from keepfs.server.teams.tables import files, projects
from keepfs.store import formats
from keepfs.store.store import EVENTS, MEMORY
from keepfs.sync.purges import may_name_a_user, stated_id

UNTIED = {"memory": "", "affects": ""}
_NOTE = update(files).where(*(files.c[each] == bindparam(f"its_{each}") for each in ("project", "key", "hash")))


def ties_of(store: Contents, project: str, hashes: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The `ties` by path, given each file's hash. A file that cannot be read is left out."""
    found = {path: ties(path, b"") for path in hashes if not path.startswith((MEMORY, EVENTS))}
    for paths in in_batches([path for path in hashes if path not in found]):
        read = store.get(project, [hashes[path] for path in paths])
        found |= {path: ties(path, read[hashes[path]]) for path in paths if hashes[path] in read}
    return found


def ties(path: str, data: bytes) -> dict[str, str]:
    """A file's columns `memory`, `affects` and `owner`."""
    found = {**UNTIED, "owner": owner_by_path(path)}
    with suppress(KeepfsError):
        if path.startswith(EVENTS):
            return found | {"affects": mark_of(formats.parse_event(data).memory)}
        if not path.startswith(MEMORY):
            return found
        is_plain = data.startswith(b"---") and b"supersedes" not in data and not may_name_a_user(data)
        if is_plain and (id := stated_id(data.partition(b"\n---")[0])):
            return found | {"memory": mark_of(id)}  # most files, and a large push is slow to parse
        record = formats.parse_memory(path, data, EPOCH)
        affects = " ".join(map(mark_of, record.supersedes))
        return {"memory": mark_of(record.id), "affects": affects, "owner": owner_of(record.namespace)}
    return found


def note_missing_ties(store: Contents, project: str | None = None) -> None:
    """Fills in the rows from before there were owners, in one project or in all."""
    with store.database.reading() as connection:
        every = [project] if project else connection.scalars(select(projects.c.id)).all()
    for each in every:
        unnoted = (files.c.project == each, files.c.owner == PROJECT, files.c.affects.is_(None))
        query = select(*files.c["key", "hash"]).where(*unnoted, files.c.hash.is_not(None))
        with store.database.reading() as connection:
            rows = connection.execute(query.order_by(files.c.sequence)).all()
        if sum(_note(store, each, dict(map(tuple, some))) for some in in_batches(rows)):
            with store.database.writing() as connection:
                lock_project(connection, each)
                follow_memories(connection, each, [PROJECT])


def _note(store: Contents, project: str, hashes: Mapping[str, str]) -> int:
    """Notes the ties of some files, given each one's hash by its key. Returns how many could be read."""
    keys = {path.decode(): key for key, path in store.get(project, [*hashes]).items()}
    found = ties_of(store, project, {path: hashes[key] for path, key in keys.items()})
    values = [
        {"its_project": project, "its_key": keys[path], "its_hash": hashes[keys[path]], **columns}
        for path, columns in found.items()
    ]
    by_owner: dict[str, list[str]] = {}
    for row in (row for row in values if row["owner"]):
        by_owner.setdefault(row["owner"], []).extend((row["its_key"], row["its_hash"]))
    if values:
        with store.database.writing() as connection:
            lock_project(connection, project)
            touch(connection, project, [PROJECT, *by_owner] if by_owner else [], anew=True)
            run_for_each(connection, _NOTE, values)
            for owner, named in by_owner.items():
                name(connection, project, owner, named)
    return len(values)


def follow_memories(connection: Connection, project: str, left: Iterable[str], keys: Sequence[str] = ()) -> None:
    """Gives events to the owner of their memory, in a locked project.

    A file that was moved by hand leaves its events behind, and without them would come back as if never forgotten.
    This looks at all the events of the owners that memories have `left`, and at those with these keys.
    """
    events = select(*files.c["key", "hash", "owner", "affects"]).where(
        files.c.project == project, files.c.hash.is_not(None), files.c.memory.concat("") == "", files.c.affects != ""
    )
    queries = [events.where(files.c.owner.in_(some)) for some in in_batches([*left])]
    queries += [events.where(files.c.key.in_(some)) for some in in_batches(keys)]
    rows = [row for query in queries for row in connection.execute(query)]
    homes: dict[str, set[str]] = {}
    for marks in in_batches([*{row.affects for row in rows}]):
        query = select(*files.c["memory", "owner"]).where(files.c.project == project, files.c.memory.in_(marks))
        for mark, owner in connection.execute(query):
            homes.setdefault(mark, set()).add(owner)
    for row in rows:
        if row.owner not in (home := homes.get(row.affects, {row.owner})):
            touch(connection, project, [row.owner, min(home)], anew=True)
            connection.execute(
                _NOTE, {"its_project": project, "its_key": row.key, "its_hash": row.hash, "owner": min(home)}
            )
            name(connection, project, min(home), [row.key, row.hash])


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
