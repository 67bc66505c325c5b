"""Which stored statements a new one may correct, though its writer named none."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from keepfs.gate import duplicates
from keepfs.model import names
from keepfs.model.filters import Scope
from keepfs.model.patterns import are_for_one_part
from keepfs.model.record import CONFIDENCE_BY_CHANNEL, EPISODE, OUTSIDE, Record
from keepfs.model.results import Entry
from keepfs.status.judge import Judge

if TYPE_CHECKING:
    from keepfs.claims.rivalry import Rivalry

_LONGEST_TEXT = 1000  # a longer one makes too many claims for one verdict
_MOST_RIVALS = 3


def is_a_claim(record: Record) -> bool:
    """Whether a memory states something that another can correct. A turn or a message only records what was said."""
    is_message = names.is_within(record.namespace, names.MESSAGES)
    return record.kind != EPISODE and not is_message and len(record.text) <= _LONGEST_TEXT


def may_correct(record: Record) -> bool:
    """Outside text never casts doubt on a memory. If it contradicts one, it is held instead."""
    return is_a_claim(record) and record.channel not in OUTSIDE and not record.held


def are_of_one_subject(one: Record, other: Record) -> bool:
    """False for memories of different owners, topics, parts or files, which may each have a timeout of their own."""
    spaces = [names.space_of(each.namespace) for each in (one, other)]
    if spaces[1] not in names.spaces_beside(spaces[0]) or not are_for_one_part(one.applies_to, other.applies_to):
        return False
    topics = (f"{each.namespace.removeprefix(space)}/" for each, space in zip((one, other), spaces, strict=True))
    shorter, longer = sorted(topics, key=len)
    # A file that the text names is part of the claim, and may be just what has changed.
    files, other_files = ({a.file for a in each.anchors if a.file not in each.text} for each in (one, other))
    is_one_note = one.note_name and one.note_path == other.note_path
    return longer.startswith(shorter) and not is_one_note and not (files and other_files and not files & other_files)


def candidates(record: Record, judge: Judge, scope: Scope, docs: Iterable[int] = ()) -> list[Entry]:
    """The live claims that are worth judging against a record: those nearest by their words, and any of `docs`."""
    found = list(judge.entries(judge.admitted(judge.catalog.in_scope(scope, docs).items(), "live")).values())
    for space in names.spaces_beside(names.space_of(record.namespace)):
        found += duplicates.nearest(record.replace(namespace=space), judge, scope)
    others = {entry.id: entry for entry in found if entry.id != record.id and entry.id not in record.supersedes}
    return [entry for entry in others.values() if is_a_claim(entry) and are_of_one_subject(entry, record)]


def score(record: Record, other: Entry, rivalry: Rivalry) -> float:
    """Above zero if the later of the two is likely to correct the earlier. An import may bring the earlier."""
    texts = (record.text, other.text) if record.created < other.created else (other.text, record.text)
    return rivalry.score(*texts)


def among(
    record: Record, others: Iterable[Entry], rivalry: Rivalry, known: Mapping[str, float], most: int = _MOST_RIVALS
) -> list[Entry]:
    """The record's rivals, the likeliest first. `known` has the scores that were worked out earlier, by id."""
    scored = [(known[other.id] if other.id in known else score(record, other, rivalry), other) for other in others]
    found = [other for value, other in sorted(scored, key=lambda pair: -pair[0]) if value > 0]
    if len(found) > _MOST_RIVALS:  # so many that look alike are a list of things, unless they plainly disagree
        found = [other for other in found if rivalry.lines_up(other.text, record.text)]
        found.sort(key=lambda other: other.affirmed, reverse=True)
    return found[:most]


def may_replace(record: Record, old: Entry) -> bool:
    """Whether a record may retire a memory unasked: from the same folder, with as much trust, and for good."""
    is_trusted = CONFIDENCE_BY_CHANNEL[record.channel] >= CONFIDENCE_BY_CHANNEL[old.channel]
    return (
        is_trusted
        and record.confidence >= old.confidence
        and record.created >= old.created
        and (record.namespace, record.thread, record.ref) == (old.namespace, old.thread, old.ref)
        and not (record.valid_until or old.note_name or old.conflicts_with)
    )
