"""Split what a session wrote down into single memories: one for each bullet or paragraph."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile
from textwrap import dedent

from keepfs.gate.echoes import without_recalled
from keepfs.model.record import KINDS
from keepfs.model.reports import Candidate
from keepfs.text.outline import HEADING, PROSE, Outline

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
    outline = Outline(re.sub(r"(?m)^•(?=\s)", "-", written_text(text)))
    for start, block in _blocks(outline.text):
        if heading := _HEADING.fullmatch(block):
            kind = _kind_named(heading[1])
            continue
        label = _LABEL.match(block)
        own_kind = _KIND_OF.get((label[1] or label[2]).lower()) if label else None
        said = block[label.end() :] if label and own_kind else block
        corrects = _SUPERSEDES.search(said)
        said = said[: corrects.start()].rstrip() if corrects else said
        if any(map(str.isalnum, said)) and not _NO_FACT.fullmatch(said):
            ids = corrects[1].replace(",", " ").split() if corrects else ()
            yield Candidate(
                text="\n".join([*_leads(outline, start), said]), kind=own_kind or kind, supersedes=tuple(ids)
            )


def _kind_named(label: str) -> str | None:
    return _KIND_OF.get(label.strip(" :*").lower())


def _leads(outline: Outline, start: int) -> list[str]:
    """The headings and lead-ins over a lesson, such as "Don't", except the file's title and those that name a kind."""
    part = outline.part_at(start)
    nearest = list(takewhile(lambda each: each.kind == PROSE, reversed(part.above))) if part.is_nested else []
    headings = [each.name for each in part.above if each.kind == HEADING and (each.start or each.level > 1)]
    leads = [*headings, *map(outline.said, reversed(nearest))]
    return [lead for lead in leads if not (_kind_named(lead) or _LABEL.match(lead))]


def _blocks(text: str) -> Iterator[tuple[int, str]]:
    """With its start, each heading, bullet and paragraph, with the indented lines and fenced code that follow it."""
    blocks: list[list[str]] = []
    starts_at: list[int] = []
    in_fence, is_open, at = False, False, 0
    for row in text.split("\n"):
        is_fence = row.lstrip().startswith("```")
        bullet, label = _BULLET.match(row), _LABEL.match(row)
        is_heading = not in_fence and bool(_HEADING.fullmatch(row))
        starts = bullet or is_heading or (label and (label[1] or label[2]).lower() in _KIND_OF)
        if blocks and (in_fence or is_fence or not row[:1].strip() or (is_open and not starts)):
            blocks[-1].append(row)
        else:
            blocks.append([row[bullet.end() :] if bullet else row])
            starts_at.append(at)
        at += len(row) + 1
        in_fence ^= is_fence
        is_open = bool(row.strip()) and not is_heading
    for start, (first, *rest) in zip(starts_at, blocks, strict=True):
        yield start, (first + "\n" + dedent("\n".join(rest))).strip()
