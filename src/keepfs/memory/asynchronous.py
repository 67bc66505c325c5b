"""`AsyncMemory`: the methods of `Memory`, each run in a worker thread so that the event loop goes on."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from keepfs.memory.facade import Memory
from keepfs.memory.folders import Folders
from keepfs.memory.graph import Graphs
from keepfs.memory.jobs import Jobs
from keepfs.memory.messages import Messages
from keepfs.memory.notes import Notes
from keepfs.memory.receipts import Receipts
from keepfs.memory.review import Review
from keepfs.memory.sessions import Sessions
from keepfs.memory.settings import Core, Policy, Settings
from keepfs.memory.snapshots import Snapshots
from keepfs.memory.sync import Sync
from keepfs.model.filters import Filters
from keepfs.model.jobs import Job, checked_timeout
from keepfs.model.results import Entry

if TYPE_CHECKING:
    from keepfs.memory.remote.asynchronous import AsyncRemoteMemory
    from keepfs.memory.remote.client import RemoteMemory

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


class _Twin(Generic[S]):
    def __init__(self, sync: S) -> None:
        self._sync = sync


def _threaded(method: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[_Twin[S], P], Coroutine[Any, Any, R]]:
    """An async method with the signature and docs of a method of `Memory`, so that the two cannot drift apart."""

    @functools.wraps(method)
    async def call(twin: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(method, twin._sync, *args, **kwargs)

    return call


def _opener(opener: Callable[P, Memory]) -> staticmethod[P, AsyncMemory]:
    @functools.wraps(opener)
    def call(*args: P.args, **kwargs: P.kwargs) -> AsyncMemory:
        return AsyncMemory(opener(*args, **kwargs))

    return staticmethod(call)


def _connector(connect: Callable[P, RemoteMemory]) -> staticmethod[P, AsyncRemoteMemory]:
    @functools.wraps(connect)
    def call(*args: P.args, **kwargs: P.kwargs) -> AsyncRemoteMemory:
        from keepfs.memory.remote.asynchronous import AsyncRemoteMemory

        return AsyncRemoteMemory(connect(*args, **kwargs))

    return staticmethod(call)


class AsyncCore(_Twin[Core]):
    read = _threaded(Core.read)
    write = _threaded(Core.write)


class AsyncSettings(_Twin[Settings]):
    all = _threaded(Settings.all)
    get = _threaded(Settings.get)
    set = _threaded(Settings.set)


class AsyncGraphs(_Twin[Graphs]):
    all = _threaded(Graphs.all)
    neighbours = _threaded(Graphs.neighbours)


class AsyncReview(_Twin[Review]):
    list = _threaded(Review.list)
    approve = _threaded(Review.approve)
    reject = _threaded(Review.reject)
    resolve = _threaded(Review.resolve)
    keep_both = _threaded(Review.keep_both)
    settle_file = _threaded(Review.settle_file)


class AsyncSessions(_Twin[Sessions]):
    start = _threaded(Sessions.start)
    list = _threaded(Sessions.list)
    files = _threaded(Sessions.files)
    read = _threaded(Sessions.read)
    write = _threaded(Sessions.write)
    append = _threaded(Sessions.append)
    extract = _threaded(Sessions.extract)
    complete = _threaded(Sessions.complete)
    resume = _threaded(Sessions.resume)
    undo = _threaded(Sessions.undo)


class AsyncSnapshots(_Twin[Snapshots]):
    create = _threaded(Snapshots.create)
    list = _threaded(Snapshots.list)
    diff = _threaded(Snapshots.diff)
    restore = _threaded(Snapshots.restore)
    delete = _threaded(Snapshots.delete)


class AsyncNotes(_Twin[Notes]):
    read = _threaded(Notes.read)
    history = _threaded(Notes.history)
    list = _threaded(Notes.list)
    names = _threaded(Notes.names)
    write = _threaded(Notes.write)
    check = _threaded(Notes.check)
    append = _threaded(Notes.append)
    annotate = _threaded(Notes.annotate)
    delete = _threaded(Notes.delete)
    move = _threaded(Notes.move)
    readers = _threaded(Notes.readers)
    share = _threaded(Notes.share)
    unseen = _threaded(Notes.unseen)


class AsyncFolders(_Twin[Folders]):
    list = _threaded(Folders.list)
    exists = _threaded(Folders.exists)
    make = _threaded(Folders.make)
    check = _threaded(Folders.check)
    outlines = _threaded(Folders.outlines)
    move = _threaded(Folders.move)
    remove = _threaded(Folders.remove)


class AsyncMessages(_Twin[Messages]):
    tell = _threaded(Messages.tell)
    inbox = _threaded(Messages.inbox)


class AsyncJobs(_Twin[Jobs]):
    get = _threaded(Jobs.get)
    list = _threaded(Jobs.list)
    retry = _threaded(Jobs.retry)

    async def wait(self, id: str, *, timeout: float = 60) -> Job:
        """The job once it has ended, or as it stands after `timeout` seconds."""
        # It holds no thread while it waits, or many waiters would keep every other call from running.
        deadline = time.monotonic() + checked_timeout(timeout)
        job = await asyncio.to_thread(self._sync.wait, id, timeout=0)
        while not job.has_ended and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
            job = await self.get(id)
        return job


class AsyncPolicy(_Twin[Policy]):
    explain = _threaded(Policy.explain)
    limits_reading = _threaded(Policy.limits_reading)


class AsyncReceipts(_Twin[Receipts]):
    list = _threaded(Receipts.list)
    entries = _threaded(Receipts.entries)
    usage = _threaded(Receipts.usage)


class AsyncSync(_Twin[Sync]):
    is_set_up = _threaded(Sync.is_set_up)
    login = _threaded(Sync.login)
    logout = _threaded(Sync.logout)
    status = _threaded(Sync.status)
    pull = _threaded(Sync.pull)
    delete = _threaded(Sync.delete)
    deleted = _threaded(Sync.deleted)
    restore = _threaded(Sync.restore)
    history = _threaded(Sync.history)
    revert = _threaded(Sync.revert)
    push = _threaded(Sync.push)


class AsyncMemory(_Twin[Memory]):
    """Opening reads one small file, so `AsyncMemory.open(...)` works with or without `await`."""

    def __init__(self, memory: Memory) -> None:
        super().__init__(memory)
        self.core = AsyncCore(memory.core)
        self.config = AsyncSettings(memory.config)
        self.graph = AsyncGraphs(memory.graph)
        self.review = AsyncReview(memory.review)
        self.sessions = AsyncSessions(memory.sessions)
        self.snapshots = AsyncSnapshots(memory.snapshots)
        self.notes = AsyncNotes(memory.notes)
        self.folders = AsyncFolders(memory.folders)
        self.messages = AsyncMessages(memory.messages)
        self.jobs = AsyncJobs(memory.jobs)
        self.policy = AsyncPolicy(memory.policy)
        self.receipts = AsyncReceipts(memory.receipts)
        self.sync = AsyncSync(memory.sync)

    init = _opener(Memory.init)
    open = _opener(Memory.open)
    connect = _connector(Memory.connect)
    remember = _threaded(Memory.remember)
    add = _threaded(Memory.add)
    update = _threaded(Memory.update)
    share = _threaded(Memory.share)
    unshare = _threaded(Memory.unshare)
    recall = _threaded(Memory.recall)
    context = _threaded(Memory.context)
    show = _threaded(Memory.show)
    list = _threaded(Memory.list)
    page = _threaded(Memory.page)
    forget = _threaded(Memory.forget)
    undo = _threaded(Memory.undo)
    restore = _threaded(Memory.restore)
    chain = _threaded(Memory.chain)
    activity = _threaded(Memory.activity)
    check = _threaded(Memory.check)
    code_changes = _threaded(Memory.code_changes)
    verify = _threaded(Memory.verify)
    ask_first = _threaded(Memory.ask_first)
    asking_first = _threaded(Memory.asking_first)
    warnings = _threaded(Memory.warnings)
    consolidate = _threaded(Memory.consolidate)
    purge = _threaded(Memory.purge)
    import_ = _threaded(Memory.import_)
    embed = _threaded(Memory.embed)
    revision = _threaded(Memory.revision)
    status = _threaded(Memory.status)
    doctor = _threaded(Memory.doctor)
    close = _threaded(Memory.close)

    def for_user(self, user: str) -> AsyncMemory:
        """As `Memory.for_user`. It reads no file, so it works with or without `await`."""
        return AsyncMemory(self._sync.for_user(user))

    @property
    def user(self) -> str | None:
        return self._sync.user

    @property
    def root(self) -> Path:
        return self._sync.root

    @property
    def code_root(self) -> Path:
        return self._sync.code_root

    @property
    def has_store(self) -> bool:
        return self._sync.has_store

    @property
    def agent(self) -> str:
        return self._sync.agent

    async def export(self, *, live: bool = False, **filters: Unpack[Filters]) -> AsyncIterator[dict[str, Any]]:
        """As `Memory.export`, for `async for`."""
        lines = await asyncio.to_thread(self._sync.export, live=live, **filters)
        while page := await asyncio.to_thread(lambda: tuple(islice(lines, 500))):
            for line in page:
                yield line

    async def watch(self, *, interval: float = 0.25, **filters: Unpack[Filters]) -> AsyncIterator[Entry]:
        """As `Memory.watch`, for `async for`."""
        watcher = await asyncio.to_thread(self._sync._watcher, interval, filters)
        while True:
            for entry in await asyncio.to_thread(watcher.news):
                yield entry
            await asyncio.sleep(interval)

    def __await__(self) -> Generator[Any, None, Self]:
        return asyncio.sleep(0, self).__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
