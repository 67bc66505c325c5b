"""A job that extracts facts from turns, and how it moves from state to state. It holds ids, and no text."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from keepfs.errors import InvalidInputError, NotFoundError
from keepfs.model import limits, names
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import FORMAT
from keepfs.model.value import Value

KEPT = timedelta(days=7)
"""How long a job can be looked at once it has ended."""
_PAUSES = (1, 5, 30, 120, 600, 1800, 3600, 7200, 14400)  # in seconds, each before one more attempt
_TIMES = ("created", "updated", "due")


class Job(Value):
    """The extraction of facts from the turns of one `add`."""

    id: str
    state: Literal["waiting", "running", "done", "failed"] = "waiting"
    turns: tuple[str, ...]
    read: int = 0
    """How many of the turns the model is done with. A long conversation is read a part at a time."""
    facts: tuple[str, ...] = ()
    """The ids of the facts that it has stored, held ones included."""
    attempts: int = 0
    failures: int = 0
    """How many of the latest attempts failed in a row."""
    error: str | None = None
    created: datetime
    updated: datetime
    due: datetime | None = None
    """When it may next be run. None once it has ended."""

    @property
    def has_ended(self) -> bool:
        return self.state in ("done", "failed")


def new_job(turns: Sequence[str]) -> Job:
    now = datetime.now(UTC)
    return Job(id=names.derived_id(ascii(("job", *turns))), turns=tuple(turns), created=now, updated=now, due=now)


def lane_of(namespace: str) -> str:
    """Jobs in one lane run in order, so that each sees the facts of those before it. It gives no user's id away."""
    return names.user_key(namespace) or f"space-{names.derived_id(ascii(names.space_of(namespace)))}"


def started(job: Job) -> Job:
    return job.replace(state="running", attempts=job.attempts + 1, updated=datetime.now(UTC))


def advanced(job: Job, read: int, facts: Sequence[str]) -> Job:
    """The job once `read` more turns have given these facts."""
    job = job.replace(read=job.read + read, facts=(*job.facts, *facts), failures=0, error=None)
    return _waiting(job, 0) if job.read < len(job.turns) else _ended(job, "done")


def failed(job: Job, error: str, *, is_hopeless: bool) -> Job:
    """The job after an attempt that failed. What looks hopeless is tried only once more."""
    job = job.replace(failures=job.failures + 1, error=error)
    pauses = _PAUSES[: 1 if is_hopeless else None][job.failures - 1 :]
    return _waiting(job, pauses[0]) if pauses else _ended(job, "failed")


def retried(job: Job) -> Job:
    """The job, due at once if it has failed or waits after a failure."""
    return _waiting(job.replace(failures=0), 0) if job.state in ("waiting", "failed") else job


def _waiting(job: Job, seconds: float) -> Job:
    now = datetime.now(UTC)
    return job.replace(state="waiting", updated=now, due=now + timedelta(seconds=seconds))


def _ended(job: Job, state: str) -> Job:
    return job.replace(state=state, updated=datetime.now(UTC), due=None)


def checked_timeout(timeout: object) -> float:
    if not isinstance(timeout, (int, float)) or not timeout >= 0:
        raise InvalidInputError("timeout must be a number of seconds.").about("timeout")
    return timeout


def not_found(id: str) -> NotFoundError:
    return NotFoundError(f"There is no job {limits.echo(id)}. One that has ended is kept for {KEPT.days} days.")


def job_fields(job: Job) -> dict[str, Any]:
    return {VERSION_KEY: FORMAT, **job.as_dict()}


def to_job(fields: dict[str, Any]) -> Job:
    """The reverse of `job_fields`. Other keys are left alone."""
    check_version("The job", fields[VERSION_KEY])
    values = {name: fields[name] for name in Job._fields}
    values |= {name: tuple(fields[name]) for name in ("turns", "facts")}
    times: dict[str, Any] = {name: datetime.fromisoformat(fields[name]) for name in _TIMES if fields[name]}
    return Job(**values | times)
