"""The steps of the gate that need no look at other memories: from loose fields to a record fit to store."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from keepfs.code.mentions import find_mentions
from keepfs.gate.durability import why_transient
from keepfs.gate.entities import MOST_ENTITIES, find_entities
from keepfs.gate.screen import screen
from keepfs.model import limits, users
from keepfs.model.access import Access
from keepfs.model.fields import namespace_for, to_record
from keepfs.model.record import EPISODE, Record
from keepfs.text.end_dates import stated_end


def admit(fields: Mapping[str, Any], *, access: Access, personal_data: str, defaults: dict[str, Any]) -> Record:
    """Screen and check `fields`, which hold the text, the namespace or user, and whatever a memory's file can state."""
    if isinstance(text := fields.get("text"), str):
        limits.check_size("The text", text, limits.TEXT_BYTES, "Split it into smaller memories.")
    screened = screen(fields, personal_data)
    text = screened.pop("text", "")
    given, user, named = screened.pop("namespace", None), screened.pop("user", None), users.named_in(fields)
    if given is None and user is None and named is None:
        given = access.user
    namespace = users.namespace_with(named, namespace_for(given, user, access.agent))
    access.check_write(namespace)
    return to_record(screened, text, namespace=namespace, **defaults)


def transience(record: Record) -> str | None:
    """Why a memory is only of use right now, if it is. Episodes and corrections are never transient."""
    return None if record.kind == EPISODE or record.supersedes else why_transient(record.text)


def completed(
    record: Record, code_root: str, here: str | None = None, *, find_anchors: str, find_end_date: bool
) -> Record:
    """The record with what is found in its text: entities and, unless it is an episode, an end date and anchors."""
    found: dict[str, Any] = {"entities": _entities(record)}
    if record.kind != EPISODE:
        if find_end_date and not record.valid_until and (end := stated_end(record.text, record.created)):
            found["valid_until"] = end
        if not record.anchors and find_anchors != "none" and (mentions := find_mentions(record.text)):
            from keepfs.gate.anchors import mentioned

            found["anchors"] = mentioned(mentions, code_root, here, symbols_only=find_anchors == "symbols")
    return record.replace(**found)


def _entities(record: Record) -> tuple[str, ...]:
    if not record.entities:
        return tuple(find_entities(record.text))
    given = {entity.casefold() for entity in record.entities}
    found = [entity for entity in find_entities(record.text) if entity.casefold() not in given]
    return (*record.entities, *found[: max(0, MOST_ENTITIES - len(given))])
