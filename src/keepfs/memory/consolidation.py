"""Tidy a store by appending events. Nothing is deleted, and no memory leaves recall unless it had expired."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

from keepfs.claims.graph import new_aliases
from keepfs.claims.rivalry import HOPELESS, Rivalry
from keepfs.claims.verdict import Verdict, find_pairs
from keepfs.gate import rivals
from keepfs.gate.secrets import find_secrets
from keepfs.memory import changes
from keepfs.memory.graph import live_with_entities
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names
from keepfs.model.filters import Scope
from keepfs.model.record import ALIASED, ARCHIVED, BY_A_WRITE, CONFLICTED, NAMED, OUTSIDE, RESTORED
from keepfs.model.reports import Consolidation, Pair
from keepfs.model.results import Entry
from keepfs.status import history
from keepfs.text.terms import Analyzer

_NEIGHBOURS = 3  # how many of the likest statements each is judged against, besides those that it plainly contradicts


def consolidate(runtime: Runtime, scope: Scope, *, dry_run: bool) -> Consolidation:
    """Find aliases, contradictions, rewordings and long-expired memories, and unless `dry_run` record them.

    The slow reading is done outside the lock, since an event about a memory that has changed meanwhile does no harm.
    """
    if not dry_run and runtime.access.read_only:
        runtime.access.check_write(runtime.user or names.SHARED)
    live = [entry for entry in live_with_entities(runtime, scope) if _may_tidy(runtime, entry)]
    spaces: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in live:
        spaces[names.space_of(entry.namespace)].append(entry)
    named = list(_extracted(runtime, live))
    beside: defaultdict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for entry in live:
        beside[names.spaces_beside(names.space_of(entry.namespace))].append(entry)
    pairs = [pair for entries in beside.values() for pair in _pairs(runtime, entries)]
    found = Consolidation(
        applied=not dry_run,
        aliases=tuple(alias for entries in spaces.values() for alias in new_aliases(entries)),
        conflicts=tuple(pair for pair, verdict in pairs if verdict == "contradiction"),
        merges=tuple(pair for pair, verdict in pairs if verdict == "rewording"),
        archived=_long_expired(runtime, scope),
        named=len(named),
    )
    by_id = {entry.id: entry for entry in live}
    events: list[changes.Change] = [
        *named,
        *((by_id[a.memory], {"action": ALIASED, "names": (a.name, a.alias)}) for a in found.aliases),
        *(event for pair in found.conflicts for event in changes.on_both(pair.older, pair.newer, CONFLICTED)),
        *((entry, {"action": ARCHIVED}) for entry in found.archived),
    ]
    if events and not dry_run:
        with runtime.writing():
            changes.append(runtime, events)
    return found


def _may_tidy(runtime: Runtime, entry: Entry) -> bool:
    return runtime.access.may_write(entry.namespace) and not names.is_within(entry.namespace, names.MESSAGES)


def _pairs(runtime: Runtime, entries: list[Entry]) -> Iterator[tuple[Pair, Verdict]]:
    """The pairs of statements that correct or reword each other, and that nobody has ruled on yet."""
    claims = [entry for entry in entries if rivals.is_a_claim(entry)]
    texts = [entry.text for entry in claims]
    earlier: dict[int, set[int]] = {}
    lined_up = find_pairs(
        texts,
        lambda done: runtime.progress("Comparing", done, len(texts)),
        lambda j, neighbours: earlier.update({j: set(neighbours[:_NEIGHBOURS])}),
    )
    # A statement is paired only with its latest rival. Otherwise a series of n values would give n squared pairs.
    latest: dict[tuple[int, Verdict], int] = {}
    for i, j, verdict in lined_up:
        if verdict == "contradiction":
            earlier[j].add(i)
        elif claims[i].place == claims[j].place and rivals.are_of_one_subject(claims[i], claims[j]):
            latest[i, verdict] = j
            earlier[j].discard(i)
    latest |= {(i, "contradiction"): j for i, j in _corrections(runtime, claims, earlier)}
    for (i, verdict), j in sorted(latest.items()):
        older, newer = claims[i], claims[j]
        marks = [event for event in older.events if event.other == newer.id]
        is_unreported = marks and (marks[-1].action, marks[-1].names) == (CONFLICTED, BY_A_WRITE)
        if is_unreported or newer.id not in (older.id, *older.conflicts_with, *history.disputes(older.events)):
            yield Pair(older=older, newer=newer), verdict


def _corrections(runtime: Runtime, claims: list[Entry], earlier: dict[int, set[int]]) -> Iterator[tuple[int, int]]:
    """For each claim in turn, which of the `earlier` ones it corrects, by the judge that a write uses."""
    by_meaning = runtime.compares_by_meaning()
    with closing(Analyzer()) as analyzer:
        rivalry = Rivalry(analyzer)
        for j, found in earlier.items():
            new = claims[j]
            others = {i: claims[i] for i in sorted(found) if rivals.are_of_one_subject(claims[i], new)}
            if new.channel in OUTSIDE:  # a connector's passages are many, and much alike
                others = {i: old for i, old in others.items() if rivalry.lines_up(old.text, new.text)}
            scores = {old.id: rivals.score(new, old, rivalry) for old in others.values()}
            if by_meaning and (likely := [old for old in others.values() if scores[old.id] > HOPELESS]):
                missing = [each.text for each in (new, *likely) if each.text not in rivalry.vectors]
                with runtime.slow.lock:
                    rivalry.vectors |= runtime.models.vectors(missing) if missing else {}
                scores |= {old.id: rivals.score(new, old, rivalry) for old in likely}
            corrected = rivals.among(new, others.values(), rivalry, scores, most=len(others))
            yield from ((i, j) for i, old in others.items() if old in corrected)
            runtime.progress("Judging", j + 1, len(claims))


def _long_expired(runtime: Runtime, scope: Scope) -> tuple[Entry, ...]:
    """The memories that expired long enough ago to be archived. One that somebody has restored is left alone."""
    days = runtime.config.get("consolidate.archive_after")
    if not days:
        return ()
    now = runtime.now()
    return tuple(
        entry
        for entry in runtime.read(lambda judge: judge.expired(scope))
        if _may_tidy(runtime, entry)
        and entry.valid_until
        and (now - entry.valid_until).days >= days
        and not history.latest(entry.events, RESTORED)
    )


def _extracted(runtime: Runtime, live: list[Entry]) -> Iterator[changes.Change]:
    """Events with the new entities that the extractor model finds. It runs here so that no write waits for it."""
    if not runtime.config.provider("extractor")[0]:
        return
    waiting = [entry for entry in live if not history.latest(entry.events, NAMED)]
    for done, entry in enumerate(waiting, 1):
        known = {name.casefold() for name in entry.entities}
        with runtime.slow.lock:
            found = dict.fromkeys(" ".join(name.split()) for name in runtime.models.entities(entry.text))
        new = [name for name in found if name.casefold() not in known and _is_storable(name)]
        if new:
            yield entry, {"action": NAMED, "names": tuple(new[: limits.LIST_ITEMS])}
        runtime.progress("Extracting", done, len(waiting))


def _is_storable(name: str) -> bool:
    return 0 < len(name) <= limits.LABEL_CHARS and name.isprintable() and not find_secrets(name)
