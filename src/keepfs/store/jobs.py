"""A store's queue of jobs: a small file for each, which stays on this machine."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress

from keepfs.errors import NotFoundError, StorageError
from keepfs.model import limits
from keepfs.model.fields import identifier
from keepfs.model.jobs import KEPT, Job, job_fields, not_found, to_job
from keepfs.model.value import Value
from keepfs.store.routes import JOBS, OPEN_JOBS
from keepfs.store.store import Store
from keepfs.system import files
from keepfs.system.lock import locked

_ENDED = f"{JOBS}/ended"


class Queued(Value):
    job: Job
    agent: str
    """Who added the turns. The facts are theirs too, under the same policy."""
    lane: str


def save(store: Store, queued: Queued) -> None:
    """Call this with the store's lock held."""
    job = queued.job
    here, other = (_ENDED, OPEN_JOBS) if job.has_ended else (OPEN_JOBS, _ENDED)
    data = json.dumps(job_fields(job) | {"agent": queued.agent, "lane": queued.lane}).encode()
    name = f"{here}/{job.id}.json"
    with files.explained("write", store.shown(name)):
        files.replace_file(store.path_to_write(name), data)
    store.remove(f"{other}/{job.id}.json")


def load(store: Store, id: str) -> Queued:
    """A kill between the two steps of `save` leaves two files, and then the ended one holds."""
    for folder in (_ENDED, OPEN_JOBS, _ENDED):  # it may end between two looks
        if found := _read(store, f"{folder}/{identifier('id', id)}.json"):
            return found
    raise not_found(id)


def every(store: Store, *, ended: bool = False) -> list[Queued]:
    """Those that are open, or with `ended` all, oldest first. A damaged file is passed over, and `load` names it."""
    found = []
    for id in {os.path.basename(name).removesuffix(".json") for name in _names(store, JOBS if ended else OPEN_JOBS)}:
        with suppress(NotFoundError, StorageError):
            found.append(load(store, id))
    return sorted(found, key=lambda queued: queued.job.created)


def drop_old(store: Store) -> None:
    for name in list(_names(store, _ENDED)):
        with suppress(OSError):
            if os.path.getmtime(store.path(name)) < time.time() - KEPT.total_seconds():
                store.remove(name)


def working(store: Store) -> AbstractContextManager[None]:
    """The lock of the one worker. It ends with its process, so a job that is `running` without it was killed."""
    with files.explained("write to", store.shown(JOBS)):
        return locked(store.path_to_write(f"{JOBS}/worker.lock"), wait=0)


def _names(store: Store, folder: str) -> Iterator[str]:
    return (name for name in store.walk(folder) if name.endswith(".json"))


def _read(store: Store, name: str) -> Queued | None:
    if (data := store.read(name, limits.FILE_BYTES)) is None:
        return None
    try:
        fields = json.loads(data)
        return Queued(job=to_job(fields), agent=fields["agent"], lane=fields["lane"])
    except (ValueError, LookupError, TypeError):
        raise StorageError(f"{store.shown(name)} is damaged. Delete it: the turns themselves are safe.") from None
