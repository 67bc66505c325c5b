"""Purge across places. A personal memory is purged by its own store, which has its audit trail, snapshots and sync."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from keepfs.errors import NotFoundError
from keepfs.memory.read import resolve_one_file
from keepfs.memory.runtime import Runtime
from keepfs.model.reports import Purge
from keepfs.model.results import Entry, Problem
from keepfs.status.judge import Judge
from keepfs.store.store import Store


def purge_in_places(runtime: Runtime, ids: Sequence[str], purge: Callable[[Runtime, Sequence[str]], Purge]) -> Purge:
    """Run `purge` on each store that has some of the ids. With none, it runs on the project's."""
    root = runtime.store.personal_root
    personal = runtime.read(lambda judge: _personal(runtime, judge, ids)) if root and ids else {}
    for entry in personal.values():
        runtime.check_change(entry)
    others = [wanted for wanted in ids if wanted not in personal]
    reports = [purge(runtime, others)] if others or not personal else []
    problems: list[Problem] = []
    if root and personal:
        problems += runtime.read(lambda judge: _shared_copies(runtime, judge, list(personal.values())))
        own = Runtime(Store(root), runtime.agent, runtime.channel, runtime.now, runtime.warn, runtime.progress)
        runtime.close()  # its index is among those that the purge deletes
        with closing(own):
            own.reload()
            report = purge(own, [entry.id for entry in personal.values()])
        elsewhere = "copies that were shared in other projects, and sessions in projects whose cache was deleted"
        reports.append(report.replace(out_of_reach=(*report.out_of_reach, elsewhere)))
    first, last = reports[0], reports[-1]
    both = {
        name: tuple(dict.fromkeys([*getattr(first, name), *getattr(last, name)]))
        for name in ("ids", "changed", "remaining", "out_of_reach")
    }
    both["remaining"] += tuple(problems)
    return last.replace(
        **both, clean=first.clean and last.clean and not problems, searched=sum(each.searched for each in reports)
    )


def _personal(runtime: Runtime, judge: Judge, ids: Sequence[str]) -> dict[str, Entry]:
    found = {}
    for wanted in ids:
        with suppress(NotFoundError):
            docs = judge.catalog.with_id(wanted)
            if not docs or any(entry.place == "personal" for entry in judge.entries(docs).values()):
                found[wanted] = resolve_one_file(judge, runtime.scope, wanted)
    return {wanted: entry for wanted, entry in found.items() if entry.place == "personal"}


def _shared_copies(runtime: Runtime, judge: Judge, originals: list[Entry]) -> list[Problem]:
    docs = [doc for entry in originals for doc in judge.catalog.superseding(entry.id)]
    return [
        Problem(path=copy.path, message=f"It is the team's copy. Purge {copy.id} too.")
        for copy in judge.entries(judge.catalog.in_scope(runtime.scope, docs)).values()
        if copy.place == "shared"
    ]
