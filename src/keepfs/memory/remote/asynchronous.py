"""`AsyncRemoteMemory`: the methods of `RemoteMemory`, for an event loop.

A call spends its time waiting for the server, so these have threads of their own. The loop's default ones are few, and
others need them.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, Self, TypeVar, Unpack

from keepfs.memory.remote.client import RemoteJobs, RemoteKeys, RemoteMemory, RemoteReview
from keepfs.memory.twins import Twin, threaded
from keepfs.model.filters import Filters

S = TypeVar("S")


class _Remote(Twin[S]):
    _threads = ThreadPoolExecutor(64, "keepfs")


class AsyncRemoteReview(_Remote[RemoteReview]):
    list = threaded(RemoteReview.list)
    approve = threaded(RemoteReview.approve)
    reject = threaded(RemoteReview.reject)
    resolve = threaded(RemoteReview.resolve)
    keep_both = threaded(RemoteReview.keep_both)


class AsyncRemoteJobs(_Remote[RemoteJobs]):
    get = threaded(RemoteJobs.get)
    wait = threaded(RemoteJobs.wait)
    retry = threaded(RemoteJobs.retry)


class AsyncRemoteKeys(_Remote[RemoteKeys]):
    create = threaded(RemoteKeys.create)
    revoke = threaded(RemoteKeys.revoke)


class AsyncRemoteMemory(_Remote[RemoteMemory]):
    """The methods of `RemoteMemory`, awaited. It comes from `AsyncMemory.connect(...)`, with or without `await`."""

    def __init__(self, memory: RemoteMemory) -> None:
        super().__init__(memory)
        self.review = AsyncRemoteReview(memory.review)
        self.jobs = AsyncRemoteJobs(memory.jobs)
        self.keys = AsyncRemoteKeys(memory.keys)

    remember = threaded(RemoteMemory.remember)
    add = threaded(RemoteMemory.add)
    update = threaded(RemoteMemory.update)
    recall = threaded(RemoteMemory.recall)
    context = threaded(RemoteMemory.context)
    show = threaded(RemoteMemory.show)
    chain = threaded(RemoteMemory.chain)
    list = threaded(RemoteMemory.list)
    page = threaded(RemoteMemory.page)
    forget = threaded(RemoteMemory.forget)
    restore = threaded(RemoteMemory.restore)
    purge = threaded(RemoteMemory.purge)
    close = threaded(RemoteMemory.close)

    def for_user(self, user: str) -> AsyncRemoteMemory:
        return AsyncRemoteMemory(self._sync.for_user(user))

    @property
    def user(self) -> str | None:
        return self._sync.user

    async def export(self, *, live: bool = False, **filters: Unpack[Filters]) -> AsyncIterator[dict[str, Any]]:
        """As `RemoteMemory.export`, for `async for`."""
        lines = self._sync.export(live=live, **filters)
        while page := await self._in_a_thread(lambda: tuple(islice(lines, 500))):
            for line in page:
                yield line

    def __await__(self) -> Generator[Any, None, Self]:
        return asyncio.sleep(0, self).__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
