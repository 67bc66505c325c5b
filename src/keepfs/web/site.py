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
    """The link's text, which also names its icon."""
    url: str


@dataclass(frozen=True, kw_only=True)
class Visitor:
    name: str
    role: str
    may_write: bool
    may_approve: bool = True
    """False if the visitor may be an agent."""
    csrf: str
    """The token that each of this visitor's forms must send back."""
    open_memory: Callable[[bool], AbstractContextManager[Memory]] | None
    """Opens the memory, for writing if it is passed True. None on a page that belongs to no project."""
    title: str = ""
    """If given, it is shown in place of the store's own project name."""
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
    """Raised to answer with an error page, or with `location` a redirect."""

    def __init__(self, status: int, title: str, advice: str = "", *, location: str | None = None) -> None:
        super().__init__(advice)
        self.status = status
        self.title = title
        self.location = location


class SignedOut(Refusal):
    """A form came after its session had ended. The answer is the page to sign in on, which holds on to the form."""

    def __init__(self) -> None:
        super().__init__(
            403, "Your session has ended", "Your session has ended, and nothing was changed. Sign in again."
        )
