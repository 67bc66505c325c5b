"""The four dimensions of a memory's status, and the banners that explain them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from keepfs.index.catalog import Catalog
from keepfs.model.filters import Scope
from keepfs.model.record import (
    COMPATIBLE,
    CONFLICTED,
    EPISODE,
    FORGOTTEN,
    KINDS,
    PURGED,
    REJECTED,
    RESTORED,
    SUPERSEDED,
    VERIFIED,
    Anchor,
    Event,
    Record,
)
from keepfs.model.results import Entry, Status, View, is_in_view
from keepfs.status import history
from keepfs.status.lineage import Lineage, Standing
from keepfs.store.conflicts import SETTLE_A_COPY, is_conflict_copy
from keepfs.text.traits import normalised

if TYPE_CHECKING:
    from keepfs.status.drift import Drift

Finding = tuple[str, Any, str]
"""A dimension, its value, and the banner."""

_PLAIN = Status()
# Whoever forgets something does not want it back by asking about last week.
_TIMELESS = (FORGOTTEN, RESTORED, PURGED)
_FEW = 4
_LONGEST_AGE_DAYS = 300_000


class Judge:
    """Valid for one transaction and one moment. What was written after that moment is not yet known."""

    def __init__(
        self,
        catalog: Catalog,
        setting: Callable[[str], Any],
        now: datetime,
        look_at_code: Callable[[], Drift],
        reader: Scope,
        *,
        past: bool = False,
    ) -> None:
        self.catalog = catalog
        self.now = now
        self._setting = setting
        self._past = past
        self._reader = reader
        self._entries: dict[int, Entry] = {}
        self._look_at_code = look_at_code
        self._known_events: dict[str, tuple[Event, ...]] = {}
        self._age_limits: dict[str, timedelta | None] = {}
        self.lineage = Lineage(catalog, self._standing)

    def at(self, moment: datetime) -> Judge:
        return Judge(self.catalog, self._setting, moment, self._look_at_code, self._reader, past=True)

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
            if view == "live" and not self._past and len(doubtful := [doc for doc, look in batch if look]) > _FEW:
                superseded = self.catalog.plainly_superseded(doubtful)  # spares judging each version of a long history
                batch = [row for row in batch if row[0] not in superseded]
            judged = {} if view == "all" else self.entries(doc for doc, needs_a_look in batch if needs_a_look)
            yield from (doc for doc, _ in batch if doc not in judged or is_in_view(judged[doc].status, view))

    def count_live(self, scope: Scope) -> int:
        return self.catalog.count(scope) - len(self.retired(scope))

    def retired(self, scope: Scope) -> list[Entry]:
        """What is in scope and not live."""
        entries = self.entries(self.catalog.with_history(scope)).values()
        return [entry for entry in entries if not is_in_view(entry.status, "live")]

    def unverified(self, scope: Scope) -> Iterator[int]:
        """The live memories that are past their kind's age, by kind and then oldest first."""
        for kind in KINDS:
            if (age := self._age_limit(kind)) and (kind in scope.kinds or not scope.kinds):
                rows = self.catalog.select(scope.replace(kinds=(kind,), until=self.now - age), "oldest")
                for doc, needs_a_look in list(rows):
                    status = self.entries([doc])[doc].status if needs_a_look else None
                    if not status or (status.lifecycle, status.validity) == ("unverified", "current"):
                        yield doc

    def stale(self, scope: Scope) -> list[Entry]:
        entries = self.entries(self.catalog.in_scope(scope, self.catalog.anchored())).values()
        return sorted((entry for entry in entries if entry.status.drift == "stale"), key=lambda entry: entry.created)

    def entry(self, record: Record, *, has_history: bool = True) -> Entry:
        fields = {**record.__dict__, "affirmed": record.created}
        shelved, successors = None, []
        if has_history:
            events = fields["events"] = self._events(record)
            fields["affirmed"] = max([record.created, *(event.at for event in events if event.action == VERIFIED)])
            fields["anchors"], fields["entities"] = history.anchors(record, events), history.entities(record, events)
            shelved, successors = history.shelved(record, events), self._successors(record)
            fields["superseded_by"] = tuple(successors)
        findings = [self._validity(record, successors), shelved and _shelf(record, shelved)]
        if not any(findings):  # only what is live is worth a second look
            if has_history and (rivals := self._rivals(record)):
                fields["conflicts_with"] = rivals
                findings.append(_dispute(rivals))
            elif is_conflict_copy(record.path):
                findings.append(("dispute", "conflicted", f"Edited two ways, so rely on neither. {SETTLE_A_COPY}"))
            if fields.get("anchors") and not self._past:
                fields["anchors"], drifted = self._drift(record, fields["anchors"], fields.get("events", ()))
                findings.append(drifted)
            findings.append(self._decay(record, fields["affirmed"]))
        found = [finding for finding in findings if finding]
        status = Status(**{dimension: value for dimension, value, _ in found}) if found else _PLAIN
        return Entry(**fields, status=status, banners=tuple([banner for _, _, banner in found]))

    def _events(self, record: Record) -> tuple[Event, ...]:
        if record.id not in self._known_events:
            events = self.catalog.events(record.id)
            self._known_events[record.id] = tuple([e for e in events if e.action in _TIMELESS or self._is_known(e.at)])
        return self._known_events[record.id]

    def _is_known(self, moment: datetime) -> bool:
        # Another machine's clock may run ahead, so only a look into the past hides anything.
        return not self._past or moment <= self.now

    def _standing(self, record: Record) -> Standing:
        events = self._events(record) if record.held or record.session else ()
        if not self._is_known(record.created) or history.unapproved(record, events):
            return "none"
        return "undone" if history.is_undone(events) else "full"

    def _successors(self, record: Record) -> list[str]:
        later = self.lineage.successors(record) if self.lineage.is_superseded(record) else []
        purged = [event.other for event in self._events(record) if event.action == SUPERSEDED and event.other]
        return list(dict.fromkeys([*(successor.id for successor in later), *purged]))

    def _validity(self, record: Record, successors: list[str]) -> Finding | None:
        if successors and not any(map(self.catalog.with_id, successors)):
            return "validity", "superseded", "Superseded by a memory that was purged: do not rely on it."
        if successors:
            return "validity", "superseded", f"Superseded by {', '.join(successors)}: use that instead."
        if record.valid_until and record.valid_until < self.now:
            return "validity", "expired", f"Expired on {record.valid_until:%Y-%m-%d}: do not rely on it."
        return None

    def _rivals(self, record: Record) -> tuple[str, ...]:
        """The live memories that corrected the same thing differently, or were marked as contradicting it."""
        disputes = history.disputes(self._events(record))
        others = [rival for rival in self.lineage.rivals(record) if disputes.get(rival.id) != COMPATIBLE]
        others += self.lineage.named(record, [other for other, action in disputes.items() if action == CONFLICTED])
        differing = (other for other in others if normalised(other.text) != normalised(record.text))
        return tuple(
            dict.fromkeys(other.id for other in differing if self._is_live(other) and self._is_readable(other))
        )

    def _is_readable(self, record: Record) -> bool:
        return bool(self.catalog.in_scope(self._reader, self.catalog.with_id(record.id)))

    def _is_live(self, record: Record) -> bool:
        return not (history.shelved(record, self._events(record)) or self._validity(record, self._successors(record)))

    def _drift(
        self, record: Record, anchors: tuple[Anchor, ...], events: tuple[Event, ...]
    ) -> tuple[tuple[Anchor, ...], Finding | None]:
        pinned_at = max([record.created, *(event.at for event in events if event.anchors)])
        checked = [self.drift.check(anchor, pinned_at) for anchor in anchors]
        drifted = [f"{anchor} {how}" for anchor, how in checked if how]
        more = f" and {len(drifted) - 3} more" * (len(drifted) > 3)
        banner = (
            f"Stale: {', '.join(drifted[:3])}{more}. Read the code, then `keepfs verify {record.id}` or supersede it."
        )
        return tuple([anchor for anchor, _ in checked]), ("drift", "stale", banner) if drifted else None

    @cached_property
    def drift(self) -> Drift:
        return self._look_at_code()

    def _age_limit(self, kind: str) -> timedelta | None:
        if kind not in self._age_limits:
            days = kind != EPISODE and self._setting(f"decay.{kind}")
            self._age_limits[kind] = timedelta(min(days, _LONGEST_AGE_DAYS)) if days else None
        return self._age_limits[kind]

    def _decay(self, record: Record, affirmed: datetime) -> Finding | None:
        if (limit := self._age_limit(record.kind)) and (age := self.now - affirmed) > limit:
            return "lifecycle", "unverified", f"Unverified for {age.days} days: if true, `keepfs verify {record.id}`."
        return None


def _dispute(rivals: tuple[str, ...]) -> Finding:
    return (
        "dispute",
        "conflicted",
        f"Conflicts with {', '.join(rivals)}: rely on neither until `keepfs review` settles it.",
    )


def _shelf(record: Record, why: str) -> Finding:
    if why == history.HELD:
        return "lifecycle", "pending_verification", f"Held, because {record.held}: a person decides in `keepfs review`."
    banner = {
        REJECTED: "Rejected in review: do not rely on it.",
        PURGED: f"Purged, but its file has come back: run `keepfs purge {record.id}` again.",
    }.get(why, f"{why.title()}: `keepfs restore {record.id}` brings it back.")
    return "lifecycle", "archived", banner
