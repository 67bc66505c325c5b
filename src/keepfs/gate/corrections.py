"""What a new version takes from the memory that it supersedes: everything that its writer did not change.

`stated` is always the names of the fields that the writer gave or cleared.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from keepfs.code.mentions import find_mentions
from keepfs.errors import InvalidInputError
from keepfs.gate.entities import find_entities
from keepfs.model import limits
from keepfs.model.fields import note_name
from keepfs.model.record import (
    ALIASED,
    APPROVED,
    ASKS_FIRST,
    COMPATIBLE,
    CONFLICTED,
    EPISODE,
    NAMED,
    REVISION,
    VERIFIED,
    VIA,
    Anchor,
    Event,
    Record,
)
from keepfs.model.results import Entry
from keepfs.model.times import MICROSECOND
from keepfs.status import history
from keepfs.text.end_dates import is_stated_end, stated_end

_PLACE_AND_KIND = ("namespace", "note_name", "kind")
_LABELS = ("applies_to", "tags", "importance", "source", "ref", "thread", "position")
_OF_THE_CLAIM = (
    "author", "worked_for", "channel", "confidence", "session", "held", "entities", "anchors", "valid_until",
    "code_evidence", "cites",
)  # fmt: skip
_COMPARED = (*_LABELS, *_OF_THE_CLAIM, "text", "namespace", "kind", "extra")


def with_details_of(old: Entry, record: Record, stated: Collection[str], *, merges_extra: bool) -> Record:
    """`record` with the details of `old` that do not depend on the wording. In `extra`, None removes a key."""
    # The labels of a held memory may be the reason that it is held, so they do not pass to a trusted writer.
    is_trusted = not history.unapproved(old, old.events)
    inherited = (*_PLACE_AND_KIND, *_LABELS) if is_trusted else _PLACE_AND_KIND
    kept: dict[str, Any] = {name: getattr(old, name) for name in inherited if name not in stated}
    if is_trusted and "note_name" not in stated:
        kept["note_name"] = old.note_name or _chosen_name(old)
    if is_trusted and (merges_extra or "extra" not in stated):
        kept["extra"] = {key: value for key, value in old.extra.items() if key not in record.extra}
        kept["extra"] |= {key: value for key, value in record.extra.items() if value is not None}
    return record.replace(**kept)


def _chosen_name(old: Entry) -> str | None:
    """The name of a bare markdown file, which its next version keeps so that it stays at the same path in the tree."""
    name = old.path.rpartition("/")[2]
    if old.author or old.id in name:
        return None
    try:
        return note_name("note_name", name)
    except InvalidInputError:
        return None


def as_new_claim(old: Entry, record: Record, stated: Collection[str], now: datetime, *, finds_end_date: bool) -> Record:
    """`record`, which is complete with what its own text says, plus what `old` had apart from its wording."""
    kept: dict[str, Any] = {}
    if "valid_until" not in stated:
        kept["valid_until"] = _end_date(old, record, now, finds_end_date)
    if "entities" not in stated and not history.unapproved(old, old.events):
        kept["entities"] = _entities(old, record)
    if VIA in old.extra and record.extra.get(REVISION) == old.extra.get(REVISION):
        # These two say "a source wrote just this text". With them, its next run would overwrite the correction.
        kept["extra"] = {key: value for key, value in record.extra.items() if key not in (VIA, REVISION)}
    return record.replace(**kept)


def _end_date(old: Entry, record: Record, now: datetime, finds_end_date: bool) -> datetime | None:
    in_old_text, in_new_text = (
        None if each.kind == EPISODE else stated_end(each.text, each.created) for each in (old, record)
    )
    if old.valid_until and old.kind != EPISODE and is_stated_end(old.text, old.created, old.valid_until):
        return in_new_text
    if finds_end_date and in_new_text and in_new_text != in_old_text:
        return in_new_text
    return old.valid_until if old.valid_until and old.valid_until >= now else None


def _entities(old: Entry, record: Record) -> tuple[str, ...]:
    """A name that was only found in the old text goes with it: "We use Valkey" is no longer about Redis."""
    found = {*find_entities(old.text), *(name for e in old.events if e.action == NAMED for name in e.names)}
    text = record.text.casefold()
    kept = [name for name in old.entities if name not in found or name.casefold() in text]
    known = {name.casefold() for name in kept}
    return (*kept, *(name for name in record.entities if name.casefold() not in known))[: limits.LIST_ITEMS]


def kept_anchors(old: Entry, record: Record) -> list[Anchor]:
    """The anchors of `old` that its correction keeps. Code that the new text names replaces what the old text named."""
    named = {file for file, _ in find_mentions(old.text)} if record.anchors else set()
    return [anchor for anchor in old.anchors if not any(f"/{anchor.file}".endswith(f"/{file}") for file in named)]


def as_same_claim(old: Entry, record: Record, stated: Collection[str], replaced: Sequence[Entry]) -> Record:
    """`record` as a version that says nothing new: it keeps the author, trust, age and code hashes of `old`."""
    kept: dict[str, Any] = {name: getattr(old, name) for name in _OF_THE_CLAIM if name not in stated}
    if "entities" in kept:
        kept["entities"] = old.entities[: limits.LIST_ITEMS]
    if "created" not in stated:
        # Just after what it replaces, so that versions sort in order. A turn must not move within its thread.
        latest = max(entry.created for entry in (old, *replaced))
        kept["created"] = old.created if record.thread else latest + MICROSECOND
    return record.replace(**kept)


def changes_anything(old: Entry, record: Record) -> bool:
    return any(getattr(old, name) != getattr(record, name) for name in _COMPARED)


def carried_events(old: Entry, record: Record, rivals: Collection[str]) -> Iterator[Event]:
    """Copies of the events that a version with the same claim needs, to stand as `old` does.

    `rivals` are the ids of the other memories whose conflicts with `old`, open or settled, still matter.
    """
    latest = {event.action: event for event in old.events}
    if VERIFIED in latest:
        yield latest[VERIFIED].replace(memory=record.id, anchors=record.anchors, code_evidence=record.code_evidence)
    if APPROVED in latest and record.held:
        yield latest[APPROVED].replace(memory=record.id)
    yield from carried_mark([old], record)
    yield from (event.replace(memory=record.id) for event in old.events if event.action in (ALIASED, NAMED))
    disputes = {e.other: e for e in old.events if e.other in rivals and e.action in (CONFLICTED, COMPATIBLE)}
    for event in disputes.values():
        yield event.replace(memory=record.id)
        yield event.replace(memory=event.other, other=record.id)


def carried_mark(replaced: Sequence[Entry], record: Record) -> list[Event]:
    """A constraint that asks first still does once its person has corrected it."""
    marks = [event for old in replaced if old.asks_first for event in old.events if event.action == ASKS_FIRST]
    return [event.replace(memory=record.id) for event in marks[-1:] if record.kind == "constraint"]


def common_readers(restrictions: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """The agents that may read every one of several memories. An empty tuple stands for everybody."""
    first, *others = [readers for readers in restrictions if readers] or [()]
    return tuple(agent for agent in first if all(agent in readers for readers in others))
