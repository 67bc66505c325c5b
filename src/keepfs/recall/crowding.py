"""A connector brings thousands of passages. They must not push the project's own few decisions out of a briefing."""

from __future__ import annotations

from collections.abc import Iterator

from keepfs.model.record import Record
from keepfs.model.results import Hit

EXTERNAL_SHARE = 0.2
"""Of a briefing's tokens: once external text has had so many, the rest waits for room that nothing else wants."""
_NEARLY_AS_RELEVANT = 0.5


def is_external(record: Record) -> bool:
    return record.channel == "external"


def own_first(hits: list[Hit], own_hits: list[Hit]) -> Iterator[Hit]:
    """Two of the project's own for each external one. `own_hits` are from a search that saw nothing external."""
    least = _NEARLY_AS_RELEVANT * max(hit.relevance for hit in hits)
    own = {hit.path: hit for hit in hits if not is_external(hit)}
    own |= {hit.path: hit for hit in own_hits if hit.relevance >= least and hit.path not in own}
    leading = [hit for hit in own.values() if hit.relevance >= least]
    for external in filter(is_external, hits):
        yield from leading[:2]
        yield external
        del leading[:2]
    yield from leading
    yield from (hit for hit in own.values() if hit.relevance < least)
