"""Where the sides of a conflict differ. Long ones may agree for pages, so their openings tell nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

_WORD = re.compile(r"(?s)(?:[^\W\u3000-\u9fff]{1,40}|.)\s{0,40}")  # Chinese and Japanese go by character
_SHORT_CHARS = 420
_CONTEXT_WORDS = 12
_MOST_COMPARED = 1000  # words, since comparing takes the square of their number
_MOST_SHOWN = 400
_MOST_SIDES = 5


def differences(text: str, sides: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """The pieces of a text to show, each with whether another side lacks it. What long sides share is left out."""
    words = _WORD.findall(text)
    others = [side for side in sides if side != text][:_MOST_SIDES]
    spans = [span for other in others for span in _changed(words, _WORD.findall(other))] or [(0, 0)]
    marked = {at for start, end in spans for at in range(start, end)}
    reach = len(words) if len(text) <= _SHORT_CHARS else _CONTEXT_WORDS
    near = {at for start, end in spans for at in range(max(0, start - reach), min(len(words), end + reach))}
    shown = set(sorted(near)[:_MOST_SHOWN])
    for (is_shown, is_marked), run in groupby(
        range(len(words)), lambda at: (at in shown, at in shown and at in marked)
    ):
        yield "".join(words[at] for at in run) if is_shown else " … ", is_marked


def _changed(words: list[str], other: list[str]) -> list[tuple[int, int]]:
    """The spans of `words` that differ. Where only `other` has something, the span is empty."""
    start = _shared_start(words, other)
    end = _shared_start(words[start:][::-1], other[start:][::-1])
    own, theirs = (each[start : len(each) - end][:_MOST_COMPARED] for each in (words, other))
    edits = SequenceMatcher(None, own, theirs).get_opcodes()
    return [(start + first, start + last) for how, first, last, _, _ in edits if how != "equal"]


def _shared_start(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (own, theirs) in pairs if own != theirs), min(len(one), len(other)))
