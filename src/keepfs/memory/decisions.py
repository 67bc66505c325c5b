"""The second step of a write: set a draft against the store, and decide what becomes of it. Nothing is changed here."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError, RefusedError
from keepfs.gate import duplicates, holds, rivals
from keepfs.gate.quota import Allowance, has_quota
from keepfs.gate.screen import screen
from keepfs.index.database import PLAIN, part_key
from keepfs.memory import changes
from keepfs.memory.drafts import Draft, completed, with_evidence
from keepfs.memory.read import resolve_one_file
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names, users
from keepfs.model.record import (
    AFTER_PURGE,
    APPROVED,
    ASKS_FIRST,
    ASKS_NO_MORE,
    BARRED,
    BY_A_WRITE,
    CONFLICTED,
    EDITED,
    EPISODE,
    OUTSIDE,
    PURGED,
    REJECTED,
    RESTRICTED,
    REVISION,
    VERIFIED,
    VIA,
    Event,
    Record,
)
from keepfs.model.results import Entry, Saved, Status
from keepfs.model.times import format_time, local_end
from keepfs.model.value import Value
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import formats, git
from keepfs.store.store import MEMORY
from keepfs.system import files
from keepfs.text.end_dates import names_a_coming_end
from keepfs.text.traits import wording

if TYPE_CHECKING:
    from keepfs.claims.rivalry import Rivalry

_DOES_NOT_EXPIRE = (
    "it does not expire, since its date may not end all that it says. Store the part that ends by itself, "
    "or give the whole an end date"
)


class Plan(Value):
    """What the gate decided about one draft."""

    saved: Saved
    record: Record | None = None
    data: bytes = b""
    """The memory to add, if there is one, and the contents of its file."""
    namespace: str = names.PRIVATE
    events: tuple[Event, ...] = ()
    marks: tuple[tuple[str, Event], ...] = ()
    """The events that mark it and its rivals, each with the namespace that it is filed in."""
    audit: tuple[dict[str, Any], ...] = ()
    is_derived: bool = False


class Gate:
    """The steps of the gate that look at other memories. It lasts for one read of the index."""

    def __init__(self, runtime: Runtime, judge: Judge, unstored: Unstored, restored: set[str]) -> None:
        self._runtime = runtime
        self._judge = judge
        self._catalog = judge.catalog
        self._scope = runtime.scope
        self._restored_earlier = restored
        self._spellings: dict[str, str] = {}
        self._waiting: dict[tuple[str, str], Entry | None] = {}
        self._allowance = Allowance(runtime.access, judge)
        self.unstored = unstored
        self.restored: set[str] = set()
        """The ids that this batch brings back from an export, just as they were."""
        self.paths_used: list[str] = []
        """The files that the decisions rest on, which the caller checks for edits by hand."""
        for plan in unstored.plans.values() if has_quota(runtime.access) else ():
            assert plan.record
            self._allowance.spend(plan.record)

    def decision(self, draft: Draft) -> Plan | KeepfsError:
        try:
            return self.decide(draft)
        except (InvalidInputError, RefusedError, NotFoundError, ConflictError) as error:
            return error

    def decide(self, draft: Draft) -> Plan:
        """Every write is decided here."""
        way = draft.way
        if draft.transient:
            return _set_aside(draft.record, draft.transient)
        if draft.events:  # no file that is imported can say what asks first
            draft = draft.replace(events=tuple(e for e in draft.events if e.action not in (ASKS_FIRST, ASKS_NO_MORE)))
        if way.repeats not in ("live", "none") and (known := self._imported_before(draft)) is not None:
            return self._only_new_events(draft, known)

        targets = self._targets(draft)
        record = self._placed(draft, targets[0]) if targets else draft.record
        self._runtime.check_place(record.namespace, has_anchors=bool(draft.record.anchors))
        self._runtime.check_spelling(self._judge, record.namespace, self._spellings)
        if "id" in draft.stated and not way.is_derived:
            self._check_not_stashed(record)

        repeat = self._live_repeat(draft, record)
        if repeat and not targets and _improves_on(record, repeat):
            if self._runtime.access.may_write(repeat.namespace):
                # The writer says it anew, and has chosen the end date even if only by leaving it out.
                draft = draft.replace(stated=draft.stated | {"author", "valid_until"})
                targets, record = [repeat], self._placed(draft, repeat)
        elif repeat and (not targets or _is_sent_again(draft, record, targets, repeat)):
            return self._repeated(draft, repeat)
        elif (
            way.strips_quotes and not targets and (quoted := duplicates.quoted_by_id(record, self._judge, self._scope))
        ):
            return self._only_quoted(draft, quoted)

        readers = self._readers(draft, targets)
        if targets:
            record = record.replace(supersedes=self._superseded(draft, record, targets, repeat, readers))
        if old := draft.restates or self._restated(draft, record, targets):
            return self._same_claim(draft, record, old, targets, readers)
        return self._new_claim(draft, record, targets, readers)

    def _same_claim(
        self, draft: Draft, record: Record, old: Entry, targets: list[Entry], readers: tuple[str, ...]
    ) -> Plan:
        """The plan for a version that changes only the details or the place of `old`, and stands as `old` does."""
        from keepfs.gate import corrections

        if self._judge.other_edits(old):
            raise ConflictError(f"{old.id} was edited two ways. Settle that first, with `keepfs review`.")
        record = corrections.as_same_claim(old, record, draft.stated, targets)
        if "anchors" in draft.stated and record.anchors != old.anchors:
            record = with_evidence(self._runtime, record, draft.way)
        is_named_by_others = "id" in draft.stated
        if not (draft.restates or is_named_by_others or corrections.changes_anything(old, record)):
            return Plan(saved=_saved("duplicate", old))
        if not draft.restates and record.author == self._runtime.agent:
            self._allowance.spend(record)  # a later end date can bring back a memory that had ceased to count
        space = names.space_of(record.namespace)
        disputed = self._judge.entries(self._catalog.with_ids(history.disputes(old.events))).values()
        others = [other for other in disputed if not other.superseded_by and other.id not in record.supersedes]
        within = {other.id for other in others if names.space_of(other.namespace) == space}
        events = corrections.carried_events(old, record, within)
        edited = Event(memory=record.id, action=EDITED, at=self._judge.now, by=self._runtime.agent)
        plan = self._accepted(draft, record, readers, (*events, edited))
        for other in others:
            if other.id not in within and names.space_of(other.namespace) in names.spaces_beside(space):
                plan = self._marked(plan, [other], history.disputes(old.events)[other.id])
        return plan

    def _new_claim(self, draft: Draft, record: Record, targets: list[Entry], readers: tuple[str, ...]) -> Plan:
        """The plan for a text that says something new, which may have to wait for a person."""
        if draft.record.supersedes or targets:
            record = self._completed_correction(draft, record, targets)
            if not draft.way.is_complete:
                record = with_evidence(self._runtime, record, draft.way)
        if waiting := self._same_text_held(draft, record):
            if draft.way.repeats == "live":
                return self._repeated(draft, waiting)
            record = record.replace(held=record.held or waiting.held)
            draft = draft.replace(events=tuple(_without_approvals(draft.events)))
        record = self._weighed(draft, record, targets)
        found = list({other.id: other for other in (*draft.disputes, *self._rivals(draft, record))}.values())
        if not targets and (old := self._certainly_corrected(draft, record, found, readers)):
            self.paths_used.append(old.path)
            named = draft.replace(record=record.replace(supersedes=(old.id,)), targets=(old,))
            plan = self._marked(self.decide(named), [old], CONFLICTED)  # the mark is what `keep_both` undoes
            return plan.replace(saved=plan.saved.replace(replaced=(old,)))
        if draft.size != 0:
            self._allowance.spend(record, draft.size, draft.count)
        events = draft.events
        if any(target.asks_first for target in targets):
            from keepfs.gate.corrections import carried_mark

            events += tuple(carried_mark(targets, record))
        plan = self._accepted(draft, record, readers, events)
        marked = [other for other in found if self._runtime.access.may_write(other.namespace)]
        alike = duplicates.similar(record, self._judge, self._scope) if draft.way.repeats == "live" else []
        similar = {} if record.held else {entry.path: entry for entry in (*found, *alike)}
        saved = plan.saved.replace(rivals=tuple(marked), similar=tuple(similar.values()))
        return self._marked(plan.replace(saved=saved), marked, CONFLICTED)

    def _rivals(self, draft: Draft, record: Record) -> list[Entry]:
        """The live memories that the record seems to correct, apart from those that it supersedes."""
        if draft.way.corrects == "nothing" or not rivals.may_correct(record):
            return []
        judged = self._catalog.with_ids(id for id, score in draft.scores.items() if score > 0)
        others = rivals.candidates(record, self._judge, self._scope, judged)
        others = [other for other in others if other.id not in self.unstored.successors]
        return rivals.among(record, others, self._rivalry, draft.scores) if others else []

    def _certainly_corrected(
        self, draft: Draft, record: Record, found: list[Entry], readers: tuple[str, ...]
    ) -> Entry | None:
        if draft.way.corrects != "replaces" or len(found) != 1 or not rivals.may_replace(record, old := found[0]):
            return None
        is_open = self._runtime.access.may_write(old.namespace) and not (readers or self._catalog.readers(old.id))
        return old if is_open and not old.asks_first and self._rivalry.is_certain(old.text, record.text) else None

    @cached_property
    def _rivalry(self) -> Rivalry:
        from keepfs.claims.rivalry import Rivalry

        return Rivalry(self._catalog.analyzer)

    def _marked(self, plan: Plan, others: Sequence[Entry], action: str) -> Plan:
        """The plan, with an event of this action between its memory and each of the others."""
        if not (plan.record and others):
            return plan
        new, agent = Entry(**plan.record.__dict__, status=Status(), affirmed=plan.record.created), self._runtime.agent
        marks = [
            (side.namespace, changes.event_about(side, agent, self._judge.now, {**fields, "names": BY_A_WRITE}))
            for other in others
            for side, fields in changes.on_both(new, other, action)
        ]
        return plan.replace(marks=(*plan.marks, *marks))

    def _live_repeat(self, draft: Draft, record: Record) -> Entry | None:
        if draft.way.repeats != "live":
            return None
        repeat = duplicates.live_repeat(record.replace(ref=draft.record.ref), self._judge, self._scope)
        if repeat:
            self.paths_used.append(repeat.path)
        return repeat

    def _only_quoted(self, draft: Draft, quoted: Entry) -> Plan:
        """The plan for a text such as "[ID] its words"."""
        if history.unapproved(quoted, quoted.events):
            return self._repeated(draft, quoted)
        return _set_aside(draft.record.replace(text=""), f"it only quotes {quoted.id}")

    def _imported_before(self, draft: Draft) -> tuple[Event, ...] | None:
        """The events that are stored of an imported record, or None if the record is new.

        Its status does not matter: importing again must not undo a correction, or bring back what was forgotten.
        """
        record, catalog = draft.record, self._catalog
        is_from_source, has_id = draft.way.repeats != "line", "id" in draft.stated
        if has_id and not is_from_source and (planned := self.unstored.plans.get(record.id)) and planned.record:
            _check_same(record, [planned.record])
        if (events := self.unstored.identities.get(_identity(draft))) is not None:
            return draft.events if is_from_source else events
        if has_id and (docs := catalog.with_id(record.id)):
            if is_from_source:
                return draft.events
            readable = catalog.records(catalog.in_scope(self._scope, docs)).values()
            _check_same(record, [other for other in readable if self._runtime.access.may_write(other.namespace)])
            return catalog.events(record.id)
        if any(catalog.with_id(id) or history.latest(catalog.events(id), PURGED) for id in draft.former_ids):
            return draft.events
        if (is_from_source and self._is_barred(record)) or (
            has_id and history.latest(catalog.events(record.id), PURGED)
        ):
            fix = "It stays out." if is_from_source else "Remove the id to add it anew."
            raise RefusedError(f"Refused: {record.id} was purged from this store. {fix}")
        if record.supersedes and not has_id:
            return () if self._is_stored_correction(record) else None
        if record.supersedes:
            return None
        if draft.way.repeats == "words":
            place = {"namespace": record.namespace, "thread": record.thread, "applies_to": part_key(record.applies_to)}
            same = catalog.with_text(record.text, statements_only=True, among="memories", any_case=False, **place)
            same = [doc for doc, entry in self._judge.entries(same).items() if not self._was_dropped(entry)]
        elif not has_id or (is_from_source and record.kind == EPISODE):
            same = duplicates.same_import(record, catalog, dated="created" in draft.stated)
        else:
            return None
        return draft.events if same and catalog.in_scope(self._scope, same) else None

    def _is_barred(self, record: Record) -> bool:
        """Whether a source's text was purged: in any clone, in any file and under any heading."""
        from keepfs.text.versions import digest_of_body

        bars = (str(record.extra.get(REVISION)), digest_of_body(record.text, names.space_of(record.namespace)))
        return any(history.latest(self._catalog.events(bar), BARRED) for bar in bars)

    def _was_dropped(self, entry: Entry) -> bool:
        """Whether it is derived, or only its source has retired it. Such a text is stored if a source says it."""
        is_retired = entry.is_derived or bool(entry.superseded_by) or changes.is_archived(entry)
        return is_retired and VIA in entry.extra and entry.id not in self._catalog.ruled_on(entry.id)

    def _check_not_stashed(self, record: Record) -> None:
        """An imported record gets the same file each time, and git does not pop a stash over a file that is there."""
        if self._runtime.store.shown(formats.memory_name(record)) in self._stashed:
            raise RefusedError(f"Refused: {record.id} is in a git stash. Pop it, or drop it and import this again.")

    @cached_property
    def _stashed(self) -> set[str]:
        store = self._runtime.store
        return git.stashed(store.root, store.shown(MEMORY)) if store.top else set()

    def _is_stored_correction(self, record: Record) -> bool:
        """Whether this very text has already superseded what the record names."""
        first = record.supersedes[0]
        with suppress(KeepfsError):
            first = resolve_one_file(self._judge, self._scope, first).id
        later = self._catalog.records(self._catalog.in_scope(self._scope, self._catalog.superseding(first))).values()
        return any(wording(other.text) == wording(record.text) for other in later)

    def _only_new_events(self, draft: Draft, known: tuple[Event, ...]) -> Plan:
        """An agent cannot approve or restrict a stored memory by importing an event which says that it happened."""
        new = [event for event in dict.fromkeys(draft.events) if event not in known]
        if not self._runtime.is_person:
            new = [event for event in new if event.action != RESTRICTED]
        if not self._runtime.may_approve:
            new = _without_approvals(new)
        saved, namespace = Saved(outcome="duplicate"), draft.record.namespace
        return Plan(saved=saved, namespace=namespace, events=tuple(new), audit=_imported_lines(new))

    def _targets(self, draft: Draft) -> list[Entry]:
        """The memories that the draft says it supersedes, as far as they exist."""
        if draft.targets:
            return list(draft.targets)
        found = []
        for wanted in draft.record.supersedes:
            if (plan := self.unstored.plans.get(wanted)) and plan.record:
                found.append(self._judge.entry(plan.record, PLAIN).replace(events=plan.events))
            elif draft.way.bad_targets == "refuse":
                found.append(resolve_one_file(self._judge, self._scope, wanted))
                self.paths_used.append(found[-1].path)
            elif docs := self._catalog.with_id(wanted):
                # What an earlier batch of this import brought is the importer's own, whoever may read it now.
                readable = docs if wanted in self._restored_earlier else self._catalog.in_scope(self._scope, docs)
                if not readable:
                    raise RefusedError(f"Refused: {wanted} is not this agent's to supersede.", "policy")
                found += self._judge.entries(readable).values()
        if draft.way.bad_targets != "refuse" and "namespace" in draft.stated:
            space = names.space_of(draft.record.namespace)  # a link into another space has no effect
            return [entry for entry in found if names.space_of(entry.namespace) == space]
        return found

    def _placed(self, draft: Draft, old: Entry) -> Record:
        """The draft's record in the place of `old`."""
        from keepfs.gate import corrections

        if draft.way.inherits:
            return corrections.with_details_of(old, draft.record, draft.stated, merges_extra=draft.way.merges_extra)
        return draft.record if "namespace" in draft.stated else draft.record.replace(namespace=old.namespace)

    def _superseded(
        self, draft: Draft, record: Record, targets: list[Entry], repeat: Entry | None, readers: tuple[str, ...]
    ) -> tuple[str, ...]:
        """Check that the writer may replace the targets, and give the ids for the record's `supersedes`."""
        runtime, way = self._runtime, draft.way
        runtime.access.check_write(record.namespace)
        for target in targets:
            runtime.check_change(target)
            runtime.check_unmarked(target)
        if way.bad_targets == "keep":
            return record.supersedes
        if way.bad_targets == "drop":
            overtaken = {target.id for target in targets if target.superseded_by}
            return tuple(old for old in record.supersedes if old not in overtaken)
        for target in targets:
            self._check_target(record, target)
        # Live copies of the old text go too, as when two branches each stored it. So does a stored copy of the new
        # text, if that differs from the old: its writer has repeated it only to add `supersedes`.
        corrected = [] if way.is_complete else targets
        copies = [twin for target in corrected for twin in duplicates.twins(target, self._judge, self._scope)]
        if repeat and all(wording(target.text) != wording(record.text) for target in targets):
            copies.append(repeat)
        copies += [self._judge.entry(edit) for target in targets for edit in self._judge.other_edits(target)]
        copies = [copy for copy in copies if self._catalog.readers(copy.id) == readers]
        for copy in copies:
            runtime.check_change(copy)
            runtime.check_unmarked(copy)
        ids = tuple(dict.fromkeys(entry.id for entry in (*targets, *copies)))
        limits.check_count("The number of memories to supersede", len(ids), 1, limits.LIST_ITEMS)
        return ids

    def _check_target(self, record: Record, target: Entry) -> None:
        if (space := names.space_of(target.namespace)) != names.space_of(record.namespace):
            if {space, names.space_of(record.namespace)} & {*names.OWN_TOPS}:
                raise InvalidInputError(
                    f"{target.id} is {target.place}, and its correction must be too. To correct it, name no place. "
                    "To leave it as it is, supersede nothing."
                )
            raise InvalidInputError(
                f"{target.id} is in {space}, and a correction must be too. Give the namespace {space}."
            )
        # Once its correction is forgotten or purged, a memory can be corrected anew.
        successors = self._judge.entries(self._catalog.with_ids(target.superseded_by)).values()
        later = [entry.id for entry in successors if entry.superseded_by or not changes.is_archived(entry)]
        if target.id in self.unstored.successors:
            later.append(self.unstored.successors[target.id])
        if later:
            raise ConflictError(
                f"{target.id} is already superseded by {', '.join(later)}. Read that, and supersede it instead."
            )

    def _readers(self, draft: Draft, targets: list[Entry]) -> tuple[str, ...]:
        """Who may read the new memory: only those who may read everything that it supersedes."""
        if draft.readers is not None:
            return draft.readers
        if not targets:
            return draft.usual_readers
        if any(event.action == RESTRICTED for event in draft.events):
            return ()  # an exported memory brings its own restriction among its events
        from keepfs.gate.corrections import common_readers

        return common_readers(map(self._readers_of, self._new_to(draft, targets))) or draft.usual_readers

    def _readers_of(self, target: Entry) -> tuple[str, ...]:
        if plan := self.unstored.plans.get(target.id):
            return next(
                (e.names for e in reversed(plan.events) if e.action == RESTRICTED and e.memory == target.id), ()
            )
        return self._catalog.readers(target.id)

    def _new_to(self, draft: Draft, targets: list[Entry]) -> list[Entry]:
        """The targets that the draft must be judged against: not those that came with it in the same export."""
        if draft.way.bad_targets != "keep":
            return targets
        return [old for old in targets if old.id not in self.restored and old.id not in self._restored_earlier]

    def _restated(self, draft: Draft, record: Record, targets: list[Entry]) -> Entry | None:
        """The target, if the draft has its text and so only changes details. That is no new claim."""
        if len(targets) != 1 or not draft.way.inherits:
            return None
        (old,) = targets
        if not self._has_text_of(record, old) or record.channel in OUTSIDE or history.shelved(old, old.events):
            return None
        if "author" in draft.stated or ("channel" in draft.stated and record.channel != old.channel):
            return None  # someone else now vouches for it
        from keepfs.gate.corrections import as_same_claim, changes_anything

        if draft.way.affirms and not changes_anything(old, as_same_claim(old, record, draft.stated, targets)):
            return None  # with nothing changed at all, the writer is saying it anew
        return old

    def _has_text_of(self, record: Record, old: Entry) -> bool:
        """A text is the same if the gate has only redacted personal data, which it allowed when `old` was stored."""
        if record.text == old.text:
            return True
        if self._runtime.config.get("gate.personal_data") == "redact":
            with suppress(RefusedError):
                return bool(screen({"text": old.text}, "redact")["text"] == record.text)
        return False

    def _completed_correction(self, draft: Draft, record: Record, targets: list[Entry]) -> Record:
        """With what its own text says, and what the memory that it corrects had apart from its wording."""
        runtime, way, stated = self._runtime, draft.way, draft.stated
        if way.is_complete:
            return record
        record = completed(runtime, record, way, stated)
        if not targets or not way.inherits:
            return record
        from keepfs.gate import corrections

        old = targets[0]
        record = corrections.as_new_claim(old, record, stated, self._judge.now, finds_end_date=way.finds_end_date)
        if "anchors" in stated or not (kept := corrections.kept_anchors(old, record)):
            return record
        if runtime.has_code:  # the new text is about the code as it is now
            from keepfs.gate.anchors import pinned_if_there

            kept = list(pinned_if_there(kept, runtime.store.code_root))
        return record.replace(anchors=tuple(dict.fromkeys([*kept, *record.anchors]))[: limits.LIST_ITEMS])

    def _same_text_held(self, draft: Draft, record: Record) -> Entry | None:
        """A held or rejected memory with this text. An agent cannot release one by sending it again in any name."""
        is_resent = draft.way.repeats == "live" and record.channel in OUTSIDE
        if self._runtime.may_approve:
            is_agents = record.channel == "agent" and not draft.way.is_complete
        else:
            is_agents = record.channel not in OUTSIDE or bool(draft.events)
        if not draft.way.may_be_held or not (is_agents or is_resent):
            return None
        key = (wording(record.text), names.space_of(record.namespace))
        if key not in self._waiting:
            self._waiting[key] = duplicates.unapproved_repeat(record, self._judge, self._scope)
        waiting = self._waiting[key]
        return waiting if waiting and (is_agents or waiting.supersedes == record.supersedes) else None

    def _weighed(self, draft: Draft, record: Record, targets: list[Entry]) -> Record:
        """Held, if it comes from outside and overrules a memory that did not."""
        if record.held or record.channel not in OUTSIDE or not draft.way.may_be_held:
            return record
        overruled = [old for old in self._new_to(draft, targets) if old.id in record.supersedes]
        nearest = duplicates.nearest(record, self._judge, self._scope) if draft.way.weighs_rivals else ()
        return record.replace(held=holds.against(record, overruled, nearest))

    def _repeated(self, draft: Draft, repeat: Entry) -> Plan:
        """The plan for a text that is stored already."""
        record = draft.record
        if verdict := history.unapproved(repeat, repeat.events):
            reason = "it was rejected in review" if verdict == REJECTED else repeat.held
            return Plan(saved=_saved("held", repeat).replace(reason=reason))
        similar = [entry for entry in duplicates.similar(record, self._judge, self._scope) if entry.id != repeat.id]
        renewal: dict[str, Any] = {}
        if draft.way.affirms and record.channel not in OUTSIDE and self._runtime.access.may_write(repeat.namespace):
            # After "30 s", "60 s" and "30 s" again, the first is the latest word once more.
            is_overtaken = bool(repeat.newer) or any(entry.affirmed > repeat.affirmed for entry in similar)
            if "anchors" in draft.stated and not set(record.anchors) <= set(repeat.anchors):
                anchors = {str(anchor): anchor for anchor in (*repeat.anchors, *record.anchors)}
                repeat = repeat.replace(anchors=tuple(anchors.values())[-limits.LIST_ITEMS :])
                renewed = with_evidence(self._runtime, repeat, draft.way).code_evidence
                renewal = {"action": VERIFIED, "anchors": repeat.anchors, "code_evidence": renewed}
            elif is_overtaken or repeat.status.lifecycle == "unverified":
                renewal = {"action": VERIFIED}
        events = [changes.event_about(repeat, self._runtime.agent, self._judge.now, renewal)] if renewal else []
        given = [name for name in ("kind", "tags", "importance") if name in draft.stated]
        differing = [name for name in given if getattr(record, name) != getattr(repeat, name)]
        reason = f"its {' and '.join(differing)} did not change: supersede it for that" if differing else None
        disputed = self._catalog.in_scope(self._scope, self._catalog.with_ids(repeat.conflicts_with))
        marked = tuple(self._judge.entries(disputed).values())
        actions = [*(event.action for event in events), "duplicate"]
        return Plan(
            saved=_saved("duplicate", repeat).replace(reason=reason, rivals=marked, similar=tuple(similar)),
            namespace=repeat.namespace,
            events=tuple(events),
            audit=tuple({"action": action, "id": repeat.id} for action in actions),
        )

    def _accepted(self, draft: Draft, record: Record, readers: tuple[str, ...], events: tuple[Event, ...]) -> Plan:
        """The plan to add a record. Later drafts of the run will find it."""
        self._runtime.access.check_write(record.namespace)
        if record.extra and users.namespace_with(users.named_in(record.extra), record.namespace) != record.namespace:
            raise InvalidInputError(
                "A memory with a user_id is that user's, and cannot be in shared. Remove the field."
            )
        if readers:
            agent = self._runtime.agent
            events = (Event(memory=record.id, action=RESTRICTED, at=record.created, by=agent, names=readers), *events)
        is_held = history.unapproved(record, events) == history.HELD
        saved = _saved("held" if is_held else "stored", record)
        if is_held:
            saved = saved.replace(reason=record.held)
        elif record.valid_until and record.valid_until < self._judge.now and draft.way.repeats == "live":
            saved = saved.replace(
                reason=f"it expired on {local_end(record.valid_until)}, and so is out of recall already"
            )
        elif draft.remark:
            saved = saved.replace(reason=draft.remark)
        elif _has_a_date_left_alone(draft, record):
            saved = saved.replace(reason=_DOES_NOT_EXPIRE)
        user = names.user_key(record.namespace)
        purges = self._catalog.events(user) if user else ()
        if purges and purges[-1].at >= record.created:
            record = record.replace(extra={**record.extra, AFTER_PURGE: format_time(purges[-1].at)})
        data = formats.render_memory(record)
        audit = (*_imported_lines(draft.events), _stored_line(record, data), *_held_lines(record))
        plan = Plan(saved=saved, record=record, data=data, namespace=record.namespace, events=events, audit=audit)
        if draft.way.is_derived:
            plan = plan.replace(is_derived=True, audit=())
        self.unstored.plans[record.id] = plan
        self.unstored.identities[_identity(draft)] = draft.events
        if not history.unapproved(record, events):
            self.unstored.successors.update(dict.fromkeys(record.supersedes, record.id))
        if draft.way.bad_targets == "keep" and not readers:  # readers from this store must pass down the chain
            self.restored.add(record.id)
        return plan


class Unstored:
    """What a run has decided to add, but the index does not have: this batch, or in a dry run every batch."""

    def __init__(self) -> None:
        self.plans: ChainMap[str, Plan] = ChainMap()
        self.successors: ChainMap[str, str] = ChainMap()
        self.identities: ChainMap[int, tuple[Event, ...]] = ChainMap()

    def extended(self) -> Unstored:
        """A view of this one that takes additions without changing it."""
        view = Unstored()
        view.plans, view.successors = self.plans.new_child(), self.successors.new_child()
        view.identities = self.identities.new_child()
        return view

    def take(self, view: Unstored) -> None:
        # The turns of a long transcript would fill the memory, and nothing corrects them.
        added = view.plans.maps[0].items()
        self.plans.update((id, plan) for id, plan in added if plan.record and not _is_turn(plan.record))
        self.successors.update(view.successors.maps[0])
        self.identities.update(view.identities.maps[0])


def _without_approvals(events: Sequence[Event]) -> list[Event]:
    return [event for event in events if event.action != APPROVED]


def _is_turn(record: Record) -> bool:
    return record.kind == EPISODE and record.thread is not None


def _identity(draft: Draft) -> int:
    """Equal for two records of one import that are the same memory."""
    record = draft.record
    if draft.way.repeats == "words" and not record.supersedes:
        return hash((wording(record.text), record.namespace, record.thread, part_key(record.applies_to)))
    if "id" in draft.stated:
        return hash(record.id)
    details = duplicates.import_identity(record, dated="created" in draft.stated).values()
    return hash((wording(record.text), record.supersedes, *details))


def _check_same(record: Record, others: Sequence[Record]) -> None:
    """Refuse an imported record unless one of `others`, which have its id, is the same memory."""
    space = names.space_of(record.namespace)
    is_anywhere = bool(record.supersedes)  # a correction may have taken its place from what it corrects
    if not any(o.text == record.text and (is_anywhere or names.space_of(o.namespace) == space) for o in others):
        raise InvalidInputError(
            f"Another text has the id {record.id} already, and stays. Remove the id to add this one too."
        )


def _is_sent_again(draft: Draft, record: Record, targets: list[Entry], repeat: Entry) -> bool:
    """Whether `repeat` is this same correction. For an edit, the details that it names must be the same too."""
    details = draft.stated - {"text", "supersedes"} if draft.targets else ()
    has_details = all(getattr(record, name) == getattr(repeat, name) for name in details)
    return has_details and all(repeat.id in target.superseded_by for target in targets)


def _improves_on(record: Record, repeat: Entry) -> bool:
    """Whether the same words now have another end date or none, or are now the user's own and not an outsider's."""
    is_vouched_for = repeat.channel in OUTSIDE and record.channel == "user"
    return is_vouched_for or record.valid_until != repeat.valid_until


def _has_a_date_left_alone(draft: Draft, record: Record) -> bool:
    is_looked_for = draft.way.finds_end_date and draft.way.repeats == "live" and "valid_until" not in draft.stated
    if not is_looked_for or record.valid_until or record.kind == EPISODE:
        return False
    return names_a_coming_end(record.text, record.created)


def _set_aside(record: Record, reason: str) -> Plan:
    """The plan for a transient text. The audit trail keeps it, unless it was only a quote."""
    line = {"action": "transient", "reason": reason, "namespace": record.namespace, "text": record.text}
    saved = Saved(outcome="transient", reason=reason)
    return Plan(saved=saved, namespace=record.namespace, audit=(line,) if record.text else ())


def _saved(outcome: Any, record: Record) -> Saved:
    return Saved(
        outcome=outcome,
        id=record.id,
        path=record.path,
        place=names.place_of(record.namespace),
        applies_to=record.applies_to,
        anchors=record.anchors,
        valid_until=record.valid_until,
    )


def _imported_lines(events: Sequence[Event]) -> tuple[dict[str, Any], ...]:
    return tuple({"action": event.action, "id": event.memory, "imported": True} for event in events)


def _held_lines(record: Record) -> list[dict[str, Any]]:
    return [{"action": "held", "id": record.id, "reason": record.held, "text": record.text}] if record.held else []


def _stored_line(record: Record, data: bytes) -> dict[str, Any]:
    line = {"action": "stored", "id": record.id, "kind": record.kind, "channel": record.channel}
    return {**line, "sha256": files.sha256(data), **({"action": "held"} if record.held else {})}
