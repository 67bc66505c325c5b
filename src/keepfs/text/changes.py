"""A change to the code as text, for `show` and for agents."""

from __future__ import annotations

from collections.abc import Sequence

from keepfs.model.causes import CodeChange, DiffLine
from keepfs.text.quotes import printable

_SIGNS = {"same": " ", "added": "+", "removed": "-"}
_MOST_LINES = 40
_MOST_PLACES = 3


def described(changes: Sequence[CodeChange]) -> str:
    """Each place, its commit and its diff. All of it was written by others, so a reply to an agent must quote it."""
    blocks = ["\n".join(_one(change)) for change in changes[:_MOST_PLACES]]
    more = [f"({len(changes) - _MOST_PLACES} more places)"] if len(changes) > _MOST_PLACES else []
    return "\n\n".join([*blocks, *more])


def _one(change: CodeChange) -> list[str]:
    heading = f"{change.place}: {change.summary}"
    if commit := change.commit:
        heading += f" {commit.id[:7]} by {commit.author}, {commit.at:%Y-%m-%d}: {commit.subject}"
    lines = _diff(change.lines) if any(line.change != "same" for line in change.lines) else []
    if change.later:
        lines += ["Changed again since:", *_diff(change.later)]
    left_out = max(0, len(lines) - _MOST_LINES) + change.omitted if lines else 0
    return [*map(printable, [heading, *lines[:_MOST_LINES]]), *([f"({left_out} more lines)"] if left_out else [])]


def _diff(lines: Sequence[DiffLine]) -> list[str]:
    return [f"{line.number:>5} {_SIGNS[line.change]} {line.text}" if line.number else "  ..." for line in lines]
