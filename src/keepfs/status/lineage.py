"""Which memories replace which."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

from keepfs.index.catalog import Catalog
from keepfs.model import names
from keepfs.model.record import Record

Standing = Literal["full", "none", "undone"]
"""Whether a memory can supersede another. An undone one cannot, but what corrects it takes its place."""


class Lineage:
    """The supersession graph, loaded only where it is asked about."""

    def __init__(self, catalog: Catalog, standing: Callable[[Record], Standing]) -> None:
        self._catalog = catalog
        self._standing = standing
        self._successors: dict[str, list[Record]] = {}

    def successors(self, record: Record) -> list[Record]:
        if record.path not in self._successors:
            later = _reach(record, lambda r: self._claimants(r) if r is record or self._standing(r) == "undone" else ())
            standing = (r for r in later if r.id != record.id and self._standing(r) == "full")
            self._successors[record.path] = sorted(standing, key=_age)
        return self._successors[record.path]

    def _claimants(self, record: Record) -> list[Record]:
        return self._kin(record, self._catalog.superseding(record.id))

    def predecessors(self, record: Record) -> list[Record]:
        """Those that exist: a link to a memory that is gone has no effect."""
        return self.named(record, record.supersedes)

    def named(self, record: Record, ids: Iterable[str]) -> list[Record]:
        return self._kin(record, self._catalog.with_ids(ids))

    def is_superseded(self, record: Record) -> bool:
        """In a cycle that nothing else supersedes, the newest member stays current."""
        if not self.successors(record):
            return False
        if not record.supersedes:
            return True
        # A walk along the chain is needed only when the record could be the newest of a cycle.
        if any(_age(later) > _age(record) for later in self.successors(record)):
            return True
        later = _reach(record, self.successors)
        earlier = {r.path for r in _reach(record, self.predecessors)}
        return any(r.path not in earlier or _age(r) > _age(record) for r in later)

    def rivals(self, record: Record) -> list[Record]:
        """Other current memories that correct something which this one also corrects."""
        if not record.supersedes or self._standing(record) != "full" or not self._catalog.has_fork(record.supersedes):
            return []
        family = _reach(record, self.predecessors)
        ends = {r.path: r for r in _reach_all(family, self.successors) if not self.is_superseded(r)}
        return [rival for path, rival in ends.items() if path != record.path]

    def chain(self, record: Record) -> list[Record]:
        """The whole family of corrections that it belongs to, oldest first."""
        from graphlib import CycleError, TopologicalSorter

        family = _reach(record, lambda r: [*self.predecessors(r), *self._claimants(r)])
        members = sorted({r.path: r for r in [record, *family]}.values(), key=_age)
        by_id = {member.id: member for member in members}
        order = TopologicalSorter({m.path: [by_id[old].path for old in m.supersedes if old in by_id] for m in members})
        with suppress(CycleError):  # whatever its date says, a correction comes after what it corrects
            order.prepare()
            by_path, ready, ordered = {member.path: member for member in members}, list[Record](), []
            while order.is_active():
                ready = sorted([*ready, *map(by_path.__getitem__, order.get_ready())], key=_age)
                ordered.append(ready.pop(0))
                order.done(ordered[-1].path)
            return ordered
        return members

    def replaced_by(self, record: Record) -> list[Record]:
        """What it supersedes, itself or through an undone memory."""
        earlier = _reach(record, lambda r: self.predecessors(r) if r is record or self._standing(r) == "undone" else ())
        return [r for r in earlier if any(later.id == record.id for later in self.successors(r))]

    def _kin(self, record: Record, docs: list[int]) -> list[Record]:
        """A correction works only within one space, or a private memory could retire a shared one unseen."""
        space = names.space_of(record.namespace)
        found = self._catalog.records(docs).values() if docs else ()
        return sorted((r for r in found if r.id != record.id and names.space_of(r.namespace) == space), key=_age)


def _age(record: Record) -> tuple[object, ...]:
    return record.created, record.id


def _reach(start: Record, step: Callable[[Record], Iterable[Record]]) -> list[Record]:
    return _reach_all([start], step)


def _reach_all(starts: list[Record], step: Callable[[Record], Iterable[Record]]) -> list[Record]:
    found: dict[str, Record] = {}
    waiting = list(starts)
    while waiting:
        for record in step(waiting.pop()):
            if record.path not in found:
                found[record.path] = record
                waiting.append(record)
    return list(found.values())
