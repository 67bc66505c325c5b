"""What every piece of a host's wiring can do. A piece turns text into text, and touches no file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from keepfs.agents.hosts import Host
from keepfs.agents.wiring.launcher import Words

# What every piece of a host's wiring can do. A piece turns text into text, and touches no file.

Role = Literal["rules", "hooks", "MCP"]
Reader = Callable[[str], str | None]
"""A project file's text, or None if there is no such file."""


@dataclass(frozen=True)
class Wish:
    """What one `generate` asks for."""

    launcher: Words
    project: str
    renames: bool
    """Whether `project` was given, and so replaces a name that is already in the rules."""
    read: Reader
    path: str = ""
    """Of the file that is being edited."""


@dataclass(frozen=True)
class Part:
    host: Host
    role: Role
    paths: tuple[str, ...]
    """Where the host looks, in its order."""
    default: str | None = None
    """The one to create, if not the first."""
    personal: tuple[str, ...] = ()
    """Files that the host reads too, and that `generate` never edits."""

    def add(self, text: str, wish: Wish) -> str:
        raise NotImplementedError

    def remove(self, text: str) -> str:
        """Empty if nothing but keepfs's own was there."""
        raise NotImplementedError

    def commands(self, text: str) -> list[Words]:
        """The keepfs commands that this file has the host run."""
        return []

    def foreign_commands(self, text: str) -> list[Words]:
        """Those that stand where keepfs's would, but name another program."""
        return []

    def is_in(self, text: str) -> bool:
        """Also in a form of the user's own, which `remove` leaves."""
        return self.remove(text) != text

    def faults(self, text: str) -> list[str]:
        """Why the host will not act on what is in this file."""
        return []

    def cautions(self, text: str) -> list[str]:
        """Why it may not."""
        return []


# Add lines to the end of a text so that taking them out gives the same text back.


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
