"""The queue of jobs that extract facts from conversations. It is a table, so every server works on it.

A job's row is added in the transaction that commits its turns, and is advanced in the one that commits its facts. Each
claim counts an attempt, and only the latest attempt can commit. So a server that was killed or frozen costs one more
call to the model, and never a second set of facts.
"""

from __future__ import annotations

import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, delete, exists, select, update
from sqlalchemy.exc import SQLAlchemyError

from keepfs.errors import ProviderError
from keepfs.learning.facts import Excerpt, facts_in
from keepfs.memory.facts import after_failure
from keepfs.model import jobs, names
from keepfs.model.fields import identifier
from keepfs.model.jobs import Job
from keepfs.providers import Learner, load_learner
from keepfs.providers.contracts import HopelessError
from keepfs.server.services import Services
from keepfs.server.settings import Settings
from keepfs.server.storage.database import cause_of, insert_if_absent
from keepfs.server.teams.hosted import Hosting
from keepfs.server.teams.roster import Key, operator_key, project_of
from keepfs.server.teams.tables import fact_jobs, projects

_POLL_SECONDS = 1
_HEARTBEATS = 3  # how many a server may miss before its job goes to another
_log = logging.getLogger("keepfs.facts")

_earlier = fact_jobs.alias("earlier")
_IS_FIRST_IN_LANE = ~exists().where(
    _earlier.c.project == fact_jobs.c.project,
    _earlier.c.lane == fact_jobs.c.lane,
    _earlier.c.due.is_not(None),
    _earlier.c.created < fact_jobs.c.created,
)


class _TakenOverError(Exception):
    """Another server has claimed the job since."""


class Extraction:
    """Only the server's own settings choose the model, and no file of a project."""

    def __init__(self, services: Services, hosting: Hosting) -> None:
        self._database = services.database
        self._hosting = hosting
        self._model = _model_in(services.settings)
        self._heartbeat = services.settings.lease_seconds
        self._news = threading.Event()
        self.workers = services.settings.facts_workers if self._model else 0
        self.is_on = self._model is not None

    def enqueue(self, connection: Connection, key: Key, lane: str, job: Job) -> None:
        """Call this in the transaction that commits the job's turns, and `wake` after that."""
        whose = {"project": key.project.id, "lane": lane, "key_id": key.id, "agent": key.name}
        insert_if_absent(connection, fact_jobs, id=job.id, created=job.created.timestamp(), **whose, **_columns(job))

    def wake(self) -> None:
        self._news.set()

    def get(self, key: Key, id: str, *, user: str | None = None) -> Job:
        """Given a `user`, only a job of theirs is found."""
        with self._database.reading() as connection:
            return _job_in(_found(connection, _one(key, id, user), id))

    def retry(self, key: Key, id: str, *, user: str | None = None) -> Job:
        with self._database.writing() as connection:
            row = _found(connection, _one(key, id, user).with_for_update(), id)
            if (job := jobs.retried(_job_in(row))).state == "waiting":
                _save(connection, row, job)
        self.wake()
        return job

    def drop_old(self) -> None:
        old = fact_jobs.c.due.is_(None), fact_jobs.c.updated < time.time() - jobs.KEPT.total_seconds()
        with self._database.writing() as connection:
            connection.execute(delete(fact_jobs).where(*old))

    def work(self, stop: threading.Event) -> None:
        """Runs one job after another until `stop` is set."""
        while not stop.is_set():
            try:
                if claimed := self._claim():
                    self._attempt(*claimed)
                    continue
            except Exception as error:
                _log.error("The queue of jobs failed, and will be tried again: %s", cause_of(error))
            if self._news.wait(_POLL_SECONDS) and not stop.is_set():
                self._news.clear()

    def _claim(self) -> tuple[Any, Job] | None:
        due = select(fact_jobs).where(fact_jobs.c.due <= time.time(), _IS_FIRST_IN_LANE).order_by(fact_jobs.c.due)
        with self._database.reading() as connection:  # an idle server takes no write lock
            if not connection.execute(due.limit(1)).first():
                return None
        with self._database.writing() as connection:
            if not (row := connection.execute(due.limit(1).with_for_update(of=fact_jobs, skip_locked=True)).first()):
                return None
            job = jobs.started(_job_in(row))
            connection.execute(update(fact_jobs).where(*_this(row)).values(_columns(job) | {"due": self._lease_end()}))
        return row, job

    def _attempt(self, row: Any, job: Job) -> None:
        excerpt: Excerpt | None = None
        with suppress(_TakenOverError), self._holding(row, job):
            try:
                key, user = self._whose(row, job)
                if key is None:
                    self._end(row, jobs.advanced(job, len(job.turns) - job.read, ()))
                    return
                shown = excerpt = self._hosting.read(key, lambda memory: memory.extraction.excerpt(job), user=user)
                assert self._model
                found = facts_in(shown, self._model)
                self._hosting.run(
                    key,
                    lambda memory: memory.extraction.keep(job, shown, found),
                    user=user,
                    also=lambda connection, done: _save(connection, row, done),
                )
            except _TakenOverError:
                raise
            except Exception as error:
                job = after_failure(job, error, excerpt)
                _log.warning("Job %s is %s after an error. %s", job.id, job.state, job.error)
                if isinstance(error, ProviderError):  # its message has the operator's addresses
                    what = "gave no usable answer" if isinstance(error, HopelessError) else "did not answer"
                    job = job.replace(error=f"The server's model {what}. The server's log has the cause.")
                self._end(row, job)

    def _end(self, row: Any, job: Job) -> None:
        with self._database.writing() as connection:
            _save(connection, row, job)

    def _whose(self, row: Any, job: Job) -> tuple[Key | None, str | None]:
        """The key and the user to open the project with. There is no key if the project or all the turns are gone.

        The key stands for the one that added the turns, under the same policy, though that may have expired since.
        """
        with self._database.reading() as connection:
            project = connection.execute(select(projects).where(projects.c.id == row.project)).first()
        if not project:
            return None, None
        key = operator_key(project_of(project), row.agent).replace(id=row.key_id, access="read-write")
        if not row.lane.startswith(names.USER_KEY):
            return key, None
        user = next(filter(None, (self._hosting.owner(key, turn) for turn in job.turns[job.read :])), None)
        return key if user else None, user

    @contextmanager
    def _holding(self, row: Any, job: Job) -> Iterator[None]:
        """Keeps other servers off a job, for however long the model takes."""
        done = threading.Event()
        held = update(fact_jobs).where(*_this(row), fact_jobs.c.attempts == job.attempts, fact_jobs.c.is_running)

        def renew() -> None:
            while not done.wait(self._heartbeat):
                with suppress(SQLAlchemyError), self._database.writing() as connection:
                    connection.execute(held.values(due=self._lease_end()))

        threading.Thread(target=renew, name="keepfs-job", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _lease_end(self) -> float:
        return time.time() + _HEARTBEATS * self._heartbeat


def _model_in(settings: Settings) -> Learner | None:
    given = {name: getattr(settings, f"facts_{name}") for name in ("model", "base_url", "api_key_env", "timeout")}
    options = {name: value for name, value in given.items() if value is not None}
    if options and not settings.facts_provider:
        raise ProviderError(f"facts_{min(options)} is set, but facts_provider is not. Set it to openai or anthropic.")
    return load_learner(settings.facts_provider, options, table="facts") if settings.facts_provider else None


def _one(key: Key, id: str, user: str | None) -> Any:
    query = select(fact_jobs).where(fact_jobs.c.project == key.project.id, fact_jobs.c.id == identifier("id", id))
    return query if user is None else query.where(fact_jobs.c.lane == jobs.lane_of(names.user_namespace(user)))


def _found(connection: Connection, query: Any, id: str) -> Any:
    if not (row := connection.execute(query).first()):
        raise jobs.not_found(id)
    return row


def _this(row: Any) -> tuple[Any, Any]:
    return fact_jobs.c.project == row.project, fact_jobs.c.id == row.id


def _job_in(row: Any) -> Job:
    return jobs.to_job(json.loads(row.body))


def _columns(job: Job) -> dict[str, Any]:
    return {
        "body": json.dumps(jobs.job_fields(job)),
        "attempts": job.attempts,
        "is_running": job.state == "running",
        "due": job.due and job.due.timestamp(),
        "updated": job.updated.timestamp(),
    }


def _save(connection: Connection, row: Any, job: Job) -> None:
    """Also refuses a second outcome of one attempt, as when a commit went through but its reply was lost."""
    is_current = fact_jobs.c.attempts == job.attempts, fact_jobs.c.is_running == (job.attempts > row.attempts)
    if not connection.execute(update(fact_jobs).where(*_this(row), *is_current).values(_columns(job))).rowcount:
        raise _TakenOverError
