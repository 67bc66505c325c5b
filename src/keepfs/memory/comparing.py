"""Set a new text against what is stored: what it repeats, what it corrects, and whether it must wait."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from keepfs.errors import ConflictError, InvalidInputError
from keepfs.gate import duplicates, holds
from keepfs.memory import changes
from keepfs.memory.read import resolve_one_file
from keepfs.memory.runtime import Runtime
from keepfs.memory.storing import check_owner_spelling
from keepfs.model import limits, names
from keepfs.model.record import OUTSIDE, Record
from keepfs.model.results import Entry
from keepfs.model.value import Value
from keepfs.status import history
from keepfs.status.judge import Judge


class Comparison(Value):
    record: Record
    repeat: Entry | None = None
    similar: tuple[Entry, ...] = ()


def compare(runtime: Runtime, record: Record, given: Mapping[str, Any], judge: Judge) -> Comparison:
    targets = [resolve_one_file(judge, runtime.scope, wanted) for wanted in record.supersedes]
    if targets:
        record = _in_place_of(runtime, record, targets[0], given)
    check_owner_spelling(judge, record.namespace, {})
    repeat = duplicates.live_repeat(record, judge, runtime.scope)
    if targets:
        if repeat and all(repeat.id in target.superseded_by for target in targets):
            return Comparison(record=record, repeat=repeat)  # the same correction, sent again
        for target in targets:
            _check_target(record, target, judge)
        # Having said it already, and been shown what it corrects, the writer says it again with `supersedes`.
        targets += [
            *filter(None, [repeat]),
            *(twin for target in targets for twin in duplicates.twins(target, judge, runtime.scope)),
        ]
    elif repeat and _improves_on(record, repeat):
        if runtime.access.may_write(repeat.namespace):
            record, targets = _in_place_of(runtime, record, repeat, given), [repeat]
        repeat = None
    elif not repeat and (quoted := duplicates.quoted_by_id(record, judge, runtime.scope)):
        return Comparison(record=record, repeat=quoted)
    if targets:
        runtime.access.check_write(record.namespace)
        for target in targets:
            runtime.check_change(target)
        ids = tuple(dict.fromkeys(target.id for target in targets))
        limits.check_count("The number of memories to supersede", len(ids), 1, limits.LIST_ITEMS)
        record, repeat = record.replace(supersedes=ids), None
    earlier = None if repeat or record.channel == "user" else duplicates.retired_repeat(record, judge, runtime.scope)
    is_waiting = earlier and history.unapproved(earlier, earlier.events)
    # An agent cannot release a held text by sending it again as its own.
    if is_waiting and earlier and (record.channel == "agent" or earlier.supersedes == record.supersedes):
        return Comparison(record=record, repeat=earlier)
    similar = duplicates.similar(record, judge, runtime.scope)
    if not repeat and (
        held := record.held or holds.against(record, targets, duplicates.rivals(record, judge, runtime.scope))
    ):
        return Comparison(record=record.replace(held=held))
    return Comparison(record=record, repeat=repeat, similar=tuple(similar))


def _improves_on(record: Record, repeat: Entry) -> bool:
    """The same words with another end date or none, or now on the word of the user."""
    is_vouched_for = repeat.channel in OUTSIDE and record.channel == "user"
    return is_vouched_for or record.valid_until != repeat.valid_until


def _in_place_of(runtime: Runtime, record: Record, target: Entry, given: Mapping[str, Any]) -> Record:
    """A correction takes the old memory's place, in all that the writer left open."""
    inherited = {"kind", "tags", "importance", "namespace", "note_name"} - {
        "namespace" if name == "user" else name for name in given
    }
    record = record.replace(**{name: getattr(target, name) for name in inherited})
    if target.anchors and not record.anchors:
        from keepfs.gate.anchors import pinned_if_there

        record = record.replace(anchors=pinned_if_there(target.anchors, runtime.store.code_root))
    return record


def _check_target(record: Record, target: Entry, judge: Judge) -> None:
    if (space := names.space_of(target.namespace)) != names.space_of(record.namespace):
        raise InvalidInputError(f"{target.id} is in {space}, and a correction must be too. Give the namespace {space}.")
    # A correction that was forgotten or purged cannot be superseded in its place.
    successors = judge.entries(judge.catalog.with_ids(target.superseded_by)).values()
    if later := ", ".join(entry.id for entry in successors if entry.superseded_by or not changes.is_archived(entry)):
        raise ConflictError(f"{target.id} is already superseded by {later}. Read that, and supersede it instead.")
