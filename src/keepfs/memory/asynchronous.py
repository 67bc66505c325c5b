"""`AsyncMemory`: the methods of `Memory`, each run in a worker thread so that the event loop goes on."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from itertools import islice
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from keepfs.memory.facade import Memory
from keepfs.memory.parts import Core, Settings
from keepfs.model.filters import Filters

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


class _Twin(Generic[S]):
    def __init__(self, sync: S) -> None:
        self._sync = sync


def _threaded(method: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[_Twin[S], P], Coroutine[Any, Any, R]]:
    """The same signature and docs, so that the two classes cannot drift apart."""

    @functools.wraps(method)
    async def call(twin: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(method, twin._sync, *args, **kwargs)

    return call


def _opener(opener: Callable[P, Memory]) -> staticmethod[P, AsyncMemory]:
    @functools.wraps(opener)
    def call(*args: P.args, **kwargs: P.kwargs) -> AsyncMemory:
        return AsyncMemory(opener(*args, **kwargs))

    return staticmethod(call)


class AsyncCore(_Twin[Core]):
    read = _threaded(Core.read)
    write = _threaded(Core.write)


class AsyncSettings(_Twin[Settings]):
    all = _threaded(Settings.all)
    get = _threaded(Settings.get)
    set = _threaded(Settings.set)


class AsyncMemory(_Twin[Memory]):
    """Opening reads one small file, so `AsyncMemory.open(...)` works with or without `await`."""

    def __init__(self, memory: Memory) -> None:
        super().__init__(memory)
        self.core = AsyncCore(memory.core)
        self.config = AsyncSettings(memory.config)

    init = _opener(Memory.init)
    open = _opener(Memory.open)
    remember = _threaded(Memory.remember)
    recall = _threaded(Memory.recall)
    context = _threaded(Memory.context)
    show = _threaded(Memory.show)
    list = _threaded(Memory.list)
    forget = _threaded(Memory.forget)
    restore = _threaded(Memory.restore)
    import_ = _threaded(Memory.import_)
    embed = _threaded(Memory.embed)
    status = _threaded(Memory.status)
    doctor = _threaded(Memory.doctor)
    close = _threaded(Memory.close)

    @property
    def root(self) -> Path:
        return self._sync.root

    @property
    def agent(self) -> str:
        return self._sync.agent

    async def export(self, *, live: bool = False, **filters: Unpack[Filters]) -> AsyncIterator[dict[str, Any]]:
        """As `Memory.export`, for `async for`."""
        lines = await asyncio.to_thread(self._sync.export, live=live, **filters)
        while page := await asyncio.to_thread(lambda: tuple(islice(lines, 500))):
            for line in page:
                yield line

    def __await__(self) -> Generator[Any, None, Self]:
        return asyncio.sleep(0, self).__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
