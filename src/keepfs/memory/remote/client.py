"""`RemoteMemory`. Each method has the arguments, the result and the errors of its namesake on `Memory`."""

from __future__ import annotations

import builtins
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Self, Unpack

from keepfs.errors import RefusedError
from keepfs.memory.facade import Changes, Labels
from keepfs.memory.logs import logged
from keepfs.memory.remote.calls import Calls, Json
from keepfs.model import limits, users
from keepfs.model.filters import Filters, check_names
from keepfs.model.jobs import Job, checked_timeout
from keepfs.model.reports import Page, Purge, Queue, UserKey
from keepfs.model.results import Added, Briefing, Entry, Hit, Saved
from keepfs.model.times import When
from keepfs.model.users import NOT_GIVEN
from keepfs.model.value import Value

_LONGEST_WAIT = 2  # seconds in one request, so that a short `timeout` on the connection is no obstacle


class _Memories(Value):
    memories: tuple[Entry, ...]


class _Hits(Value):
    hits: tuple[Hit, ...]


class _QueuePage(Queue):
    next: str | None


class _Revoked(Value):
    revoked: tuple[str, ...]


class _Part:
    def __init__(self, calls: Calls, user: str | None) -> None:
        self._calls = calls
        self._handle: Json = {} if user is None else {"for_user": user}

    def _changed(self, route: str, arguments: Json, idempotency_key: str | None) -> builtins.list[Entry]:
        return [*self._calls.write(route, self._handle | arguments, _Memories, idempotency_key).memories]

    def _filtered(self, filters: Filters, **arguments: object) -> Json:
        check_names(filters)
        return {**self._handle, **filters, **arguments}


class RemoteReview(_Part):
    """Held memories and conflicts."""

    def list(self, **filters: Unpack[Filters]) -> Queue:
        """What waits, oldest first. It covers every user, unless `user` or `all_users=False` says otherwise."""
        pages = [self._calls.read("review", self._filtered(filters), _QueuePage)]
        while pages[-1].next:
            pages.append(self._calls.read("review", self._filtered(filters, cursor=pages[-1].next), _QueuePage))
        held = sorted((entry for page in pages for entry in page.held), key=lambda entry: entry.created)
        conflicts = tuple(sides for page in pages for sides in page.conflicts)
        return Queue(held=tuple(held), conflicts=conflicts, files=pages[0].files)

    def approve(self, *ids: str, idempotency_key: str | None = None) -> builtins.list[Entry]:
        """Let held memories into recall. It takes a member's own key."""
        return self._changed("review/approve", {"ids": ids}, idempotency_key)

    def reject(self, *ids: str, idempotency_key: str | None = None) -> builtins.list[Entry]:
        return self._changed("review/reject", {"ids": ids}, idempotency_key)

    def resolve(self, id: str, *, over: Sequence[str] = (), idempotency_key: str | None = None) -> Entry:
        return self._changed("review/resolve", {"id": id, "over": _listed(over)}, idempotency_key)[0]

    def keep_both(
        self, id: str, *, beside: Sequence[str] = (), idempotency_key: str | None = None
    ) -> builtins.list[Entry]:
        return self._changed("review/keep-both", {"id": id, "beside": _listed(beside)}, idempotency_key)


class RemoteJobs(_Part):
    """The jobs that extract facts from what `add` kept."""

    def get(self, id: str) -> Job:
        return self._calls.read("job", self._handle | {"id": id}, Job)

    def wait(self, id: str, *, timeout: float = 60) -> Job:
        """The job once it has ended, or as it stands after `timeout` seconds."""
        deadline = time.monotonic() + checked_timeout(timeout)
        while True:
            left = max(deadline - time.monotonic(), 0)
            job = self._calls.read("job", self._handle | {"id": id, "wait": min(left, _LONGEST_WAIT)}, Job)
            if job.has_ended or left <= _LONGEST_WAIT:
                return job

    def retry(self, id: str) -> Job:
        """Run a job now that has failed, or that waits after a failure."""
        return self._calls.read("job/retry", self._handle | {"id": id}, Job)


class RemoteKeys(_Part):
    """Keys for users' own devices and agents. It takes a key that is not itself bound to a user."""

    def create(self, user: str, *, read_only: bool = False, expires_in_seconds: float = 86400) -> UserKey:
        """Make a key that reaches only this user. It also ends when the key that made it does."""
        terms = {"user": self._reached(user), "read_only": read_only, "expires_in_seconds": expires_in_seconds}
        return self._calls.read("keys", terms, UserKey)  # a retry may leave a second key, whose secret nobody has

    def revoke(self, user: str, *, id: str = NOT_GIVEN) -> builtins.list[str]:
        """End all of a user's keys, or the one with this `id`. Returns the ids of those that were active."""
        return [*self._calls.read("keys/revoke", {"user": self._reached(user), "id": id}, _Revoked).revoked]

    def _reached(self, user: str) -> str:
        return _within_reach(self._handle, user)


class RemoteMemory(_Part):
    """A project on a server, from `Memory.connect`. Share it between threads freely.

    A call is sent again if the server cannot be reached or is busy, and a write is never stored twice by that. To make
    your own retries as safe, give a write an `idempotency_key`, such as the id of the message that caused it.
    """

    def __init__(self, calls: Calls, user: str | None = None) -> None:
        """Use `Memory.connect`."""
        super().__init__(calls, user)
        self.review = RemoteReview(calls, user)
        self.jobs = RemoteJobs(calls, user)
        self.keys = RemoteKeys(calls, user)

    def for_user(self, user: str) -> Self:
        """A handle through which no call can reach another user. It sends nothing, and needs no closing."""
        return type(self)(self._calls, _within_reach(self._handle, user))

    @property
    def user(self) -> str | None:
        """The user of a handle from `for_user`."""
        return self._handle.get("for_user")

    @logged
    def remember(
        self,
        text: str,
        *,
        kind: str | None = None,
        tags: Labels = (),
        namespace: str | None = None,
        user: str = NOT_GIVEN,
        importance: float | None = None,
        confidence: float | None = None,
        channel: str | None = None,
        source: str | None = None,
        entities: Labels = (),
        supersedes: Labels = (),
        valid_until: When | None = None,
        ref: str | None = None,
        thread: str | None = None,
        created: When | None = None,
        extra: Mapping[str, Any] | None = None,
        durable: bool = False,
        idempotency_key: str | None = None,
    ) -> Saved:
        fields = {
            "kind": kind, "tags": tags, "namespace": namespace, "importance": importance, "confidence": confidence,
            "channel": channel, "source": source, "entities": entities, "supersedes": supersedes,
            "valid_until": valid_until, "ref": ref, "thread": thread, "created": created, "extra": extra,
        }  # fmt: skip
        given = {name: value for name, value in fields.items() if value is not None and value != ()}
        arguments = {**self._handle, **given, "text": text, "user": user, "durable": durable}
        return self._calls.write("remember", arguments, Saved, idempotency_key)

    @logged
    def add(
        self,
        messages: object,
        *,
        user: str = NOT_GIVEN,
        thread: str | None = None,
        namespace: str | None = None,
        tags: Labels = (),
        channel: str | None = None,
        created: When | None = None,
        extra: Mapping[str, Any] | None = None,
        extract: bool = True,
        idempotency_key: str | None = None,
    ) -> Added:
        fields = {
            "messages": messages, "user": user, "thread": thread, "namespace": namespace, "tags": tags,
            "channel": channel, "created": created, "extra": extra, "extract": extract,
        }  # fmt: skip
        return self._calls.write("add", self._handle | fields, Added, idempotency_key)

    @logged
    def update(
        self, id: str, text: str | None = None, *, idempotency_key: str | None = None, **changes: Unpack[Changes]
    ) -> Saved:
        if unknown := changes.keys() - Changes.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        return self._calls.write("update", {**self._handle, **changes, "id": id, "text": text}, Saved, idempotency_key)

    @logged
    def recall(
        self,
        query: str,
        *,
        k: int | None = None,
        budget: int | None = None,
        mode: str | None = None,
        history: bool = False,
        all: bool = False,
        as_of: When | None = None,
        min_relevance: float = 0.0,
        explain: bool = False,
        **filters: Unpack[Filters],
    ) -> builtins.list[Hit]:
        arguments = self._filtered(
            filters, query=query, k=k, budget=budget, mode=mode, history=history, all=all, as_of=as_of,
            min_relevance=min_relevance, explain=explain,
        )  # fmt: skip
        return [*self._calls.read("recall", arguments, _Hits).hits]

    @logged
    def context(
        self,
        query: str | None = None,
        *,
        task_type: str = "general",
        budget: int | None = None,
        section: str | None = None,
        offset: int = 0,
        mode: str | None = None,
        **filters: Unpack[Filters],
    ) -> Briefing:
        arguments = self._filtered(
            filters, query=query, task_type=task_type, budget=budget, section=section, offset=offset, mode=mode
        )
        return self._calls.read("context", arguments, Briefing)

    def show(self, id: str) -> Entry:
        return self._calls.read("show", {**self._handle, "id": id}, Entry)

    def chain(self, id: str) -> builtins.list[Entry]:
        return [*self._calls.read("history", {**self._handle, "id": id}, _Memories).memories]

    def list(
        self, *, limit: int | None = None, offset: int = 0, all: bool = False, **filters: Unpack[Filters]
    ) -> builtins.list[Entry]:
        """Live memories, newest first. With `all_users` it reads them all to sort them, which `page` does not."""
        limits.check_count("offset", offset, 0)
        if limit is not None:
            limits.check_count("limit", limit, 1)
        end = None if limit is None else offset + limit
        if not filters.get("all_users"):
            return [*islice(self._every(min(end or limits.PAGE, limits.PAGE), all, filters), offset, end)]
        entries = sorted(self._every(limits.PAGE, all, filters), key=lambda entry: entry.id)
        entries.sort(key=lambda e: (e.created, e.position or 0), reverse=True)
        return entries[offset:end]

    def page(
        self,
        *,
        limit: int = limits.DEFAULT_PAGE,
        cursor: str | None = None,
        all: bool = False,
        **filters: Unpack[Filters],
    ) -> Page:
        """As `list`, a page at a time. With `all_users` it goes user by user, and any page may be short."""
        limits.check_count("limit", limit, 1, limits.PAGE)
        return self._calls.read("list", self._filtered(filters, limit=limit, cursor=cursor, all=all), Page)

    @logged
    def forget(self, *ids: str, idempotency_key: str | None = None, **filters: Unpack[Filters]) -> builtins.list[Entry]:
        return self._changed("forget", self._filtered(filters, **_if_any(ids)), idempotency_key)

    @logged
    def restore(self, *ids: str, idempotency_key: str | None = None) -> builtins.list[Entry]:
        return self._changed("restore", {"ids": ids}, idempotency_key)

    @logged
    def purge(
        self, *ids: str, user: str = NOT_GIVEN, dry_run: bool = False, idempotency_key: str | None = None
    ) -> Purge:
        arguments = {**self._handle, **_if_any(ids), "user": user, "dry_run": dry_run}
        return self._calls.write("purge", arguments, Purge, idempotency_key)

    def export(self, *, live: bool = False, **filters: Unpack[Filters]) -> Iterator[dict[str, Any]]:
        """Every memory with its history, as `import_` takes them: oldest first, and user by user."""
        return self._calls.lines("export", self._filtered(filters, live=live))

    def close(self) -> None:
        """Close the connections. The next call opens one again."""
        if not self.user:  # a handle only borrows them
            self._calls.server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        about = f", about {self.user!r}" if self.user else ""
        return f"<RemoteMemory at {self._calls.server.url!r}{about}>"

    def _every(self, page_size: int, all: bool, filters: Filters) -> Iterator[Entry]:
        page = self.page(limit=page_size, all=all, **filters)
        yield from page.memories
        while page.next:
            page = self.page(limit=page_size, cursor=page.next, all=all, **filters)
            yield from page.memories


def _within_reach(handle: Json, user: object) -> str:
    name = users.checked(user)
    if handle.get("for_user", name) != name:
        fix = "Use the Memory that it was made from"
        raise RefusedError(f"Refused: this handle is for one user, and cannot reach other users. {fix}.", "policy")
    return name


def _if_any(ids: Sequence[str]) -> Json:
    return {"ids": ids} if ids else {}


def _listed(ids: Sequence[str]) -> Sequence[str]:
    return [ids] if isinstance(ids, str) else ids
