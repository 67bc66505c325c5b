"""What git knows of a change to the code that a memory rests on."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from keepfs.model.value import Value

Origin = Literal["commit", "likely_commit", "uncommitted", "shallow", "out_of_time", "unknown"]
Change = Literal["same", "added", "removed", "gap"]


class Commit(Value):
    id: str
    author: str
    at: datetime
    subject: str


class Cause(Value):
    """Where a change came from."""

    origin: Origin
    """`likely_commit` if no commit has the code as it was, as after a squash, and this one changed it next."""
    commit: Commit | None = None
    before: tuple[str, str] | None = None
    """The commit, and the path in it, that has the code just before the change."""
    after: tuple[str, str] | None = None

    @property
    def since(self) -> str:
        """A few words for the end of a banner, such as "since a1b2c3d". Empty if git cannot tell."""
        if self.commit:
            return f"{'since' if self.origin == 'commit' else 'probably since'} {self.commit.id[:7]}"
        return "not yet committed" if self.origin == "uncommitted" else ""


class DiffLine(Value):
    change: Change
    number: int
    text: str


class CodeChange(Value):
    """A change to code that a memory rests on, with its secrets withheld."""

    file: str
    symbol: str | None = None
    line: int | None = None
    """Where the change is in the file as it is now."""
    is_gone: bool
    origin: Origin
    """`likely_commit` if no commit has the code as it was, as after a squash, and this one changed it next."""
    commit: Commit | None = None
    lines: tuple[DiffLine, ...] = ()
    """The diff of that place. If git does not have the code as it was, the code as it is now."""
    later: tuple[DiffLine, ...] = ()
    """The diff from that commit to the working tree, if the place changed again."""
    omitted: int = 0

    @property
    def place(self) -> str:
        return f"{self.file}#{self.symbol}" if self.symbol else self.file

    @property
    def summary(self) -> str:
        """What happened, without the commit's own words."""
        what = "Removed" if self.is_gone and not self.later else "Changed"
        return {
            "commit": f"{what} in",
            "likely_commit": f"{what}, probably in",
            "uncommitted": f"{what}, and not yet committed",
            "shallow": f"{what}. This clone has only part of the history, and cannot tell by which commit",
            "out_of_time": f"{what}. Finding the commit took too long",
            "unknown": f"{what}. Git's recent history does not have it as it was",
        }[self.origin]
