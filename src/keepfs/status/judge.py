"""The four dimensions of a memory's status, and the banners that explain them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from keepfs.index.catalog import Catalog
from keepfs.model.filters import Scope
from keepfs.model.record import FORGOTTEN, RESTORED, VERIFIED, Event, Record
from keepfs.model.results import Entry, Status
from keepfs.status.lineage import Lineage

View = Literal["live", "history", "all"]
"""`history` adds superseded and expired memories; `all` adds archived and held ones too."""

_PLAIN = Status()


class Judge:
    """Valid for one transaction and one moment. What was written after that moment is not yet known."""

    def __init__(self, catalog: Catalog, setting: Callable[[str], Any], now: datetime, *, past: bool = False) -> None:
        self.catalog = catalog
        self.now = now
        self._setting = setting
        self._past = past
        self._entries: dict[int, Entry] = {}
        self.lineage = Lineage(catalog, counts=self._has_standing)

    def at(self, moment: datetime) -> Judge:
        return Judge(self.catalog, self._setting, moment, past=True)

    def entries(self, docs: Iterable[int]) -> dict[int, Entry]:
        docs = list(docs)
        if missing := [doc for doc in docs if doc not in self._entries]:
            plain = self.catalog.without_history(missing)
            for doc, record in self.catalog.records(missing).items():
                self._entries[doc] = self.entry(record, has_history=doc not in plain)
        return {doc: self._entries[doc] for doc in docs}

    def admitted(self, rows: Iterable[tuple[int, bool]], view: View) -> Iterator[int]:
        """Of rows from the catalog, in their order, the docs that are in this view."""
        rows = iter(rows)
        while batch := list(islice(rows, 128)):
            judged = {} if view == "all" else self.entries(doc for doc, needs_a_look in batch if needs_a_look)
            yield from (doc for doc, _ in batch if doc not in judged or is_in_view(judged[doc].status, view))

    def count_live(self, scope: Scope) -> int:
        return self.catalog.count(scope) - len(self.retired(scope))

    def retired(self, scope: Scope) -> list[Entry]:
        """What is in scope and not live."""
        entries = self.entries(self.catalog.with_history(scope)).values()
        return [entry for entry in entries if not is_in_view(entry.status, "live")]

    def entry(self, record: Record, *, has_history: bool = True) -> Entry:
        events = self._events(record) if has_history else ()
        affirmed = max([record.created, *(event.at for event in events if event.action == VERIFIED)])
        successors = self.lineage.successors(record) if has_history and self.lineage.is_superseded(record) else []
        findings = [
            self._validity(record, successors),
            self._dispute(record) if has_history and not successors else None,
            self._lifecycle(record, events, affirmed),
        ]
        found = [finding for finding in findings if finding]
        return Entry(
            **record.__dict__,
            status=Status(**{dimension: value for dimension, value, _ in found}) if found else _PLAIN,
            affirmed=affirmed,
            superseded_by=tuple([successor.id for successor in successors]),
            events=events,
            banners=tuple([banner for _, _, banner in found]),
        )

    def _events(self, record: Record) -> tuple[Event, ...]:
        return tuple(event for event in self.catalog.events(record.id) if self._is_known(event.at))

    def _is_known(self, moment: datetime) -> bool:
        # Another machine's clock may run ahead, so only a look into the past hides anything.
        return not self._past or moment <= self.now

    def _has_standing(self, record: Record) -> bool:
        return self._is_known(record.created)

    def _validity(self, record: Record, successors: list[Record]) -> tuple[str, Any, str] | None:
        if successors:
            return "validity", "superseded", f"Superseded by {', '.join(r.id for r in successors)}: use that instead."
        if record.valid_until and record.valid_until < self.now:
            return "validity", "expired", f"Expired on {record.valid_until:%Y-%m-%d}: do not rely on it."
        return None

    def _dispute(self, record: Record) -> tuple[str, Any, str] | None:
        return None

    def _lifecycle(self, record: Record, events: tuple[Event, ...], affirmed: datetime) -> tuple[str, Any, str] | None:
        shelved = [event.action for event in events if event.action in (FORGOTTEN, RESTORED)]
        if shelved and shelved[-1] != RESTORED:
            return "lifecycle", "archived", f"Forgotten: `keepfs restore {record.id}` brings it back."
        return None


def is_in_view(status: Status, view: View) -> bool:
    if view != "all" and status.lifecycle in ("archived", "pending_verification"):
        return False
    return view != "live" or status.validity == "current"
