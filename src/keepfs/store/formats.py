"""The two kinds of file that the index reads: a memory, and an event about one."""

from __future__ import annotations

import json
import re
from datetime import datetime
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import names, users
from keepfs.model.fields import VERSION_KEY, check_version, event_fields, known_names, to_event, to_fields, to_record
from keepfs.model.record import EPISODE, FORMAT, Event, Record
from keepfs.store import frontmatter
from keepfs.store.conflicts import check_merged, marker_line
from keepfs.store.routes import in_projects
from keepfs.store.store import EVENTS, MEMORY, shown
from keepfs.system import files
from keepfs.text.words import unaccented

# Set when the text itself quotes conflict markers, so that they are not taken for a failed merge.
_QUOTES_MARKERS = "quotes_conflict_markers"
_SLUG_CHARS = 40
_NOT_SLUG = re.compile(r"[^a-z0-9]+")


def memory_name(record: Record, folder: str | None = None) -> str:
    """The path for a new memory's file. Its name is lower-case ASCII with an id, so it is unique on any file system."""
    slug = _NOT_SLUG.sub("-", unaccented(record.text[: _SLUG_CHARS + 20]).lower()).strip("-")
    if len(slug) > _SLUG_CHARS:
        slug = slug[: _SLUG_CHARS + 1].rpartition("-")[0]
    suffix = record.id if names.is_native_id(record.id) else names.derived_id(record.id)
    return f"{MEMORY}/{folder or record.namespace}/{slug or record.kind}-{suffix}.md"


def render_memory(record: Record) -> bytes:
    fields = {VERSION_KEY: FORMAT, **stored_fields(record)}
    if marker_line(record.text):
        fields[_QUOTES_MARKERS] = "yes"
    return frontmatter.render(fields, record.text).encode()


def stored_fields(record: Record) -> dict[str, Any]:
    """The fields for a memory's file or an export. See `without_mistaken_end` for how an end date is spelled."""
    fields = to_fields(record)
    if record.valid_until and _ends_only_a_part(record):
        fields["valid_until"] = record.valid_until.date().isoformat()
    return fields


def without_mistaken_end(record: Record, spelled: object) -> Record:
    """The record without an end date that an earlier keepfs took from one claim of several.

    Such a date is spelled with its time, whereas the same date from a writer who means it is spelled as a day.
    """
    return record.replace(valid_until=None) if ":" in str(spelled) and _ends_only_a_part(record) else record


def _ends_only_a_part(record: Record) -> bool:
    if not record.valid_until or record.kind == EPISODE or record.note_name:
        return False
    from keepfs.text.end_dates import ends_only_a_part

    return ends_only_a_part(record.text, record.created, record.valid_until)


def parse_memory(name: str, data: bytes, modified: datetime, *, is_personal: bool = False) -> Record:
    """Read a memory file. A bare one is a person's note, dated by the file and named by its path.

    `is_personal` says that the file is the personal store's, and `name` is as that store has it.
    """
    text = files.decode(data)
    if f"\n{_QUOTES_MARKERS}: " not in text:
        check_merged(text)
    raw, body = frontmatter.parse(text)
    fields = known_names(raw, also=(VERSION_KEY, _QUOTES_MARKERS))
    check_version("It", fields.pop(VERSION_KEY, FORMAT))
    fields.pop(_QUOTES_MARKERS, None)
    if not body.strip():
        raise InvalidInputError("It has no text, so it may be cut short. Restore it, write some, or delete it.")
    if "id" not in fields:
        fields["id"] = bare_id(name, is_personal=is_personal)
    record = to_record(fields, body, kind="note", created=modified, namespace=namespace_of(name), path=shown(name))
    record = without_mistaken_end(record, fields.get("valid_until"))
    if record.extra and (user := users.named_in(record.extra)):
        return record.replace(namespace=users.namespace_with(user, record.namespace))
    return record


def bare_id(name: str, *, is_personal: bool) -> str:
    """The id of a file that states none. A personal one has it in every project, and no team's file shares it."""
    return names.derived_id(in_projects(name) if is_personal else name)


def namespace_of(name: str) -> str:
    """A file's folder is its namespace. One dropped outside the top folders counts as shared."""
    folder = name.rpartition("/")[0].partition("/")[2].removeprefix(f"{names.DERIVED}/")
    top, slash, rest = folder.partition("/")
    if top.lower() in names.TOPS and (top in names.OWN_TOPS or top.lower() not in names.OWN_TOPS):
        return names.without_mark(top.lower() + slash + rest)
    return f"{names.SHARED}/{folder}".rstrip("/")


def event_name(event: Event, namespace: str) -> str:
    return f"{EVENTS}/{names.space_of(namespace)}/{event.at:%Y%m%d}-{names.new_id()}.json"


def render_event(event: Event) -> bytes:
    return (json.dumps({VERSION_KEY: FORMAT, **event_fields(event)}, ensure_ascii=False) + "\n").encode()


def parse_event(data: bytes) -> Event:
    try:
        fields = json.loads(files.decode(data))
    except (json.JSONDecodeError, RecursionError):
        raise InvalidInputError("It is not valid JSON, so it may be cut short. Restore it, or delete it.") from None
    return to_event(fields)
