"""Templates and assets. Every value is escaped, and nothing here ever marks a text as safe."""

from __future__ import annotations

import re
import zlib
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from keepfs.model.times import local, local_end
from keepfs.text.quotes import printable
from keepfs.web.differences import differences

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
    templates.filters |= {"local": local, "local_end": local_end, "differences": differences}
    return templates


def _visible(value: object) -> object:
    """Show control characters as escapes, so that a text cannot reorder or hide what a person is asked to approve."""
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
    """The pieces of a text, each with whether to highlight it. This rough match is only a reading aid."""
    stems = tuple(word[: max(_SHORTEST_STEM, len(word) - 3)] for word in words if len(word) >= _SHORTEST_STEM)
    for piece in re.split(r"([^\W_]+)", text) if words else [text]:
        folded = piece.casefold()
        yield piece, folded in words or folded.removesuffix("s") in words or folded.startswith(stems)
