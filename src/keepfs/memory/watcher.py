"""`memory.revision` and `memory.watch`: notice the changes that any process makes to the store."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator

from keepfs.memory.runtime import Runtime
from keepfs.model.access import POLICY
from keepfs.model.filters import Filters, Scope
from keepfs.model.results import Entry
from keepfs.status.judge import Judge
from keepfs.store.config import CONFIG
from keepfs.store.core import CORE
from keepfs.system import files


def revision(runtime: Runtime) -> int:
    """A number that changes with the index, the core, the settings and the policy."""
    paths = (runtime.store.path(name) for name in (CORE, CONFIG, POLICY))
    stamps = tuple(files.stamp(os.lstat(path)) if os.path.lexists(path) else 0 for path in paths)
    return hash((runtime.read(lambda judge: judge.catalog.revision()), stamps))


class Watcher:
    """Reports the memories that become live or are edited after it was made."""

    def __init__(self, runtime: Runtime, filters: Filters) -> None:
        self._runtime = runtime
        self._filters = filters
        self._revision = revision(runtime)
        scope = runtime.scoped(filters)
        self._known = set(runtime.read(lambda judge: _live(judge, scope), depth=None))

    def news(self) -> list[Entry]:
        """The memories that became live or were edited since the last call, oldest first."""
        runtime = self._runtime
        runtime.reload()
        current = revision(runtime)
        if current == self._revision:
            return []
        scope = runtime.scoped(self._filters)

        def compare(judge: Judge) -> tuple[set[tuple[str, int]], list[Entry]]:
            live = _live(judge, scope)
            return set(live), list(judge.entries(doc for key, doc in live.items() if key not in self._known).values())

        self._known, entries = runtime.read(compare, depth=None)
        self._revision = current
        return entries

    def follow(self, interval: float) -> Iterator[Entry]:
        while True:
            yield from self.news()
            time.sleep(interval)


def _live(judge: Judge, scope: Scope) -> dict[tuple[str, int], int]:
    """The doc of each live memory, by its id and the fingerprint of its text."""
    docs = list(judge.select(scope, "oldest"))
    contents = judge.catalog.fingerprints(docs)
    return {(memory_id, contents[doc]): doc for memory_id, doc in zip(judge.catalog.ids(docs), docs, strict=True)}
