"""Run detectors over a text with its disguises removed, and map what they find back to the original."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from keepfs.model.value import Value

Span = tuple[str, int, int]
"""A kind, a start and an end."""
Detector = Callable[[str], Iterable[Span]]

_INVISIBLE = "\xad\u034f\u180e\u200b\u200c\u200d\u200e\u200f\u2060\u2061\u2062\u2063\u2064\ufe0f\ufeff"
_INVISIBLE += "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
_PLAIN_FORMS: dict[int, int | None] = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(map(ord, "\xa0\u2007\u2009\u202f\u3000"), ord(" ")),
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012"), ord("-")),
    **dict.fromkeys(map(ord, _INVISIBLE)),
    # The one letter that `lower` turns into two, which would shift every later offset.
    ord("İ"): ord("I"),
}
_DISGUISES = frozenset(map(chr, _PLAIN_FORMS))

_OUTLINE = bytes.maketrans(b"123456789BCDEFGHIJKLMNOPQRSTUVWXYZ", b"0" * 9 + b"A" * 25)


class Finding(Value):
    """Where a sensitive value is. It never holds the value, so it is safe to log."""

    kind: str
    start: int
    end: int


def scan(text: str, *detectors: Detector) -> list[Finding]:
    """Run the detectors and return their findings in order.

    Spans that overlap become one finding, whose kind comes from the earliest of the detectors that saw it.
    """
    plain = text if text.isascii() or _DISGUISES.isdisjoint(text) else text.translate(_PLAIN_FORMS)
    spans = [span for detect in detectors for span in detect(plain)]
    if not spans:
        return []
    # For each character of `plain`, its offset in `text`.
    origin = [index for index, character in enumerate(text) if character not in _INVISIBLE]
    return [Finding(kind=kind, start=origin[start], end=origin[end - 1] + 1) for kind, start, end in _merge(spans)]


def _merge(spans: list[Span]) -> list[Span]:
    merged: list[tuple[int, int, int]] = []
    for start, end, rank in sorted((start, end, rank) for rank, (_, start, end) in enumerate(spans)):
        if merged and start < merged[-1][1]:
            first, last, best = merged[-1]
            merged[-1] = (first, max(last, end), min(best, rank))
        else:
            merged.append((start, end, rank))
    return [(spans[rank][0], start, end) for start, end, rank in merged]


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern once, with ASCII classes, so that `\\b` matches between Chinese text and a token after it."""
    return re.compile(pattern, re.ASCII)


def occurrences(needle: str, text: str) -> Iterator[int]:
    position = text.find(needle)
    while position >= 0:
        yield position
        position = text.find(needle, position + len(needle))


def preceding(text: str, position: int, length: int) -> str:
    return text[max(0, position - length) : position]


def outline(text: str) -> bytes:
    """The text with 0 for each digit, A for each capital and no separators, to test quickly for a number's shape."""
    return text.encode("ascii", "replace").translate(_OUTLINE, b" .-()")
