"""Change how memories stand, by appending events. Their own files stay as they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from keepfs.errors import InvalidInputError
from keepfs.memory.lookup import resolve_one_file
from keepfs.memory.runtime import Runtime
from keepfs.model.filters import Scope
from keepfs.model.record import FORGOTTEN, RESTORED, Event
from keepfs.model.results import Entry
from keepfs.model.times import MICROSECOND
from keepfs.status.judge import Judge
from keepfs.store import formats


def append_events(runtime: Runtime, entries: Sequence[Entry], action: str) -> None:
    """Call while `writing`."""
    now, contents = runtime.now(), {}
    by_namespace: dict[str, list[dict[str, str]]] = {}
    for entry in entries:
        # After every event that it answers, even if another machine's clock is ahead of ours.
        at = max([now, *(event.at + MICROSECOND for event in entry.events)])
        event = Event(memory=entry.id, action=action, at=at, by=runtime.agent)
        contents[formats.event_name(event, entry.namespace)] = (formats.render_event(event), event)
        by_namespace.setdefault(entry.namespace, []).append({"action": action, "id": entry.id})
    runtime.add(contents)
    for namespace, lines in by_namespace.items():
        runtime.audit(namespace, lines)


def change(
    runtime: Runtime, choose: Callable[[Judge], list[Entry]], action: str, applies: Callable[[Entry], bool]
) -> list[Entry]:
    """Append `action` to the chosen memories that it applies to, and return all of them as they stand then."""
    with runtime.writing():
        chosen = runtime.read(choose, used=lambda entries: [entry.path for entry in entries])
        append_events(runtime, list({entry.id: entry for entry in chosen if applies(entry)}.values()), action)

        def again(judge: Judge) -> list[Entry]:
            docs = [doc for entry in chosen for doc in judge.catalog.with_file(entry.path.partition("/")[2])]
            return list(judge.entries(docs).values())

        return runtime.read(again, depth=None)


def by_ids(runtime: Runtime, ids: Sequence[str]) -> Callable[[Judge], list[Entry]]:
    if not ids:
        raise InvalidInputError("Give the id of at least one memory.")
    return lambda judge: [resolve_one_file(judge, runtime.scope, wanted) for wanted in ids]


def forget(runtime: Runtime, ids: Sequence[str], scope: Scope) -> list[Entry]:
    if bool(ids) == scope.is_filtered:
        raise InvalidInputError("Say what to forget with either ids or a filter. No filter never means everything.")

    def by_filter(judge: Judge) -> list[Entry]:
        entries = judge.entries(doc for doc, _ in judge.catalog.select(scope, "newest")).values()
        return [entry for entry in entries if not _is_archived(entry)]

    return change(runtime, by_ids(runtime, ids) if ids else by_filter, FORGOTTEN, lambda entry: not _is_archived(entry))


def restore(runtime: Runtime, ids: Sequence[str]) -> list[Entry]:
    return change(runtime, by_ids(runtime, ids), RESTORED, _is_archived)


def _is_archived(entry: Entry) -> bool:
    return entry.status.lifecycle == "archived"
