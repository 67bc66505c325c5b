"""Find memories by id or by filter."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError
from keepfs.memory.runtime import Runtime
from keepfs.model.fields import line
from keepfs.model.filters import Scope
from keepfs.model.record import Record
from keepfs.model.results import Entry, View
from keepfs.status.judge import Judge
from keepfs.store.conflicts import about_twins
from keepfs.store.store import FOLDER

_SHORTEST_PREFIX = 4


def resolve(judge: Judge, scope: Scope, wanted: str) -> Entry:
    """The memory with this id, this start of an id, or this path."""
    wanted = line("id", wanted).strip("[]")
    catalog = judge.catalog
    docs = catalog.in_scope(scope, catalog.with_id(wanted))
    if not docs and "/" in (path := wanted.replace("\\", "/")):
        docs = catalog.in_scope(scope, catalog.with_file(path.rpartition(f"{FOLDER}/")[2]))
    if not docs and len(wanted) >= _SHORTEST_PREFIX:
        docs = catalog.in_scope(scope, catalog.with_id_starting(wanted.lower()))
    entries = sorted(judge.entries(docs).values(), key=lambda entry: entry.path)
    if not entries:
        raise NotFoundError(f"There is no memory {wanted[:80]!r}. `keepfs list --all` shows the ids.")
    if len({entry.id for entry in entries}) > 1:
        raise InvalidInputError(
            f"{wanted!r} starts several ids: {', '.join(e.id for e in entries[:5])}. Give more of it."
        )
    return entries[0]


def resolve_one_file(judge: Judge, scope: Scope, wanted: str) -> Entry:
    """For a change, which goes by id and so would also hit a copy of the file."""
    entry = resolve(judge, scope, wanted)
    twins = judge.catalog.records(judge.catalog.in_scope(scope, judge.catalog.with_id(entry.id))).values()
    if len({twin.text for twin in twins}) > 1:
        paths = sorted(twin.path for twin in twins)
        raise ConflictError(f"{' and '.join(paths)} have the same id. {about_twins(*paths[:2])} Then retry.")
    return entry


def readable(judge: Judge, scope: Scope, records: Iterable[Record]) -> list[Entry]:
    docs = judge.catalog.of_records(records)
    return list(judge.entries(filter(judge.catalog.in_scope(scope, docs).__contains__, docs)).values())


def show(runtime: Runtime, wanted: str) -> Entry:
    return runtime.read(lambda judge: resolve(judge, runtime.scope, wanted), used=lambda entry: [entry.path])


def chain(runtime: Runtime, wanted: str) -> list[Entry]:
    def family(judge: Judge) -> list[Entry]:
        return readable(judge, runtime.scope, judge.lineage.chain(resolve(judge, runtime.scope, wanted)))

    return runtime.read(family, used=lambda entries: [entry.path for entry in entries])


def listing(runtime: Runtime, scope: Scope, view: View, limit: int | None, offset: int) -> list[Entry]:
    def select(judge: Judge) -> list[Entry]:
        docs = judge.admitted(judge.catalog.select(scope, "newest"), view)
        return list(judge.entries(islice(docs, offset, None if limit is None else offset + limit)).values())

    return runtime.read(select, used=lambda entries: [entry.path for entry in entries])
