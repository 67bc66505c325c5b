"""What a memory's events add up to. Of events that answer each other, the latest holds."""

from __future__ import annotations

from collections.abc import Sequence

from keepfs.model.record import (
    APPROVED,
    ARCHIVED,
    COMPATIBLE,
    CONFLICTED,
    FORGOTTEN,
    NAMED,
    PURGED,
    REJECTED,
    RESTORED,
    UNDONE,
    VERIFIED,
    Anchor,
    Event,
    Record,
)

HELD = "held"


def shelved(record: Record, events: Sequence[Event]) -> str | None:
    """Why it is out of recall: the action that put it away, or HELD."""
    # A bare file's id comes from its path, and a new file may be written there after a purge.
    if any(event.action == PURGED and event.at >= record.created for event in events):
        return PURGED
    if (put_away := latest(events, FORGOTTEN, UNDONE, ARCHIVED, RESTORED)) not in (None, RESTORED):
        return put_away
    return unapproved(record, events)


def unapproved(record: Record, events: Sequence[Event]) -> str | None:
    verdict = latest(events, APPROVED, REJECTED)
    return None if not record.held or verdict == APPROVED else verdict or HELD


def is_undone(events: Sequence[Event]) -> bool:
    return latest(events, UNDONE, RESTORED) == UNDONE


def latest(events: Sequence[Event], *actions: str) -> str | None:
    return next((event.action for event in reversed(events) if event.action in actions), None)


def anchors(record: Record, events: Sequence[Event]) -> tuple[Anchor, ...]:
    renewed = (event.anchors for event in reversed(events) if event.action == VERIFIED and event.anchors is not None)
    return next(renewed, record.anchors)


def entities(record: Record, events: Sequence[Event]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*record.entities, *(name for e in events if e.action == NAMED for name in e.names)]))


def disputes(events: Sequence[Event]) -> dict[str, str]:
    """For each other memory that it was ever set against: CONFLICTED or COMPATIBLE."""
    return {e.other: e.action for e in events if e.other and e.action in (CONFLICTED, COMPATIBLE)}
