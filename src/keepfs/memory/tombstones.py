"""The events, with no text in them, that a purge leaves in the place of a memory."""

from __future__ import annotations

from keepfs.memory import changes
from keepfs.memory.runtime import Runtime
from keepfs.model import names
from keepfs.model.record import CONFLICTED, PURGED, SUPERSEDED, Event, Record
from keepfs.model.results import Entry
from keepfs.model.times import to_micros
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import formats
from keepfs.store.archives import Member


def bury(runtime: Runtime, targets: list[Entry]) -> tuple[list[str], list[Member]]:
    """Leave events that hold no text: that each was purged, and that its corrections and conflicts still stand.

    Returns the files of the targets' other events, and the new ones.
    """
    gone = {entry.id for entry in targets}

    def plan(judge: Judge) -> tuple[list[str], list[changes.Change]]:
        old = [name for each in gone for name, action in judge.catalog.event_files(each) if action != PURGED]
        events: list[changes.Change] = []
        for entry in targets:
            if history.shelved(entry, entry.events) != PURGED:
                events.append((entry, {"action": PURGED, "at": max(judge.now, entry.created)}))
            for earlier in (record for record in judge.lineage.replaced_by(entry) if record.id not in gone):
                events.append((judge.entry(earlier), {"action": SUPERSEDED, "other": entry.id, "at": entry.created}))
        for side in judge.entries(judge.catalog.with_history(runtime.scope)).values():
            if side.conflicts_with and side.id not in gone and gone & {r.id for r in judge.lineage.chain(side)}:
                events += [(side, {"action": CONFLICTED, "other": o}) for o in side.conflicts_with if o not in gone]
        return old, events

    old, events = runtime.read(plan, depth=None)
    written, now = changes.append(runtime, events), to_micros(runtime.now()) * 1000
    return old, [Member(name=name, data=data, modified=now) for name, data in written.items()]


def for_snapshot(runtime: Runtime, gone: set[str], members: list[Member]) -> list[Member]:
    """That what the purged memories corrected in this snapshot stays corrected. The store may no longer know of it."""
    contents = [member.content() for member in members]
    records = {record.id: record for record in contents if isinstance(record, Record)}
    events = sorted((e for e in contents if isinstance(e, Event) and e.memory in gone), key=lambda event: event.at)
    stones, now = [], to_micros(runtime.now()) * 1000
    for record in (record for record in records.values() if record.id in gone and record.supersedes):
        own = [event for event in events if event.memory == record.id]
        if history.unapproved(record, own) or history.is_undone(own):
            continue
        for old in (records[each] for each in record.supersedes if each in records and each not in gone):
            if names.space_of(old.namespace) == names.space_of(record.namespace):
                event = Event(memory=old.id, action=SUPERSEDED, other=record.id, at=record.created, by=runtime.agent)
                name, data = formats.event_name(event, old.namespace), formats.render_event(event)
                stones.append(Member(name=name, data=data, modified=now))
    return stones
