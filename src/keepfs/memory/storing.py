"""The steps that every way in shares: screen the fields, complete the record, and add its file."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from keepfs.errors import InvalidInputError, RefusedError, StorageError
from keepfs.gate import admission
from keepfs.gate.quota import Allowance, has_quota
from keepfs.memory.runtime import Runtime
from keepfs.model import names
from keepfs.model.access import Access
from keepfs.model.record import RESTRICTED, Event, Record
from keepfs.model.results import Entry, Saved
from keepfs.status.judge import Judge
from keepfs.store import formats
from keepfs.store.store import MEMORY, shown
from keepfs.system import files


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


def admit(
    runtime: Runtime, fields: Mapping[str, Any], defaults: dict[str, Any], access: Access | None = None
) -> Record:
    personal_data = runtime.config.get("gate.personal_data")
    return admission.admit(fields, access=access or runtime.access, personal_data=personal_data, defaults=defaults)


def completed(runtime: Runtime, record: Record) -> Record:
    return admission.completed(record, runtime.store.code_root, runtime.config.get("gate.find_anchors"))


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
    return saved_as("held" if record.held else "stored", record).replace(reason=record.held)


def copy_of(runtime: Runtime, entry: Entry, **changes: Any) -> Record:
    """A new memory that says what `entry` does. It is neither held nor part of that one's session."""
    fresh: dict[str, Any] = {"id": names.new_id(), "created": runtime.now(), "held": None, "session": None}
    return Record(**{name: getattr(entry, name) for name in Record._fields} | fresh | changes)


def _admit_in_place(runtime: Runtime, record: Record, judge: Judge) -> tuple[str, ...]:
    """Check the quota. Returns who may read it: a correction is as restricted as what it corrects."""
    Allowance(runtime.access, judge).spend(record)
    return judge.catalog.restrictions().get(record.supersedes[0], ()) if record.supersedes else ()


def saved_as(outcome: Any, record: Record) -> Saved:
    return Saved(
        outcome=outcome, id=record.id, path=record.path, anchors=record.anchors, valid_until=record.valid_until
    )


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
