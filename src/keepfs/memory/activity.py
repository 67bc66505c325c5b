"""What happened to the memories lately: their writes and their events, as one stream."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import islice

from keepfs.memory.runtime import Runtime
from keepfs.model.filters import Scope
from keepfs.model.reports import WRITES, Happening, happenings_of
from keepfs.status.judge import Judge


def activity(runtime: Runtime, scope: Scope, by: str | None, action: str | None, span: slice) -> list[Happening]:
    """Newest first. Both indexes are read in order, so the cost follows the end of `span` and not the store."""

    def of_doc(judge: Judge, doc: int) -> list[Happening]:
        return happenings_of(judge.entries([doc])[doc])

    def writes(judge: Judge) -> Iterator[Happening]:
        if action is None or action in WRITES:
            for doc, _ in judge.catalog.select(scope.replace(authors=(by,)) if by else scope, "newest"):
                yield from (each for each in of_doc(judge, doc) if each.action in WRITES)

    def events(judge: Judge) -> Iterator[Happening]:
        for doc, event in judge.catalog.latest_events(scope, action):
            happening = Happening(at=event.at, by=event.by, action=event.action, entry=judge.entries([doc])[doc])
            if by in (None, event.by) and happening in of_doc(judge, doc):
                yield happening

    def newest(judge: Judge) -> list[Happening]:
        both = heapq.merge(events(judge), writes(judge), key=lambda happening: happening.at, reverse=True)
        return list(islice((each for each in both if action in (None, each.action)), span.start, span.stop))

    return runtime.read(newest)
