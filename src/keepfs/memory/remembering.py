"""Take one text through the gate and into the store."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from keepfs.errors import ConflictError, InvalidInputError, RefusedError, StorageError
from keepfs.gate import admission, duplicates
from keepfs.memory import changes
from keepfs.memory.lookup import resolve_one_file
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names
from keepfs.model.record import VERIFIED, Record
from keepfs.model.results import Entry, Saved
from keepfs.status.judge import Judge
from keepfs.store import files, formats
from keepfs.store.store import MEMORY, shown


def remember(runtime: Runtime, fields: Mapping[str, Any], *, durable: bool) -> Saved:
    defaults = {"id": names.new_id(), "kind": "note", "channel": runtime.channel}
    try:
        record = admit(runtime, {"author": runtime.agent, **fields}, {**defaults, "created": runtime.now()})
    except RefusedError as refusal:
        with suppress(StorageError, RefusedError), runtime.writing():
            runtime.audit(runtime.scope.private, [{"action": "refused", "reason": str(refusal)}])
        raise
    if not durable and (reason := admission.transience(record)):
        with runtime.writing():
            runtime.audit(record.namespace, [transient_line(record, reason)], only_copy=True)
        return Saved(outcome="transient", reason=reason)
    record = record.replace(entities=admission.with_entities(record))
    with runtime.writing():
        if "created" not in fields:  # dated inside the lock, so that the later write is the newer memory
            record = record.replace(created=runtime.now())
        record, repeat, similar = runtime.read(
            lambda judge: _compare(runtime, record, fields, judge),
            depth="folders",
            used=lambda found: [entry.path for entry in (found[1], *found[2]) if entry],
        )
        if repeat:
            return _repeated(runtime, record, repeat, similar)
        name, data, record = prepared(runtime, record)
        runtime.add({name: (data, record)})
        runtime.audit(record.namespace, [stored_line(record, data)])
    return Saved(outcome="stored", id=record.id, path=record.path, similar=tuple(similar))


def admit(runtime: Runtime, fields: Mapping[str, Any], defaults: dict[str, Any]) -> Record:
    personal_data = runtime.config.get("gate.personal_data")
    return admission.admit(fields, agent=runtime.agent, personal_data=personal_data, defaults=defaults)


def prepared(runtime: Runtime, record: Record) -> tuple[str, bytes, Record]:
    """A name that no file has, the bytes for it, and the record with that path."""
    name = runtime.store.unused(formats.memory_name(record))
    return name, formats.render_memory(record), record.replace(path=shown(name))


def stored_line(record: Record, data: bytes) -> dict[str, Any]:
    return {
        "action": "stored",
        "id": record.id,
        "kind": record.kind,
        "channel": record.channel,
        "sha256": files.sha256(data),
    }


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


def _compare(
    runtime: Runtime, record: Record, given: Mapping[str, Any], judge: Judge
) -> tuple[Record, Entry | None, list[Entry]]:
    targets = [resolve_one_file(judge, runtime.scope, wanted) for wanted in record.supersedes]
    if targets:  # a correction takes the old memory's place, in all that the writer left open
        inherited = {"kind", "tags", "importance", "namespace"} - {
            "namespace" if name == "user" else name for name in given
        }
        record = record.replace(**{name: getattr(targets[0], name) for name in inherited})
    check_owner_spelling(judge, record.namespace, {})
    repeat = duplicates.live_repeat(record, judge)
    if targets:
        if repeat and all(repeat.id in target.superseded_by for target in targets):
            return record, repeat, []  # the same correction, sent again
        for target in targets:
            _check_target(record, target)
        # Having said it already, and been shown what it corrects, the writer says it again with `supersedes`.
        ids = dict.fromkeys(entry.id for entry in (*targets, repeat) if entry)
        limits.check_count("The number of memories to supersede", len(ids), 1, limits.LIST_ITEMS)
        record, repeat = record.replace(supersedes=tuple(ids)), None
    elif repeat and record.valid_until not in (None, repeat.valid_until):
        record, repeat = record.replace(supersedes=(repeat.id,)), None
    return record, repeat, duplicates.similar(record, judge, runtime.scope)


def _check_target(record: Record, target: Entry) -> None:
    if (space := names.space_of(target.namespace)) != names.space_of(record.namespace):
        raise InvalidInputError(f"{target.id} is in {space}, and a correction must be too. Give the namespace {space}.")
    if target.superseded_by:
        raise ConflictError(
            f"{target.id} is already superseded by {', '.join(target.superseded_by)}. Read that, and supersede it instead."
        )


def _repeated(runtime: Runtime, record: Record, repeat: Entry, similar: list[Entry]) -> Saved:
    # Saying it again affirms it: after "30 s", "60 s", "30 s", the first is the latest word once more.
    is_overtaken = any(entry.affirmed > repeat.affirmed for entry in similar)
    if record.channel in ("user", "agent") and (is_overtaken or repeat.status.lifecycle == "unverified"):
        changes.append_events(runtime, [repeat], VERIFIED)
    runtime.audit(repeat.namespace, [{"action": "duplicate", "id": repeat.id}])
    others = tuple(entry for entry in similar if entry.id != repeat.id)
    return Saved(outcome="duplicate", id=repeat.id, path=repeat.path, similar=others)
