"""What projects keep of personal memories: copies in their indexes, and quotes in their sessions and receipts."""

from __future__ import annotations

import os
from collections.abc import Iterator

from keepfs.errors import KeepfsError
from keepfs.index import database
from keepfs.index.personal import discard_copies
from keepfs.memory.copies import Eraser
from keepfs.model.results import Problem
from keepfs.store import routes
from keepfs.store.store import AUDIT, LOCAL, RECEIPTS, Store


def erase_in_projects(eraser: Eraser) -> list[Problem]:
    """Repeat the personal store's erasure in each project that has read it. Returns what may remain."""
    left = []
    for store in _projects():
        there = eraser.in_store(store)
        try:
            there.sessions()
            there.waiting_sentences()
            there.handovers()
            there.trails(f"{LOCAL}/{AUDIT}", RECEIPTS)
            found = [store.path(name) for name in there.sessions_quoting()]
            left += [Problem(path=path, message="It holds the same words. Edit them out.") for path in found]
        except KeepfsError as error:
            left.append(Problem(path=store.root, message=f"Its sessions may hold the text. {error}"))
    indexes = discard_copies(sorted(eraser.ids))
    return left + [Problem(path=path, message="It may hold the text. Delete it: it is derived.") for path in indexes]


def _projects() -> Iterator[Store]:
    """One store for each private folder. Whatever has read a personal memory has an index."""
    seen = set()
    for root in database.cached_roots():
        store = Store(root, in_one_folder=root == routes.no_project_root())
        if not store.is_personal and store.private_folder not in seen and os.path.isdir(store.private_folder):
            seen.add(store.private_folder)
            yield store
