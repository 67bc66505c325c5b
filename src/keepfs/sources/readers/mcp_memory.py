"""The reference MCP memory server: a memory for each entity, observation and relation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import limits
from keepfs.sources.documents import date_of
from keepfs.sources.json_records import records
from keepfs.sources.units import Fields, Found, ImportContext, Unit, as_list, as_map, labels_of, unreadable
from keepfs.text.quotes import printable


def read(path: str, context: ImportContext) -> Iterator[Found]:
    common = {"kind": "reference", "channel": "agent", "source": context.label(path), "created": date_of(path)}
    for number, record in records(path):
        unit = record if isinstance(record, InvalidInputError) else _unit(as_map(record), common)
        yield (path, number), unit or unreadable("It is neither an entity with a name nor a relation with two ends.")


def _key(*words: object) -> str:
    return printable(" ".join(" ".join(map(str, words)).split()))[: limits.FIELD_CHARS]


def _unit(record: dict[str, Any], common: Fields) -> Unit | None:
    name = record.get("name")
    if name and isinstance(name, str):
        entity_type = record.get("entityType")
        observations = as_list(record.get("observations"))
        texts = [f"{name}: {seen}" for seen in observations if str(seen).strip()] or [
            f"{name}: {entity_type or 'entity'}"
        ]
        about = common | {"entities": labels_of([name]), "tags": labels_of([entity_type])}
        return Unit(key=_key("entity", name), parts=tuple(about | {"text": text} for text in texts), is_loose=True)
    start = record.get("from")
    end = record.get("to")
    relation = record.get("relationType")
    if start and end and isinstance(relation, str):
        text = f"{start} {relation.replace('_', ' ')} {end}."
        fields = common | {"text": text, "entities": labels_of([start, end])}
        return Unit(key=_key("relation", start, relation, end), parts=(fields,), is_loose=True)
    return None
