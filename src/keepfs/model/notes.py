"""What a named note keeps in its `extra` fields, and how a version reads as a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from keepfs.model.fields import clean_text
from keepfs.model.record import EDITED, Record
from keepfs.model.results import Entry
from keepfs.model.times import When

LINKS = "links"
"""The key in `extra` for a note's links: the type of each link, by the path that it leads to."""
EDGES = {"leading_space": "", "final_space": "\n"}
"""The keys in `extra` for the white space around a file's text, each with the usual value, which is not stored."""
_LONGEST_EDGE = 1000


class Details(TypedDict, total=False):
    """What is left out stays as the author's last version had it. None clears it."""

    kind: str | None
    tags: str | Sequence[str] | None
    applies_to: str | Sequence[str] | None
    importance: float | None
    valid_until: When | None
    source: str | None
    extra: Mapping[str, Any] | None
    channel: str | None


def file_text(version: Record) -> str:
    """A version as the file that it was written from, with the white space around its text."""
    edges = []
    for key, usual in EDGES.items():
        edge = version.extra.get(key)
        edges.append(edge if isinstance(edge, str) and not edge.strip() else usual)
    return edges[0] + version.text + edges[1]


def saved_by(version: Entry) -> tuple[datetime, str | None]:
    """When a version was saved, and by whom. One that changed only details has the date and author of its text."""
    edits = [event for event in version.events if event.action == EDITED]
    return (edits[-1].at, edits[-1].by) if edits else (version.created, version.author)


def without_edges(extra: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in extra.items() if key not in EDGES}


def edges_of(file: str) -> dict[str, str]:
    """The `extra` fields with which `file_text` gives this file back."""
    length = len(clean_text(file))
    file = file.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    end = len(file.rstrip())
    found = zip(EDGES, (file[: end - length], file[end:]), strict=True)
    return {key: edge[-_LONGEST_EDGE:] for key, edge in found if edge != EDGES[key]}
