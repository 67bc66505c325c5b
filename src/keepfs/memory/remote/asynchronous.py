"""`AsyncRemoteMemory`: the methods of `RemoteMemory`, for an event loop.

A call spends its time waiting for the server, so these have threads of their own. The loop's default ones are few, and
others need them.
"""

from __future__ import annotations

import asyncio
import contextvars
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from keepfs.memory.remote.client import RemoteJobs, RemoteKeys, RemoteMemory, RemoteReview
from keepfs.model.filters import Filters

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")

_THREADS = ThreadPoolExecutor(64, "keepfs")


class _Twin(Generic[S]):
    def __init__(self, sync: S) -> None:
        self._sync = sync


async def _in_a_thread(job: Callable[[], R]) -> R:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, contextvars.copy_context().run, job)


def _threaded(method: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[_Twin[S], P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def call(twin: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await _in_a_thread(lambda: method(twin._sync, *args, **kwargs))

    return call


class AsyncRemoteReview(_Twin[RemoteReview]):
    list = _threaded(RemoteReview.list)
    approve = _threaded(RemoteReview.approve)
    reject = _threaded(RemoteReview.reject)
    resolve = _threaded(RemoteReview.resolve)
    keep_both = _threaded(RemoteReview.keep_both)


class AsyncRemoteJobs(_Twin[RemoteJobs]):
    get = _threaded(RemoteJobs.get)
    wait = _threaded(RemoteJobs.wait)
    retry = _threaded(RemoteJobs.retry)


class AsyncRemoteKeys(_Twin[RemoteKeys]):
    create = _threaded(RemoteKeys.create)
    revoke = _threaded(RemoteKeys.revoke)


class AsyncRemoteMemory(_Twin[RemoteMemory]):
    """The methods of `RemoteMemory`, awaited. It comes from `AsyncMemory.connect(...)`, with or without `await`."""

    def __init__(self, memory: RemoteMemory) -> None:
        super().__init__(memory)
        self.review = AsyncRemoteReview(memory.review)
        self.jobs = AsyncRemoteJobs(memory.jobs)
        self.keys = AsyncRemoteKeys(memory.keys)

    remember = _threaded(RemoteMemory.remember)
    add = _threaded(RemoteMemory.add)
    update = _threaded(RemoteMemory.update)
    recall = _threaded(RemoteMemory.recall)
    context = _threaded(RemoteMemory.context)
    show = _threaded(RemoteMemory.show)
    chain = _threaded(RemoteMemory.chain)
    list = _threaded(RemoteMemory.list)
    page = _threaded(RemoteMemory.page)
    forget = _threaded(RemoteMemory.forget)
    restore = _threaded(RemoteMemory.restore)
    purge = _threaded(RemoteMemory.purge)
    close = _threaded(RemoteMemory.close)

    def for_user(self, user: str) -> AsyncRemoteMemory:
        return AsyncRemoteMemory(self._sync.for_user(user))

    @property
    def user(self) -> str | None:
        return self._sync.user

    async def export(self, *, live: bool = False, **filters: Unpack[Filters]) -> AsyncIterator[dict[str, Any]]:
        """As `RemoteMemory.export`, for `async for`."""
        lines = self._sync.export(live=live, **filters)
        while page := await _in_a_thread(lambda: tuple(islice(lines, 500))):
            for line in page:
                yield line

    def __await__(self) -> Generator[Any, None, Self]:
        return asyncio.sleep(0, self).__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
