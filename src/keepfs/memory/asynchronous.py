"""`AsyncMemory`: the methods of `Memory`, each run in a worker thread so that the event loop goes on."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Callable, Generator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Self, Unpack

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
from keepfs.memory.twins import Twin, threaded
from keepfs.model.filters import Filters
from keepfs.model.jobs import Job, checked_timeout
from keepfs.model.results import Entry

if TYPE_CHECKING:
    from keepfs.memory.remote.asynchronous import AsyncRemoteMemory
    from keepfs.memory.remote.client import RemoteMemory

P = ParamSpec("P")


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


class AsyncCore(Twin[Core]):
    read = threaded(Core.read)
    write = threaded(Core.write)


class AsyncSettings(Twin[Settings]):
    all = threaded(Settings.all)
    get = threaded(Settings.get)
    set = threaded(Settings.set)


class AsyncGraphs(Twin[Graphs]):
    all = threaded(Graphs.all)
    neighbours = threaded(Graphs.neighbours)


class AsyncReview(Twin[Review]):
    list = threaded(Review.list)
    approve = threaded(Review.approve)
    reject = threaded(Review.reject)
    resolve = threaded(Review.resolve)
    keep_both = threaded(Review.keep_both)
    settle_file = threaded(Review.settle_file)


class AsyncSessions(Twin[Sessions]):
    start = threaded(Sessions.start)
    list = threaded(Sessions.list)
    files = threaded(Sessions.files)
    read = threaded(Sessions.read)
    write = threaded(Sessions.write)
    append = threaded(Sessions.append)
    extract = threaded(Sessions.extract)
    complete = threaded(Sessions.complete)
    resume = threaded(Sessions.resume)
    undo = threaded(Sessions.undo)


class AsyncSnapshots(Twin[Snapshots]):
    create = threaded(Snapshots.create)
    list = threaded(Snapshots.list)
    diff = threaded(Snapshots.diff)
    restore = threaded(Snapshots.restore)
    delete = threaded(Snapshots.delete)


class AsyncNotes(Twin[Notes]):
    read = threaded(Notes.read)
    history = threaded(Notes.history)
    list = threaded(Notes.list)
    names = threaded(Notes.names)
    write = threaded(Notes.write)
    check = threaded(Notes.check)
    append = threaded(Notes.append)
    annotate = threaded(Notes.annotate)
    delete = threaded(Notes.delete)
    move = threaded(Notes.move)
    readers = threaded(Notes.readers)
    share = threaded(Notes.share)
    unseen = threaded(Notes.unseen)


class AsyncFolders(Twin[Folders]):
    list = threaded(Folders.list)
    exists = threaded(Folders.exists)
    make = threaded(Folders.make)
    check = threaded(Folders.check)
    outlines = threaded(Folders.outlines)
    move = threaded(Folders.move)
    remove = threaded(Folders.remove)


class AsyncMessages(Twin[Messages]):
    tell = threaded(Messages.tell)
    inbox = threaded(Messages.inbox)


class AsyncJobs(Twin[Jobs]):
    get = threaded(Jobs.get)
    list = threaded(Jobs.list)
    retry = threaded(Jobs.retry)

    async def wait(self, id: str, *, timeout: float = 60) -> Job:
        """The job once it has ended, or as it stands after `timeout` seconds."""
        # It holds no thread while it waits, or many waiters would keep every other call from running.
        deadline = time.monotonic() + checked_timeout(timeout)
        job = await asyncio.to_thread(self._sync.wait, id, timeout=0)
        while not job.has_ended and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
            job = await self.get(id)
        return job


class AsyncPolicy(Twin[Policy]):
    explain = threaded(Policy.explain)
    limits_reading = threaded(Policy.limits_reading)


class AsyncReceipts(Twin[Receipts]):
    list = threaded(Receipts.list)
    entries = threaded(Receipts.entries)
    usage = threaded(Receipts.usage)


class AsyncSync(Twin[Sync]):
    is_set_up = threaded(Sync.is_set_up)
    login = threaded(Sync.login)
    logout = threaded(Sync.logout)
    status = threaded(Sync.status)
    pull = threaded(Sync.pull)
    delete = threaded(Sync.delete)
    deleted = threaded(Sync.deleted)
    restore = threaded(Sync.restore)
    history = threaded(Sync.history)
    revert = threaded(Sync.revert)
    push = threaded(Sync.push)


class AsyncMemory(Twin[Memory]):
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
    remember = threaded(Memory.remember)
    add = threaded(Memory.add)
    update = threaded(Memory.update)
    share = threaded(Memory.share)
    unshare = threaded(Memory.unshare)
    recall = threaded(Memory.recall)
    context = threaded(Memory.context)
    show = threaded(Memory.show)
    list = threaded(Memory.list)
    page = threaded(Memory.page)
    forget = threaded(Memory.forget)
    undo = threaded(Memory.undo)
    restore = threaded(Memory.restore)
    chain = threaded(Memory.chain)
    activity = threaded(Memory.activity)
    check = threaded(Memory.check)
    code_changes = threaded(Memory.code_changes)
    verify = threaded(Memory.verify)
    ask_first = threaded(Memory.ask_first)
    asking_first = threaded(Memory.asking_first)
    warnings = threaded(Memory.warnings)
    consolidate = threaded(Memory.consolidate)
    purge = threaded(Memory.purge)
    import_ = threaded(Memory.import_)
    embed = threaded(Memory.embed)
    revision = threaded(Memory.revision)
    status = threaded(Memory.status)
    doctor = threaded(Memory.doctor)
    close = threaded(Memory.close)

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
