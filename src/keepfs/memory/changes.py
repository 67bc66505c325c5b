"""Change how memories stand, by appending events. Their own files stay as they are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from keepfs.errors import ConflictError, InvalidInputError, RefusedError
from keepfs.memory.read import resolve_one_file
from keepfs.memory.runtime import Runtime
from keepfs.model import names
from keepfs.model.filters import Scope
from keepfs.model.offers import BY_ITS_FILE
from keepfs.model.record import FORGOTTEN, PURGED, REJECTED, RESTORED, RESTRICTED, UNDONE, Event
from keepfs.model.results import Entry
from keepfs.model.times import MICROSECOND
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import formats

Change = tuple[Entry, Mapping[str, Any]]
"""A memory, and the action and other fields of a new event about it."""


def append(runtime: Runtime, changes: Iterable[Change]) -> dict[str, bytes]:
    """Add an event for each change, while `writing`. Returns the contents of the new files by name."""
    now = runtime.now()
    contents = {}
    folder_of = cache(runtime.folder_of)
    by_namespace: dict[str, list[dict[str, str]]] = {}
    taken_back = set()
    for entry, fields in changes:
        if entry.session and fields.get("action") in (FORGOTTEN, UNDONE):
            taken_back.add(entry.session)
        runtime.check_change(entry)
        if fields.get("action") in (FORGOTTEN, UNDONE, RESTRICTED):
            runtime.check_unmarked(entry)
        runtime.check_place(entry.namespace, has_anchors=bool(fields.get("anchors")))
        event = event_about(entry, runtime.agent, now, fields)
        contents[formats.event_name(event, folder_of(entry.namespace))] = (formats.render_event(event), event)
        by_namespace.setdefault(entry.namespace, []).append({"action": event.action, "id": entry.id})
    runtime.add(contents)
    for namespace, lines in by_namespace.items():
        runtime.audit(namespace, lines)
    if taken_back:
        from keepfs.memory.handovers import take_back

        take_back(runtime, taken_back)
    return {name: data for name, (data, _) in contents.items()}


def event_about(entry: Entry, agent: str, now: datetime, fields: Mapping[str, Any]) -> Event:
    """A new event, dated after the memory's others even if another machine's clock is ahead of ours."""
    at = max([now, *(event.at + MICROSECOND for event in entry.events)])
    return Event(**{"memory": entry.id, "at": at, "by": agent, **fields})


def on_both(one: Entry, other: Entry, action: str) -> list[Change]:
    """An event on each side of a pair. If only one is local, both are filed with it, and the team sees neither."""
    local = [side for side in (one, other) if names.space_of(side.namespace) == names.LOCAL]
    return [
        (local[0] if len(local) == 1 else side, {"memory": side.id, "action": action, "other": facing.id})
        for side, facing in ((one, other), (other, one))
    ]


def change(
    runtime: Runtime, choose: Callable[[Judge], list[Entry]], event_for: Callable[[Entry], Mapping[str, Any] | None]
) -> list[Entry]:
    """Append an event to each chosen memory that needs one, and return all of them as they stand then."""
    with runtime.writing():
        chosen = runtime.read(choose, used=lambda entries: [entry.path for entry in entries], thorough=True)
        distinct = {entry.id: entry for entry in chosen}.values()
        append(runtime, [(entry, fields) for entry in distinct if (fields := event_for(entry))])
        return afresh(runtime, chosen)


def afresh(runtime: Runtime, entries: Sequence[Entry]) -> list[Entry]:
    """The same memories, with the status that they have now."""
    return runtime.read(lambda judge: list(judge.entries(judge.catalog.of_records(entries)).values()), depth=None)


def by_ids(runtime: Runtime, ids: Sequence[str]) -> Callable[[Judge], list[Entry]]:
    if not ids:
        raise InvalidInputError("Give the id of at least one memory.")
    return lambda judge: [resolve_one_file(judge, runtime.scope, wanted) for wanted in ids]


def forget(runtime: Runtime, ids: Sequence[str], scope: Scope) -> list[Entry]:
    if bool(ids) == scope.is_filtered:
        raise InvalidInputError("Say what to forget with either ids or a filter. No filter never means everything.")

    def by_filter(judge: Judge) -> list[Entry]:
        entries = judge.entries(doc for doc, _ in judge.catalog.select(scope, "newest")).values()
        return [entry for entry in entries if not is_archived(entry)]

    def by_id(judge: Judge) -> list[Entry]:
        entries = by_ids(runtime, ids)(judge)
        for wanted, entry in zip(ids, entries, strict=True):
            others = [other for other in judge.other_edits(entry) if other.id == entry.id] if "/" in wanted else []
            if others:
                raise ConflictError(
                    f"That file is one side of a conflict. `keepfs review resolve {others[0].path}` keeps only the "
                    f"other, and `keepfs forget {entry.id}` forgets both."
                )
        return entries

    choose = by_id if ids else by_filter
    return change(runtime, choose, lambda entry: None if is_archived(entry) else {"action": FORGOTTEN})


def undo(runtime: Runtime, ids: Sequence[str]) -> list[Entry]:
    def checked(entry: Entry) -> dict[str, str] | None:
        if entry.supersedes and not (entry.session or entry.shared_by or entry.cites):
            raise ConflictError(
                f"{entry.id} was not saved in a session, so what it superseded cannot return by itself. "
                f"Remember that text anew, with --supersedes {entry.id}."
            )
        return undoing(entry)

    return change(runtime, by_ids(runtime, ids), checked)


def undoing(entry: Entry) -> dict[str, str] | None:
    return None if history.is_undone(entry.events) else {"action": UNDONE}


def restore(runtime: Runtime, ids: Sequence[str]) -> list[Entry]:
    def restoration(entry: Entry) -> dict[str, str] | None:
        why = history.shelved(entry, entry.events)
        if why in (history.HELD, REJECTED, PURGED):
            fix = "Remember it anew" if why == PURGED else f"A person can run `keepfs review approve {entry.id}`"
            raise RefusedError(f"{entry.id} was {why}, which `restore` does not undo. {fix}.")
        if any(event.names == BY_ITS_FILE for event in entry.events):
            raise ConflictError(
                f"{entry.source} no longer says what {entry.id} does. Put it back, or remember it anew."
            )
        if not why and entry.status.validity != "current":
            raise ConflictError(f"{entry.id} is not forgotten. {entry.banners[0]} To go back to it, remember it anew.")
        return {"action": RESTORED} if why else None

    def within_quota(judge: Judge) -> list[Entry]:
        from keepfs.gate.quota import Allowance

        entries = by_ids(runtime, ids)(judge)
        allowance = Allowance(runtime.access, judge)
        for entry in entries:
            if is_archived(entry) and entry.author == runtime.agent:
                allowance.spend(entry)
        return entries

    return change(runtime, within_quota, restoration)


def is_archived(entry: Entry) -> bool:
    return entry.status.lifecycle == "archived"
