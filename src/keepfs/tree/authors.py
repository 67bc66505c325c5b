"""A note with several authors as one file, and one author's share of that file after an edit."""

from __future__ import annotations

import re
from collections.abc import Sequence

from keepfs.model.notes import file_text
from keepfs.model.results import Entry
from keepfs.text.quotes import printable

_HEADING = re.compile(r"^<!-- .* \[([\w.-]+)\] -->\r?$\n?", re.MULTILINE)
_LOOKALIKE = re.compile(r"^(?=\\*<!-- .* \[[\w.-]+\] -->$)", re.MULTILINE)
_ESCAPE = re.compile(r"^\\(?=\\*<!-- .* \[[\w.-]+\] -->\r?$)", re.MULTILINE)


def render(versions: Sequence[Entry]) -> str:
    if len(versions) == 1:
        return file_text(versions[0])
    return "\n".join(f"{_heading(version)}\n{_escaped(section(version))}\n" for version in versions)


def section(version: Entry) -> str:
    """What stands under a version's heading."""
    return file_text(version).strip("\n")


def has_headings(text: str) -> bool:
    return "] -->" in text and bool(_HEADING.search(text))


def own_share(
    text: str, live: Sequence[Entry], history: Sequence[Entry], agent: str, *, is_whole: bool = True
) -> tuple[str, list[str]]:
    """The writer's own part of an edited file, and the other authors whose versions the edit changed or left out.

    Lines added after another's version are the writer's own. Headings that are not this note's are plain text.
    While more text may follow (`is_whole` is false), only what the rest cannot put right counts as a change.
    """
    last_line = text.rpartition("\n")[2]
    if not is_whole and "<!-- ".startswith(last_line.lstrip("\\")[:5]):  # it may be the start of a heading
        text = text.removesuffix(last_line)
    before, *parts = _HEADING.split(text.replace("\r\n", "\n"))
    known = {version.id: version for version in (*history, *live)}
    versions = [known.get(id) for id in parts[::2]]
    if len(versions) == len(live) > 1:  # a `sed` may have changed an id, so headings also go by their order
        versions = [version or there for version, there in zip(versions, live, strict=True)]
    if not any(versions):
        return text, []
    own = [before]
    changed = []
    bodies = [_ESCAPE.sub("", body) for body in parts[1::2]]
    for number, (version, body) in enumerate(zip(versions, bodies, strict=True), 1):
        if not version or version.author in (None, agent):
            own.append(body)
        elif f"{body}\n".startswith(f"{section(version)}\n"):
            own.append(body.removeprefix(section(version)))
        elif is_whole or number < len(bodies) or not section(version).startswith(body):
            changed.append(str(version.author))
    seen = {version.author for version in versions if version}
    passed = len(live) if is_whole else max((at for at, each in enumerate(live) if each in versions), default=0)
    changed += [str(each.author) for each in live[:passed] if each.author not in (None, agent, *seen)]
    return "".join(part.strip("\n") + "\n" for part in own if part.strip()), changed


def _heading(version: Entry) -> str:
    return printable(f"<!-- by {version.author or 'a person'}, {version.created:%Y-%m-%d %H:%M} UTC [{version.id}] -->")


def _escaped(text: str) -> str:
    """Escape lines that look like a heading, so that no author's text can pose as another's."""
    return _LOOKALIKE.sub(r"\\", text) if "] -->" in text else text
