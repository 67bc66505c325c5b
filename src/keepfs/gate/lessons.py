"""Split what a session wrote down into single memories: one for each bullet or paragraph."""

from __future__ import annotations

import re
from collections.abc import Iterator
from textwrap import dedent

from keepfs.gate.echoes import without_recalled
from keepfs.model.record import KINDS
from keepfs.model.reports import Candidate

_KIND_OF = {spelling: kind for kind in KINDS for spelling in (kind, f"{kind}s")} | {"summaries": "summary"}
_BULLET = re.compile(r"(?:[-*+•]|\d{1,3}[.)])\s+")
_HEADING = re.compile(r"#{1,6}\s+(.*)")
_LABEL = re.compile(r"\**(?:\[(\w+)\]|(\w+)\**:)\**\s+")
_NO_FACT = re.compile(r"(?:none|nothing|n/a|tbd|todo)\.?|.*:|\[ \] .*", re.I)
_SUPERSEDES = re.compile(r"\(supersedes:? ([\w., -]{4,400})\)\.?$", re.I)


def written_text(text: str) -> str:
    """The text without its comments, and without what keepfs itself recalled."""
    closed, end, rest = text.rpartition("-->")
    return without_recalled(re.sub(r"(?ms)^[ \t]*<!--.*?-->", "", closed + end) + rest).strip()


def candidates_in(text: str) -> Iterator[Candidate]:
    """The memories in a text. A label (`decision: ...`) or a heading gives the kind, and `(supersedes ID)` corrects."""
    kind = None
    for block in _blocks(written_text(text)):
        if heading := _HEADING.fullmatch(block):
            kind = _KIND_OF.get(heading[1].strip(" :").lower())
            continue
        label = _LABEL.match(block)
        own_kind = _KIND_OF.get((label[1] or label[2]).lower()) if label else None
        said = block[label.end() :] if label and own_kind else block
        corrects = _SUPERSEDES.search(said)
        said = said[: corrects.start()].rstrip() if corrects else said
        if any(map(str.isalnum, said)) and not _NO_FACT.fullmatch(said):
            ids = corrects[1].replace(",", " ").split() if corrects else ()
            yield Candidate(text=said, kind=own_kind or kind, supersedes=tuple(ids))


def _blocks(text: str) -> Iterator[str]:
    """Each heading, bullet and paragraph, with the indented lines and fenced code that follow it."""
    blocks: list[list[str]] = []
    in_fence, is_open = False, False
    for row in text.split("\n"):
        is_fence = row.lstrip().startswith("```")
        bullet, label = _BULLET.match(row), _LABEL.match(row)
        is_heading = not in_fence and bool(_HEADING.fullmatch(row))
        starts = bullet or is_heading or (label and (label[1] or label[2]).lower() in _KIND_OF)
        if blocks and (in_fence or is_fence or not row[:1].strip() or (is_open and not starts)):
            blocks[-1].append(row)
        else:
            blocks.append([row[bullet.end() :] if bullet else row])
        in_fence ^= is_fence
        is_open = bool(row.strip()) and not is_heading
    for first, *rest in blocks:
        yield (first + "\n" + dedent("\n".join(rest))).strip()
