"""Which memories replace which."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Literal

from keepfs.index.catalog import Catalog
from keepfs.model import names, users
from keepfs.model.record import Record

Standing = Literal["full", "none", "undone"]
"""Whether a memory can supersede another. An undone memory cannot, but its own corrections take its place."""
_Step = Callable[[Record], Iterable[Record]]


class Lineage:
    """The graph of supersessions, loaded only where it is asked about."""

    def __init__(self, catalog: Catalog, standing: Callable[[Record], Standing]) -> None:
        self._catalog = catalog
        self._standing = standing
        self._claims: dict[str, list[Record]] = {}
        self._corrections: dict[str, list[Record]] = {}

    def successors(self, record: Record) -> list[Record]:
        """The memories that supersede this one, directly or through undone ones, oldest first."""
        if record.path not in self._corrections:
            # The far end of a run of undone memories goes first, so that the run is walked once for all its members.
            for member in reversed([record, *_reach(record, self._unvisited_undone_claimants)]):
                self._corrections[member.path] = self._standing_corrections(member)
        return [later for later in self._corrections[record.path] if later.id != record.id]

    def predecessors(self, record: Record) -> list[Record]:
        """The memories that this one says it supersedes. A link to a memory that is gone has no effect."""
        found = self.named(record, record.supersedes)
        if record.shared_by:
            found += [
                old for top in names.OWN_TOPS for old in self.named(record.replace(namespace=top), record.supersedes)
            ]
        return found

    def named(self, record: Record, ids: Iterable[str]) -> list[Record]:
        """The other memories with these ids that are in the record's space, oldest first."""
        return self._in_space_of(record, self._catalog.with_ids(ids))

    def is_superseded(self, record: Record) -> bool:
        """In a cycle that nothing else supersedes, the newest member stays current."""
        if not self.successors(record):
            return False
        if not record.supersedes or not self._catalog.may_be_in_cycle(record.id):
            return True
        if any(_age(later) > _age(record) for later in _reach(record, self.successors)):
            return True
        earlier = {member.path for member in _reach(record, self.predecessors)}
        return any(later.path not in earlier for later in _reach(record, self.successors))

    def rivals(self, record: Record, candidates: Iterable[Record] | None = None) -> list[Record]:
        """The other current memories that correct something which this one also corrects, oldest first.

        Given `candidates`, only those are looked for. The search starts at the nearest earlier version and ends when
        all are found, so it does not depend on the length of the history before the fork.
        """
        if not record.supersedes or self._standing(record) != "full":
            return []
        wanted = None if candidates is None else {candidate.path for candidate in candidates} - {record.path}
        if wanted is not None and not wanted:
            return []
        found: list[Record] = []
        visited: set[str] = set()
        for earlier in _reach(record, self.predecessors):
            for later in _reach(earlier, self.successors, visited):
                if later.path != record.path and (wanted is None or later.path in wanted):
                    found.append(later)
            if wanted is not None and len(found) == len(wanted):
                break
        alongside = (rival for rival in found if names.place_of(rival.namespace) == names.place_of(record.namespace))
        return sorted((rival for rival in alongside if not self.is_superseded(rival)), key=_age)

    def chain(self, record: Record) -> list[Record]:
        """The whole family of corrections that a memory belongs to, oldest first.

        Whatever its date says, a correction comes after what it corrects. A family with a cycle goes by date alone.
        """
        from graphlib import CycleError, TopologicalSorter
        from heapq import heappop, heappush

        family = _reach(record, lambda member: [*self.predecessors(member), *self._claimants(member)])
        members = sorted({member.path: member for member in [record, *family]}.values(), key=_age)
        place_of = {member.id: place for place, member in enumerate(members)}
        order = TopologicalSorter[int]()
        for place, member in enumerate(members):
            order.add(place, *(place_of[old] for old in member.supersedes if old in place_of))
        try:
            order.prepare()
        except CycleError:
            return members
        ready: list[int] = []
        ordered = []
        while order.is_active():
            for place in order.get_ready():
                heappush(ready, place)
            oldest = heappop(ready)
            ordered.append(members[oldest])
            order.done(oldest)
        return ordered

    def replaced_by(self, record: Record) -> list[Record]:
        """The memories of its own space that this one supersedes, directly or through undone ones."""

        def step_back(member: Record) -> list[Record]:
            return self.predecessors(member) if member is record or self._standing(member) == "undone" else []

        space = names.space_of(record.namespace)
        earlier = (old for old in _reach(record, step_back) if names.space_of(old.namespace) == space)
        return [old for old in earlier if any(later.id == record.id for later in self.successors(old))]

    def _claimants(self, record: Record) -> list[Record]:
        """The memories that say they supersede this one, whatever their standing."""
        if record.path not in self._claims:
            docs = self._catalog.superseding(record.id)
            found = self._in_space_of(record, docs)
            # The team's copy takes the place of what was shared. A user's may have been corrected while it was shared.
            if docs and (names.space_of(record.namespace) in names.OWN_TOPS or users.is_filed_as_shared(record)):
                found = sorted([*found, *self._in_space_of(record.replace(namespace=names.SHARED), docs)], key=_age)
            self._claims[record.path] = found
        return self._claims[record.path]

    def _unvisited_undone_claimants(self, record: Record) -> list[Record]:
        claimants = (later for later in self._claimants(record) if later.path not in self._corrections)
        return [later for later in claimants if self._standing(later) == "undone"]

    def _standing_corrections(self, record: Record) -> list[Record]:
        def step(member: Record) -> list[Record]:
            if member is not record and self._standing(member) != "undone":
                return []
            known = self._corrections.get(member.path)
            return self._claimants(member) if known is None else known

        return sorted((later for later in _reach(record, step) if self._standing(later) == "full"), key=_age)

    def _in_space_of(self, record: Record, docs: list[int]) -> list[Record]:
        """A correction works only within one space. Otherwise a private memory could retire a shared one unseen."""
        space = names.space_of(record.namespace)
        found = self._catalog.records(docs).values() if docs else ()
        others = (other for other in found if other.id != record.id and names.space_of(other.namespace) == space)
        return sorted(others, key=_age)


def _age(record: Record) -> tuple[datetime, str]:
    return record.created, record.id


def _reach(start: Record, step: _Step, visited: set[str] | None = None) -> Iterator[Record]:
    """Each record that one or more steps lead to, nearest first. Paths in `visited` are skipped, and new ones added."""
    visited = set() if visited is None else visited
    waiting = deque([start])
    while waiting:
        for record in step(waiting.popleft()):
            if record.path not in visited:
                visited.add(record.path)
                waiting.append(record)
                yield record
