"""Take one text through the gate and into the store."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from keepfs.errors import ConflictError, InvalidInputError, RefusedError, StorageError
from keepfs.gate import admission, duplicates, holding
from keepfs.gate.echoes import without_recalled
from keepfs.gate.quota import Allowance, has_quota
from keepfs.memory import changes
from keepfs.memory.lookup import resolve_one_file
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names
from keepfs.model.access import Access
from keepfs.model.record import OUTSIDE, REJECTED, RESTRICTED, VERIFIED, Event, Record
from keepfs.model.results import Entry, Saved
from keepfs.model.value import Value
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import files, formats
from keepfs.store.store import MEMORY, shown
from keepfs.text.traits import normalised


class _Comparison(Value):
    record: Record
    repeat: Entry | None = None
    similar: tuple[Entry, ...] = ()


def remember(runtime: Runtime, fields: Mapping[str, Any], *, durable: bool, may_affirm: bool = True) -> Saved:
    """Without `may_affirm`, saying again what is stored changes nothing about it."""
    is_endless = str(fields.get("valid_until")).lower() == "never"
    record = screened(runtime, {k: v for k, v in fields.items() if k != "valid_until" or not is_endless})
    own_words = record.text if durable else without_recalled(record.text)
    if not own_words:
        return Saved(outcome="transient", reason="it only repeats what keepfs recalled")
    note = None if own_words == record.text else "the memories that it quoted were left out"
    record = record.replace(text=own_words)
    held = holding.by_itself(record)
    if not durable and not held and (reason := admission.transience(record)):
        with runtime.writing():
            runtime.audit(record.namespace, [transient_line(record, reason)], only_copy=True)
        return Saved(outcome="transient", reason=reason)
    if record.anchors:
        from keepfs.gate.anchoring import pinned

        record = record.replace(
            anchors=tuple(dict.fromkeys(pinned(a, runtime.store.code_root) for a in record.anchors))
        )
    record = completed(runtime, record.replace(held=held))
    if is_endless:
        record = record.replace(valid_until=None)
    elif record.valid_until and record.valid_until < runtime.now():
        note = f"it expired on {record.valid_until:%Y-%m-%d}, and so is out of recall already"
    with runtime.writing():
        if "created" not in fields:  # dated inside the lock, so that the later write is the newer memory
            record = record.replace(created=runtime.now())
        found = runtime.read(
            lambda judge: _compare(runtime, record, fields, judge),
            depth="folders",
            used=lambda found: [entry.path for entry in (found.repeat, *found.similar) if entry],
        )
        if found.repeat:
            return _repeated(runtime, found, found.repeat, fields, may_affirm=may_affirm)
        saved = store(runtime, found.record)
    return saved.replace(reason=saved.reason or note, similar=() if saved.outcome == "held" else found.similar)


def store(runtime: Runtime, record: Record, readers: tuple[str, ...] = ()) -> Saved:
    """Call while `writing`, with a record that has passed the gate."""
    runtime.access.check_write(record.namespace)
    if record.supersedes or has_quota(runtime.access):
        readers = runtime.read(lambda judge: _admit_in_place(runtime, record, judge), depth=None) or readers
    name, data, record = prepared(runtime, record)
    if readers:  # first, so that it is never there for all to read
        event = Event(memory=record.id, action=RESTRICTED, at=record.created, by=runtime.agent, names=readers)
        runtime.add({formats.event_name(event, record.namespace): (formats.render_event(event), event)})
    runtime.add({name: (data, record)})
    runtime.audit(record.namespace, [stored_line(record, data)])
    return _saved("held" if record.held else "stored", record).replace(reason=record.held)


def _admit_in_place(runtime: Runtime, record: Record, judge: Judge) -> tuple[str, ...]:
    """Check the quota. Returns who may read it: a correction is as restricted as what it corrects."""
    Allowance(runtime.access, judge).spend(record)
    return judge.catalog.restrictions().get(record.supersedes[0], ()) if record.supersedes else ()


def _saved(outcome: Any, record: Record) -> Saved:
    return Saved(
        outcome=outcome, id=record.id, path=record.path, anchors=record.anchors, valid_until=record.valid_until
    )


def screened(runtime: Runtime, fields: Mapping[str, Any]) -> Record:
    defaults = {"id": names.new_id(), "kind": "note", "channel": runtime.channel, "created": runtime.now()}
    try:
        # A correction's place comes from what it corrects, and is checked once that is known.
        is_placed_later = "supersedes" in fields and fields.keys().isdisjoint({"namespace", "user"})
        access = Access(agent=runtime.agent) if is_placed_later else runtime.access
        return admit(runtime, {"author": runtime.agent, **fields}, defaults, access)
    except RefusedError as refusal:
        with suppress(StorageError, RefusedError), runtime.writing():
            runtime.audit(names.PRIVATE, [{"action": "refused", "reason": str(refusal)}])
        raise


def completed(runtime: Runtime, record: Record) -> Record:
    return admission.completed(record, runtime.store.code_root, runtime.config.get("gate.find_anchors"))


def admit(
    runtime: Runtime, fields: Mapping[str, Any], defaults: dict[str, Any], access: Access | None = None
) -> Record:
    personal_data = runtime.config.get("gate.personal_data")
    return admission.admit(fields, access=access or runtime.access, personal_data=personal_data, defaults=defaults)


def prepared(runtime: Runtime, record: Record) -> tuple[str, bytes, Record]:
    """A name that no file has, the bytes for it, and the record with that path."""
    name = runtime.store.unused(formats.memory_name(record))
    return name, formats.render_memory(record), record.replace(path=shown(name))


def stored_line(record: Record, data: bytes) -> dict[str, Any]:
    line = {"action": "stored", "id": record.id, "kind": record.kind, "channel": record.channel}
    held = {"action": "held", "reason": record.held, "text": record.text} if record.held else {}
    return {**line, "sha256": files.sha256(data), **held}


def transient_line(record: Record, reason: str) -> dict[str, Any]:
    return {"action": "transient", "reason": reason, "namespace": record.namespace, "text": record.text}


def check_owner_spelling(judge: Judge, namespace: str, checked: dict[str, str]) -> None:
    """On macOS and Windows, `users/Ann` and `users/ann` are one folder, and each would read the other's."""
    space = names.space_of(namespace)
    folder = f"{MEMORY}/{space}"
    if space == names.SHARED or checked.get(folder.lower()) == folder:
        return
    in_use = judge.catalog.folders_like(folder) or [checked.get(folder.lower(), folder)]
    if folder not in in_use:
        raise InvalidInputError(
            f"{space} differs only in letter case from a name that is in use. Spell it the same, or choose another."
        )
    checked[folder.lower()] = folder


def _compare(runtime: Runtime, record: Record, given: Mapping[str, Any], judge: Judge) -> _Comparison:
    targets = [resolve_one_file(judge, runtime.scope, wanted) for wanted in record.supersedes]
    if targets:
        record = _in_place_of(runtime, record, targets[0], given)
    check_owner_spelling(judge, record.namespace, {})
    repeat = duplicates.live_repeat(record, judge, runtime.scope)
    if targets:
        if repeat and all(repeat.id in target.superseded_by for target in targets):
            return _Comparison(record=record, repeat=repeat)  # the same correction, sent again
        for target in targets:
            _check_target(record, target, judge)
        # Having said it already, and been shown what it corrects, the writer says it again with `supersedes`.
        targets += [
            *filter(None, [repeat]),
            *(twin for target in targets for twin in duplicates.twins(target, judge, runtime.scope)),
        ]
    elif repeat and _improves_on(record, repeat, given) and runtime.access.may_write(repeat.namespace):
        record, targets = _in_place_of(runtime, record, repeat, given), [repeat]
    elif not repeat and (quoted := duplicates.quoted_by_id(record, judge, runtime.scope)):
        return _Comparison(record=record, repeat=quoted)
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
        return _Comparison(record=record, repeat=earlier)
    similar = duplicates.similar(record, judge, runtime.scope)
    if not repeat and (
        held := record.held or holding.against(record, targets, duplicates.rivals(record, judge, runtime.scope))
    ):
        return _Comparison(record=record.replace(held=held))
    return _Comparison(record=record, repeat=repeat, similar=tuple(similar))


def _improves_on(record: Record, repeat: Entry, given: Mapping[str, Any]) -> bool:
    """The same words with another end date, or now on the word of the user."""
    is_vouched_for = repeat.channel in OUTSIDE and record.channel == "user"
    return is_vouched_for or ("valid_until" in given and record.valid_until != repeat.valid_until)


def _in_place_of(runtime: Runtime, record: Record, target: Entry, given: Mapping[str, Any]) -> Record:
    """A correction takes the old memory's place, in all that the writer left open."""
    inherited = {"kind", "tags", "importance", "namespace", "note_name"} - {
        "namespace" if name == "user" else name for name in given
    }
    record = record.replace(**{name: getattr(target, name) for name in inherited})
    if target.anchors and not record.anchors:
        from keepfs.gate.anchoring import pinned_if_there

        record = record.replace(anchors=pinned_if_there(target.anchors, runtime.store.code_root))
    return record


def _check_target(record: Record, target: Entry, judge: Judge) -> None:
    if (space := names.space_of(target.namespace)) != names.space_of(record.namespace):
        raise InvalidInputError(f"{target.id} is in {space}, and a correction must be too. Give the namespace {space}.")
    # A correction that was forgotten or purged cannot be superseded in its place.
    successors = judge.entries(doc for each in target.superseded_by for doc in judge.catalog.with_id(each)).values()
    if later := ", ".join(entry.id for entry in successors if entry.superseded_by or not changes.is_archived(entry)):
        raise ConflictError(f"{target.id} is already superseded by {later}. Read that, and supersede it instead.")


def _repeated(
    runtime: Runtime, found: _Comparison, repeat: Entry, given: Mapping[str, Any], *, may_affirm: bool
) -> Saved:
    if history.unapproved(repeat, repeat.events):
        is_rejected = history.unapproved(repeat, repeat.events) == REJECTED
        return _saved("held", repeat).replace(reason="it was rejected in review" if is_rejected else repeat.held)
    if normalised(repeat.text) != normalised(found.record.text):
        return Saved(outcome="transient", reason=f"it only quotes {repeat.id}")
    if may_affirm and found.record.channel not in OUTSIDE and runtime.access.may_write(repeat.namespace):
        # Saying it again affirms it: after "30 s", "60 s", "30 s", the first is the latest word once more.
        is_overtaken = any(entry.affirmed > repeat.affirmed for entry in found.similar)
        if "anchors" in given and not set(found.record.anchors) <= set(repeat.anchors):
            anchors = {str(anchor): anchor for anchor in (*repeat.anchors, *found.record.anchors)}
            repeat = repeat.replace(anchors=tuple(anchors.values())[-limits.LIST_ITEMS :])
            changes.append(runtime, [(repeat, {"action": VERIFIED, "anchors": repeat.anchors})])
        elif is_overtaken or repeat.status.lifecycle == "unverified":
            changes.append(runtime, [(repeat, {"action": VERIFIED})])
    runtime.audit(repeat.namespace, [{"action": "duplicate", "id": repeat.id}])
    differing = [
        key
        for key in ("kind", "tags", "importance")
        if key in given and getattr(found.record, key) != getattr(repeat, key)
    ]
    note = f"its {' and '.join(differing)} did not change: supersede it for that" if differing else None
    return _saved("duplicate", repeat).replace(
        reason=note, similar=tuple(e for e in found.similar if e.id != repeat.id)
    )
