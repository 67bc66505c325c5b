"""Cut a long text into passages that can be read alone."""

from __future__ import annotations

import re

PASSAGE_CHARS = 700
_BREAKS = ("\n\n", "\n", ". ", "? ", "! ", "。", "; ", ", ", " ")


def passages(text: str, size: int = PASSAGE_CHARS) -> list[str]:
    """Pieces of at most `size` characters, each cut at the strongest break in its last two thirds."""
    pieces, start = [], 0
    while len(text) - start > size:
        end = start + size
        for mark in _BREAKS:
            if (found := text.rfind(mark, start + size // 3, end)) >= 0:
                end = found + len(mark)
                break
        pieces.append(text[start:end])
        start = end
    return [piece for piece in map(str.strip, [*pieces, text[start:]]) if piece]


def sentences(text: str) -> list[str]:
    return [part for part in re.split(r"(?<=[.!?])\s+|\s*\n\s*|(?<=。)", text) if part]
