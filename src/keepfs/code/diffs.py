"""The difference between two versions of one place in a file."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from keepfs.code.hashes import MAX_PARSED_BYTES, lines_of
from keepfs.model.causes import Change, DiffLine
from keepfs.system.files import as_text

_CONTEXT = 3
_MOST_COMPARED_LINES = 2000
_LINE_CHARS = 400


class Excerpt(NamedTuple):
    start: int = 1
    """The number of its first line."""
    lines: Sequence[str] = ()
    is_symbol: bool = False


def excerpt(file: str, data: bytes | None, symbol: str | None, withhold: Callable[[str], str]) -> Excerpt:
    """A symbol's lines, or the whole file's if it has none or is not parsed. `withhold` takes the secrets out."""
    if not data or len(data) > MAX_PARSED_BYTES or "\0" in (text := as_text(data).replace("\r\n", "\n")):
        return Excerpt()
    lines = text.rstrip("\n").split("\n")
    span = lines_of(file, text.encode(), symbol) if symbol else None
    first, last = span or (1, len(lines))
    # The whole file is screened, since a line alone may not show that it is a part of a key.
    screened = withhold("\n".join(lines)).split("\n")
    if len(screened) == len(lines):
        return Excerpt(first, screened[first - 1 : last], bool(span))
    return Excerpt(first, withhold("\n".join(lines[first - 1 : last])).split("\n") if span else screened, bool(span))


def unchanged(code: Excerpt) -> list[DiffLine]:
    return list(_lines("same", code, 0, len(code.lines)))


def diff(old: Excerpt, new: Excerpt, words: Sequence[str] = ()) -> list[DiffLine]:
    """The hunks that differ. If some remove one of the `words`, only those that remove the first such word."""
    pairs = enumerate(zip(old.lines, new.lines, strict=False))
    differs_at = next((n for n, (one, other) in pairs if one != other), min(len(old.lines), len(new.lines)))
    alike = max(0, differs_at - _CONTEXT)
    old, new = (Excerpt(each.start + alike, each.lines[alike:][:_MOST_COMPARED_LINES]) for each in (old, new))
    hunks = []
    for group in difflib.SequenceMatcher(None, old.lines, new.lines).get_grouped_opcodes(_CONTEXT):
        hunk: list[DiffLine] = []
        for tag, old_from, old_to, new_from, new_to in group:
            if tag != "equal":
                hunk += _lines("removed", old, old_from, old_to)
            hunk += _lines("same" if tag == "equal" else "added", new, new_from, new_to)
        hunks.append(hunk)
    for word in filter(None, words):
        if about := [h for h in hunks if any(line.change == "removed" and word in line.text for line in h)]:
            hunks = about
            break
    return [line for hunk in hunks for line in (DiffLine(change="gap", number=0, text=""), *hunk)][1:]


def first_difference(lines: Sequence[DiffLine]) -> int | None:
    """The line of the new version at which a diff starts to differ, or the last before it."""
    before = None
    for line in lines:
        if line.change == "added":
            return line.number
        if line.change == "same":
            before = line.number
        elif line.change == "gap":
            break
    return before


def _lines(change: Change, code: Excerpt, start: int, end: int) -> Iterator[DiffLine]:
    return (DiffLine(change=change, number=code.start + n, text=code.lines[n][:_LINE_CHARS]) for n in range(start, end))
