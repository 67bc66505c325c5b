"""Claude Code's memory folder. It never left its machine, so it is private, unless it is a project's own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from keepfs.errors import InvalidInputError
from keepfs.model.offers import Settled
from keepfs.sources import documents
from keepfs.sources.markdown import PASSAGE_CHARS, facts_of, front_matter
from keepfs.sources.readers.rules import kind_of
from keepfs.sources.units import Fields, Found, Setting, Unit, as_map, labels_of, stated

_INDEX_LINE = re.compile(r"(?m)^[ \t]*[-*+] +\[[^\]\n]*\]\(([^)\n]+\.md)\).*$")
_KINDS = {"user": "preference", "feedback": "preference", "project": "reference", "reference": "reference"}


def read(path: str, setting: Setting) -> Iterator[Found]:
    # The index stands for its folder. A MEMORY.md that lies anywhere else stands for itself.
    is_index = (
        os.path.basename(path) == "MEMORY.md" and os.path.basename(os.path.dirname(os.path.abspath(path))) == "memory"
    )
    folder = (os.path.dirname(path) or ".") if is_index else path
    for file in documents.walk(folder, (".md",)) if os.path.isdir(folder) else [path]:
        try:
            yield (file, None), _unit(file, setting)
        except InvalidInputError as error:
            yield (file, None), error


def _unit(path: str, setting: Setting) -> Unit:
    about, body = front_matter(documents.read_text(os.path.realpath(path)))
    about, label = as_map(about.get("metadata")) | about, setting.label(path)
    sort = str(about.get("type") or "").strip().lower()
    is_committed = label.startswith(".claude/agent-memory/") and not documents.is_ignored_by_git(path)
    common = {
        "source": label,
        "author": "claude",
        "channel": "agent",
        "tags": labels_of([sort]),
        "created": documents.date_of(path, about.get("modified")),
        "namespace": None if is_committed else setting.private_unless_asked,
        "extra": stated({"title": about.get("name"), "description": about.get("description")}),
    }
    # A line of the index only repeats the file that it points to.
    body = _INDEX_LINE.sub(
        lambda line: "" if os.path.isfile(os.path.join(os.path.dirname(path), line[1])) else line[0], body
    )
    # A short file with a type is one fact already, with its reason.
    is_one = bool(sort) and 0 < len(body.strip()) <= PASSAGE_CHARS and not re.search(r"(?m)^(?:##|[-*+]) ", body)
    parts: list[Fields | Settled] = [
        fact if isinstance(fact, Settled) else common | {"text": fact, "kind": _KINDS.get(sort) or kind_of(fact)}
        for fact in ([body.strip()] if is_one else facts_of(body))
    ]
    return Unit(key=label, parts=tuple(parts), is_loose=not is_one)
