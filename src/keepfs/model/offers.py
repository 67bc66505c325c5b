"""What a source hands to the importer besides plain lines, and the report that it gets back."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from keepfs.model.results import ImportReport
from keepfs.model.value import Value

BY_ITS_SOURCE = ("source",)
"""The `names` of an event that a source caused. A source takes back only its own events, never a person's."""
BY_ITS_FILE = ("file",)
"""The `names` of a derived event, which says that the project's files no longer have a text. It is never exported."""

EMPTY = "empty"
"""The outcome for a source that holds nothing. It has a reason, and counts as no record."""
LEFT_OUT = "left out"
"""The outcome of something that is skipped on purpose. It is named in the report, and is not counted."""

Place = tuple[str, int | None]
"""Where a record came from: a path or an address, and a line."""


class Offer(Value):
    """A record that its source kept on purpose, so it is never transient. Its id is derived from its content."""

    fields: Mapping[str, Any]
    readers: tuple[str, ...] = ()
    is_update: bool = False
    is_retired: bool = False
    is_loose: bool = False
    """It has no identity but its words, so any statement in the same words counts as this one."""
    is_passage: bool = False
    """It is part of a document, so a date in it is not taken as its end date."""
    former_ids: tuple[str, ...] = ()
    """Other ids that it may have been stored under. If one is stored or purged, it is not stored again."""


class Shelving(Value):
    """A memory that its source has dropped, or has brought back."""

    id: str
    is_retired: bool
    is_once: bool = False
    """The source does not know the memory's state, so this is skipped if anyone has retired it before."""


class Whole(Value):
    """All that one file or item of a followed source says now. With no parts, it is gone."""

    key: str
    parts: tuple[Mapping[str, Any], ...]
    may_repeat_others: bool = False
    """It is always read together with the others that have this, and what several of them say is kept once."""
    is_asked_for: bool = True
    """If not, the report leaves out its unchanged parts."""


class Settled(Value):
    """A record whose outcome its reader already knows, such as one that is unreadable or unchanged."""

    outcome: str
    reason: str | None = None


class Report(ImportReport):
    """The counts are of memories. `problems` also says why each held one was held."""

    updated: int = 0
    retired: int = 0
    spaces: Mapping[str, int] = MappingProxyType({})
    """Where the new memories are, such as `shared` or `private/claude`."""
    source: str = ""
    """The format, or the connector's name."""
    dry_run: bool = False
    followed: bool = False
    """Whether the source is inside the project, so that its memories are derived and stay current by themselves."""
    error: str | None = None
    """Why a connector stopped early. What is counted here is stored."""
