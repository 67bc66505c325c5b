"""Protects a project from older clients, which push a missing file as deleted and an older version as an edit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from keepfs.server.teams.history import History, Purged
from keepfs.store.conflicts import is_conflict_copy
from keepfs.store.store import EVENTS
from keepfs.sync import protocol
from keepfs.sync.purges import purge_in


class Screened(NamedTuple):
    purged: list[str]
    """The keys of the deleted files that a purge erases."""
    declined: list[str]
    """The keys of the files that stay as the team has them."""


def screen(history: History, project: str, hashes: Mapping[str, str], deleted: Sequence[str], purge: bool) -> Screened:
    """Sorts out a commit that does not say why it deletes. `hashes` has the hash of each file in it, by path."""
    new = {protocol.key_of(path): hash for path, hash in hashes.items()}
    older = [row.key for row in history.current(project, [*new]) if _goes_back(row.hash, row.past, new[row.key])]
    moved = {hash for key, hash in new.items() if key not in older}
    rows = [row for row in history.current(project, deleted) if row.hash not in moved]
    gone = history.read(project, rows)
    purged = set()
    if purge and gone:
        is_purged = Purged(history.purges_among(project, hashes))
        purged = {version.key for version in gone if is_purged(version)}
        if len(purged) < len(gone):  # the purge's event may have come in an earlier commit
            events = history.read(project, history.current(project), EVENTS)
            is_purged = Purged([event for each in events if (event := purge_in(each.path, each.data))])
            purged |= {version.key for version in gone if is_purged(version)}
    missing = [row.key for row in rows if row.key not in purged]
    # Such a client settles a conflict by deleting the copy, and has no other way.
    if {*missing} <= {version.key for version in gone if is_conflict_copy(version.path)}:
        missing = []
    return Screened([*purged], [*older, *missing])


def _goes_back(current: str, past: str, new: str) -> bool:
    return new != current and new[: protocol.SHORT_HASH] in past
