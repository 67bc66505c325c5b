"""Every memory as a JSON object that `import` reads back to the same memory."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from keepfs.errors import InvalidInputError, KeepfsError, NewerFormatError, RefusedError
from keepfs.gate import admission, duplicates, holds
from keepfs.gate.quota import Allowance, has_quota
from keepfs.gate.screen import screen
from keepfs.index.loader import BATCH_BYTES
from keepfs.memory import storing
from keepfs.memory.runtime import Runtime
from keepfs.model import names
from keepfs.model.fields import VERSION_KEY, check_version, event_fields, known_names, to_event, to_fields
from keepfs.model.filters import Scope
from keepfs.model.record import APPROVED, EPISODE, FORMAT, OUTSIDE, PURGED, RESTRICTED, Event, Record
from keepfs.model.results import ImportReport, Problem, View
from keepfs.model.value import Value
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import formats
from keepfs.store.jsonl import Line, read_lines
from keepfs.system.files import explained
from keepfs.text.traits import fingerprint

# Take many records through the gate, in batches. One bad record never stops the rest.

BATCH = 2000
MOST_PROBLEMS = 1000
_TRUST_FIELDS = ("channel", "confidence", "held")
_OTHER_KEYS = ("text", "namespace", "user", "events", VERSION_KEY)

Where = Any
"""A line's number. A feed names its records in a way of its own."""
Verdict = tuple[Event, ...] | KeepfsError | None
"""None if a record is new, the events already stored if it is not, or why it cannot go in."""
_Files = dict[str, tuple[bytes, Record | Event]]


class Candidate(Value):
    line: Where
    record: Record
    events: tuple[Event, ...]
    has_own_id: bool
    is_dated: bool
    was_judged: bool


def import_source(runtime: Runtime, source: Any, defaults: Mapping[str, Any]) -> ImportReport:
    sample = {"namespace": names.PRIVATE, **defaults, "text": "-"}  # a wrong default fails once, not on every line
    storing.admit(runtime, sample, {"id": "", "kind": EPISODE, "created": runtime.now()})
    if isinstance(source, (str, os.PathLike)):
        path = os.fspath(source)
        if path.lower().endswith((".csv", ".tsv", ".md")):
            raise InvalidInputError("import_ reads JSON Lines. For other formats, call keepfs.sources.import_path.")
        with explained("read", path), open(path, "rb") as stream:
            return Importer(runtime, path, defaults).run(read_lines(stream))
    if hasattr(source, "import_with"):  # a `feeds.Feed`
        report: ImportReport = source.import_with(runtime, defaults)
        return report
    lines = read_lines(source) if hasattr(source, "read") else enumerate(source, 1)
    return Importer(runtime, "input", defaults).run(lines)


class Importer:
    def __init__(self, runtime: Runtime, source: str, defaults: Mapping[str, Any]) -> None:
        self._runtime = runtime
        self._source = source
        self._defaults = defaults
        self._is_outside = str(defaults.get("channel")).strip().lower() in OUTSIDE
        self._now = runtime.now()
        self._counts: Counter[str] = Counter()
        self._problems: list[Problem] = []
        self._set_aside: list[tuple[str, dict[str, Any]]] = []
        self._batch: list[Candidate] = []
        self._batch_size = 0

    def run(self, lines: Iterable[Line]) -> ImportReport:
        self._runtime.read(lambda _: None)  # sees edits by hand, which each batch's quicker look would miss
        for number, value in lines:
            try:
                if item := self._read(number, value):
                    self._batch.append(item)
                    self._batch_size += len(item.record.text)
            except (InvalidInputError, NewerFormatError, RefusedError) as error:
                self._reject(number, error)
            if len(self._batch) + len(self._set_aside) >= BATCH or self._batch_size > BATCH_BYTES:
                self._flush()
        self._flush()
        return self._report()

    def _report(self) -> ImportReport:
        return ImportReport(**self._counts, problems=tuple(sorted(self._problems, key=lambda p: p.line or 0)))

    def _read(self, number: Where, value: Any) -> Candidate | None:
        return self._candidate(number, value, position=number, durable=False)

    def _candidate(self, where: Where, value: Any, *, position: int | None, durable: bool) -> Candidate | None:
        if isinstance(value, KeepfsError):
            raise value
        if not isinstance(value, Mapping):
            raise InvalidInputError('It is not an object. Each line must be one, such as {"text": "..."}.')
        fields = known_names(value, also=_OTHER_KEYS)
        if "text" not in fields:
            raise InvalidInputError('It has no "text". That is the one field which each line needs.')
        # An export was judged when first written, and must come back just as it was.
        if is_export := VERSION_KEY in fields:
            check_version("It", fields.pop(VERSION_KEY))
        elif "id" in fields and not names.is_native_id(str(fields["id"])):
            fields["source_id" if "ref" in fields else "ref"] = fields.pop("id")
        given = {k: v for k, v in self._defaults.items() if k != "namespace" or "user" not in fields}
        events = fields.pop("events", ()) if is_export else ()
        if self._is_outside:  # a file from outside has no say in how far it is trusted
            events, fields = (), {name: value for name, value in fields.items() if name not in _TRUST_FIELDS}
        defaults = {"id": names.new_id(), "kind": EPISODE, "created": self._now, "channel": self._runtime.channel}
        if not is_export:
            defaults |= {"author": self._runtime.agent, "position": position if "thread" in fields else None}
        record = storing.admit(self._runtime, given | fields, defaults)
        record = self._signed(record)
        if not record.held and (held := holds.by_itself(record)):
            record = record.replace(held=held)
        if not (is_export or durable or record.held) and (reason := admission.transience(record)):
            self._set_aside.append((record.namespace, storing.transient_line(record, reason)))
            self._note(where, "transient", f"Not stored, because {reason}. Make it an episode to keep it.")
            return None
        if not is_export:
            record = storing.completed(self._runtime, self._anchored(record))
        return Candidate(
            line=where,
            record=record,
            events=self._events(events, record),
            has_own_id="id" in fields,
            is_dated="created" in fields,
            was_judged=is_export and not self._is_outside,
        )

    def _signed(self, record: Record) -> Record:
        """A line keeps its author, unless that would forge a message's sender or dodge a quota."""
        runtime = self._runtime
        is_sent = names.is_within(record.namespace, names.MESSAGES) and record.namespace != names.inbox_namespace(
            runtime.agent
        )
        if (is_sent and not runtime.is_person) or has_quota(runtime.access):
            return record.replace(author=runtime.agent)
        return record

    def _anchored(self, record: Record) -> Record:
        if not record.anchors:
            return record
        from keepfs.gate.anchors import imported

        return record.replace(
            anchors=tuple(imported(anchor, self._runtime.store.code_root) for anchor in record.anchors)
        )

    def _weighed(self, item: Candidate, judge: Judge) -> Candidate:
        """Held, if it comes from outside and overrules a memory that did not."""
        record, scope = item.record, self._runtime.scope
        if record.held or record.channel not in OUTSIDE:
            return item
        # What an export contradicts may have been written after it.
        rivals = () if item.was_judged else duplicates.rivals(record, judge, scope)
        held = holds.against(record, judge.lineage.predecessors(record), rivals)
        return item.replace(record=record.replace(held=held)) if held else item

    def _events(self, values: object, record: Record) -> tuple[Event, ...]:
        if not values:
            return ()
        if not isinstance(values, list) or len(values) > BATCH:
            raise InvalidInputError(f"events must be a list of at most {BATCH}.")
        screen({"events": values}, "allow")
        return tuple(to_event(value, record.id) for value in values)

    def _reject(self, number: Where, error: KeepfsError) -> None:
        if isinstance(error, RefusedError):
            self._set_aside.append((names.PRIVATE, {"action": "refused", "reason": str(error)}))
        self._note(number, "refused" if isinstance(error, RefusedError) else "unreadable", str(error))

    def _note(self, number: Where, outcome: str, message: str) -> None:
        self._counts[outcome] += 1
        if len(self._problems) < MOST_PROBLEMS:
            self._problems.append(self._problem(number, message))

    def _problem(self, number: Where, message: str) -> Problem:
        return Problem(path=self._source, line=number, message=message)

    def _count(self, item: Candidate, outcome: str) -> None:
        self._counts[outcome] += 1

    def _flush(self) -> None:
        batch, self._batch, self._batch_size = self._batch, [], 0
        if batch or self._set_aside:
            self._store(batch)
            self._runtime.progress("Importing", self._counts.total(), None)

    def _store(self, batch: list[Candidate]) -> None:
        runtime = self._runtime
        with runtime.writing():
            contents, trail = self._plan(batch)
            runtime.add(contents)
            for private in (False, True):
                if lines := [line for namespace, line in trail if names.is_local(namespace) == private]:
                    runtime.audit(names.PRIVATE if private else names.SHARED, lines)

    def _plan(self, batch: list[Candidate]) -> tuple[_Files, list[tuple[str, dict[str, Any]]]]:
        """The files to add, and the audit lines with their namespaces."""
        runtime = self._runtime
        batch, verdicts = runtime.read(
            lambda judge: ([self._weighed(item, judge) for item in batch], self._compare(batch, judge)),
            depth="folders",
        )
        contents: _Files = {}
        trail, self._set_aside = self._set_aside, []
        for item, verdict in zip(batch, verdicts, strict=True):
            try:
                if isinstance(verdict, KeepfsError):
                    raise verdict
                new = None if verdict is not None else storing.prepared(runtime, item.record)
            except KeepfsError as error:
                self._reject(item.line, error)
                continue
            is_waiting = history.unapproved(item.record, item.events) == history.HELD
            # Events go first, so that a crash between the two cannot bring back what was forgotten.
            for event in set(item.events).difference(verdict or ()):
                if not new and not self._may_add_later(event):
                    continue
                trail.append((item.record.namespace, {"action": event.action, "id": event.memory, "imported": True}))
                contents[formats.event_name(event, item.record.namespace)] = (formats.render_event(event), event)
            if new:
                contents[new[0]] = new[1:]
                trail.append((item.record.namespace, storing.stored_line(item.record, new[1])))
            self._count(item, "unchanged" if not new else "held" if is_waiting else "added")
        return contents, trail

    def _may_add_later(self, event: Event) -> bool:
        """An agent cannot approve or restrict a memory that is here by claiming that it happened."""
        return self._runtime.is_person or event.action not in (APPROVED, RESTRICTED)

    def _identity(self, item: Candidate) -> object:
        record = item.record
        if item.has_own_id:
            return record.id
        return fingerprint(record.text), *duplicates.import_identity(record, dated=item.is_dated).values()

    def _compare(self, batch: list[Candidate], judge: Judge) -> list[Verdict]:
        verdicts: list[Verdict] = []
        seen: dict[object, Candidate] = {}
        spellings: dict[str, str] = {}
        allowance = Allowance(self._runtime.access, judge)
        for item in batch:
            record, key = item.record, self._identity(item)
            try:
                storing.check_owner_spelling(judge, record.namespace, spellings)
                earlier = seen.setdefault(key, item)
                if earlier is item:
                    if (stored := self._stored_already(item, judge)) is None:
                        self._check_targets(record, judge)
                        allowance.spend(record)
                    verdicts.append(stored)
                else:
                    if item.has_own_id:
                        _check_same(record, [earlier.record])
                    verdicts.append(earlier.events)
            except (InvalidInputError, RefusedError) as error:
                if seen.get(key) is item:
                    del seen[key]
                verdicts.append(error)
        return verdicts

    def _check_targets(self, record: Record, judge: Judge) -> None:
        for target in judge.lineage.predecessors(record):
            self._runtime.check_change(target)
            if target.id in judge.catalog.hidden_from(self._runtime.agent):
                raise RefusedError(f"Refused: {target.id} is not this agent's to supersede.", "policy")

    def _stored_already(self, item: Candidate, judge: Judge) -> tuple[Event, ...] | None:
        catalog, record = judge.catalog, item.record
        if not item.has_own_id:
            same = duplicates.same_import(record, catalog, dated=item.is_dated)
            return () if same and catalog.in_scope(self._runtime.scope, same) else None
        if not (docs := catalog.with_id(record.id)):
            if history.latest(catalog.events(record.id), PURGED):
                raise RefusedError(f"Refused: {record.id} was purged from this store. Remove the id to add it anew.")
            return None
        readable = catalog.records(catalog.in_scope(self._runtime.scope, docs)).values()
        _check_same(record, [stored for stored in readable if self._runtime.access.may_write(stored.namespace)])
        return catalog.events(record.id)


def _check_same(record: Record, others: Iterable[Record]) -> None:
    space = names.space_of(record.namespace)
    if not any(other.text == record.text and names.space_of(other.namespace) == space for other in others):
        raise InvalidInputError(
            f"Another text has the id {record.id} already, and stays. Remove the id to add this one too."
        )


# Every memory as a JSON object that `import` reads back to the same memory.

_PAGE = 500


def export(runtime: Runtime, scope: Scope, view: View) -> Iterator[dict[str, Any]]:
    """A page at a time, so that a large store needs little memory and a slow consumer blocks nobody."""

    def every_id(judge: Judge) -> list[str]:
        return judge.catalog.ids(judge.admitted(judge.catalog.select(scope, "oldest"), view))

    def page(judge: Judge, ids: list[str]) -> list[dict[str, Any]]:
        docs = judge.catalog.with_ids(ids)
        readable = judge.catalog.in_scope(scope, docs)
        records, plain = judge.catalog.records(readable), {doc for doc, history in readable.items() if not history}
        lines = []
        for doc in filter(readable.__contains__, docs):
            record = records[doc]
            line = {VERSION_KEY: FORMAT, "text": record.text, "namespace": record.namespace, **to_fields(record)}
            if doc not in plain and (events := judge.catalog.events(record.id)):
                line["events"] = [{k: v for k, v in event_fields(e).items() if k != "memory"} for e in events]
            lines.append(line)
        return lines

    ids = list(dict.fromkeys(runtime.read(every_id, depth="everything")))
    for start in range(0, len(ids), _PAGE):
        yield from runtime.read(lambda judge, start=start: page(judge, ids[start : start + _PAGE]), depth=None)  # type: ignore[misc]
        runtime.progress("Exporting", min(start + _PAGE, len(ids)), len(ids))
