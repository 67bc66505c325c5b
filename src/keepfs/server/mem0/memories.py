"""A keepfs memory as mem0 shows it.

mem0 changes a memory in place, and keepfs supersedes it. So a mem0 memory is a chain of versions: it has the id and the
date of the first, and the text of the latest. What mem0 knows besides the user is in `extra`, as an import puts it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from keepfs import Memory
from keepfs.errors import NotFoundError
from keepfs.model import limits, users
from keepfs.model.mem0 import ENTITIES, NO_USER
from keepfs.model.record import EDITED, EPISODE, FORGOTTEN
from keepfs.model.results import Entry, is_in_view
from keepfs.text.messages import USER

Json = dict[str, Any]

INFER = "infer"
"""In a turn's `extra`. True: the facts that a model extracts are shown in its place. False: it is shown as sent."""


def is_shown(entry: Entry) -> bool:
    return is_in_view(entry.status, "live") and not (entry.kind == EPISODE and entry.extra.get(INFER) is True)


def not_found(id: str) -> NotFoundError:
    return NotFoundError(f"There is no memory {limits.echo(id)}.")


def versions_of(memory: Memory, id: str) -> list[Entry]:
    """The versions of one of the handle's user's own memories, oldest first, without those that are held."""
    versions = [each for each in memory.chain(id) if each.status.lifecycle != "pending_verification"]
    if not any(each.id == id and each.user == memory.user for each in versions):
        raise not_found(id)
    return versions


def live_versions(memory: Memory, id: str) -> list[Entry]:
    versions = versions_of(memory, id)
    if versions[-1].status.lifecycle == "archived":
        raise not_found(id)
    return versions


def shown(memory: Memory, entry: Entry) -> Json:
    first = memory.chain(entry.id)[0] if entry.supersedes else entry
    user = users.user_in(entry.namespace)
    metadata = entry.extra.get("metadata")
    text = entry.text.removeprefix(speaker_of(entry))
    return {
        "id": first.id,
        "memory": text,
        "user_id": None if user and user.startswith(NO_USER) else user,
        **{name: entry.extra.get(name) for name in ENTITIES[1:]},
        "metadata": metadata if isinstance(metadata, dict) else {},
        "categories": [*entry.tags],
        "expiration_date": entry.valid_until and entry.valid_until.date(),
        "created_at": first.created,
        "updated_at": _written(entry),
    }


def speaker_of(entry: Entry) -> str:
    """The start of a turn that mem0 does not show. Another speaker's name stays, or their words would be the user's."""
    speaker, colon, _ = entry.text.partition(": ")
    is_left_out = speaker == USER or entry.extra.get(INFER) is False
    return speaker + colon if entry.kind == EPISODE and colon and is_left_out else ""


def history_of(memory: Memory, versions: Sequence[Entry]) -> Iterator[Json]:
    old = None
    for version in versions:
        now = shown(memory, version.replace(supersedes=()))
        line = {
            "id": version.id,
            "memory_id": versions[0].id,
            "event": "ADD" if old is None else "UPDATE",
            "old_memory": old,
            "new_memory": now["memory"],
            **{name: now[name] for name in ("user_id", "metadata", "categories", "updated_at")},
            "input": [],
            "created_at": versions[0].created,
        }
        yield line
        old = now["memory"]
    forgotten = [event.at for event in versions[-1].events if event.action == FORGOTTEN]
    if forgotten and versions[-1].status.lifecycle == "archived":
        deletion = {"event": "DELETE", "old_memory": old, "new_memory": None, "updated_at": max(forgotten)}
        yield line | deletion | {"id": f"{line['id']}-deleted"}


def _written(entry: Entry) -> datetime:
    """A version that changes only details keeps the date of the one before, and has its own in an event."""
    return max([entry.created, *(event.at for event in entry.events if event.action == EDITED)])
