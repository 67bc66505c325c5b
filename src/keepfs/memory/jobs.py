"""`memory.jobs`, and the thread that runs them in a program that has a store's folder. A server has its own queue."""

from __future__ import annotations

import builtins
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack

from keepfs.errors import KeepfsError, StorageError
from keepfs.learning.facts import facts_in
from keepfs.memory import facts
from keepfs.memory.runtime import Part, Runtime
from keepfs.model import jobs
from keepfs.model.jobs import Job
from keepfs.providers import load_learner
from keepfs.store import jobs as queue
from keepfs.store.config import FACTS
from keepfs.store.jobs import Queued

_POLL_SECONDS = 0.02
_BUSY_SECONDS = 0.5  # while another process is the worker
_LONGEST_SLEEP = 30
_TIDY_SECONDS = 3600
_log = logging.getLogger("keepfs")


class Jobs(Part):
    """The jobs that extract facts from what `add` kept."""

    _serves_one_user = True

    def get(self, id: str) -> Job:
        return self._own(id).job

    def list(self) -> builtins.list[Job]:
        """The jobs that are open, or ended in the last week, oldest first."""
        runtime = self._runtime
        return [queued.job for queued in queue.every(runtime.store, ended=True) if self._may_see(queued)]

    def wait(self, id: str, *, timeout: float = 60) -> Job:
        """The job once it has ended, or as it stands after `timeout` seconds."""
        deadline = time.monotonic() + jobs.checked_timeout(timeout)
        if not (job := self.get(id)).has_ended:
            wake(self._unchecked)
        while not job.has_ended and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            job = self.get(id)
        return job

    def retry(self, id: str) -> Job:
        """Run a job now that has failed, or that waits after a failure."""
        runtime = self._runtime
        with runtime.writing():
            queued = self._own(id)
            queue.save(runtime.store, queued.replace(job=(job := jobs.retried(queued.job))))
        wake(runtime)
        return job

    def _own(self, id: str) -> Queued:
        if not self._may_see(queued := queue.load(self._unchecked.store, id)):
            raise jobs.not_found(id)
        return queued

    def _may_see(self, queued: Queued) -> bool:
        user = self._unchecked.user
        return not user or queued.lane == jobs.lane_of(user)


def enqueue(runtime: Runtime, namespace: str, turns: Sequence[str]) -> str:
    """Note a job while `writing`, and before its turns are stored, so that no kill leaves them without it."""
    job = jobs.new_job(turns)
    queue.save(runtime.store, Queued(job=job, agent=runtime.agent, lane=jobs.lane_of(namespace)))
    return job.id


_workers: dict[str, _Worker] = {}
_workers_lock = threading.Lock()
_next_tidy: dict[str, float] = {}


def wake(runtime: Runtime) -> None:
    """See that this process has a thread for the store's open jobs, if a model is configured."""
    if not runtime.config.provider(FACTS)[0]:
        return
    with _workers_lock:
        worker = _workers.get(runtime.store.root)
        if worker and worker.is_alive():
            worker.news.set()
        else:
            worker = _workers[runtime.store.root] = _Worker(runtime.whole or runtime)
            worker.start()


class _Worker(threading.Thread):
    """Runs jobs until none is open. It does not keep a program from ending: the next one to open the store goes on."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(name="keepfs-facts", daemon=True)
        self._runtime, self._store = runtime, runtime.store
        self.news = threading.Event()

    def run(self) -> None:
        while True:
            self.news.clear()
            try:
                pause = self._round()
            except (KeepfsError, OSError) as error:
                _log.warning("Facts are not extracted until the next add. %s", error)
                pause = None
            with _workers_lock:
                if pause is None and not self.news.is_set():
                    del _workers[self._store.root]
                    return
            self.news.wait(min(pause or 0, _LONGEST_SLEEP))

    def _round(self) -> float | None:
        """Run each job that is due. Returns the seconds until the next is, or None if there is no more to do."""
        self._runtime.config.reload()
        if not (self._runtime.config.provider(FACTS)[0] and queue.every(self._store)):
            return None
        with ExitStack() as lock:
            try:
                lock.enter_context(queue.working(self._store))
            except StorageError:
                return _BUSY_SECONDS
            held_up: dict[str, float] = {}
            for queued in queue.every(self._store):
                if queued.lane not in held_up and (due := self._run_while_due(queued).due):
                    held_up[queued.lane] = due.timestamp()
            if _next_tidy.get(self._store.root, 0) < time.time():
                _next_tidy[self._store.root] = time.time() + _TIDY_SECONDS
                queue.drop_old(self._store)
            return max(min(held_up.values(), default=0) - time.time(), 0)

    def _run_while_due(self, queued: Queued) -> Job:
        runtime, job = self._runtime.for_agent(queued.agent), queued.job

        def save(job: Job) -> Job:
            with runtime.writing():
                queue.save(self._store, queued.replace(job=job))
            return job

        if job.has_ended:  # a kill left its open file
            return save(job)
        while job.due and job.due.timestamp() <= time.time():
            job, excerpt = save(jobs.started(job)), None
            try:
                runtime.reload()
                facts.take_back_leftovers(runtime, job)
                excerpt = facts.excerpt_for(runtime, job)
                provider, options = runtime.config.provider(FACTS)
                found = facts_in(excerpt, load_learner(str(provider), options, table=FACTS))
                runtime.reload()
                job = facts.keep(runtime, job, excerpt, found)
            except Exception as error:
                job = facts.after_failure(job, error, excerpt)
                _log.warning("Job %s is %s after an error. %s", job.id, job.state, job.error)
            save(job)
        return job
