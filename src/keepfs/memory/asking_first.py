"""A person's mark on a constraint, by which a host asks them before it does what the constraint warns of."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from keepfs.cues.shell import Command
from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, RefusedError
from keepfs.memory import changes, need
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names
from keepfs.model.access import POLICY
from keepfs.model.record import ASKS_FIRST, ASKS_NO_MORE, PURGED, RESTRICTED, Event, Record
from keepfs.model.results import Entry, is_in_view
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import formats
from keepfs.store.store import EVENTS, MEMORY, Store, find_store_or_none


def mark(runtime: Runtime, ids: Sequence[str], *, on: bool) -> list[Entry]:
    if not runtime.may_approve:
        sign = f", and {runtime.agent_variable} shows that an agent started this" if runtime.agent_variable else ""
        raise RefusedError(
            f"Refused: only a person may say which constraints ask first{sign}. They run `keepfs ask-first ID` or "
            "`keepfs ui` in a terminal of their own."
        )

    def event_for(entry: Entry) -> dict[str, str] | None:
        if on and entry.kind != "constraint":
            raise InvalidInputError(
                f"{entry.id} is a {entry.kind}, and only a constraint can ask first. "
                f"`keepfs edit {entry.id} --kind constraint` makes it one."
            )
        if on and not is_in_view(entry.status, "live"):
            raise ConflictError(f"{entry.id} is not live. {' '.join(entry.banners)}")
        return None if entry.asks_first == on else {"action": ASKS_FIRST if on else ASKS_NO_MORE}

    return changes.change(runtime, changes.by_ids(runtime, ids), event_for)


def marked(runtime: Runtime) -> list[Entry]:
    scope = runtime.scoped({"kind": "constraint"})

    def find(judge: Judge) -> list[Entry]:
        docs = judge.catalog.in_scope(scope, {doc for doc, _ in judge.catalog.latest_events(scope, ASKS_FIRST)})
        return [entry for entry in judge.entries(judge.admitted(docs.items(), "live")).values() if entry.asks_first]

    return runtime.read(find)


def stopping_by_files(
    start: str, commands: Sequence[Command], edited: Sequence[str], folder: str, *, search: bool
) -> dict[str, str]:
    """By id, the text of each marked constraint that warns of a tool call, for when the usual read has failed.

    It needs no index, lock, setting or policy. So a text is left empty if the agent might not be allowed to read it.
    """
    store = find_store_or_none(start, search=search)
    store.add_personal()
    files = need.changed_files(store.code_root, commands, edited, folder)
    has_policy = os.path.lexists(store.path(POLICY))
    found = {}
    for each in (store, *([Store(store.personal_root)] if store.personal_root else [])):
        for record, events in _marked_in(each):
            if need.why_it_warns(store.code_root, record, commands, files, folder, is_marked=True):
                is_open = names.space_of(record.namespace) in (names.SHARED, names.LOCAL)
                is_open = is_open and not (has_policy or history.latest(events, RESTRICTED))
                found[record.id] = record.text if is_open else ""
    return found


def _marked_in(store: Store) -> Iterator[tuple[Record, list[Event]]]:
    """The live constraints that ask first. A correction carries the mark on, so only those ever marked are read."""
    stored = [data for _, data in _contents(store, store.walk(EVENTS))]
    marks = _events(data for data in stored if ASKS_FIRST.encode() in data)
    events: dict[str, list[Event]] = {event.memory: [] for event in marks}
    for event in _events(data for data in stored if any(id.encode() in data for id in events)):
        events.get(event.memory, []).append(event)
    records = _records(store, {id for id in events if not history.latest(events[id], PURGED)})
    replaced = {old for record in records if not history.is_undone(events[record.id]) for old in record.supersedes}
    for record in records:
        own, has_ended = events[record.id], record.valid_until and record.valid_until < datetime.now(UTC)
        if history.asks_first(own) and not (record.id in replaced or has_ended or history.shelved(record, own)):
            yield record, own


def _events(contents: Iterable[bytes]) -> list[Event]:
    found = []
    for data in contents:
        with suppress(KeepfsError):
            found.append(formats.parse_event(data))
    return sorted(found, key=lambda event: event.at)


def _records(store: Store, ids: set[str]) -> list[Record]:
    """A file's name ends in its id unless a person chose it, so the files that are named otherwise come last."""
    found: dict[str, Record] = {}
    endings = tuple(f"{id}.md" for id in ids)
    listed = sorted(store.walk(MEMORY) if ids else (), key=lambda name: not name.endswith(endings))
    for name, data in _contents(store, listed):
        if any(id.encode() in data for id in ids) or formats.bare_id(name, is_personal=store.is_personal) in ids:
            with suppress(KeepfsError):
                record = formats.parse_memory(name, data, datetime.now(UTC), is_personal=store.is_personal)
                found |= {record.id: record} if record.id in ids else {}
        if len(found) == len(ids):
            break
    return list(found.values())


def _contents(store: Store, files: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    for name in files:
        with suppress(KeepfsError):
            yield name, store.read(name, limits.FILE_BYTES) or b""
