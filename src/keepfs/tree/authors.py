"""A note with several authors as one file, and one author's share of that file after an edit."""

from __future__ import annotations

import re
from collections.abc import Sequence

from keepfs.memory.notes import file_text
from keepfs.model.results import Entry
from keepfs.recall.quoting import printable

_HEADING = re.compile(r"^<!-- .* \[([\w.-]+)\] -->\r?$\n?", re.MULTILINE)
_LOOKALIKE = re.compile(r"^(?=\\*<!-- .* \[[\w.-]+\] -->$)", re.MULTILINE)
_ESCAPE = re.compile(r"^\\(?=\\*<!-- .* \[[\w.-]+\] -->\r?$)", re.MULTILINE)


def render(versions: Sequence[Entry]) -> str:
    if len(versions) == 1:
        return file_text(versions[0])
    return "\n".join(f"{_heading(version)}\n{_escaped(version.text)}\n" for version in versions)


def has_headings(text: str) -> bool:
    return "] -->" in text and bool(_HEADING.search(text))


def own_share(text: str, live: Sequence[Entry], history: Sequence[Entry], agent: str) -> tuple[str, list[str]]:
    """The text without the others' versions, and the authors of those that it had changed.

    Lines added after another's version are the writer's own. Headings that are not this note's are plain text.
    """
    before, *parts = _HEADING.split(text.replace("\r\n", "\n"))
    known = {version.id: version for version in (*history, *live)}
    versions = [known.get(id) for id in parts[::2]]
    if len(versions) == len(live) > 1:  # a substitution may have hit an id
        versions = [version or there for version, there in zip(versions, live, strict=True)]
    if not any(versions):
        return text, []
    own, changed = [before], []
    for version, body in zip(versions, (_ESCAPE.sub("", body) for body in parts[1::2]), strict=True):
        if not version or version.author in (None, agent):
            own.append(body)
        elif f"{body}\n".startswith(f"{version.text}\n"):
            own.append(body.removeprefix(version.text))
        else:
            changed.append(str(version.author))
    return "".join(part.strip("\n") + "\n" for part in own if part.strip()), changed


def _heading(version: Entry) -> str:
    return printable(f"<!-- by {version.author or 'a person'}, {version.created:%Y-%m-%d %H:%M} UTC [{version.id}] -->")


def _escaped(text: str) -> str:
    """So that no author's text can pose as another's."""
    return _LOOKALIKE.sub(r"\\", text) if "] -->" in text else text
