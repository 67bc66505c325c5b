"""Cut a long text into passages that can be read alone."""

from __future__ import annotations

import re
from itertools import pairwise

from keepfs.text.leaning import limits_what_precedes

PASSAGE_CHARS = 700
SENTENCE_END = re.compile(r"""[.!?؟।][)"'”’*_]{0,3}\s++|[。！？][）」』”*_]{0,3}\s*+""")
_BREAKS = ("\n\n", "\n", ". ", "? ", "! ", "。", "; ", ", ", " ")


def passages(text: str, size: int = PASSAGE_CHARS) -> list[str]:
    """Pieces of at most `size` characters, each cut at the strongest break in its last two thirds."""
    pieces = (text[start:end].strip() for start, end in pairwise([0, *cuts(text, size), len(text)]))
    return [piece for piece in pieces if piece]


def cuts(text: str, size: int) -> list[int]:
    """Where each of the `passages` but the first begins."""
    places, start = [], 0
    while len(text) - start > size:
        end = start + size
        for mark in _BREAKS:
            if (found := text.rfind(mark, start + size // 3, end)) >= 0:
                end = found + len(mark)
                break
        places.append(end)
        start = end
    return places


def beginning(text: str, size: int) -> str:
    """The text, or its first sentences or lines within `size` characters. A sentence may end in its negation."""
    if len(text) <= size:
        return text
    ends = [found.end() for found in SENTENCE_END.finditer(text, size // 3, size)]
    ends += [found.start() for found in re.finditer(r"\n(?:\n|[-*] |\|)", text[:size]) if found.start() >= size // 3]
    end = max((end for end in ends if not limits_what_precedes(text, end)), default=max(ends, default=0))
    end = end if end > 0 else text.rfind("\n", size // 3, size)
    return f"{text[: end if end > 0 else size - 2].rstrip()} …"


def sentences(text: str) -> list[str]:
    return [part for part in re.split(r"(?<=[.!?])\s+|\s*\n\s*|(?<=。)", text) if part]
