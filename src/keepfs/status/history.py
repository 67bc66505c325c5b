"""What a memory's events add up to. Of events that undo each other, the latest holds.

Each function takes the events oldest first.
"""

from __future__ import annotations

from collections.abc import Sequence

from keepfs.model.record import (
    APPROVED,
    ARCHIVED,
    ASKS_FIRST,
    ASKS_NO_MORE,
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
    """Why a memory is out of recall: the action that put it away, or HELD. None if nothing did."""
    # A bare file's id comes from its path, and a new file may be written there after a purge.
    if any(event.action == PURGED and event.at >= record.created for event in events):
        return PURGED
    if (put_away := latest(events, FORGOTTEN, UNDONE, ARCHIVED, RESTORED)) not in (None, RESTORED):
        return put_away
    return unapproved(record, events)


def unapproved(record: Record, events: Sequence[Event]) -> str | None:
    """HELD or REJECTED for a memory that the gate held and nobody has approved, and otherwise None."""
    if not record.held:
        return None
    verdict = latest(events, APPROVED, REJECTED) or HELD
    return None if verdict == APPROVED else verdict


def asks_first(events: Sequence[Event]) -> bool:
    return latest(events, ASKS_FIRST, ASKS_NO_MORE) == ASKS_FIRST


def is_undone(events: Sequence[Event]) -> bool:
    return latest(events, UNDONE, RESTORED) == UNDONE


def latest(events: Sequence[Event], *actions: str) -> str | None:
    """Which of these actions happened last, if any did."""
    return next((event.action for event in reversed(events) if event.action in actions), None)


def anchors(record: Record, events: Sequence[Event]) -> tuple[Anchor, ...]:
    """The anchors of the latest verification that states any, or else the memory's own."""
    return (pinning(events) or record).anchors or ()


def pinning(events: Sequence[Event]) -> Event | None:
    """The latest verification that looked at the code."""
    return next((event for event in reversed(events) if event.action == VERIFIED and event.anchors is not None), None)


def entities(record: Record, events: Sequence[Event]) -> tuple[str, ...]:
    """The memory's own entities, and those that `consolidate` found in it later."""
    return tuple(dict.fromkeys([*record.entities, *(name for e in events if e.action == NAMED for name in e.names)]))


def disputes(events: Sequence[Event]) -> dict[str, str]:
    """The latest verdict, CONFLICTED or COMPATIBLE, on each memory that this one was ever compared with."""
    return {e.other: e.action for e in events if e.other and e.action in (CONFLICTED, COMPATIBLE)}
