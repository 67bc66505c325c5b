"""Add lines to the end of a text so that taking them out gives the same text back."""

from __future__ import annotations


def newline_of(text: str) -> str:
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def append(text: str, block: str) -> str:
    """After a blank line. The result ends in a line break only if the text did."""
    newline = newline_of(text)
    block = block.replace("\n", newline)
    if not text:
        return block + newline
    return f"{text}{newline}{block}{newline}" if text.endswith("\n") else f"{text}{newline}{newline}{block}"


def cut(text: str, start: int, end: int) -> str:
    """Take out the lines from `start` to `end`, which is before the last one's line break."""
    before, after = text[:start], text[end:]
    if not after:
        return _without_break(_without_break(before))
    if _without_break(before).endswith("\n"):
        before = _without_break(before)
    return before + after.removeprefix("\r").removeprefix("\n")


def _without_break(text: str) -> str:
    return text[:-2] if text.endswith("\r\n") else text.removesuffix("\n")
