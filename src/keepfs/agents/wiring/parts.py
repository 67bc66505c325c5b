"""What every piece of a host's wiring can do. A piece turns text into text, and touches no file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from keepfs.agents.hosts import Host
from keepfs.agents.wiring.launcher import Words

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
