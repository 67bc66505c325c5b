"""Import and export. An import takes many records along the write path in batches, and a bad one stops no other."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NewerFormatError, NotFoundError, RefusedError
from keepfs.gate.quota import has_quota
from keepfs.gate.screen import screen
from keepfs.gate.secrets import redacted
from keepfs.index.loader import BATCH_BYTES
from keepfs.memory import changes, drafts, write
from keepfs.memory.decisions import Plan
from keepfs.memory.drafts import Draft, Way
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names, users
from keepfs.model.fields import (
    VERSION_KEY,
    check_version,
    event_fields,
    known_names,
    labels,
    namespace_of_line,
    to_event,
)
from keepfs.model.filters import Scope
from keepfs.model.offers import BY_ITS_FILE, BY_ITS_SOURCE, EMPTY, LEFT_OUT, Offer, Place, Report, Settled, Shelving
from keepfs.model.record import (
    ARCHIVED,
    COMMIT_REF,
    CONFLICTED,
    EPISODE,
    FORGOTTEN,
    FORMAT,
    NOT_MEMORIES,
    OUTSIDE,
    RESTORED,
    SUPERSEDED,
    Event,
    Record,
)
from keepfs.model.results import Entry, ImportReport, Problem, View
from keepfs.model.value import Value
from keepfs.status.judge import Judge
from keepfs.store import formats
from keepfs.store.conflicts import is_conflict_copy
from keepfs.store.jsonl import read_lines
from keepfs.system.files import explained

_BATCH = 2000
_DERIVED_BATCH = 300  # deriving runs beside hooks, which wait while a batch is indexed
_PAGE = 500
_TRUST_FIELDS = ("channel", "confidence", "held")
_OTHER_KEYS = ("text", "namespace", "user", "events", VERSION_KEY)
_DURABLE_IMPORT = drafts.IMPORT.replace(strips_quotes=False, may_be_transient=False)


class _Item(Value):
    place: Place
    draft: Draft
    is_update: bool = False


def import_lines(importer: Importer, source: Any) -> ImportReport:
    """Import the JSON Lines in a path or a stream, or the mappings of an iterable."""
    if isinstance(source, (str, os.PathLike)):
        path = os.fspath(source)
        if path.lower().endswith((".csv", ".tsv", ".md")):
            raise InvalidInputError("import_ reads JSON Lines. For other formats, call keepfs.sources.import_path.")
        with explained("read", path), open(path, "rb") as stream:
            report = importer.run((((path, number), value) for number, value in read_lines(stream)), remarks=False)
    else:
        lines = read_lines(source) if hasattr(source, "read") else enumerate(source, 1)
        report = importer.run(((("input", number), value) for number, value in lines), remarks=False)
    return ImportReport(**{name: getattr(report, name) for name in ImportReport._fields})


class Importer:
    """One run of an import. `defaults` are for the records that state no namespace or channel."""

    def __init__(
        self,
        runtime: Runtime,
        defaults: Mapping[str, Any],
        *,
        dry_run: bool,
        durable: bool = False,
        derives: bool = False,
    ) -> None:
        self._runtime = runtime
        self._defaults = defaults
        self._dry_run = dry_run
        self._derives = derives
        self._line_way = _DURABLE_IMPORT if durable else drafts.IMPORT
        self._is_outside = str(defaults.get("channel")).strip().lower() in OUTSIDE
        self._now = runtime.now()
        self._writer = write.Writer(runtime, dry_run=dry_run)
        self._counts: Counter[str] = Counter()
        self._spaces: Counter[str] = Counter()
        self._problems: list[Problem] = []
        self._remarks: list[Problem] = []
        self._refusals: list[dict[str, Any]] = []
        self._batch: list[_Item] = []
        self._batch_chars = 0
        self._shelvings: list[tuple[Place, Shelving]] = []
        self._early: list[_Item] | None = []
        """Corrections whose target may be further down the input. None once the input has ended."""
        self.last_stored: str | None = None
        """The id of the latest memory that this run added."""
        drafts.screened(runtime, {"namespace": names.PRIVATE, **defaults, "text": "-"})  # a wrong default fails once

    def run(self, steps: Iterable[tuple[Place, Any]], *, remarks: bool = True) -> Report:
        """Each step is a line's fields, an `Offer`, a `Shelving`, a `Settled` outcome, or an error to report.

        A step may also be a function, which is called once everything before it is stored. With `remarks`, the
        problems also name what was held or shortened.
        """
        if not self._derives:
            self._runtime.refresh()
        for place, step in steps:
            try:
                self._take(place, step)
            except (InvalidInputError, NewerFormatError, RefusedError) as error:
                self._reject(place, error)
            waiting = len(self._batch) + len(self._refusals) + len(self._shelvings)
            if waiting >= (_DERIVED_BATCH if self._derives else _BATCH) or self._batch_chars > BATCH_BYTES:
                self._flush()
        self._flush()
        self._batch, self._early = _targets_first(self._early or []), None
        self._flush()
        problems = [*self._problems, *self._remarks] if remarks else self._problems
        problems = sorted(problems[: limits.PROBLEMS], key=lambda problem: (problem.path, problem.line or 0))
        counts: dict[str, Any] = dict(self._counts)
        return Report(**counts, problems=tuple(problems), spaces=dict(self._spaces), dry_run=self._dry_run)

    def _take(self, place: Place, step: Any) -> None:
        if isinstance(step, Mapping) and step.get("kind") in NOT_MEMORIES and VERSION_KEY in step:
            self._count(place, "unchanged", None)
        elif isinstance(step, Mapping):
            self._add(_Item(place=place, draft=self._draft(step, self._line_way, position=place[1])))
        elif isinstance(step, Offer):
            self._add(_Item(place=place, draft=self._offered(step), is_update=step.is_update))
        elif isinstance(step, Shelving):
            self._shelvings.append((place, step))
        elif isinstance(step, Settled) and step.outcome in (EMPTY, LEFT_OUT):
            _note(self._remarks, place, str(step.reason))
        elif isinstance(step, Settled):
            self._count(place, step.outcome, step.reason)
            self._runtime.progress("Importing", self._counts.total(), None)
        elif isinstance(step, KeepfsError):
            raise step
        elif callable(step):
            self._flush()
            if not self._dry_run:
                step()
        else:
            raise InvalidInputError('It is not an object. Each line must be one, such as {"text": "..."}.')

    def _add(self, item: _Item) -> None:
        self._batch.append(item)
        self._batch_chars += len(item.draft.record.text)

    def _draft(self, line: Mapping[str, Any], way: Way, *, position: int | None = None) -> Draft:
        fields = known_names(line, also=_OTHER_KEYS)
        if "text" not in fields:
            raise InvalidInputError('It has no "text". That is the one field which each line needs.')
        defaults: dict[str, Any] = {"kind": EPISODE, "created": self._now}
        events = ()
        if self._derives:
            defaults["author"] = None
        if VERSION_KEY in fields:
            check_version("It", fields.pop(VERSION_KEY))
            way, events, defaults["author"] = drafts.EXPORT, fields.pop("events", ()), None
        else:
            if "id" in fields and not names.is_native_id(str(fields["id"])):
                fields["source_id" if "ref" in fields else "ref"] = fields.pop("id")
            if "thread" in fields:
                defaults["position"] = position
        if self._is_outside:  # a file from outside has no say in how far it is trusted
            fields = {name: value for name, value in fields.items() if name not in _TRUST_FIELDS}
            way, events = way.replace(weighs_rivals=True), ()
        given = {name: value for name, value in self._defaults.items() if name != "namespace" or "user" not in fields}
        if "user" not in fields and users.named_in(fields):
            screen({"namespace": fields.get("namespace"), "user": users.named_in(fields)}, "allow")
            fields["namespace"] = namespace_of_line(fields, given.get("namespace"), self._runtime.agent)
        if not {"user", "namespace"} & {*given, *fields} and any(map(users.is_user_field, line)):
            raise InvalidInputError(
                "Its user is empty. Fill it in, or give the namespace shared if it is for everyone."
            )
        draft = drafts.prepare(self._runtime, given | fields, way, **defaults)
        if way.is_complete:
            draft = draft.replace(record=formats.without_mistaken_end(draft.record, fields.get("valid_until")))
        if self._must_be_signed(draft.record):
            draft = draft.replace(record=draft.record.replace(author=self._runtime.agent))
        return draft.replace(events=_events(events, draft.record)) if events else draft

    def _must_be_signed(self, record: Record) -> bool:
        """A line keeps its author, unless that would forge a message's sender or dodge a quota."""
        runtime = self._runtime
        if has_quota(runtime.access):
            return True
        is_message = names.is_within(record.namespace, names.MESSAGES)
        return is_message and not runtime.is_person and record.namespace != names.inbox_namespace(runtime.agent)

    def _offered(self, offer: Offer) -> Draft:
        fields = dict(offer.fields)
        if self._derives and str(fields.get("ref")).startswith(COMMIT_REF):  # git has named them, and they may be gone
            fields["anchors"] = [{"file": file} for file in fields.get("anchors", ())]
        elif "anchors" in fields:
            fields["anchors"] = list(self._inside_the_project(fields["anchors"]))
        way = drafts.DERIVED if self._derives else drafts.SOURCE
        if offer.is_loose or offer.is_passage:
            # A date in one line of a section does not end the whole section.
            way = way.replace(repeats="words" if offer.is_loose else "id", finds_end_date=False)
        draft = self._draft(fields, way).replace(former_ids=offer.former_ids)
        if offer.readers:
            draft = draft.replace(readers=labels("readers", offer.readers))
        if offer.is_retired:
            agent = self._runtime.agent
            retired = Event(memory=draft.record.id, action=ARCHIVED, at=self._now, by=agent, names=BY_ITS_SOURCE)
            draft = draft.replace(events=(retired,))
        return draft

    def _inside_the_project(self, files: Iterable[str]) -> Iterator[dict[str, str]]:
        from keepfs.code.paths import project_path

        for file in files:
            with suppress(InvalidInputError):
                yield {"file": project_path(file, self._runtime.store.code_root)}

    def _flush(self) -> None:
        batch, self._batch, self._batch_chars = self._batch, [], 0
        batch = self._without_early(_targets_first(batch) if _has_late_targets(batch) else batch)
        if batch:
            for item, decision in zip(batch, self._writer.write([item.draft for item in batch]), strict=True):
                self._tally(item, decision)
            self._runtime.progress("Importing", self._counts.total(), None)
        refusals, self._refusals = self._refusals, []
        if refusals and not (self._dry_run or self._derives):
            with self._runtime.writing():
                self._runtime.audit(names.PRIVATE, refusals)
        shelvings, self._shelvings = self._shelvings, []
        if shelvings:
            self._shelve(shelvings)

    def _without_early(self, batch: list[_Item]) -> list[_Item]:
        """Put off each exported correction whose target has not come yet, since it must take that one's readers."""
        exported = [item.draft.record for item in batch if item.draft.way.bad_targets == "keep"]
        if self._early is None or not (targets := {old for record in exported for old in record.supersedes}):
            return batch
        here = self._runtime.read(lambda judge: set(filter(judge.catalog.with_id, targets)), depth="folders")
        ready = []
        for item in batch:
            if item.draft.way.bad_targets == "keep" and not here.issuperset(item.draft.record.supersedes):
                self._early.append(item)
            else:
                ready.append(item)
                here.add(item.draft.record.id)
        return ready

    def _tally(self, item: _Item, decision: Plan | KeepfsError) -> None:
        if isinstance(decision, NotFoundError) and self._early is not None:
            self._early.append(item)
            return
        if isinstance(decision, KeepfsError):
            self._reject(item.place, decision)
            return
        saved = decision.saved
        if decision.record:
            self.last_stored = decision.record.id
            self._spaces[names.space_of(decision.record.namespace)] += 1
        if saved.outcome == "transient":
            fix = " Make it an episode to keep it." if item.draft.record.text else ""
            self._count(item.place, "transient", f"Not stored, because {saved.reason}.{fix}")
        elif saved.outcome == "duplicate":
            self._counts["unchanged"] += 1
        elif saved.outcome == "held":
            self._counts["held"] += 1
            _note(self._remarks, item.place, f"Held, because {saved.reason}. A person decides in `keepfs review`.")
        else:
            self._counts["updated" if item.is_update else "added"] += 1
            if item.draft.remark:
                _note(self._remarks, item.place, f"Stored, but {item.draft.remark}.")

    def _shelve(self, shelvings: list[tuple[Place, Shelving]]) -> None:
        """Archive what its source has dropped, and restore what it has brought back."""
        runtime = self._runtime

        def find(judge: Judge) -> dict[str, Entry]:
            docs = judge.catalog.in_scope(runtime.scope, judge.catalog.with_ids(step.id for _, step in shelvings))
            return {entry.id: entry for entry in judge.entries(docs).values()}

        with nullcontext() if self._dry_run else runtime.writing():
            entries = runtime.read(find, depth="folders")
            events: list[changes.Change] = []
            for place, step in shelvings:
                entry = entries.get(step.id)
                if not entry or entry.status.validity == "superseded":
                    continue
                if step.is_once and any(event.action in (ARCHIVED, FORGOTTEN) for event in entry.events):
                    continue
                try:
                    runtime.check_change(entry)
                except RefusedError as error:
                    self._count(place, "refused", str(error))
                    continue
                events.append((entry, {"action": ARCHIVED if step.is_retired else RESTORED, "names": BY_ITS_SOURCE}))
                self._counts["retired" if step.is_retired else "updated"] += 1
            if not self._dry_run:
                changes.append(runtime, events)

    def _reject(self, place: Place, error: KeepfsError) -> None:
        if isinstance(error, RefusedError):
            self._refusals.append(write.refused_line(error))
        is_refused = isinstance(error, (RefusedError, NotFoundError, ConflictError))
        self._count(place, "refused" if is_refused else "unreadable", str(error))

    def _count(self, place: Place, outcome: str, problem: str | None) -> None:
        self._counts[outcome] += 1
        if problem:
            _note(self._problems, place, problem)


def _note(problems: list[Problem], place: Place, message: str) -> None:
    if len(problems) < limits.PROBLEMS:
        problems.append(Problem(path=redacted(place[0]), line=place[1], message=message))


def _has_late_targets(items: list[_Item]) -> bool:
    """Whether a correction comes before a memory that it supersedes."""
    wanted: set[str] = set()
    for item in items:
        if item.draft.record.id in wanted:
            return True
        wanted.update(item.draft.record.supersedes)
    return False


def _targets_first(items: list[_Item]) -> list[_Item]:
    """The items in an order that has each after those that it supersedes."""
    by_id = {item.draft.record.id: number for number, item in enumerate(items)}
    earlier = {
        number: [by_id[old] for old in item.draft.record.supersedes if old in by_id]
        for number, item in enumerate(items)
    }
    try:
        return [items[number] for number in TopologicalSorter(earlier).static_order()]
    except CycleError:
        return items


def _events(values: object, record: Record) -> tuple[Event, ...]:
    if not isinstance(values, list) or len(values) > _BATCH:
        raise InvalidInputError(f"events must be a list of at most {_BATCH}.")
    screen({"events": values}, "allow")
    return tuple(to_event(value, record.id) for value in values)


def _ties_of_a_copy(copy: Entry) -> list[Event]:
    """An export gives a conflict copy an id of its own. These events say what the shared id said about it."""
    ties = [(SUPERSEDED, other) for other in copy.superseded_by] or [(CONFLICTED, copy.id)]
    return [Event(memory=copy.id, action=action, at=copy.created, other=other) for action, other in ties]


def export(runtime: Runtime, scope: Scope, view: View, whole_user: str | None = None) -> Iterator[dict[str, Any]]:
    """A page at a time, so that a large store needs little memory and a slow consumer blocks nobody.

    With the namespace of a `whole_user`, all else that is kept of them follows the memories.
    """

    def every_id(judge: Judge) -> list[str]:
        return judge.catalog.ids(judge.select(scope, "oldest", view))

    def page(judge: Judge, ids: list[str]) -> list[dict[str, Any]]:
        docs = judge.catalog.with_ids(ids)
        readable = judge.catalog.in_scope(scope, docs)
        records, plain = judge.catalog.records(readable), {doc for doc, history in readable.items() if not history}
        lines = []
        for doc in filter(readable.__contains__, docs):
            record = records[doc]
            line = {VERSION_KEY: FORMAT, "text": record.text, "namespace": record.namespace}
            line |= formats.stored_fields(record)
            every = () if doc in plain else judge.catalog.events(record.id)
            events = tuple(event for event in every if event.names != BY_ITS_FILE)
            if record.is_derived and events != every:  # its file no longer says it
                continue
            if is_conflict_copy(record.path) and len(judge.catalog.with_id(record.id)) > 1:
                line["id"] = names.derived_id(record.path)
                events = (*events, *_ties_of_a_copy(judge.entry(record)))
            if events:
                line["events"] = [{k: v for k, v in event_fields(e).items() if k != "memory"} for e in events]
            lines.append(line)
        return lines

    ids = list(dict.fromkeys(runtime.read(every_id, depth="everything")))
    for start in range(0, len(ids), _PAGE):
        yield from runtime.read(lambda judge, start=start: page(judge, ids[start : start + _PAGE]), depth=None)  # type: ignore[misc]
        runtime.progress("Exporting", min(start + _PAGE, len(ids)), len(ids))
    if whole_user:
        from keepfs.memory.dossier import beside_memories

        yield from beside_memories(runtime, whole_user, set(ids))
