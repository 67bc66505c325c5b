"""What the receipts say of each memory's use: which are told often, and which never."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from keepfs.memory.runtime import Runtime
from keepfs.model.record import EPISODE, KINDS
from keepfs.model.reports import Usage, Use
from keepfs.status.judge import Judge
from keepfs.store.core import read_core
from keepfs.store.receipts import Receipt

_BRIEFINGS = ("start", "resumed", "compacted", "subagent", "news")
_NEEDS = ("prompt", "file", "warned", "precedent", "explained", "halted")
_OFTEN = 3  # sessions
_CORE_SHARE = 1 / 3  # of all sessions: the core costs attention in every one


def usage(runtime: Runtime, receipts: Iterable[Receipt], limit: int) -> Usage:
    told = [receipt for receipt in receipts if receipt.event in (*_BRIEFINGS, *_NEEDS)]
    began = {receipt.session: receipt.at for receipt in sorted(told, key=lambda receipt: receipt.at, reverse=True)}
    needed: dict[str, set[str]] = defaultdict(set)
    briefed: dict[str, set[str]] = defaultdict(set)
    for receipt in told:
        for memory in receipt.memories:
            (needed if receipt.event in _NEEDS else briefed)[memory.id].add(receipt.session)
    scope = runtime.scoped({"kind": [kind for kind in KINDS if kind != EPISODE]})
    core = " ".join(read_core(runtime.store).text.split())

    def find(judge: Judge) -> Usage:
        catalog = judge.catalog
        # A memory is credited with what was told of the versions that it replaced.
        versions: dict[int, set[str]] = defaultdict(set)
        for entry in judge.entries(catalog.in_scope(runtime.scope, catalog.with_ids({*needed, *briefed}))).values():
            later = [each.id for each in judge.lineage.chain(entry)] if entry.superseded_by else [entry.id]
            for doc in judge.admitted(catalog.in_scope(scope, catalog.with_ids(later)).items(), "live"):
                versions[doc].add(entry.id)
        often = []
        for doc, entry in judge.entries(versions).items():
            sessions = len({session for id in versions[doc] for session in needed.get(id, ())})
            if sessions >= _OFTEN:
                is_sound = not entry.banners
                is_general = not (entry.applies_to or entry.anchors) and " ".join(entry.text.split()) not in core
                for_core = is_sound and is_general and entry.place == "shared" and sessions >= _CORE_SHARE * len(began)
                for_team = is_sound and entry.place == "local" and entry.kind != "preference"
                often.append(
                    Use(
                        memory=entry, sessions=sessions, candidate="core" if for_core else "share" if for_team else None
                    )
                )
        often.sort(key=lambda use: (-use.sessions, use.memory.id))
        # What is newer than the last session has had no chance.
        older = scope.replace(until=max(began.values())) if began else None
        never = [doc for doc in judge.select(older, "oldest") if doc not in versions] if older else []
        return Usage(
            since=min(began.values(), default=None),
            sessions=len(began),
            often=tuple(often[:limit]),
            never=tuple(judge.entries(islice(never, limit)).values()),
            never_count=len(never),
        )

    return runtime.read(find)
