"""No memory is told without the newer ones that may correct it. Recall, briefings and hooks all pair through here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from keepfs.model.filters import Scope
from keepfs.model.results import Entry, Hit
from keepfs.status.judge import Judge

_MOST_NEWER = 12  # of a long series of values that nobody has settled


def paired(entries: Sequence[Entry], judge: Judge, scope: Scope) -> list[Entry]:
    """The entries, each together with its rivals, the newer first."""
    return [side for side, _ in _sides(entries, judge, scope)]


def paired_hits(hits: Sequence[Hit], judge: Judge, scope: Scope) -> list[Hit]:
    """As `paired`. A rival takes the place, and so the score, of its hit. The latest is as relevant too."""
    by_path = {hit.path: hit for hit in hits}
    found = []
    for side, lead in _sides(hits, judge, scope):
        hit, best = by_path.get(side.path), by_path[lead.path]
        if not hit:
            signals = {"+conflict": best.score} if best.signals else {}
            hit = Hit(**side.__dict__, score=best.score, relevance=best.relevance, signals=signals)
        elif hit.score and hit.score != best.score:
            signals = {**hit.signals, "xconflict": best.score / hit.score} if hit.signals else {}
            hit = hit.replace(score=best.score, signals=signals)
        found.append(hit.replace(relevance=best.relevance) if hit.relevance < best.relevance and not hit.newer else hit)
    return found


def _sides(entries: Sequence[Entry], judge: Judge, scope: Scope) -> Iterator[tuple[Entry, Entry]]:
    """Each memory to tell, with the entry that called for it. Filters hold back an older rival, but no newer one."""
    given = {entry.path: entry for entry in entries}
    by_text = {(entry.namespace, entry.text): entry for entry in entries}  # two branches may have stored the same
    told: set[str] = set()

    def look_up(ids: Iterable[str], within: Scope) -> list[Entry]:
        docs = judge.catalog.in_scope(within, judge.catalog.with_ids(ids))
        found = judge.entries(judge.admitted(docs.items(), "live")).values()
        return [given.get(each.path) or by_text.get((each.namespace, each.text), each) for each in found]

    for entry in entries:
        if entry.path in told:
            continue
        group = {entry.path: entry}
        if entry.conflicts_with:
            group |= {side.path: side for side in look_up(entry.conflicts_with, scope)}
            waiting, most = list(group.values()), len(group) + _MOST_NEWER
            while waiting and len(group) < most:
                missing = [newer.id for newer in waiting.pop(0).newer if newer.path not in group]
                found = look_up(missing, scope.unfiltered) if missing else []
                waiting += [side for side in found if side.path not in group]
                group |= {side.path: side for side in found}
        sides = [side for side in group.values() if side.path not in told]
        if any(side.newer for side in sides):
            sides.sort(key=lambda side: (side.affirmed, side.id), reverse=True)
        told.update(group)
        yield from ((side, entry) for side in sides)
