"""Claude Code's memory folder. It is imported as private, unless it is one that the project commits."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from keepfs.errors import InvalidInputError
from keepfs.model.offers import Settled
from keepfs.sources import documents
from keepfs.sources.markdown import front_matter, passages_of, without_comments
from keepfs.sources.readers.rules import kind_of
from keepfs.sources.units import Fields, Found, ImportContext, Unit, as_map, labels_of, stated

_INDEX_LINE = re.compile(r"(?m)^[ \t]*[-*+] +\[[^\]\n]*\]\(([^)\n]+\.md)\).*$")
_ONLY_HEADINGS = re.compile(r"(?>#.*+\n*+)++")
_KINDS = {"user": "preference", "feedback": "preference", "project": "reference", "reference": "reference"}


def read(path: str, context: ImportContext) -> Iterator[Found]:
    # memory/MEMORY.md is an index, so its whole folder is read. A MEMORY.md anywhere else is read alone.
    is_index = (
        os.path.basename(path) == "MEMORY.md" and os.path.basename(os.path.dirname(os.path.abspath(path))) == "memory"
    )
    folder = (os.path.dirname(path) or ".") if is_index else path
    for file in documents.walk(folder, (".md",)) if os.path.isdir(folder) else [path]:
        try:
            yield (file, None), _unit(file, context)
        except InvalidInputError as error:
            yield (file, None), error


def _unit(path: str, context: ImportContext) -> Unit:
    about, body = front_matter(documents.read_text(os.path.realpath(path)))
    about = as_map(about.get("metadata")) | about
    label = context.label(path)
    memory_type = str(about.get("type") or "").strip().lower()
    is_committed = label.startswith(".claude/agent-memory/") and not documents.is_ignored_by_git(path)
    common = {
        "source": label,
        "author": "claude",
        "channel": "agent",
        "tags": labels_of([memory_type]),
        "created": documents.date_of(path, about.get("modified")),
        "namespace": None if is_committed else context.private_unless_asked,
        "extra": stated({"title": about.get("name"), "description": about.get("description")}),
    }
    # A line of the index only repeats the file that it points to.
    written = body
    body = _INDEX_LINE.sub(
        lambda line: "" if os.path.isfile(os.path.join(os.path.dirname(path), line[1])) else line[0], body
    )
    body_seen, notices = without_comments(body)
    pieces = passages_of(body_seen, name=os.path.basename(path))
    if body != written:  # the headings of an index are no memories
        pieces = [piece for piece in pieces if not (isinstance(piece, str) and _ONLY_HEADINGS.fullmatch(piece))]
    pieces = pieces or passages_of(str(about.get("description") or ""), str(about.get("name") or ""))
    parts: list[Fields | Settled] = [
        fact if isinstance(fact, Settled) else common | {"text": fact, "kind": _KINDS.get(memory_type) or kind_of(fact)}
        for fact in pieces
    ]
    return Unit(key=label, parts=(*parts, *notices), is_loose=not (memory_type and len(parts) == 1))
