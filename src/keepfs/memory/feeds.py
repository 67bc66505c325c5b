"""What `keepfs.sources` hands to `Memory.import_`: lines, and what a line of JSON cannot say."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from types import MappingProxyType
from typing import Any

from keepfs.errors import InvalidInputError, RefusedError
from keepfs.gate import duplicates
from keepfs.gate.secrets import redacted
from keepfs.memory import changes
from keepfs.memory.runtime import Runtime
from keepfs.memory.transfer import BATCH, Candidate, Importer
from keepfs.model import names
from keepfs.model.fields import labels
from keepfs.model.record import ARCHIVED, EPISODE, PURGED, RESTORED, RESTRICTED, Event, Record
from keepfs.model.results import Entry, ImportReport, Problem
from keepfs.model.value import Value
from keepfs.status.judge import Judge
from keepfs.text.traits import fingerprint

BY_ITS_SOURCE = ("source",)
"""The `names` of an event that a source caused. A source takes back only its own, and never a person's."""

Place = tuple[str, int | None]
"""A path or an address, and a line."""


class Report(ImportReport):
    """The counts are of memories. `problems` also says why each held one was held."""

    updated: int = 0
    retired: int = 0
    spaces: Mapping[str, int] = MappingProxyType({})
    """Where the new memories are, such as `shared` or `private/claude`."""
    source: str = ""
    """The format, or the connector's name."""
    dry_run: bool = False
    error: str | None = None
    """Why a connector stopped early. What is counted here is stored."""


class Offer(Value):
    """A line that its source kept on purpose, so it is never transient. Its id stands for its content."""

    fields: Mapping[str, Any]
    readers: tuple[str, ...] = ()
    is_update: bool = False
    is_retired: bool = False
    is_loose: bool = False
    """It has no identity but its words, so any statement in the same words is this one."""
    is_passage: bool = False
    """A date in it does not end the rest of it."""


class Shelving(Value):
    id: str
    is_retired: bool


class Settled(Value):
    """Decided before the gate."""

    outcome: str
    reason: str | None = None


Step = Offer | Shelving | Settled | Callable[[], None] | Any
"""A callable runs once all before it is stored. Anything else is a plain line."""


class Feed:
    def __init__(self, steps: Iterable[tuple[Place, Step]], *, dry_run: bool) -> None:
        self._steps = steps
        self.dry_run = dry_run
        self.last_stored: str | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._steps)

    def import_with(self, runtime: Runtime, defaults: Mapping[str, Any]) -> ImportReport:
        return _FeedImporter(runtime, defaults, self).run(self)


class _Offered(Candidate):
    offer: Offer


class _FeedImporter(Importer):
    def __init__(self, runtime: Runtime, defaults: Mapping[str, Any], feed: Feed) -> None:
        super().__init__(runtime, "", defaults)
        self._feed = feed
        self._dry_run = feed.dry_run
        self._pretended: set[int] = set()
        self._shelvings: list[tuple[Place, Shelving]] = []
        self._spaces: Counter[str] = Counter()

    def _read(self, number: Place, value: Step) -> Candidate | None:
        if type(value) is dict:
            return self._candidate(number, value, position=number[1], durable=False)
        if isinstance(value, Offer):
            return self._offered(number, value)
        if isinstance(value, Shelving):
            self._shelvings.append((number, value))
        elif isinstance(value, Settled):
            self._settle(number, value)
        elif not callable(value):
            return self._candidate(number, value, position=None, durable=False)
        if callable(value) or len(self._shelvings) >= BATCH:
            self._flush()
        if callable(value) and not self._dry_run:
            value()
        return None

    def _settle(self, place: Place, settled: Settled) -> None:
        if settled.reason:
            self._note(place, settled.outcome, settled.reason)
        else:
            self._counts[settled.outcome] += 1
        self._runtime.progress("Importing", self._counts.total(), None)

    def _offered(self, place: Place, offer: Offer) -> Candidate:
        fields = dict(offer.fields)
        if "anchors" in fields:
            fields["anchors"] = list(self._inside_the_project(fields["anchors"]))
        item = self._candidate(place, fields, position=None, durable=True)
        assert item
        record = item.record.replace(valid_until=None) if offer.is_passage else item.record
        events = [self._restriction(record, offer.readers)] if offer.readers else []
        if offer.is_retired:
            events.append(
                Event(memory=record.id, action=ARCHIVED, at=self._now, by=self._runtime.agent, names=BY_ITS_SOURCE)
            )
        return _Offered(**item.replace(record=record, events=tuple(events), has_own_id=False).__dict__, offer=offer)

    def _inside_the_project(self, files: Iterable[str]) -> Iterator[dict[str, str]]:
        from keepfs.code.paths import project_path

        for file in files:
            with suppress(InvalidInputError):
                yield {"file": project_path(file, self._runtime.store.code_root)}

    def _restriction(self, record: Record, readers: tuple[str, ...]) -> Event:
        readers = labels("readers", readers)
        return Event(memory=record.id, action=RESTRICTED, at=record.created, by=self._runtime.agent, names=readers)

    def _weighed(self, item: Candidate, judge: Judge) -> Candidate:
        if not isinstance(item, _Offered) or not item.record.supersedes or judge.catalog.with_id(item.record.id):
            return super()._weighed(item, judge)
        if earlier := judge.lineage.predecessors(item.record):
            # Where a person has corrected a version, the next one must not put that correction in dispute.
            corrected = {old.id for old in earlier if judge.lineage.is_superseded(old)}
            still = tuple(old for old in item.record.supersedes if old not in corrected)
            item = item.replace(record=item.record.replace(supersedes=still))
            if not item.offer.readers and (readers := judge.catalog.restrictions().get(earlier[-1].id)):
                item = item.replace(events=(*item.events, self._restriction(item.record, readers)))
        return super()._weighed(item, judge)

    def _identity(self, item: Candidate) -> object:
        if not isinstance(item, _Offered):
            return super()._identity(item)
        return (fingerprint(item.record.text), item.record.namespace) if _is_loose(item) else item.record.id

    def _stored_already(self, item: Candidate, judge: Judge) -> tuple[Event, ...] | None:
        if self._dry_run and hash(self._identity(item)) in self._pretended:
            return item.events
        if not isinstance(item, _Offered):
            return super()._stored_already(item, judge)
        record, catalog = item.record, judge.catalog
        if catalog.with_id(record.id):
            return item.events
        if any(event.action == PURGED for event in catalog.events(record.id)):
            raise RefusedError(f"Refused: it was purged from this store, as {record.id}, and stays out.")
        same = []
        if _is_loose(item):
            same = catalog.with_text(record.text, statements_only=True, namespace=record.namespace)
        elif record.kind == EPISODE and not record.supersedes:
            same = duplicates.same_import(record, catalog, dated=item.is_dated)
        return item.events if same and catalog.in_scope(self._runtime.scope, same) else None

    def _count(self, item: Candidate, outcome: str) -> None:
        if outcome != "unchanged":
            self._feed.last_stored = item.record.id
            self._spaces[names.space_of(item.record.namespace)] += 1
            if self._dry_run:
                self._pretended.add(hash(self._identity(item)))
        if outcome == "held":
            self._note(item.line, outcome, f"Held, because {item.record.held}. A person decides in `keepfs review`.")
        else:
            is_update = outcome == "added" and isinstance(item, _Offered) and item.offer.is_update
            self._counts["updated" if is_update else outcome] += 1

    def _store(self, batch: list[Candidate]) -> None:
        if self._dry_run:
            self._plan(batch)
            self._set_aside = []
        else:
            super()._store(batch)

    def _flush(self) -> None:
        super()._flush()
        shelvings, self._shelvings = self._shelvings, []
        if not shelvings:
            return
        runtime = self._runtime

        def find(judge: Judge) -> dict[str, Entry]:
            docs = judge.catalog.in_scope(runtime.scope, judge.catalog.with_ids(step.id for _, step in shelvings))
            return {entry.id: entry for entry in judge.entries(docs).values()}

        with nullcontext() if self._dry_run else runtime.writing():
            entries, events = runtime.read(find, depth="folders"), list[changes.Change]()
            for place, step in shelvings:
                entry = entries.get(step.id)
                if not entry or entry.status.validity == "superseded":
                    continue
                try:
                    runtime.check_change(entry)
                except RefusedError as error:
                    self._note(place, "refused", str(error))
                    continue
                events.append((entry, {"action": ARCHIVED if step.is_retired else RESTORED, "names": BY_ITS_SOURCE}))
                self._counts["retired" if step.is_retired else "updated"] += 1
            if not self._dry_run:
                changes.append(runtime, events)

    def _problem(self, number: Place, message: str) -> Problem:
        return Problem(path=redacted(number[0]), line=number[1], message=message)

    def _report(self) -> Report:
        problems = tuple(sorted(self._problems, key=lambda problem: (problem.path, problem.line or 0)))
        counts: dict[str, Any] = dict(self._counts)
        return Report(**counts, problems=problems, spaces=dict(self._spaces), dry_run=self._dry_run)


def _is_loose(item: _Offered) -> bool:
    return item.offer.is_loose and not item.record.supersedes
