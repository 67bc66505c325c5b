"""Follow the purges that others made: those that a sync pulls, and those that git puts into the working tree.

Anyone who can commit or push can write such an event. So it reaches only the team's memories, and copies of them.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from keepfs.errors import StorageError
from keepfs.memory.erasure import Erasure, batches, finish_all, one_at_a_time
from keepfs.memory.runtime import Runtime
from keepfs.model import names
from keepfs.model.record import Event
from keepfs.status.judge import Judge
from keepfs.store import formats
from keepfs.sync import protocol


def follow(runtime: Runtime, events: Mapping[str, tuple[Event, bytes]]) -> list[str]:
    """Carry out the purges that a pull has brought, whatever the policy says. Call it without the store's lock.

    `events` has the files that tell of the purges. Returns the memories' files that were erased.
    """
    with one_at_a_time(runtime.store):
        finish_all(runtime)
        purges = runtime.read(lambda judge: _rightful(judge, [event for event, _ in events.values()]), report=False)
        erasure = Erasure(runtime, purges, origin="sync")
        erasure.tombstones = {name: formats.render_event(event).decode() for name, (event, _) in events.items()}
        erasure.note()
        # The pull would write all these under one lock. What cannot be written is left for it to report.
        for batch in batches([name for name in events if protocol.travels(name)]):
            with runtime.writing(), suppress(StorageError):
                new = (name for name in batch if not os.path.lexists(runtime.store.path(name)))
                runtime.add({name: (events[name][1], events[name][0]) for name in new})
        erasure.carry_out()
        with runtime.main.lock:
            runtime.main.index.mark_followed([event for event, _ in events.values()])
    return erasure.erased


def catch_up(runtime: Runtime) -> bool:
    """Finish the purges that were interrupted, and follow those that the index has seen arrive.

    Returns False if a live process is at it, or if this one may not write to the store's private files.
    """
    store = runtime.store
    with ExitStack() as stack:
        try:
            stack.enter_context(one_at_a_time(store, wait=0))
        except StorageError:
            return False
        finish_all(runtime)
        arrived, purges = runtime.read(_arrived, depth="folders", report=False)
        if purges and store.is_locked_out():
            return False
        if purges:
            erasure = Erasure(runtime, purges, origin="git")
            erasure.tombstones = runtime.read(lambda judge: _files_of(judge, purges), depth=None)
            erasure.carry_out()
        with runtime.main.lock:
            runtime.main.index.mark_followed(arrived)
    return True


def _arrived(judge: Judge) -> tuple[Sequence[Event], list[Event]]:
    arrived = judge.catalog.arrivals()
    return arrived, _rightful(judge, arrived)


def _rightful(judge: Judge, purges: Sequence[Event]) -> list[Event]:
    """All but the purges that name a private, local or personal memory."""
    found = judge.catalog.records(judge.catalog.with_ids(event.memory for event in purges)).values()
    own = {record.id for record in found} - {record.id for record in found if not names.is_local(record.namespace)}
    return [event for event in purges if event.memory not in own]


def _files_of(judge: Judge, purges: Sequence[Event]) -> dict[str, str]:
    return {
        name: formats.render_event(event).decode()
        for event in purges
        for name, action in judge.catalog.event_files(event.memory)
        if action == event.action
    }
