"""Pull and push. Either may be cut off at any point, since files are made durable before the state that lists them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import TYPE_CHECKING, Protocol, TypeVar

from keepfs.errors import ConflictError, RefusedError
from keepfs.model.record import Event
from keepfs.model.results import Problem
from keepfs.store.store import Store, shown
from keepfs.sync import protocol, state
from keepfs.sync.client import Client, News, back_off
from keepfs.sync.folder import Local
from keepfs.sync.protocol import Remote
from keepfs.sync.pull import Incoming
from keepfs.sync.repairs import Damage
from keepfs.sync.results import Change, Exchange, Project
from keepfs.sync.state import State
from keepfs.sync.writer import Write, Writer

if TYPE_CHECKING:
    from keepfs.sync.push import Item

T = TypeVar("T")

_PATIENCE_SECONDS = 120
_UNSETTLED = "It is one side of a conflict, which `keepfs review` settles."
_LEFT_TO_GIT = (
    "{:,} of the team's files are missing or older here, since another git branch or a stash has them. The team keeps "
    "them, and git will bring them back. `keepfs sync pull --restore` does so now."
)


class Host(Protocol):
    """What a sync needs of the layers above."""

    def writing(self) -> AbstractContextManager[None]:
        """Hold the store's lock."""

    def snapshot(self, only_adds: bool) -> str | None:
        """Take a snapshot before a pull writes, if one is called for. Returns its id."""

    def follow_purges(self, events: Mapping[str, tuple[Event, bytes]]) -> Sequence[str]:
        """Erase here the memories that these events purged. Returns the paths of the erased files."""

    def unsettled(self, copies: Sequence[str]) -> Sequence[str]:
        """Those of these conflict copies that still wait for a decision."""

    def check_sound(self) -> None:
        """Raise if the settings or the policy are broken, since they would stop everyone who pulls them."""


class Engine:
    """Runs one pull, push or preview."""

    def __init__(self, store: Store, client: Client, host: Host) -> None:
        self._store = store
        self._client = client
        self._host = host
        self._project: Project
        self._writer: Writer
        self._force = self._restore = False
        self._cursor = ""
        self._snapshot: str | None = None
        self._incoming: list[Change] = []
        self._outgoing: list[Change] = []
        self._conflicts: list[Problem] = []
        self._skipped: dict[str, Problem] = {}

    def pull(self, *, restore: bool = False) -> Exchange:
        self._restore = restore
        with self._turn() as agreed:
            _retried(lambda: self._pull(agreed))
        return self._exchange(applied=True)

    def push(self, *, force: bool) -> Exchange:
        self._force = force
        with self._turn() as agreed:
            while _retried(lambda: self._push(agreed)):
                pass
        return self._exchange(applied=True)

    def preview(self, *, force: bool, strict: bool) -> Exchange:
        """Report what a pull and a push would do, and change nothing. With `strict`, raise what the push would."""
        from keepfs.sync.push import Outgoing

        self._force = force
        with state.opened(self._store) as agreed:
            pull = _retried(lambda: self._fetch(agreed, to_push=strict, to_write=False)[1])
            pull.decide()
            push = Outgoing(self._store, agreed, pull, is_applied=False, force=force)
            self._cursor = agreed.fact("cursor")
        if strict:
            self._host.check_sound()
            push.check()
        self._note(pull)
        self._outgoing += [item.change for item in push.items]
        self._skip(push.skipped)
        if not strict:
            self._skip(push.secrets())
        copies = self._host.unsettled([copy for copy in push.copies if copy not in pull.writes])
        self._conflicts += [Problem(path=shown(copy), message=_UNSETTLED) for copy in copies]
        return self._exchange(applied=False)

    @contextmanager
    def _turn(self) -> Iterator[State]:
        with (
            state.lock(self._store),
            state.opened(self._store, create=True) as agreed,
            closing(Writer(self._store)) as self._writer,
        ):
            yield agreed

    def _draft_early(self, page: Sequence[Remote], contents: Mapping[str, bytes]) -> None:
        with suppress(OSError):  # `Writer.write` drafts the file again, and explains any error
            for _, path, hash, _, modified, _ in page:
                if path and hash and hash in contents and protocol.travels(path):
                    self._writer.draft(path, Local(contents[hash], modified))

    def _fetch(self, agreed: State, *, to_push: bool, to_write: bool = True) -> tuple[News, Incoming]:
        """Fetch the changes and their contents. A first pull drafts its files while later pages arrive."""
        cursor = agreed.fact("cursor")
        if to_write and not cursor:
            news = self._client.news(cursor, self._draft_early)
            self._writer.start_flushing()
        else:
            news = self._client.news(cursor)
        self._project = project = news.project
        if to_push and project.read_only:
            raise RefusedError("Refused: this key is read-only. Ask an admin for one that may write.", "policy")
        agreed.check_belongs_to(project.name)
        if agreed.fact("project") != project.id and not news.is_everything:  # the project was deleted and made again
            news = self._client.news("")
        if to_write and news.damaged:
            news = self._repair(agreed, news)
        pull = Incoming(self._store, agreed, news, force=self._force, restore=self._restore)
        pull.fetch(self._client)
        return news, pull

    def _repair(self, agreed: State, news: News) -> News:
        """Send again what is damaged on the server and whole here. Returns the news as they are then."""
        uploads, paths = Damage(self._store, agreed, news.damaged).repairs()
        if not uploads:
            return news
        self._client.upload(uploads, as_repair=True)
        news = self._client.news("" if news.is_everything else agreed.fact("cursor"))
        self._outgoing += [
            Change(change="repaired", path=shown(paths[key])) for key in paths if key not in news.damaged
        ]
        return news

    def _pull(self, agreed: State, *, to_push: bool = False) -> Incoming:
        news, pull = self._fetch(agreed, to_push=to_push)
        if pull.has_work:
            erased = self._host.follow_purges(pull.new_purges) if pull.new_purges else ()
            self._incoming += [Change(change="purged", path="") for _ in erased]
            with self._host.writing():
                pull.decide()
                changed = [path for path, write in pull.writes.items() if not _only_adds(path, write)]
                # Nothing undoes a purge, so if no more is lost than that, a snapshot would only keep writers waiting.
                is_needless = pull.new_purges and all(map(protocol.is_trail, changed))
                if pull.writes and not is_needless and not self._snapshot:
                    self._snapshot = self._host.snapshot(not changed)
                pull.leave_out(self._writer.write(pull.writes))
        cursor = news.cursor
        if not pull.is_whole:  # do not advance, so that what could not be brought is listed again next time
            cursor = "" if news.is_everything else agreed.fact("cursor")
        facts = {"cursor": cursor, "project": news.project.id, "name": news.project.name}
        if pull.rows or pull.dropped or agreed.sent() or any(agreed.fact(name) != facts[name] for name in facts):
            agreed.save(pull.rows.values(), facts=facts, dropped=pull.dropped)
        self._tidy(agreed, pull)
        self._cursor = news.cursor
        self._note(pull)
        return pull

    def _tidy(self, agreed: State, pull: Incoming) -> None:
        survey = pull.survey
        agreed.restamp({key: stamp for key, stamp in survey.stamps.items() if key not in pull.rows})
        agreed.intend({key: "" for key in survey.undeleted if key not in pull.rows})
        if survey.lapses or survey.checkout.ignores_any():
            survey.checkout.ignore(survey.unedited)

    def _push(self, agreed: State) -> bool:
        """Pull, then push. Returns whether there is more to push, which must wait for another pull."""
        from keepfs.sync.push import Outgoing

        pull = self._pull(agreed, to_push=True)
        self._host.check_sound()
        with self._host.writing():  # so that no purge or move is seen half done
            push = Outgoing(self._store, agreed, pull, is_applied=True, force=self._force)
        push.check()
        agreed.restamp(push.stamps)
        self._skip(push.skipped)
        for start in range(0, len(push.items), protocol.BATCH_FILES):
            if start and push.is_before_a_purge():
                return True
            end = start + protocol.BATCH_FILES
            if not self._commit(agreed, push.items[start:end], is_level=pull.is_whole):
                return end < len(push.items)
        return False

    def _commit(self, agreed: State, items: Sequence[Item], *, is_level: bool) -> bool:
        """Upload and commit one batch. Returns False if someone else has pushed meanwhile.

        `is_level` says that every change before the cursor was applied here, so that the new cursor may be saved.
        """
        uploads = {item.hash: item.upload for item in items if item.hash}
        missing = self._client.missing([*uploads])
        self._client.upload(upload for hash, upload in uploads.items() if hash in missing)
        rows = [item.agreed for item in items]
        agreed.save(sent=rows)
        is_purge = any(item.is_of_a_purge for item in items)
        purged = [item.key for item in items if not item.path]
        cursor = self._client.commit(self._cursor, [item.remote for item in items], purge=is_purge, purged=purged)
        agreed.save(rows, facts={"cursor": cursor} if cursor and is_level else None)
        self._cursor = cursor or self._cursor
        self._outgoing += [item.change for item in items]
        return bool(cursor)

    def _note(self, pull: Incoming) -> None:
        self._incoming += [Change(change=pull.kinds[path], path=shown(path)) for path in pull.writes]
        self._conflicts += pull.conflicts
        if left := [path for path in pull.survey.left_to_git if path not in pull.writes]:
            self._skip([Problem(path=shown(""), message=_LEFT_TO_GIT.format(len(left)))])
        self._skip(pull.damage.problems())
        self._skip([*pull.refused, *(Problem(path=shown(path), message=why) for path, why in pull.blocked.items())])

    def _skip(self, problems: Sequence[Problem]) -> None:
        self._skipped |= {problem.path: problem for problem in problems}

    def _exchange(self, *, applied: bool) -> Exchange:
        return Exchange(
            project=self._project,
            applied=applied,
            cursor=self._cursor,
            incoming=tuple(self._incoming),
            outgoing=tuple(self._outgoing),
            conflicts=tuple(self._conflicts),
            skipped=tuple(self._skipped.values()),
            snapshot=self._snapshot,
        )


def _only_adds(path: str, write: Write) -> bool:
    """Whether a write loses nothing: it is a new file, or more lines of an audit trail, as most pulls bring."""
    return write.was is None or bool(write.file and protocol.is_trail(path) and write.file.data.startswith(write.was))


def _retried(step: Callable[[], T]) -> T:
    """Run a step. If it loses a race with another replica, back off and run it again."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    attempt = 0
    while True:
        try:
            return step()
        except ConflictError:
            if time.monotonic() > deadline:
                raise
        attempt = min(attempt + 1, 10)
        back_off(attempt)
