"""What one key does through the memory API, with no HTTP in it.

Each method takes the arguments of its namesake on `Memory`, and `for_user`, and returns plain JSON. All that it adds is
the choice of whose memories to open, the idempotency key, and paging over users. The rules are `Memory`'s: a key that
is bound to a user only ever gets a handle for that user. Every method blocks.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from sqlalchemy import Connection

from keepfs import Memory
from keepfs.errors import KeepfsError, NotFoundError, RefusedError
from keepfs.model import limits, names, users
from keepfs.model.cursors import from_cursor, to_cursor
from keepfs.model.jobs import Job
from keepfs.model.record import NOT_MEMORIES
from keepfs.model.reports import Purge, UserKey
from keepfs.model.results import Entry
from keepfs.model.users import NOT_GIVEN
from keepfs.model.value import plain
from keepfs.server.api.replays import AnsweredMeanwhileError, Replay, filled_in
from keepfs.server.teams.roster import Key
from keepfs.server.teams.services import Teams

T = TypeVar("T")
Json = dict[str, Any]

USERS_A_PAGE = 100
"""The most users that one page of a list or a review looks at."""
KEY_SECONDS = 86400
_OUT_OF_REACH = (
    "a purged user's id, which stays in the record of the purge and in their keys",
    "what other memories say of the same thing in other words",
    "each store that has pulled the project, until it pulls again",
    "exports, and the server's backups",
)


class Service:
    def __init__(self, teams: Teams, key: Key) -> None:
        self.key = key
        self.met_damage = False
        """Whether an answer may lack memories, since files are damaged on the server."""
        self._teams = teams
        self._hosting = teams.hosting
        self._metrics = teams.services.metrics

    def remember(self, text: str, *, idempotency_key: str | None = None, **fields: Any) -> Json:
        old = fields.get("supersedes") or ()

        def job(memory: Memory) -> object:
            # A preference that names no place is a coding agent's own, but an application's is for everyone.
            is_placed = memory.user or old or fields.get("namespace") or "user" in fields
            return memory.remember(text, **_own(fields if is_placed else {**fields, "namespace": names.SHARED}))

        ids = [old] if isinstance(old, str) else old
        return self.write(["remember", text, fields], job, fields, ids, idempotency_key)

    def add(self, messages: object, *, idempotency_key: str | None = None, **fields: Any) -> Json:
        extraction = self._teams.extraction
        queued: tuple[str, Job] | None = None

        def job(memory: Memory) -> object:
            nonlocal queued
            added = memory.add(messages, **_own(fields))
            queued = memory.extraction.job_for(added) if extraction.is_on and fields.get("extract", True) else None
            return added.replace(job=queued[1].id) if queued else added

        def enqueue(connection: Connection) -> None:
            if queued:
                extraction.enqueue(connection, self.key, *queued)

        answer = self.write(["add", messages, fields], job, fields, (), idempotency_key, also=enqueue)
        if queued:
            extraction.wake()
        return answer

    def job(self, id: str, **handle: Any) -> Json:
        return self._teams.extraction.get(self.key, id, user=self._whose(handle, ())).as_dict()

    def retry_job(self, id: str, **handle: Any) -> Json:
        self._check_may_write()
        return self._teams.extraction.retry(self.key, id, user=self._whose(handle, ())).as_dict()

    def update(self, id: str, text: str | None = None, *, idempotency_key: str | None = None, **changes: Any) -> Json:
        def job(memory: Memory) -> object:
            return memory.update(id, text, **_own(changes))

        return self.write(["update", id, text, changes], job, _only_handle(changes), [id], idempotency_key)

    def recall(self, query: str, **options: Any) -> Json:
        hits = self.read(lambda memory: memory.recall(query, **_own(options)), options)
        self._metrics.hits.observe(len(hits))
        return {"hits": plain(hits)}

    def context(self, query: str | None = None, **options: Any) -> Json:
        return self.read(lambda memory: memory.context(query, commands=False, **_own(options)), options).as_dict()

    def show(self, id: str, **handle: Any) -> Json:
        return self.read(lambda memory: memory.show(id), handle, [id]).as_dict()

    def history(self, id: str, **handle: Any) -> Json:
        return {"memories": plain(self.read(lambda memory: memory.chain(id), handle, [id]))}

    def list(self, *, limit: int = limits.DEFAULT_PAGE, cursor: str | None = None, **options: Any) -> Json:
        """A page, newest first. With `all_users` it goes user by user, and a page that is not the last may be short."""
        if not self._spans_users(options, by_default=False):
            page = self.read(lambda memory: memory.page(limit=limit, cursor=cursor, **_own(options)), options)
            return page.as_dict()
        after, inner = from_cursor(cursor, (str, type(None)), (str, type(None))) if cursor else (None, None)
        found: builtins.list[Entry] = []
        for visited, (place, user) in enumerate(self._parts(after), 1):
            asked = _of_part({**options, "limit": limit - len(found), "cursor": inner})
            page = self._read(partial(Memory.page, **asked), user=user)
            found += page.memories
            after, inner = (after, page.next) if page.next else (place, None)
            if len(found) >= limit or visited >= USERS_A_PAGE:
                return {"memories": plain(found), "next": to_cursor(after, inner)}
        return {"memories": plain(found), "next": None}

    def forget(self, *ids: str, idempotency_key: str | None = None, **filters: Any) -> Json:
        def job(memory: Memory) -> object:
            return {"memories": memory.forget(*ids, **_own(filters))}

        return self.write(["forget", ids, filters], job, filters, ids, idempotency_key)

    def restore(self, *ids: str, idempotency_key: str | None = None, **handle: Any) -> Json:
        return self.write(
            ["restore", ids, handle], lambda m: {"memories": m.restore(*ids)}, handle, ids, idempotency_key
        )

    def purge(self, *ids: str, idempotency_key: str | None = None, **options: Any) -> Json:
        def job(memory: Memory) -> Purge:
            return _as_the_server_sees(memory.purge(*ids, **_own(options)))

        answer = self.write(["purge", ids, options], job, options, ids, idempotency_key)
        if not options.get("dry_run"):
            by = {"project": self.key.project.name, "key_id": self.key.id}
            self._teams.services.audit.record("api.purge", **by, memories=len(answer["ids"]))
        return answer

    def export(self, **options: Any) -> Iterator[Json]:
        """Reads the first lines before it returns, so that a wrong argument is raised by the call."""
        if not self._spans_users(options, by_default=True):
            return iter(self.read(lambda memory: [*memory.export(**_own(options))], options))

        def of_part(user: str | None) -> builtins.list[Json]:
            lines = self._read(lambda memory: [*memory.export(**_of_part(options))], user=user)
            return [line for line in lines if line.get("kind") not in NOT_MEMORIES]

        parts = (of_part(user) for _, user in self._parts(None))
        return chain(next(parts), chain.from_iterable(parts))

    def review(self, *, cursor: str | None = None, **filters: Any) -> Json:
        if not self._spans_users(filters, by_default=True):
            return self.read(lambda memory: memory.review.list(**_own(filters)), filters).as_dict() | {"next": None}
        (after,) = from_cursor(cursor, str) if cursor else (None,)
        parts = [*islice(self._parts(after), USERS_A_PAGE)]
        queues = [
            self._read(lambda memory: memory.review.list(**_of_part(filters)), user=user).as_dict() for _, user in parts
        ]
        merged = {name: [each for queue in queues for each in queue[name]] for name in ("held", "conflicts", "files")}
        return merged | {"next": to_cursor(parts[-1][0]) if len(parts) == USERS_A_PAGE else None}

    def approve(self, *ids: str, idempotency_key: str | None = None, **handle: Any) -> Json:
        if not self.key.is_persons:
            raise RefusedError(
                "Refused: only a person may approve a held memory. They use the server's page, or a key of their own "
                "from `keepfs key create --api --member NAME`.",
                "policy",
            )

        def job(memory: Memory) -> object:
            return {"memories": memory.review.approve(*ids)}

        return self.write(["approve", ids, handle], job, handle, ids, idempotency_key, as_person=True)

    def reject(self, *ids: str, idempotency_key: str | None = None, **handle: Any) -> Json:
        def job(memory: Memory) -> object:
            return {"memories": memory.review.reject(*ids)}

        return self.write(["reject", ids, handle], job, handle, ids, idempotency_key)

    def resolve(self, id: str, *, over: Sequence[str] = (), idempotency_key: str | None = None, **handle: Any) -> Json:
        def job(memory: Memory) -> object:
            return {"memories": [memory.review.resolve(id, over=over)]}

        return self.write(["resolve", id, over, handle], job, handle, [id, *over], idempotency_key)

    def keep_both(
        self, id: str, *, beside: Sequence[str] = (), idempotency_key: str | None = None, **handle: Any
    ) -> Json:
        def job(memory: Memory) -> object:
            return {"memories": memory.review.keep_both(id, beside=beside)}

        return self.write(["keep_both", id, beside, handle], job, handle, [id, *beside], idempotency_key)

    def create_key(self, user: str, *, read_only: bool = False, expires_in_seconds: float = KEY_SECONDS) -> Json:
        self._check_is_applications()
        key, secret = self._teams.keyring.mint(self.key, user, read_only=read_only, seconds=expires_in_seconds)
        return {name: value for name, value in {**key.as_dict(), "key": secret}.items() if name in UserKey._fields}

    def revoke_keys(self, user: str, *, id: str | None = None) -> Json:
        self._check_is_applications()
        self._check_may_write()
        return {"revoked": self._teams.keyring.revoke_of_user(self.key.project, user, id)}

    def read(self, job: Callable[[Memory], T], arguments: Mapping[str, Any], ids: Sequence[str] = ()) -> T:
        """Runs a job that only reads. `arguments` and `ids` are the call's, and say whose memories it needs."""
        return self._read(job, user=self._whose(arguments, ids))

    def write(
        self,
        request: Sequence[object],
        job: Callable[[Memory], object],
        arguments: Mapping[str, Any],
        ids: Sequence[str] = (),
        idempotency_key: str | None = None,
        *,
        as_person: bool = False,
        also: Callable[[Connection], object] | None = None,
    ) -> Json:
        """Runs a job as one commit, and returns its result as JSON. It may be run twice, and is stored once.

        `request` is the operation's name and then all that was asked, as JSON: a replay must have the same. `also`
        is called in the commit's transaction.
        """
        self._check_may_write()
        user, operation = self._whose(arguments, ids), str(request[0])
        run = partial(self._hosting.run, self.key, self._noting(job), user=user, as_person=as_person, ids=ids)
        if idempotency_key is None:
            return self._counted(operation, run(also=(lambda connection, _: also(connection)) if also else None))
        replay = Replay(self._teams.services.database, self.key, idempotency_key, request)
        if not (first := replay.first()):

            def record(connection: Connection, done: object) -> None:
                replay.record(connection, user, done)
                if also:
                    also(connection)

            try:
                return self._counted(operation, run(also=record))
            except (AnsweredMeanwhileError, KeepfsError):
                # A twin that was sent at the same time may have won, and left this one nothing to change.
                if not (first := replay.first()):
                    raise
        self._metrics.writes.labels(operation, "replayed").inc()
        user, outline = first
        answer: Json = self._read(lambda memory: filled_in(outline, partial(_find, memory)), user=user)
        return answer

    def _read(self, job: Callable[[Memory], T], *, user: str | None) -> T:
        return self._hosting.read(self.key, self._noting(job), user=user)

    def _noting(self, job: Callable[[Memory], T]) -> Callable[[Memory], T]:
        def run(memory: Memory) -> T:
            self.met_damage |= bool(memory.notice)
            return job(memory)

        return run

    def _counted(self, operation: str, result: object) -> Json:
        answer: Json = plain(result)
        self._metrics.writes.labels(operation, answer.get("outcome", "done")).inc()
        return answer

    def _whose(self, arguments: Mapping[str, Any], ids: Sequence[str]) -> str | None:
        """The one user whose memories a call is about, or None if it is about nobody's or several people's."""
        handle = users.given(arguments.get("for_user", NOT_GIVEN))
        if self.key.user and handle is not None and users.checked(handle) != self.key.user:
            raise RefusedError("Refused: this key is bound to another user. Leave `for_user` out.", "policy")
        if user := self.key.user or handle:
            return user
        if arguments.get("all_users"):
            return None
        if namespace := arguments.get("namespace"):
            spaces = [namespace] if isinstance(namespace, str) else namespace
            if not all(names.is_within(each, names.USERS) for each in spaces):
                return None
            if "user" not in arguments:
                return _the_one(map(users.user_in, spaces))
        return users.given(arguments.get("user", NOT_GIVEN)) or _the_one(
            self._hosting.owner(self.key, id) for id in ids
        )

    def _spans_users(self, arguments: Mapping[str, Any], *, by_default: bool) -> bool:
        is_narrowed = self.key.user or arguments.keys() & {"for_user", "user"} or arguments.get("namespace")
        return bool(arguments.get("all_users", by_default) and not is_narrowed)

    def _parts(self, after: str | None) -> Iterator[tuple[str, str | None]]:
        """What is nobody's, and then each user, with the place from which the walk goes on after each."""
        if after is None:
            yield "", None
        while page := self._hosting.users(self.key, after=after or "", limit=USERS_A_PAGE):
            yield from (each for each in page if each[1] != names.DEFAULT_USER)  # who is read with what is nobody's
            after = page[-1][0]

    def _check_may_write(self) -> None:
        if self.key.read_only:
            raise RefusedError("Refused: this key is read-only. Ask an admin for one that may write.", "policy")

    def _check_is_applications(self) -> None:
        if self.key.user:
            raise RefusedError("Refused: a key that is bound to a user cannot make or revoke keys.", "policy")


def _own(arguments: Mapping[str, Any]) -> Json:
    """The arguments that are `Memory`'s own."""
    return {name: value for name, value in arguments.items() if name != "for_user"}


def _only_handle(arguments: Mapping[str, Any]) -> Json:
    return {name: value for name, value in arguments.items() if name == "for_user"}


def _of_part(arguments: Mapping[str, Any]) -> Json:
    return {**arguments, "all_users": False}


def _the_one(candidates: Iterable[str | None]) -> str | None:
    distinct = set(candidates)
    return distinct.pop() if len(distinct) == 1 else None


def _find(memory: Memory, id: str) -> Entry | None:
    with suppress(NotFoundError):
        return memory.show(id)
    return None


def _as_the_server_sees(purge: Purge) -> Purge:
    """A purge's report without the names of the erased files, which have their first words, or advice about git."""
    return purge.replace(changed=(), out_of_reach=purge.out_of_reach and _OUT_OF_REACH)
