"""The events that let a bare markdown file stay retired or restricted when it is moved. See `index/bare.py`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from keepfs.model.record import ARCHIVED, FORGOTTEN, IDENTIFIED, REJECTED, RESTRICTED, Event, Record
from keepfs.store import formats

if TYPE_CHECKING:
    from keepfs.memory.runtime import Runtime

_HIDING = (FORGOTTEN, ARCHIVED, REJECTED, RESTRICTED)


def hidden_by(contents: Iterable[Record | Event]) -> set[str]:
    """The ids of the memories that these new files take out of someone's recall."""
    ids: set[str] = set()
    for each in contents:
        ids.update(each.supersedes if isinstance(each, Record) else [each.memory] if each.action in _HIDING else ())
    return ids


def ties(runtime: Runtime, ids: set[str]) -> dict[str, tuple[bytes, Record | Event]]:
    """The files of the events that the bare files among `ids` still lack. Call it while `writing`.

    A file that already has the same text gets one too, so that it stays a memory of its own.
    """
    contents: dict[str, tuple[bytes, Record | Event]] = {}
    for memory_id, namespace, digest in runtime.read(lambda judge: judge.catalog.untied(ids), depth=None):
        if runtime.access.may_write(namespace):
            event = Event(memory=memory_id, action=IDENTIFIED, at=runtime.now(), by=runtime.agent, other=digest)
            contents[formats.event_name(event, runtime.folder_of(namespace))] = (formats.render_event(event), event)
    return contents
