"""The four dimensions of a memory's status, and the banners that explain them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from keepfs.index import database
from keepfs.index.catalog import Catalog, Order, Row
from keepfs.model import evidence, names, patterns
from keepfs.model.filters import Scope
from keepfs.model.offers import BY_ITS_FILE
from keepfs.model.record import (
    ARCHIVED,
    COMPATIBLE,
    CONFLICTED,
    EPISODE,
    FORGOTTEN,
    KINDS,
    OUTSIDE,
    PURGED,
    REJECTED,
    RESTORED,
    SUPERSEDED,
    VERIFIED,
    Event,
    Record,
)
from keepfs.model.results import Entry, Status, View, is_in_view
from keepfs.model.times import local_end
from keepfs.model.users import user_of
from keepfs.status import history
from keepfs.status.lineage import Lineage, Standing
from keepfs.store.conflicts import is_conflict_copy, original_of
from keepfs.text.traits import wording

if TYPE_CHECKING:
    from keepfs.status.verdicts import Verdict, Verdicts

_Finding = tuple[str, Any, str, str]
"""A dimension, its value, the banner with no full stop, and an ending for that which names a command, if one helps."""

_PLAIN = Status()
# These events count even in a look at an earlier time. Whoever forgets something does not want it back by asking about
# last week.
_TIMELESS = (FORGOTTEN, RESTORED, PURGED)
# The states in the index that decide whether a memory is in a view today. A memory in any other state is judged.
_IS_IN_VIEW = {
    "live": {
        database.PLAIN: True,
        database.LIVE: True,
        database.HELD: False,
        database.SUPERSEDED: False,
        database.SHELVED: False,
    },
    "history": {state: state not in (database.HELD, database.SHELVED) for state in range(database.SHELVED + 1)},
}
_UNTIL_SETTLED = " until `keepfs review` settles it."
_FADES_FOR_A_USER = ("goal",)
"""All else that is known of a person, such as an allergy, holds until it is corrected or its end date comes."""
_FIRST_BATCH_ROWS = 16
_LARGEST_BATCH_ROWS = 512
_MOST_REASONS = 3
_LONGEST_AGE_DAYS = 300_000


class Judge:
    """Works out statuses, within one transaction and at one moment.

    A judge of the present uses the states in the index to skip the memories that they decide. A judge of the past, from
    `at`, does not know what was written after its moment, and so judges every memory that has a history.
    """

    def __init__(
        self,
        catalog: Catalog,
        setting: Callable[[str], Any],
        now: datetime,
        look_at_code: Callable[[], Verdicts | None],
        reader: Scope,
        *,
        past: bool = False,
    ) -> None:
        self.catalog = catalog
        self.now = now
        self._setting = setting
        self._past = past
        self._reader = reader
        self.advises = not reader.access.user
        """Whether its banners name commands, which the reader of one user's memories cannot run. Set it first."""
        self._entries: dict[int, Entry] = {}
        self._look_at_code = look_at_code
        self._known_events: dict[str, tuple[Event, ...]] = {}
        self._age_limits: dict[str, timedelta | None] = {}
        self.lineage = Lineage(catalog, self._standing)

    def at(self, moment: datetime) -> Judge:
        """A judge of how things stood at an earlier moment."""
        return Judge(self.catalog, self._setting, moment, self._look_at_code, self._reader, past=True)

    def without_code(self) -> Judge:
        """A judge that spends no time on the project's code, and so finds nothing stale."""
        return Judge(self.catalog, self._setting, self.now, lambda: None, self._reader, past=self._past)

    def entries(self, docs: Iterable[int]) -> dict[int, Entry]:
        """Each doc's memory with its status, in the order of `docs`."""
        docs = list(docs)
        if missing := [doc for doc in docs if doc not in self._entries]:
            states = self.catalog.states(missing)
            for doc, record in self.catalog.records(missing).items():
                self._entries[doc] = self.entry(record, states[doc])
        return {doc: self._entries[doc] for doc in docs}

    def entities(self, docs: list[int]) -> list[Sequence[str]]:
        """The `entities` of each doc's entry, without the time that its status takes."""
        records, states = self.catalog.records(docs), self.catalog.states(docs)
        pairs = ((records[doc], states[doc] != database.PLAIN) for doc in docs)
        return [history.entities(r, self._events(r)) if has_history else r.entities for r, has_history in pairs]

    def admitted(self, rows: Iterable[Row], view: View) -> Iterator[int]:
        """The docs of those rows from the catalog that are in a view, in the order of the rows."""
        if view == "all":
            yield from (doc for doc, _ in rows)
            return
        is_in = {database.PLAIN: True} if self._past else _IS_IN_VIEW[view]
        rows = iter(rows)
        batch_size = _FIRST_BATCH_ROWS  # small at first, since most callers want only a few
        while batch := list(islice(rows, batch_size)):
            batch_size = min(2 * batch_size, _LARGEST_BATCH_ROWS)
            judged = self.entries([doc for doc, state in batch if state not in is_in])
            for doc, state in batch:
                if is_in_view(judged[doc].status, view) if doc in judged else is_in[state]:
                    yield doc

    def select(self, scope: Scope, order: Order, view: View = "live") -> Iterator[int]:
        """The docs that are in a scope and a view. They are read as they are asked for."""
        return self.admitted(self.catalog.select(scope, order, self._live_at(view)), view)

    def in_folder(self, scope: Scope, namespace: str, name: str | None = None, view: View = "live") -> Iterator[int]:
        """The docs directly in a namespace or, given a name, only the versions of that note. They are unsorted."""
        return self.admitted(self.catalog.in_folder(scope, namespace, name, self._live_at(view)), view)

    def has_live(self, scope: Scope, namespace: str) -> bool:
        """Whether there is a live memory anywhere in a namespace."""
        rows = self.catalog.under(scope, namespace, self._live_at("live"))
        return any(doc for row in rows for doc in self.admitted([row], "live"))

    def _live_at(self, view: View) -> datetime | None:
        """The `live_at` for a query of the catalog, which can leave memories out only for the present."""
        return self.now if view == "live" and not self._past else None

    # The next methods survey a whole scope, and are only for a judge of the present.

    def count_live(self, scope: Scope) -> int:
        return self.catalog.count(scope, self.now) - len(self._miscounted(scope))

    def census(self, scope: Scope) -> Counter[tuple[str, str]]:
        """How many live memories there are of each namespace and kind."""
        miscounted = Counter((r.namespace, r.kind) for r in self.catalog.records(self._miscounted(scope)).values())
        return self.catalog.census(scope, self.now) - miscounted

    def _miscounted(self, scope: Scope) -> list[int]:
        """The memories that the catalog counts as live, and that are not."""
        docs, is_retired = self.catalog.unsure(scope, self.now), self.catalog.memo.is_retired
        for doc, record in self.catalog.records(doc for doc in docs if doc not in is_retired).items():
            is_retired[doc] = bool(history.shelved(record, self._events(record)) or self._successors(record))
        return [doc for doc in docs if is_retired[doc]]

    def held(self, scope: Scope) -> list[Entry]:
        """The memories that wait for approval, oldest first."""
        return self._oldest_first(self.catalog.held(scope))

    def conflicted(self, scope: Scope) -> list[Entry]:
        """The live memories that are in a conflict, oldest first."""
        entries = self._oldest_first(self.catalog.maybe_conflicted(scope, self.now))
        return [entry for entry in entries if entry.status.dispute == "conflicted"]

    def expired(self, scope: Scope) -> list[Entry]:
        """The memories whose end date has passed, and that are not superseded, shelved or held. Oldest first."""
        entries = self._oldest_first(self.catalog.ended(scope, self.now))
        return [e for e in entries if e.status.validity == "expired" and is_in_view(e.status, "history")]

    def drifted(self, scope: Scope, files: Sequence[str] | None = None) -> list[Entry]:
        """The live memories that are stale or changed, oldest first. With `files`, only those that rest on one."""
        if not self.verdicts:
            return []
        docs = self.catalog.resting_on_code(scope, self.now, files, self.verdicts.cache.memories(files))
        if files is None and self.verdicts.looks_at_all:
            docs += self._drifted_among_the_rest(scope, set(docs))
        return [entry for entry in self._oldest_first(docs) if entry.status.drift != "none"]

    def _drifted_among_the_rest(self, scope: Scope, known: set[int]) -> Iterator[int]:
        """The statements that are not known to rest on code, and prove to. The others are not kept, being many."""
        kinds = tuple(kind for kind in scope.kinds or KINDS if kind != EPISODE)
        rows = self.catalog.select(scope.replace(kinds=kinds), "oldest", self.now) if kinds else ()
        states = iter([row for row in rows if row[0] not in known])
        while batch := dict(islice(states, _LARGEST_BATCH_ROWS)):
            for doc, record in self.catalog.records(batch).items():
                if self.entry(record, batch[doc]).status.drift != "none":
                    yield doc

    def unverified(self, scope: Scope) -> Iterator[int]:
        """The live memories that are past their kind's age, by kind and then oldest first."""
        for kind in KINDS:
            age = self._age_limit(kind)
            if age and (kind in scope.kinds or not scope.kinds):
                without = scope.without if kind in _FADES_FOR_A_USER else (*scope.without, names.USERS)
                rows = self.catalog.unaffirmed_since(
                    scope.replace(kinds=(kind,), without=without), self.now - age, self.now
                )
                derived = self.catalog.among_derived(doc for doc, _ in rows)
                yield from self.admitted((row for row in rows if row[0] not in derived), "live")

    def _oldest_first(self, docs: list[int]) -> list[Entry]:
        return sorted(self.entries(docs).values(), key=lambda entry: entry.created)

    def entry(self, record: Record, state: int = database.UNSURE) -> Entry:
        """A record with its status. Its `state` in the index spares the questions that this already answers."""
        has_history = state != database.PLAIN
        fields = {**record.__dict__, "affirmed": record.created, "user": user_of(record)}
        fields["place"] = names.place_of(record.namespace)
        events: tuple[Event, ...] = ()
        successors: list[str] = []
        shelved = None
        if has_history:
            events = self._events(record)
            if self._past or state not in (database.LIVE, database.ENDING):
                successors = self._successors(record)
            shelved = history.shelved(record, events)
            fields["events"] = events
            fields["asks_first"] = record.kind == "constraint" and history.asks_first(events)
            fields["affirmed"] = max([record.created, *(event.at for event in events if event.action == VERIFIED)])
            fields["anchors"] = history.anchors(record, events)
            fields["code_evidence"] = (history.pinning(events) or record).code_evidence
            fields["entities"] = history.entities(record, events)
            fields["superseded_by"] = tuple(successors)
        findings = [self._validity(record, successors), _shelf(record, shelved, events) if shelved else None]
        if not any(findings):  # only a live memory can be conflicted, stale or unverified
            if has_history and (rivals := self._rivals(record)):
                fields["conflicts_with"] = tuple(rival.id for rival in rivals)
                fields["newer"], finding = self._dispute(record, rivals)
                findings.append(finding)
            elif is_conflict_copy(record.path) and self.other_edits(record):
                findings.append(("dispute", "conflicted", "Edited two ways: rely on neither", _UNTIL_SETTLED))
            if not self._past and (verdict := self.verdict(record, events)):
                fields["anchors"] = verdict.anchors
                if verdict.reasons:
                    fields["drifted_files"] = tuple(dict.fromkeys(reason.file for reason in verdict.reasons))
                    fields["drift_reason"] = why = _reason(verdict)
                    findings.append(_drift(record, verdict, why))
            findings.append(self._decay(record, fields["affirmed"]))
        found = [finding for finding in findings if finding]
        status = Status(**{dimension: value for dimension, value, _, _ in found}) if found else _PLAIN
        banners = [banner + (advice if advice and self.advises else ".") for _, _, banner, advice in found]
        return Entry(**fields, status=status, banners=tuple(banners))

    def _events(self, record: Record) -> tuple[Event, ...]:
        """The events about a memory that are known at this judge's moment."""
        if record.id not in self._known_events:
            events = self.catalog.events(record.id)
            self._known_events[record.id] = tuple([e for e in events if e.action in _TIMELESS or self._is_known(e.at)])
        return self._known_events[record.id]

    def _is_known(self, moment: datetime) -> bool:
        # Another machine's clock may run ahead, so only a look into the past hides anything.
        return not self._past or moment <= self.now

    def _standing(self, record: Record) -> Standing:
        may_be_undone = record.held or record.session or record.shared_by or record.cites
        events = self._events(record) if may_be_undone else ()
        if not self._is_known(record.created) or history.unapproved(record, events):
            return "none"
        return "undone" if history.is_undone(events) else "full"

    def _successors(self, record: Record) -> list[str]:
        """The ids of the memories that supersede this one, those that were purged included."""
        later = self.lineage.successors(record) if self.lineage.is_superseded(record) else []
        purged = [event.other for event in self._events(record) if event.action == SUPERSEDED and event.other]
        return list(dict.fromkeys([*(successor.id for successor in later), *purged]))

    def _validity(self, record: Record, successors: list[str]) -> _Finding | None:
        if successors and not any(map(self.catalog.with_id, successors)):
            return "validity", "superseded", "Superseded by a memory that was purged: do not rely on it", ""
        if successors:
            return "validity", "superseded", f"Superseded by {', '.join(successors)}: use that instead", ""
        if record.valid_until and record.valid_until < self.now:
            return "validity", "expired", f"Expired on {local_end(record.valid_until)}: do not rely on it", ""
        return None

    def _rivals(self, record: Record) -> list[Record]:
        """The live memories that corrected the same thing differently, or were marked as contradicting."""
        disputes = history.disputes(self._events(record))
        if not (corrections := self._other_corrections(record)) and not disputes:
            return []
        others = [rival for rival in corrections if disputes.get(rival.id) != COMPATIBLE]
        others = [other for other in others if not patterns.are_apart(other.applies_to, record.applies_to)]
        ids = [other for other, action in disputes.items() if action == CONFLICTED]
        spaces = names.spaces_beside(names.space_of(record.namespace)) if ids else ()
        marked = (other for space in spaces for other in self.lineage.named(record.replace(namespace=space), ids))
        others += [other for other in marked if patterns.are_for_one_part(other.applies_to, record.applies_to)]
        differing = (other for other in others if wording(other.text) != wording(record.text))
        return [*{other.id: other for other in differing if self._is_live(other) and self._is_readable(other)}.values()]

    def _dispute(self, record: Record, rivals: list[Record]) -> tuple[tuple[Record, ...], _Finding]:
        """The rivals that are the later word, and the banner. Outside text is never that against a trusted memory."""

        def said(each: Record) -> tuple[datetime, str]:
            return max([each.created, *(e.at for e in self._events(each) if e.action == VERIFIED)]), each.id

        def overtakes(later: Record, earlier: Record) -> bool:
            return said(later) > said(earlier) and (later.channel not in OUTSIDE or earlier.channel in OUTSIDE)

        marked = history.disputes(self._events(record))
        newer = sorted(
            (each for each in rivals if each.id in marked and overtakes(each, record)), key=said, reverse=True
        )
        ids = ", ".join(rival.id for rival in rivals)
        if newer and all(rival.id in marked for rival in rivals):
            ids = ", ".join(rival.id for rival in newer)
            banner = f"May be outdated by {ids}, which is newer"
            advice = f". If both hold: `keepfs review keep-both {record.id}`."
        elif all(rival.id in marked and overtakes(record, rival) for rival in rivals):
            banner = f"Newer than {ids}, and seems to conflict"
            advice = f". If it replaces that: `keepfs review resolve {record.id}`."
        else:  # two corrections of one memory, neither of which knew of the other
            banner, advice = f"Conflicts with {ids}: rely on neither", _UNTIL_SETTLED
        return tuple(newer), ("dispute", "conflicted", banner, advice)

    def other_edits(self, record: Record) -> list[Record]:
        """The other live versions of a file that two teammates edited differently. The team's comes first."""
        catalog = self.catalog
        docs = catalog.with_file_or_copy(original_of(catalog.store.name_of(record.path)))
        docs = [*dict.fromkeys([*docs, *catalog.with_id(record.id)])]  # a copy's name is cut if it is too long
        if len(docs) < 2:
            return []
        found = catalog.records(catalog.in_scope(self._reader, docs)).values()
        if not any(is_conflict_copy(each.path) for each in found):
            return []
        others = (other for other in found if other.path != record.path and self._is_live(other))
        return sorted(others, key=lambda other: (is_conflict_copy(other.path), other.path))

    def _other_corrections(self, record: Record) -> list[Record]:
        """`Lineage.rivals`, with the search narrowed by the index where it can be."""
        if self._past or not record.supersedes:
            return self.lineage.rivals(record)
        kin = self.catalog.unretired_kin(record.id)
        if len(kin) < 2:  # only the record itself, which is the usual case
            return []
        # Looking in vain for a memory that cannot be a rival would walk the whole history.
        others = (other for other in self.catalog.records(kin).values() if other.path != record.path)
        return self.lineage.rivals(record, [other for other in others if other.supersedes and self._is_live(other)])

    def _is_readable(self, record: Record) -> bool:
        return bool(self.catalog.in_scope(self._reader, self.catalog.with_id(record.id)))

    def _is_live(self, record: Record) -> bool:
        return not (history.shelved(record, self._events(record)) or self._validity(record, self._successors(record)))

    def verdict(self, record: Record, events: Sequence[Event]) -> Verdict | None:
        """How the project bears a live memory out. None if there is no code to set it against."""
        pinning = history.pinning(events)
        pinned = pinning or record
        if record.is_commit or not (pinned.anchors or evidence.may_have(record)) or not self.verdicts:
            return None
        pinned_at = max(record.created, pinning.at) if pinning else record.created
        return self.verdicts.of(record, pinned.anchors or (), pinned.code_evidence, pinned_at)

    @cached_property
    def verdicts(self) -> Verdicts | None:
        return self._look_at_code()

    def _age_limit(self, kind: str) -> timedelta | None:
        """How long a memory of this kind stays active without being verified. None if it always does."""
        if kind not in self._age_limits:
            days = 0 if kind == EPISODE else self._setting(f"decay.{kind}")
            self._age_limits[kind] = timedelta(min(days, _LONGEST_AGE_DAYS)) if days else None
        return self._age_limits[kind]

    def is_past_its_age(self, record: Record, affirmed: datetime) -> bool:
        if record.kind not in _FADES_FOR_A_USER and names.is_within(record.namespace, names.USERS):
            return False
        limit = self._age_limit(record.kind)
        return limit is not None and self.now - affirmed > limit

    def _decay(self, record: Record, affirmed: datetime) -> _Finding | None:
        if self.is_past_its_age(record, affirmed) and not record.is_derived:
            days = (self.now - affirmed).days
            return "lifecycle", "unverified", f"Unverified for {days} days", f": if true, `keepfs verify {record.id}`."
        return None


def _reason(verdict: Verdict) -> str:
    first, *others = verdict.reasons
    said = [", ".join(filter(None, (first.sentence, first.cause().since))), *(each.sentence for each in others)]
    more = [f"and {len(said) - _MOST_REASONS} more"] if len(said) > _MOST_REASONS else []
    return "; ".join(said[:_MOST_REASONS] + more)


def _drift(record: Record, verdict: Verdict, what: str) -> _Finding:
    if verdict.drift == "changed":
        return "drift", "changed", f"Note: {what}", ""
    return "drift", "stale", f"Stale: {what}", f". Supersede it, or if it still holds, `keepfs verify {record.id}`."


def _shelf(record: Record, why: str, events: Sequence[Event]) -> _Finding:
    if why == ARCHIVED and any(event.names == BY_ITS_FILE for event in events):
        return "lifecycle", "archived", "Retired, since its source does not say this now: do not rely on it", ""
    if why == history.HELD:
        return (
            "lifecycle",
            "pending_verification",
            f"Held, because {record.held}",
            ": a person decides in `keepfs review`.",
        )
    banner, advice = {
        REJECTED: ("Rejected in review: do not rely on it", ""),
        PURGED: ("Purged, but its file has come back", f": run `keepfs purge {record.id}` again."),
    }.get(why, (why.title(), f": `keepfs restore {record.id}` brings it back."))
    return "lifecycle", "archived", banner, advice
