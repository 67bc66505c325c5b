"""Keep every reply under one cap, and say how to get the rest."""

from __future__ import annotations

import re
from collections.abc import Iterable

from keepfs import InvalidInputError

# A token is never less than a byte, so no text in any script reaches the 25,000 tokens at which Claude Code cuts.
REPLY_BYTES = 24_000
BODY_BYTES = REPLY_BYTES - 1000
_QUOTE_MARK = re.compile(r" *> ")


def size(text: str) -> int:
    return len(text.encode(errors="replace"))


def start_of(text: str, most_bytes: int) -> str:
    return text[:most_bytes].encode(errors="replace")[:most_bytes].decode(errors="ignore")


def as_many_as_fit(blocks: Iterable[str]) -> list[str]:
    """The first always does."""
    taken, room = list[str](), BODY_BYTES
    for block in blocks:
        if (room := room - size(block) - 1) < 0 and taken:
            break
        taken.append(block)
    return taken


def page(text: str, offset: int, more: str, *, then: int | None = None) -> str:
    """The part of `text` from the character `offset` on.

    `more` says how to go on. The next offset follows it, or `then` if the same call would not give the same text.
    """
    if offset and offset >= len(text):
        raise InvalidInputError(f"The offset is past the end, which is at {len(text)}. Start again from 0.")
    part = start_of(text[offset:], BODY_BYTES)
    is_last = offset + len(part) == len(text)
    if not is_last and (line_end := part.rfind("\n")) > len(part) // 2:
        part = part[: line_end + 1]
    # The rest of a quoted line is quoted too, or a memory could pass for keepfs's own words.
    line_start = text.rfind("\n", 0, offset) + 1
    mark = _QUOTE_MARK.match(text, line_start, line_start + 8) if line_start < offset else None
    shown = mark[0] + part[max(0, mark.end() - offset) :] if mark else part
    if is_last:
        return shown
    end = offset + len(part)
    return f"{shown}\n[Cut at {end} of {len(text)} characters. For more: {more}{end if then is None else then}]"
