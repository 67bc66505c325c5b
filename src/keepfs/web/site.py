"""What the page needs of the place that serves it: this machine, or a team's server."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from starlette.requests import Request

from keepfs import Memory


@dataclass(frozen=True)
class Section:
    """A link in the navigation."""

    name: str
    """Also that of its icon."""
    url: str


@dataclass(frozen=True, kw_only=True)
class Visitor:
    name: str
    role: str
    may_write: bool
    csrf: str
    """What each of their forms must send back."""
    open_memory: Callable[[bool], AbstractContextManager[Memory]] | None
    """Called with whether it is to write. None on a page that is about no project."""
    title: str = ""
    """Instead of the name that the store gives itself."""
    base: str = ""
    """The path under which that memory's pages are."""
    code_root: str | None = None
    """Where the code that memories are anchored to is. A server has neither code nor hooks."""
    sections: tuple[Section, ...] = ()
    sign_out: str | None = None


class Site(Protocol):
    def answers_to(self, host: str) -> bool:
        """Whether this is a name of the site, and not one that a stranger has pointed at its address."""

    def visitor(self, request: Request) -> Visitor:
        """Who is asking, or a `Refusal`. It runs in a worker thread."""


class Refusal(Exception):
    """Answer with this instead of the page."""

    def __init__(self, status: int, title: str, advice: str = "", *, location: str | None = None) -> None:
        super().__init__(advice)
        self.status = status
        self.title = title
        self.location = location
