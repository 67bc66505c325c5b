"""Subscriptions in both protocol eras: a `listen` stream since 2026-07-28, and `subscribe` before."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio
from mcp import types
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated, ServerEvent
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from keepfs import InvalidInputError, Memory
from keepfs.agents.mcp import resources
from keepfs.agents.mcp.watching import LIST, Topic, Watch

if TYPE_CHECKING:
    from mcp.server.context import ServerRequestContext
    from mcp.server.session import ServerSession

    Request = ServerRequestContext["LegacySubscriber"]


async def listen(
    get_memory: Callable[[], Memory], request: Request, params: types.SubscriptionsListenRequestParams
) -> types.SubscriptionsListenResult:
    """Each stream watches for itself, and so hears only of what its own caller may read."""
    wanted = params.notifications
    topics: list[Topic] = [ResourceUpdated(uri) for uri in wanted.resource_subscriptions or ()]
    watch, bus = Watch(get_memory), InMemorySubscriptionBus()
    await watch.add(topics + [LIST] * bool(wanted.resources_list_changed))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch.run, bus.publish)
        result = await ListenHandler(bus)(request, params)
        tasks.cancel_scope.cancel()
    return result


class LegacySubscriber:
    """The client of one connection. It cannot ask for list changes, so it gets them once it has listed."""

    def __init__(self, get_memory: Callable[[], Memory]) -> None:
        self._watch = Watch(get_memory)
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
        resources.parse(uri)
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
    """There all callers share one lifespan, and would share one subscriber."""
    return request.request is not None
