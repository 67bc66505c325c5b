"""mem0: what `get_all` or the hosted API returns, or the markdown that its editor plugin exports."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import names, users
from keepfs.model.mem0 import ENTITIES, owner_for
from keepfs.model.record import KINDS
from keepfs.sources.documents import read_text
from keepfs.sources.json_records import records
from keepfs.sources.markdown import front_matter
from keepfs.sources.units import Found, ImportContext, Unit, as_map, labels_of, stated, unreadable

_BLOCK_START = re.compile(r"(?m)^(?=---[ \t]*\n\s*id:)")
_MOST_MARKDOWN_BYTES = 64 * 1024 * 1024
_KEPT = ("agent_id", "run_id", "app_id", "role")
_KINDS = {"convention": "constraint", "anti_pattern": "constraint", "user_preference": "preference"}


def read(path: str, context: ImportContext) -> Iterator[Found]:
    """A run is one conversation, so its memories are shared only if the import names a place for them."""
    return _read(path, kept_apart=() if context.namespace else ("run_id",))


def read_for_clients(path: str, context: ImportContext) -> Iterator[Found]:
    return _read(path, kept_apart=ENTITIES)


def _read(path: str, kept_apart: Sequence[str]) -> Iterator[Found]:
    """A memory of an entity in `kept_apart` goes where mem0's clients find it, and nobody else."""
    for number, record in _blocks(path) if path.lower().endswith(".md") else records(path):
        text = as_map(record).get("memory") or as_map(record).get("data")
        if isinstance(record, InvalidInputError):
            yield (path, number), record
        elif not isinstance(text, str):
            yield (path, number), unreadable('It has no "memory", which is where mem0 keeps the text.')
        else:
            try:
                yield (path, number), _unit(record, text, kept_apart)
            except InvalidInputError as error:
                yield (path, number), error


def _blocks(path: str) -> Iterator[tuple[int, Any]]:
    """The memories of a markdown export, each with its line, in the shape of the JSON records."""
    line = 1
    for block in _BLOCK_START.split(read_text(path, _MOST_MARKDOWN_BYTES)):
        fields, text = front_matter(block)
        if fields:
            about = {name: fields.get(name) for name in ("type", "confidence", "branch", "files")}
            yield line, fields | {"memory": text.strip(), "metadata": stated(about)}
        line += block.count("\n")


def _unit(record: dict[str, Any], text: str, kept_apart: Sequence[str]) -> Unit:
    record = stated(record)
    metadata = as_map(record.get("metadata"))
    user = users.named_in({**record, "metadata": None})
    entity = next((name for name in ENTITIES[1:] if name in record), None)
    if user is None and entity and entity in kept_apart:
        user = owner_for(entity, str(record[entity]).strip())
    agent = record.get("agent_id")
    # mem0 shows an agent's memories only to whoever asks as that agent.
    owner = str(agent) if user is None and agent is not None else None
    kind = str(metadata.get("type", "")).lower()
    fields = {
        "text": text,
        "kind": kind if kind in KINDS else _KINDS.get(kind, "reference"),
        "created": record.get("updated_at") or record.get("created_at"),
        "user": user,
        "namespace": owner and names.private_namespace(owner),
        "author": record.get("actor_id") or agent or "mem0",
        "channel": "agent",
        "source": "mem0",
        "tags": labels_of(record.get("categories")),
        "valid_until": record.get("expiration_date"),
        "extra": stated({"metadata": metadata} | {name: record.get(name) for name in _KEPT}),
    }
    key = record.get("id") or names.derived_id(ascii(text))
    return Unit(key=str(key), parts=(fields,), owner=owner)
