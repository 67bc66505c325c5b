"""Embed the memories that no caller had time for: in the resident process between calls, or in a process of its own."""

from __future__ import annotations

import os
import sys
from contextlib import closing, suppress

from keepfs.errors import KeepfsError
from keepfs.index import database, vectors
from keepfs.memory.runtime import Runtime
from keepfs.model.patience import works_ahead
from keepfs.model.times import system_clock
from keepfs.status.judge import Judge
from keepfs.store.store import Store
from keepfs.system.lock import is_locked, locked

_SLICE_SECONDS = 1.0  # a purge cannot clean the index while it is being read
_NICENESS = 10


def embed_some(runtime: Runtime, seconds: float) -> bool:
    """Embed for about this long. Returns whether there is more to do."""
    index = runtime.slow.index

    def embed(judge: Judge) -> tuple[bool, object]:
        return runtime.models.work_ahead(judge, runtime.scope, seconds), index.purges()

    def texts_after_a_purge(judge: Judge) -> list[int] | None:
        catalog = judge.catalog
        return None if index.purges() == purges else list(catalog.fingerprints(catalog.every_doc()).values())

    has_more, purges = runtime.read(embed, depth=None, lane=runtime.slow)
    # A text that was purged meanwhile may have got its vector after the purge had erased them.
    if (texts := runtime.read(texts_after_a_purge, depth=None, lane=runtime.slow)) is not None:
        vectors.keep_only(runtime.store.root, texts)
    return has_more


def hand_over(runtime: Runtime) -> None:
    """Start a process that embeds all that this agent may recall, unless one is at work on this store."""
    from keepfs.system import background

    store = runtime.store
    if database.identity(vectors.vectors_path(store.root)) and not is_handed_over(store):
        with suppress(OSError):
            personal = "personal" if runtime.serves_a_person else "plain"
            background.start("keepfs.memory.backlog", store.code_root, runtime.agent, personal)


def is_handed_over(store: Store) -> bool:
    return is_locked(_lock_path(store))


def _lock_path(store: Store) -> str:
    return os.path.join(database.cache_folder(store.root), "embedding.lock")


def _embed_all(folder: str, agent: str, personal: bool) -> None:
    from keepfs.store.store import find_store, find_store_or_none

    store = (find_store_or_none if personal else find_store)(folder, search=False)
    if personal:
        store.add_personal()
    runtime = Runtime(store, agent, "agent", system_clock, lambda _: None, lambda *_: None)
    with closing(runtime), locked(_lock_path(store), wait=1):
        has_more = True
        while has_more and os.path.isdir(folder) and os.path.exists(_lock_path(store)):
            runtime.reload()
            has_more = embed_some(runtime, _SLICE_SECONDS)


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    works_ahead.set(True)
    with suppress(KeepfsError):  # the next recall reports whatever is wrong
        _embed_all(sys.argv[1], sys.argv[2], sys.argv[3] == "personal")
