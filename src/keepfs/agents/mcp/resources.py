"""The server's resources (the core, recent memories, the graph and each memory), and subscriptions to them.

Since the protocol of 2026-07-28 a client subscribes with a `listen` stream. Older clients use `subscribe`.
"""

from __future__ import annotations

import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING

import anyio
from mcp import types
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
)
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from keepfs import Entry, InvalidInputError, Memory, NotFoundError
from keepfs.agents.mcp.replies import HEADING, page, previews, whole
from keepfs.text.quotes import origin, printable, quoted

if TYPE_CHECKING:
    from mcp.server.context import ServerRequestContext
    from mcp.server.session import ServerSession

    Request = ServerRequestContext["LegacySubscriber"]

MARKDOWN = "text/markdown"
_MEMORY = "keepfs://memory/"
_URI = re.compile(r"(keepfs://(?:core|recent|graph|memory/[\w.-]{1,64}))/?(?:\?offset=(\d{1,9}))?", re.ASCII)
_CURSOR = re.compile(r"([^/]{20,40})/(\d{1,8})/(\d{1,8})", re.ASCII)
_RECENT = 20
_RECENT_BYTES = 800
_TITLE_CHARS = 80
_ALL_OF_THE_CORE = 1_000_000  # a budget in tokens that no core.md exceeds
# Pages grow: the first is quick, and the TypeScript client gives up after 64 of them.
_FIRST_PAGE = 100
_LARGEST_PAGE = 1000

_LIST = ResourcesListChanged()
Topic = ResourceUpdated | ResourcesListChanged
"""Something to watch, identified by the event that announces its change."""

_MOST_TOPICS = 1000
_INTERVAL_SECONDS = 0.25
_REST_PER_WORK = 4  # sleep this many times as long as a check took, to leave most of the time to tool calls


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
    """The last three ids, and a count of the rest."""
    more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
    return f"[{', '.join(ids[-3:])}{more}]"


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


def _parse(uri: str) -> tuple[str, int]:
    """The resource's URI without its query, and the offset of the page."""
    if not (match := _URI.fullmatch(uri)):
        known = ", ".join(resource.uri for resource in FIXED)
        raise NotFoundError(f"There is no such resource. Use {known} or {_MEMORY}ID, with ?offset=N for a later page.")
    return match[1], int(match[2] or 0)


def _content(memory: Memory, uri: str) -> str:
    """The whole text of a resource, before it is cut into pages."""
    uri, _ = _parse(uri)
    if uri.startswith(_MEMORY):
        return whole(memory, uri.removeprefix(_MEMORY))
    return _FIXED[uri.removeprefix("keepfs://")][0](memory)


def read(memory: Memory, uri: str) -> str:
    """The page of a resource that the URI asks for."""
    base, offset = _parse(uri)
    return page(_content(memory, base), offset, f"{base}?offset=")


def listing(memory: Memory, cursor: str | None) -> types.ListResourcesResult:
    """One page of `resources/list`. The first page starts with the fixed resources."""
    entries, following = _live_page(memory, cursor)
    listed = [
        types.Resource(
            uri=_MEMORY + entry.id, name=entry.id, title=_title(entry), description=origin(entry), mime_type=MARKDOWN
        )
        for entry in entries
    ]
    return types.ListResourcesResult(resources=listed if cursor else FIXED + listed, next_cursor=following)


def _title(entry: Entry) -> str:
    text = " ".join(entry.text[: 4 * _TITLE_CHARS].split())
    return printable(text if len(text) <= _TITLE_CHARS else f"{text[:_TITLE_CHARS]}…")


def _live_page(memory: Memory, cursor: str | None) -> tuple[list[Entry], str | None]:
    """A page of live memories, newest first, and the cursor for the next page if there is one.

    A cursor holds a time, so that memories written or forgotten meanwhile do not shift later pages. It also holds how
    many memories with exactly that time were listed, and how many in all.
    """
    until, ties, seen = _position(cursor) if cursor else (None, 0, 0)
    most = min(max(seen, _FIRST_PAGE), _LARGEST_PAGE)
    entries = memory.list(limit=most + 1, offset=ties, until=until)
    if len(entries) <= most:
        return entries, None
    last = entries[most - 1].created
    if last != until:
        ties = 0
    ties += sum(entry.created == last for entry in entries[:most])
    return entries[:most], f"{last.isoformat()}/{ties}/{seen + most}"


def _position(cursor: str) -> tuple[datetime, int, int]:
    try:
        if match := _CURSOR.fullmatch(cursor):
            return datetime.fromisoformat(match[1]), int(match[2]), int(match[3])
    except ValueError:
        pass
    raise InvalidInputError("That is not a cursor of this server. List again without one.")


class _Watch:
    """Tells one subscriber when any process changes a topic. It polls the store and compares fingerprints."""

    def __init__(self, get_memory: Callable[[], Memory]) -> None:
        self._get_memory = get_memory
        self._seen: dict[Topic, int | None] = {}
        """The last fingerprint of each topic."""
        self._revision: int | None = None
        self._lock = anyio.Lock()
        self._has_topics = anyio.Event()
        self._listed_at: int | None = None
        """The store's revision when the client listed. It stands in for the list's fingerprint until that is known."""

    async def add(self, topics: Iterable[Topic]) -> None:
        """Watch these topics. Every change after this returns is reported."""
        async with self._lock:
            new = [topic for topic in dict.fromkeys(topics) if topic not in self._seen]
            if len(self._seen) + len(new) > _MOST_TOPICS:
                raise InvalidInputError(f"One client can watch {_MOST_TOPICS:,} resources. Watch keepfs://recent.")
            self._seen |= await anyio.to_thread.run_sync(lambda: {topic: self._fingerprint(topic) for topic in new})
            self._revision = None
            self._has_topics.set()

    async def add_list_soon(self) -> None:
        """Watch the list of resources without keeping the client waiting: a long list is read in the background."""
        if _LIST in self._seen:
            return
        if not await anyio.to_thread.run_sync(self._has_several_pages):
            await self.add([_LIST])
            return
        async with self._lock:
            self._listed_at = await anyio.to_thread.run_sync(self._current_revision)
            self._seen.setdefault(_LIST, None)
            self._revision = None
            self._has_topics.set()

    async def remove(self, topic: Topic) -> None:
        async with self._lock:
            self._seen.pop(topic, None)

    async def run(self, publish: Callable[[ServerEvent], Awaitable[None]]) -> None:
        """Publish changes until cancelled. While there is nothing to watch, the store is not read."""
        while True:
            if not self._seen:
                self._has_topics = anyio.Event()
                await self._has_topics.wait()
            started = time.monotonic()
            async with self._lock:
                for topic in await anyio.to_thread.run_sync(self._changed):
                    await publish(topic)
            await anyio.sleep(max(_INTERVAL_SECONDS, _REST_PER_WORK * (time.monotonic() - started)))

    def _changed(self) -> list[Topic]:
        if (revision := self._current_revision()) == self._revision:
            return []
        now = {topic: self._fingerprint(topic) for topic in self._seen}
        lacks_fingerprint = _LIST in self._seen and self._seen[_LIST] is None
        if lacks_fingerprint and self._current_revision() == self._listed_at:
            self._seen[_LIST] = now[_LIST]
        changed = [topic for topic in now if now[topic] != self._seen[topic]]
        self._revision = revision
        self._seen |= now
        return changed

    def _has_several_pages(self) -> bool:
        with _ignoring_errors():
            return bool(_live_page(self._get_memory(), None)[1])
        return False

    def _current_revision(self) -> int:
        with _ignoring_errors():
            return self._get_memory().revision()
        return 0

    def _fingerprint(self, topic: Topic) -> int:
        """A hash of the topic's content. It is 0 if that cannot be read, so appearing or vanishing is a change too."""
        with _ignoring_errors():
            memory = self._get_memory()
            return hash(_content(memory, topic.uri) if isinstance(topic, ResourceUpdated) else _listed(memory))
        return 0


def _ignoring_errors() -> suppress:
    """An error in the watcher would end the server. The client gets the same error when it reads the resource."""
    return suppress(Exception)


def _listed(memory: Memory) -> frozenset[tuple[str, str, str]]:
    """All that the list of resources shows. It is read page by page, so that tool calls can run in between."""
    listed: set[tuple[str, str, str]] = set()
    cursor = None
    while True:
        entries, cursor = _live_page(memory, cursor)
        listed.update((entry.id, _title(entry), origin(entry)) for entry in entries)
        if not cursor:
            return frozenset(listed)


async def listen(
    get_memory: Callable[[], Memory], request: Request, params: types.SubscriptionsListenRequestParams
) -> types.SubscriptionsListenResult:
    """Serve one `listen` stream. Each has its own watch, so it hears only of what its own caller may read."""
    wanted = params.notifications
    topics: list[Topic] = [ResourceUpdated(uri) for uri in wanted.resource_subscriptions or ()]
    if wanted.resources_list_changed:
        topics.append(_LIST)
    watch = _Watch(get_memory)
    bus = InMemorySubscriptionBus()
    await watch.add(topics)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch.run, bus.publish)
        result = await ListenHandler(bus)(request, params)
        tasks.cancel_scope.cancel()
    return result


class LegacySubscriber:
    """The subscriptions of one older client. It cannot ask for list changes, so it gets them once it has listed."""

    def __init__(self, get_memory: Callable[[], Memory]) -> None:
        self._watch = _Watch(get_memory)
        self._session: ServerSession | None = None

    @asynccontextmanager
    async def served(self) -> AsyncIterator[LegacySubscriber]:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch.run, self._send)
            yield self
            tasks.cancel_scope.cancel()

    async def follow_list(self, request: Request) -> None:
        if request.protocol_version not in MODERN_PROTOCOL_VERSIONS and not _is_http(request):
            self._session = request.session
            await self._watch.add_list_soon()

    async def subscribe(self, request: Request, uri: str) -> None:
        if _is_http(request):
            raise InvalidInputError("Over HTTP, subscribe with subscriptions/listen, of the protocol 2026-07-28.")
        _parse(uri)
        self._session = request.session
        await self._watch.add([ResourceUpdated(uri)])

    async def unsubscribe(self, uri: str) -> None:
        await self._watch.remove(ResourceUpdated(uri))

    async def _send(self, event: ServerEvent) -> None:
        if self._session and isinstance(event, ResourceUpdated):
            await self._session.send_resource_updated(event.uri)
        elif self._session:
            await self._session.send_resource_list_changed()


def _is_http(request: Request) -> bool:
    """Whether the request came over HTTP, where all callers share one lifespan and would share one subscriber."""
    return request.request is not None
