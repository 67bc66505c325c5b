"""One request for one page: who asks, with what, and the ways to answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from anyio import CapacityLimiter, to_thread
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from keepfs import Entry, Memory, errors
from keepfs.model.results import Overview
from keepfs.web.guard import is_same, read_form
from keepfs.web.html import render
from keepfs.web.site import Refusal, SignedOut, Site, Visitor

_THREADS = CapacityLimiter(8)
"""The pages have threads of their own, so that slow ones cannot use up those of a server's API."""
_TYPED_FIELDS = ("text", "name", "member")
_FAILURES: dict[type[errors.KeepfsError], tuple[int, str]] = {
    errors.InvalidInputError: (400, "That does not work"),
    errors.RefusedError: (403, "That was refused"),
    errors.NotFoundError: (404, "It is not here"),
    errors.ConflictError: (409, "That has changed"),
}


class Page:
    def __init__(self, request: Request, visitor: Visitor, form: Mapping[str, str], stack: ExitStack) -> None:
        self.request = request
        self.visitor = visitor
        self.form = form
        self._stack = stack
        self.code_shown: dict[str, str] = {}
        """By id, the state of the code that a memory's "Still true" would confirm."""

    @cached_property
    def memory(self) -> Memory:
        if not self.visitor.open_memory:
            raise Refusal(404, "It is not here", "Choose a project first.")
        return self._stack.enter_context(self.visitor.open_memory(self.request.method == "POST"))

    @cached_property
    def overview(self) -> Overview:
        return self.memory.status()

    def text(self, name: str) -> str:
        return self.request.query_params.get(name, "").strip()

    def number(self, name: str, low: int, high: int) -> int | None:
        if not (given := self.text(name)):
            return None
        if not (given.isascii() and given.isdigit() and len(given) < 10 and low <= int(given) <= high):
            raise errors.InvalidInputError(f"The {name} must be a whole number from {low} to {high:,}.")
        return int(given)

    def url(self, path: str, *parts: str, **query: object) -> str:
        """The address of one of the memory's pages. `parts` are further steps of the path, and may be any text."""
        steps = "".join(f"/{quote(part, safe='')}" for part in parts)
        return _with_query(f"{self.visitor.base}{path}{steps}", query)

    def here(self, **changes: object) -> str:
        """The address of this page with some parameters changed, and back at page one."""
        kept = {k: v for k, v in self.request.query_params.items() if k not in ("page", "done", "id", "token")}
        return _with_query(quote(self.request.scope["path"]), kept | changes)

    def narrowed(self, **filters: str) -> str:
        """The address of the memories with these filters. Among the memories, the search and other filters stay."""
        return self.here(**filters) if quote(self.request.scope["path"]) == self.url("/") else self.url("/", **filters)

    def note_code(self, entries: Iterable[Entry]) -> None:
        """Call this before the code is read for showing, so that a change in between is never confirmed."""
        if self.visitor.code_root and self.visitor.may_write:
            self.code_shown |= {entry.id: self.memory.hooks.code_state(entry) for entry in entries}

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        overview = self.overview if self.visitor.open_memory else None
        return render(self.request, template, status, page=self, visitor=self.visitor, overview=overview, **values)

    def redirect(self, url: str) -> Response:
        return RedirectResponse(url, 303)


def _with_query(path: str, query: Mapping[str, object]) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return f"{path}?{given}" if given else path


View = Callable[[Page], Response]


def route(site: Site, path: str, view: View, *, post: bool = False, writes: bool = True) -> Route:
    """A route for a view. Only a POST changes anything, and it needs the right to write if `writes` is true."""

    def answer(request: Request, visitor: Visitor, form: Mapping[str, str]) -> Response:
        # A server stores what was written on leaving the stack, so a failure there is what the visitor is told.
        with ExitStack() as stack:
            return view(Page(request, visitor, form, stack))

    async def endpoint(request: Request) -> Response:
        visitor, form = None, {}
        try:
            if post:  # first, so that no refusal loses what was typed
                form = request.state.form = await read_form(request)
            visitor = await to_thread.run_sync(site.visitor, request)
            if post:
                if not is_same(form.get("csrf", ""), visitor.csrf):
                    if typed := typed_in(form):
                        why = "This form is from an earlier sign-in."
                        return send_again(request, 403, why, _address(request), typed, visitor.csrf)
                    raise Refusal(403, "This form is out of date", "Nothing was changed. Go back and reload the page.")
                if writes and not visitor.may_write:
                    raise Refusal(403, "You may only read", "Nothing was changed. Ask for a read-write key.")
            return await to_thread.run_sync(answer, request, visitor, form, limiter=_THREADS)
        except errors.KeepfsError as error:
            return refused(request, as_refusal(error), visitor, form)
        except SignedOut as refusal:
            typed = typed_in(form)
            onward = _address(request) if typed else ""
            return render(request, "server/sign_in.html", refusal.status, next=onward, error=str(refusal), form=typed)
        except Refusal as refusal:
            return refused(request, refusal, visitor, form)

    return Route(path, endpoint, methods=["POST" if post else "GET"])


def as_refusal(error: errors.KeepfsError) -> Refusal:
    status, title = next((how for kind, how in _FAILURES.items() if isinstance(error, kind)), (503, "That failed"))
    return Refusal(status, title, str(error))


def typed_in(form: Mapping[str, str]) -> dict[str, str]:
    """A form's fields without its token, or none if it has nothing that a person would have to enter again."""
    is_worth_keeping = any(form.get(name) for name in _TYPED_FIELDS)
    return {name: value for name, value in form.items() if name != "csrf"} if is_worth_keeping else {}


def send_again(request: Request, status: int, why: str, target: str, form: Mapping[str, str], csrf: str) -> Response:
    """Shows a form that was not accepted, for its writer to send to `target` with the token of today's session."""
    return render(request, "send_again.html", status, why=why, target=target, form=form, csrf=csrf)


def _address(request: Request) -> str:
    return quote(request.scope["path"])


def refused(
    request: Request, refusal: Refusal, visitor: Visitor | None = None, form: Mapping[str, str] | None = None
) -> Response:
    """The page for a refusal, with what was typed. It does not read the store, since the store may be what failed."""
    if refusal.location:
        return RedirectResponse(refusal.location, 303)
    base = visitor.base if visitor and visitor.open_memory else request.scope.get("root_path", "")
    home = None if refusal.status == 401 else f"{base}/"
    return render(request, "refusal.html", refusal.status, refusal=refusal, home=home, form=typed_in(form or {}))
