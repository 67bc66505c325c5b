"""One request for one page: who asks, with what, and the ways to answer."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache, cached_property
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from anyio import CapacityLimiter, to_thread
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from keepfs import Memory, errors
from keepfs.model.results import Overview
from keepfs.text.quotes import printable
from keepfs.web.guard import is_same, read_form
from keepfs.web.site import Refusal, Site, Visitor

# Templates and assets. Every value is escaped, and nothing here ever marks a text as safe.

_ASSETS = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_SPANS = (("year", 365 * 86400), ("month", 30 * 86400), ("day", 86400), ("hour", 3600), ("minute", 60))
_PLURALS = {"memory": "memories", "entity": "entities", "match": "matches"}
_SHORTEST_STEM = 4


def render(request: Request, template: str, status: int, **values: Any) -> Response:
    root = request.scope.get("root_path", "")

    def asset_url(name: str) -> str:
        return f"{root}/static/{name}?v={zlib.crc32(_asset(name)):08x}"

    return HTMLResponse(_templates().get_template(template).render(asset=asset_url, root=root, **values), status)


async def serve_asset(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _ASSETS:
        raise HTTPException(404)
    return Response(_asset(name), media_type=_ASSETS[name], headers={"Cache-Control": "max-age=86400"})


@cache
def _asset(name: str) -> bytes:
    return (files("keepfs.web") / "static" / name).read_bytes()


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("keepfs.web"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {"ago": _ago, "counted": _counted, "size": _size, "cut": _cut, "marked": _marked}
    return templates


def _visible(value: object) -> object:
    """Control characters as escapes, so that a text cannot reorder or hide what a person is asked to approve."""
    return "\n".join(map(printable, value.replace("\r\n", "\n").split("\n"))) if type(value) is str else value


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in _SPANS:
        if seconds >= length:
            return f"{_counted(int(seconds // length), unit)} ago"
        if -seconds >= length * 0.99:  # what was just given a year has "1 year" left, and not "12 months"
            return f"in {_counted(round(-seconds / length), unit)}"
    return "just now" if seconds > 0 else "in a moment"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else _PLURALS.get(noun, f'{noun}s')}"


def _size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{round(count, 1):g} {unit}"
        count /= 1024
    return f"{round(count, 1):g} TiB"


def _cut(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[:chars].rstrip()}…"


def _marked(text: str, words: Collection[str]) -> Iterator[tuple[str, bool]]:
    """Its pieces, each with whether it looks like one of the words. Only a reading aid: ranking stems properly."""
    stems = tuple(word[: max(_SHORTEST_STEM, len(word) - 3)] for word in words if len(word) >= _SHORTEST_STEM)
    for piece in re.split(r"([^\W_]+)", text) if words else [text]:
        folded = piece.casefold()
        yield piece, folded in words or folded.removesuffix("s") in words or folded.startswith(stems)


# One request for one page: who asks, with what, and the ways to answer.

_THREADS = CapacityLimiter(8)
"""Its own, so that slow pages cannot take those that a server's API needs."""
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
        """Of one of the memory's pages. `parts` are further steps of the path, and may be any text."""
        steps = "".join(f"/{quote(part, safe='')}" for part in parts)
        given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
        return f"{self.visitor.base}{path}{steps}{'?' * bool(given)}{given}"

    def here(self, **changes: object) -> str:
        """This page with other parameters, from its first page on."""
        kept = {k: v for k, v in self.request.query_params.items() if k not in ("page", "done", "id", "token")}
        given = urlencode({name: value for name, value in (kept | changes).items() if value})
        return f"{quote(self.request.scope['path'])}{'?' * bool(given)}{given}"

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        overview = self.overview if self.visitor.open_memory else None
        return render(self.request, template, status, page=self, visitor=self.visitor, overview=overview, **values)

    def redirect(self, url: str) -> Response:
        return RedirectResponse(url, 303)


View = Callable[[Page], Response]


def route(site: Site, path: str, view: View, *, post: bool = False, writes: bool = True) -> Route:
    """Only a `post` changes anything. Unless it `writes` nothing, it is closed to those who may only read."""

    def answer(request: Request, visitor: Visitor, form: Mapping[str, str]) -> Response:
        # A server stores what was written on leaving the stack, so a failure there is what the visitor is told.
        with ExitStack() as stack:
            return view(Page(request, visitor, form, stack))

    async def endpoint(request: Request) -> Response:
        visitor, form = None, {}
        try:
            visitor = await to_thread.run_sync(site.visitor, request)
            if post:
                form = await read_form(request)
                if not is_same(form.get("csrf", ""), visitor.csrf):
                    raise Refusal(403, "This form is out of date", "Nothing was changed. Go back and reload the page.")
                if writes and not visitor.may_write:
                    raise Refusal(403, "You may only read", "Nothing was changed. Ask for a read-write key.")
            return await to_thread.run_sync(answer, request, visitor, form, limiter=_THREADS)
        except errors.KeepfsError as error:
            return refused(request, as_refusal(error), visitor)
        except Refusal as refusal:
            return refused(request, refusal, visitor)

    return Route(path, endpoint, methods=["POST" if post else "GET"])


def as_refusal(error: errors.KeepfsError) -> Refusal:
    status, title = next((how for kind, how in _FAILURES.items() if isinstance(error, kind)), (503, "That failed"))
    return Refusal(status, title, str(error))


def refused(request: Request, refusal: Refusal, visitor: Visitor | None = None) -> Response:
    """It asks nothing of the store, which may be what failed."""
    if refusal.location:
        return RedirectResponse(refusal.location, 303)
    home = f"{visitor.base if visitor and visitor.open_memory else request.scope.get('root_path', '')}/"
    return render(request, "refusal.html", refusal.status, refusal=refusal, home=refusal.status != 401 and home)
