"""Find a memory's evidence when it is written or verified, and ahead of time for one that states none."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import islice

from keepfs.memory.runtime import Runtime, has_secret
from keepfs.model import evidence
from keepfs.model.record import EPISODE, KINDS, Anchor, Record
from keepfs.status.judge import Judge

_MOST_DERIVED_AHEAD = 500


def found_now(runtime: Runtime, record: Record, anchors: Sequence[Anchor], *, is_hurried: bool) -> tuple[str, ...]:
    """The lines to store for the project as it is. There are none if the text names nothing that it could hold."""
    reach = evidence.reach(record, has_anchors=bool(anchors), searches=runtime.searches_for_evidence)
    if not (reach and runtime.has_code and (anchors or _has_files(runtime.store.code_root))):
        return ()
    from keepfs.evidence.finding import find, names_code
    from keepfs.evidence.trees import WorkingTree

    tree = WorkingTree(runtime.store.code_root, is_hurried=is_hurried)
    if anchors:
        tree.include(anchor.file for anchor in anchors)
    items = find(record, anchors, tree, only_anchors=reach == "anchors", has_secret=has_secret)
    is_partial = tree.is_partial and reach == "project"
    # A first line alone says that the search was made, which spares later readers one in the project's history.
    is_worth_saying = items or is_partial or anchors or names_code(record.text)
    return evidence.written(record.text, items, is_partial=is_partial) if is_worth_saying else ()


def derive_some(runtime: Runtime) -> bool:
    """Ask history about a few of the latest memories that state no evidence, since a hook has no time to.

    Returns whether more are waiting.
    """

    def derive(judge: Judge) -> bool:
        if not (verdicts := judge.verdicts):
            return False
        cache, verdicts.is_idle = verdicts.cache, True
        if cache.waiting is None:
            statements = runtime.scope.replace(kinds=tuple(kind for kind in KINDS if kind != EPISODE))
            cache.waiting = list(islice(judge.select(statements, "newest"), _MOST_DERIVED_AHEAD))
        while cache.waiting and verdicts.has_time:
            for record in judge.catalog.records([cache.waiting.pop(0)]).values():
                if not record.code_evidence:
                    judge.entry(record)
        return bool(cache.waiting)

    return runtime.read(derive, depth=None)


def _has_files(root: str) -> bool:
    try:
        with os.scandir(root) as entries:
            return any(not entry.name.startswith(".") or entry.name == ".git" for entry in entries)
    except OSError:
        return False
