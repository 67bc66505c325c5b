"""Tell one subscriber when any process changes what it watches."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

import anyio
from mcp.server.subscriptions import ResourcesListChanged, ResourceUpdated, ServerEvent

from keepfs import InvalidInputError, Memory
from keepfs.agents.mcp import resources
from keepfs.recall.quoting import origin

LIST = ResourcesListChanged()
Topic = ResourceUpdated | ResourcesListChanged
"""What is watched goes by the event that says it changed."""

_MOST_TOPICS = 1000
_INTERVAL_SECONDS = 0.25
_REST_PER_WORK = 4  # so that a large and busy store leaves most of the time to tool calls


class Watch:
    def __init__(self, get_memory: Callable[[], Memory]) -> None:
        self._get_memory = get_memory
        self._seen: dict[Topic, int | None] = {}
        self._revision: int | None = None
        self._lock = anyio.Lock()
        self._has_topics = anyio.Event()
        self._listed_at: int | None = None
        """The revision that a client's list is of, while the list has no fingerprint yet."""

    async def add(self, topics: Iterable[Topic]) -> None:
        """Every change after this returns is reported."""
        async with self._lock:
            new = [topic for topic in dict.fromkeys(topics) if topic not in self._seen]
            if len(self._seen) + len(new) > _MOST_TOPICS:
                raise InvalidInputError(f"One client can watch {_MOST_TOPICS:,} resources. Watch keepfs://recent.")
            self._seen |= await anyio.to_thread.run_sync(lambda: {topic: self._fingerprint(topic) for topic in new})
            self._revision = None
            self._has_topics.set()

    async def add_list_soon(self) -> None:
        """For a client that waits for a first page: a longer list is read afterwards, in the background."""
        if LIST in self._seen:
            return
        if not await anyio.to_thread.run_sync(self._has_several_pages):
            await self.add([LIST])
            return
        async with self._lock:
            self._listed_at = await anyio.to_thread.run_sync(self._current_revision)
            self._seen.setdefault(LIST, None)
            self._revision = None
            self._has_topics.set()

    async def remove(self, topic: Topic) -> None:
        async with self._lock:
            self._seen.pop(topic, None)

    async def run(self, publish: Callable[[ServerEvent], Awaitable[None]]) -> None:
        """Until it is cancelled. With nothing to watch, it never looks at the store."""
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
        if self._seen.get(LIST, 0) is None and self._current_revision() == self._listed_at:
            self._seen[LIST] = now[LIST]
        changed = [topic for topic in now if now[topic] != self._seen[topic]]
        self._revision = revision
        self._seen |= now
        return changed

    def _has_several_pages(self) -> bool:
        with _whatever_fails():
            return bool(resources.live_page(self._get_memory(), None)[1])
        return False

    def _current_revision(self) -> int:
        with _whatever_fails():
            return self._get_memory().revision()
        return 0

    def _fingerprint(self, topic: Topic) -> int:
        """What cannot be read has one too, so that its coming or going is a change."""
        with _whatever_fails():
            memory = self._get_memory()
            return hash(resources.content(memory, topic.uri) if isinstance(topic, ResourceUpdated) else _listed(memory))
        return 0


def _whatever_fails() -> suppress:
    """A failure here would end the server. The client meets the same one when it reads, and is told then."""
    return suppress(Exception)


def _listed(memory: Memory) -> frozenset[tuple[str, str, str]]:
    """Page by page, which lets tool calls in between."""
    listed, cursor = set[tuple[str, str, str]](), None
    while True:
        entries, cursor = resources.live_page(memory, cursor)
        listed.update((entry.id, resources.title(entry), origin(entry)) for entry in entries)
        if not cursor:
            return frozenset(listed)
