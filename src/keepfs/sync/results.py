"""What `memory.sync` returns."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from keepfs.model.results import Problem
from keepfs.model.value import Value


class Project(Value):
    """The team's project, as one key sees it."""

    server: str
    id: str
    name: str
    """TEAM/PROJECT."""
    read_only: bool
    may_approve: bool = True
    """Whether the key is a member's own, which alone may share the approval of a held memory."""
    used_bytes: int
    quota_bytes: int


class Change(Value):
    change: Literal["added", "changed", "merged", "restored", "deleted", "purged", "repaired"]
    """`restored` is a file of the team's that was missing here, or had gone back to an older version.

    `repaired` is one that was damaged on the server, and was sent again. A pull does that too.
    """
    path: str
    """Empty for a purged file, since a memory's file name holds its first words."""
    summary: str = ""
    """The start of the text that is shared. Only changes in `outgoing` have one."""


class Deleted(Value):
    """A file that was deleted for the team, and that the server still keeps."""

    path: str
    summary: str
    at: datetime
    by: str
    """The name of the key that deleted it."""


class Replaced(Value):
    """An earlier version of a team's file that the server still keeps."""

    version: str
    path: str
    text: str
    at: datetime
    """When it was replaced or deleted."""
    by: str
    """The name of the key that did so."""


class Exchange(Value):
    """What was pulled and pushed or, if it is not `applied`, what would be."""

    project: Project
    applied: bool
    cursor: str
    incoming: tuple[Change, ...] = ()
    outgoing: tuple[Change, ...] = ()
    conflicts: tuple[Problem, ...] = ()
    """Files that were changed on both sides, of which both versions are kept."""
    skipped: tuple[Problem, ...] = ()
    """Files that did not travel, each with its reason."""
    snapshot: str | None = None
    """The id of the snapshot that was taken before the pull, if any."""
