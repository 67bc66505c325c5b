"""A part of a host's wiring: its rules, its hooks or its MCP server. A part edits text, and touches no file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from keepfs.agents.hosts import Host
from keepfs.agents.wiring.launcher import Words

Role = Literal["rules", "hooks", "MCP"]
Reader = Callable[[str], str | None]
"""Returns a project file's text, or None if there is no such file."""


@dataclass(frozen=True)
class Wish:
    """What one `generate` or `setup` asks for."""

    launcher: Words
    project: str
    renames: bool
    """Whether `project` was given, and so replaces a name that is already in the rules."""
    read: Reader
    path: str = ""
    """The path of the file that is being edited."""


@dataclass(frozen=True)
class Part:
    """The base class. Each method takes the text of one file, which is "" if the file does not exist."""

    host: Host
    role: Role
    paths: tuple[str, ...]
    """The files in which the host looks for this part, in its order of preference."""
    default: str | None = None
    """The file to create if none exists, where that is not the first."""
    personal: tuple[str, ...] = ()
    """Files that the host reads too, and that `generate` never edits."""

    def add(self, text: str, wish: Wish) -> str:
        """The text with this part added, or brought up to date."""
        raise NotImplementedError

    def remove(self, text: str) -> str:
        """The text without this part. Empty if the file held nothing else."""
        raise NotImplementedError

    def commands(self, text: str) -> list[Words]:
        """The keepfs commands that this file has the host run."""
        return []

    def foreign_commands(self, text: str) -> list[Words]:
        """The commands that stand where keepfs's would, but name another program."""
        return []

    def is_in(self, text: str) -> bool:
        """Whether the file has this part. A form that the user wrote, which `remove` leaves alone, counts too."""
        return self.remove(text) != text

    def faults(self, text: str) -> list[str]:
        """Reasons why the host will not act on what is in this file."""
        return []

    def cautions(self, text: str) -> list[str]:
        """Reasons why the host might not act on it."""
        return []

    def hidden_rules(self, read: Reader) -> dict[str, str]:
        """Warnings, by path, about a file of keepfs's that keeps the host from reading the team's own rules."""
        return {}


def newline_of(text: str) -> str:
    """The line ending that most of the text's lines have."""
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def append(text: str, block: str) -> str:
    """Add a block after a blank line, so that `cut` gives the same text back.

    The result ends in a line break only if the text did, or was empty.
    """
    newline = newline_of(text)
    block = block.replace("\n", newline)
    if not text:
        return block + newline
    return f"{text}{newline}{block}{newline}" if text.endswith("\n") else f"{text}{newline}{newline}{block}"


def cut(text: str, start: int, end: int) -> str:
    """Remove the lines from `start` to `end`, and the blank line before them. `end` is before the last line break."""
    before = text[:start]
    after = text[end:]
    if not after:
        return _without_break(_without_break(before))
    if _without_break(before).endswith("\n"):
        before = _without_break(before)
    return before + after.removeprefix("\r").removeprefix("\n")


def _without_break(text: str) -> str:
    return text[:-2] if text.endswith("\r\n") else text.removesuffix("\n")
