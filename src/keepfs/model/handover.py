"""A hand-over: what one session did on one branch, for the next session there."""

from __future__ import annotations

from datetime import datetime

from keepfs.model.value import Value


class Handover(Value):
    session: str
    agent: str
    branch: str
    started: datetime
    at: datetime
    """When it last changed."""
    tasks: tuple[str, ...] = ()
    """What the person asked for: the first request, and the latest."""
    lessons: tuple[str, ...] = ()
    """A checksum of each of those in which keepfs suspected a lesson."""
    files: tuple[str, ...] = ()
    """The edited files, the latest first."""
    todos: tuple[tuple[str, str], ...] = ()
    """The open items of the host's to-do list, each after the host's id for it."""
    failing: tuple[tuple[str, str], ...] = ()
    """The commands that failed and have not succeeded since, each after a checksum of its program's name."""
    said: str = ""
    """The agent's last message."""
    birth: str = ""
    """Tells the branch from a later one of the same name."""
    first_commit: str = ""
    last_commit: str = ""

    @property
    def has_open_work(self) -> bool:
        return bool(self.todos or self.failing)

    @property
    def has_work(self) -> bool:
        return bool(self.files) or self.has_open_work

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.branch, *self.tasks, *self.files, *(text for _, text in (*self.todos, *self.failing)), self.said)
