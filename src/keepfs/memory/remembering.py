"""Take one text through the gate and into the store."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from keepfs.gate import admission, holds
from keepfs.gate.echoes import without_recalled
from keepfs.memory import changes
from keepfs.memory.comparing import Comparison, compare
from keepfs.memory.runtime import Runtime
from keepfs.memory.storing import completed, saved_as, screened, store, transient_line
from keepfs.model import limits
from keepfs.model.record import OUTSIDE, REJECTED, VERIFIED
from keepfs.model.results import Entry, Saved
from keepfs.status import history
from keepfs.text.traits import normalised


def remember(runtime: Runtime, fields: Mapping[str, Any], *, durable: bool, may_affirm: bool = True) -> Saved:
    """Without `may_affirm`, saying again what is stored changes nothing about it."""
    is_endless = str(fields.get("valid_until")).lower() == "never"
    record = screened(runtime, {k: v for k, v in fields.items() if k != "valid_until" or not is_endless})
    own_words = record.text if durable else without_recalled(record.text)
    if not own_words:
        return Saved(outcome="transient", reason="it only repeats what keepfs recalled")
    note = None if own_words == record.text else "the memories that it quoted were left out"
    record = record.replace(text=own_words)
    held = holds.by_itself(record)
    if not durable and not held and (reason := admission.transience(record)):
        with runtime.writing():
            runtime.audit(record.namespace, [transient_line(record, reason)], only_copy=True)
        return Saved(outcome="transient", reason=reason)
    if record.anchors:
        from keepfs.gate.anchors import pinned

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
            lambda judge: compare(runtime, record, fields, judge),
            depth="folders",
            used=lambda found: [found.repeat.path] if found.repeat else [],
        )
        if found.repeat:
            return _repeated(runtime, found, found.repeat, fields, may_affirm=may_affirm)
        saved = store(runtime, found.record)
    return saved.replace(reason=saved.reason or note, similar=() if saved.outcome == "held" else found.similar)


def _repeated(
    runtime: Runtime, found: Comparison, repeat: Entry, given: Mapping[str, Any], *, may_affirm: bool
) -> Saved:
    if history.unapproved(repeat, repeat.events):
        is_rejected = history.unapproved(repeat, repeat.events) == REJECTED
        return saved_as("held", repeat).replace(reason="it was rejected in review" if is_rejected else repeat.held)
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
    return saved_as("duplicate", repeat).replace(
        reason=note, similar=tuple(e for e in found.similar if e.id != repeat.id)
    )
