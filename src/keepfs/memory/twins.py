"""Make the async twin of an object whose methods block."""

from __future__ import annotations

import asyncio
import contextvars
import functools
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


class Twin(Generic[S]):
    _threads: ClassVar[Executor | None] = None  # None stands for the event loop's own

    def __init__(self, sync: S) -> None:
        self._sync = sync

    async def _in_a_thread(self, job: Callable[[], R]) -> R:
        return await asyncio.get_running_loop().run_in_executor(self._threads, contextvars.copy_context().run, job)


def threaded(method: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[Twin[S], P], Coroutine[Any, Any, R]]:
    """An async method with the signature and docs of a blocking one, so that the two cannot drift apart."""

    @functools.wraps(method)
    async def call(twin: Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await twin._in_a_thread(lambda: method(twin._sync, *args, **kwargs))

    return call
