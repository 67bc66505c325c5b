"""The core, the recent, the graph and each memory, as resources."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime

from mcp import types

from keepfs import Entry, InvalidInputError, Memory, NotFoundError
from keepfs.agents.mcp.paging import page
from keepfs.agents.mcp.showing import HEADING, previews, whole
from keepfs.recall.quoting import origin, printable, quoted

MARKDOWN = "text/markdown"
_MEMORY = "keepfs://memory/"
_URI = re.compile(r"(keepfs://(?:core|recent|graph|memory/[\w.-]{1,64}))/?(?:\?offset=(\d{1,9}))?", re.ASCII)
_CURSOR = re.compile(r"([^/]{20,40})/(\d{1,8})/(\d{1,8})", re.ASCII)
_RECENT = 20
_RECENT_BYTES = 800
_TITLE_CHARS = 80
_ALL_OF_THE_CORE = 1_000_000
# Pages grow: the first is quick, and the TypeScript client gives up after 64 of them.
_FIRST_PAGE, _LARGEST_PAGE = 100, 1000


def _core(memory: Memory) -> str:
    return memory.context(section="core", budget=_ALL_OF_THE_CORE).text


def _recent(memory: Memory) -> str:
    return "\n".join([HEADING, *(previews(memory.list(limit=_RECENT), _RECENT_BYTES) or ["Nothing is stored yet."])])


def _graph(memory: Memory) -> str:
    graph = memory.graph.all()
    entities = [f"{' = '.join((each.name, *each.aliases))} {_some(each.memories)}" for each in graph.entities]
    links = [f"{link.source} {link.type} {link.target} {_some(link.memories)}" for link in graph.links]
    lines = [HEADING, f"## Entities ({len(entities)})", *map(quoted, entities)]
    return "\n".join([*lines, f"\n## Links ({len(links)})", *map(quoted, links)])


def _some(ids: tuple[str, ...]) -> str:
    return f"[{', '.join(ids[-3:])}{f' and {len(ids) - 3} more' * (len(ids) > 3)}]"


_FIXED: dict[str, tuple[Callable[[Memory], str], str]] = {
    "core": (_core, "What the project is, and the rules that always hold."),
    "recent": (_recent, f"The {_RECENT} newest live memories."),
    "graph": (_graph, "The things that memories name, and the links between them."),
}
FIXED = [
    types.Resource(uri=f"keepfs://{name}", name=name, description=description, mime_type=MARKDOWN)
    for name, (_, description) in _FIXED.items()
]
TEMPLATE = types.ResourceTemplate(
    uri_template=_MEMORY + "{id}", name="memory", description="One memory in full, by its id.", mime_type=MARKDOWN
)


def parse(uri: str) -> tuple[str, int]:
    """The resource, and the offset of the page."""
    if not (match := _URI.fullmatch(uri)):
        known = ", ".join(resource.uri for resource in FIXED)
        raise NotFoundError(f"There is no such resource. Use {known} or {_MEMORY}ID, with ?offset=N for a later page.")
    return match[1], int(match[2] or 0)


def content(memory: Memory, uri: str) -> str:
    """All of its pages."""
    uri, _ = parse(uri)
    if uri.startswith(_MEMORY):
        return whole(memory, uri.removeprefix(_MEMORY))
    return _FIXED[uri.removeprefix("keepfs://")][0](memory)


def read(memory: Memory, uri: str) -> str:
    base, offset = parse(uri)
    return page(content(memory, base), offset, f"{base}?offset=")


def listing(memory: Memory, cursor: str | None) -> types.ListResourcesResult:
    entries, following = live_page(memory, cursor)
    listed = [
        types.Resource(
            uri=_MEMORY + entry.id, name=entry.id, title=title(entry), description=origin(entry), mime_type=MARKDOWN
        )
        for entry in entries
    ]
    return types.ListResourcesResult(resources=listed if cursor else FIXED + listed, next_cursor=following)


def title(entry: Entry) -> str:
    text = " ".join(entry.text[: 4 * _TITLE_CHARS].split())
    return printable(text[:_TITLE_CHARS]) + "…" * (len(text) > _TITLE_CHARS)


def live_page(memory: Memory, cursor: str | None) -> tuple[list[Entry], str | None]:
    """Newest first. A cursor is a time, so that what is written or forgotten meanwhile shifts no later page."""
    until, ties, seen = _position(cursor) if cursor else (None, 0, 0)
    most = min(max(seen, _FIRST_PAGE), _LARGEST_PAGE)
    entries = memory.list(limit=most + 1, offset=ties, until=until)
    if len(entries) <= most:
        return entries, None
    last = entries[most - 1].created
    ties = ties * (last == until) + sum(entry.created == last for entry in entries[:most])
    return entries[:most], f"{last.isoformat()}/{ties}/{seen + most}"


def _position(cursor: str) -> tuple[datetime, int, int]:
    try:
        if match := _CURSOR.fullmatch(cursor):
            return datetime.fromisoformat(match[1]), int(match[2]), int(match[3])
    except ValueError:
        pass
    raise InvalidInputError("That is not a cursor of this server. List again without one.")
