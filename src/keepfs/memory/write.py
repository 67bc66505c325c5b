"""The one path by which a memory is written, whether by `remember`, an edit, a note, an import or a source.

1. `drafts.prepare` runs the checks that need no other memory, and gives a `Draft`. It takes no lock.
2. `decisions.Gate.decide` sets the draft against the store, and gives a `Plan`. A dry run stops here.
3. `_commit` adds the plan's files.

Each way in says how it differs with a `drafts.Way`, and has no rules of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, RefusedError, StorageError
from keepfs.memory.decisions import Gate, Plan, Unstored
from keepfs.memory.drafts import COPY, EDIT, Draft, Way, names_a_place, prepare
from keepfs.memory.learning import being_answered, close_trap, note_answer, trap_explained
from keepfs.memory.read import resolve_one_file
from keepfs.memory.rivals import scores_by_meaning
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names
from keepfs.model.fields import clean_text, labels
from keepfs.model.record import (
    Event,
    Record,
)
from keepfs.model.results import Entry, Saved
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import formats
from keepfs.store.store import MEMORY, shown

_MOST_COMPARED = 200  # a larger import would take too long, and is left to `consolidate`
_TEAMS_STAYS = "a lesson is local until the user shares it, so the team's memory is marked for this user alone"


def remember(runtime: Runtime, fields: Mapping[str, Any], way: Way) -> Saved:
    """As `write`. But what a coding agent saves at keepfs's request stays local, unless it names a place.

    If it corrects one of the team's memories, it becomes that memory's local rival, and the team's files do not change.
    """
    if not (request := being_answered(runtime)):
        return write(runtime, fields, way)
    if explained := trap_explained(runtime, fields.get("text")):
        request, trap = explained
        fields = {**fields, "tags": (*_tags_of(runtime, fields), *trap.signatures)}
    fields = {"session": request.session, **fields}  # so that it can be undone
    if teams := _corrected_unasked(runtime, fields):
        own = [old for old in _targets(runtime, fields) if old.place != "shared"]
        details = {"kind": teams[0].kind, "applies_to": teams[0].applies_to}
        fields = {**({} if own else {"namespace": names.LOCAL}), **fields, "supersedes": [old.id for old in own]}
        with auditing_refusals(runtime):
            draft = prepare(runtime, fields, way, **details)
            saved = store(runtime, draft.replace(disputes=tuple(teams), remark=_TEAMS_STAYS))
    else:
        saved = write(runtime, fields if names_a_place(fields) else {**fields, "namespace": names.LOCAL}, way)
    if explained and saved.outcome in ("stored", "held"):
        close_trap(runtime, *explained)
    note_answer(runtime, request, saved)
    return saved


def _tags_of(runtime: Runtime, fields: Mapping[str, Any]) -> tuple[str, ...]:
    """Those that the writer gave, or else those that a correction inherits."""
    if given := labels("tags", fields.get("tags") or ()):
        return given
    return next((old.tags for old in _targets(runtime, fields)), ())


def _targets(runtime: Runtime, fields: Mapping[str, Any]) -> list[Entry]:
    ids = labels("supersedes", fields.get("supersedes") or ())
    return runtime.read(lambda judge: [resolve_one_file(judge, runtime.scope, id) for id in ids]) if ids else []


def _corrected_unasked(runtime: Runtime, fields: Mapping[str, Any]) -> list[Entry]:
    """The team's memories that a lesson would supersede, though its writer did not choose to share it."""
    if "user" in fields or names.space_of(str(fields.get("namespace", names.LOCAL))) != names.LOCAL:
        return []
    teams = [old for old in _targets(runtime, fields) if old.place == "shared" and not old.superseded_by]
    for old in teams:
        runtime.check_unmarked(old)
    return teams


def write(runtime: Runtime, fields: Mapping[str, Any], way: Way, **more: Any) -> Saved:
    """Take one text through the gate and into the store. `more` are further fields of its `Draft`."""
    with auditing_refusals(runtime):
        draft = prepare(runtime, fields, way).replace(**more)
        return store(runtime, draft.replace(scores=scores_by_meaning(runtime, draft)))


def store(runtime: Runtime, draft: Draft) -> Saved:
    """Decide one prepared draft and store it. What keeps it out is raised."""
    with runtime.writing():
        if "created" not in draft.stated:  # dated inside the lock, so that the later write is the newer memory
            draft = draft.replace(record=draft.record.replace(created=runtime.now()))
        return _only(Writer(runtime).write([draft])).saved


def check(runtime: Runtime, fields: Mapping[str, Any], *, size: int | None, count: int = 1, **more: Any) -> None:
    """Raise what `count` writes would raise, and store nothing. The text may be any part of `size` bytes in all."""
    text = fields["text"].strip()
    size = len(text.encode(errors="replace")) if size is None else size
    if size > limits.TEXT_BYTES:
        raise InvalidInputError(f"The text is over the limit of {limits.TEXT_BYTES // 1024} KiB. Split it.")
    with auditing_refusals(runtime):
        draft = prepare(runtime, {**fields, "text": fields["text"] if text else "-"}, COPY)
    _only(Writer(runtime, dry_run=True).write([draft.replace(size=size, count=count, **more)]))


def update(runtime: Runtime, wanted: str, text: str | None, changed: Mapping[str, Any]) -> Saved:
    """Supersede a memory with a version that differs only in `text`, if that is given, and in `changed`."""
    cleared = {name: None for name in ("anchors", "applies_to", "entities") if changed.get(name) in ([], ())}
    with runtime.writing():
        old = runtime.read(lambda judge: resolve_one_file(judge, runtime.scope, wanted), used=lambda e: [e.path])
        if (text is None or clean_text(text) == old.text) and history.shelved(old, old.events):
            raise ConflictError(f"{old.id} is out of recall, so its details cannot change. {' '.join(old.banners)}")
        if isinstance(extra := changed.get("extra"), Mapping):
            changed = {**changed, "extra": dict(extra)}
        fields = {**changed, **cleared, "text": old.text if text is None else text, "supersedes": (old.id,)}
        way = EDIT.replace(merges_extra=changed.get("extra", {}) is not None)
        return write(runtime, fields, way, targets=(old,))


class Writer:
    """Decides drafts and stores them, a batch at a time. A draft may repeat or correct an earlier one of the run."""

    def __init__(self, runtime: Runtime, *, dry_run: bool = False) -> None:
        self._runtime = runtime
        self._dry_run = dry_run
        self._unstored = Unstored()
        self._restored: set[str] = set()
        self._drafts = 0

    def write(self, drafts: Sequence[Draft]) -> list[Plan | KeepfsError]:
        """A plan for each draft, or the error that keeps it out."""
        runtime = self._runtime
        self._drafts += len(drafts)
        if self._dry_run or self._drafts > _MOST_COMPARED:
            drafts = [draft.replace(way=draft.way.replace(corrects="nothing")) for draft in drafts]

        def decide_all(judge: Judge) -> tuple[Gate, list[Plan | KeepfsError]]:
            # A read may be run again, so each attempt starts from what the earlier batches left.
            gate = Gate(runtime, judge, self._unstored.extended(), self._restored)
            return gate, [gate.decision(draft) for draft in drafts]

        with nullcontext() if self._dry_run else runtime.writing():
            if not self._dry_run:
                runtime.lock_personal(f"{MEMORY}/{draft.record.namespace}" for draft in drafts if not draft.transient)
            gate, decisions = runtime.read(decide_all, depth="folders", used=lambda result: result[0].paths_used)
            self._restored |= gate.restored
            if self._dry_run:
                self._unstored.take(gate.unstored)
                return decisions
            return _commit(runtime, decisions)


def _commit(runtime: Runtime, decisions: list[Plan | KeepfsError]) -> list[Plan | KeepfsError]:
    """Add the files of these plans, with the lock held. Nothing else in keepfs creates a memory's file."""
    memories: dict[str, tuple[bytes, Record | Event]] = {}
    events: dict[str, tuple[bytes, Record | Event]] = {}
    trail: list[tuple[str, dict[str, Any]]] = []
    done: list[Plan | KeepfsError] = []
    folder_of = cache(runtime.folder_of)
    for plan in decisions:
        if isinstance(plan, Plan) and plan.record:
            folder = f"{names.DERIVED}/{plan.namespace}" if plan.is_derived else folder_of(plan.namespace)
            name = runtime.store.unused(formats.memory_name(plan.record, folder))
            memories[name] = (plan.data, plan.record.replace(path=shown(name)))
            plan = plan.replace(saved=plan.saved.replace(path=runtime.store.shown(name)))
        if isinstance(plan, Plan):
            for namespace, event in (*((plan.namespace, event) for event in plan.events), *plan.marks):
                events[formats.event_name(event, folder_of(namespace))] = (formats.render_event(event), event)
            # A line that quotes a text is this person's own: the team's trail is committed and synced.
            own = plan.namespace if plan.record and names.is_personal(plan.namespace) else names.PRIVATE
            trail += [(own if "text" in line else plan.namespace, line) for line in plan.audit]
        done.append(plan)
    # Events go first, so that a crash between the two cannot show what was restricted, or bring back the forgotten.
    runtime.add(events)
    runtime.add(memories)
    for namespace in (names.SHARED, names.PRIVATE, names.PERSONAL):
        if lines := [line for about, line in trail if names.place_of(about) == names.place_of(namespace)]:
            is_only_copy = not memories and any(line["action"] == "transient" for line in lines)
            runtime.audit(namespace, lines, only_copy=is_only_copy)
    return done


def _only(decisions: list[Plan | KeepfsError]) -> Plan:
    (decision,) = decisions
    if isinstance(decision, KeepfsError):
        raise decision
    return decision


@contextmanager
def auditing_refusals(runtime: Runtime) -> Iterator[None]:
    try:
        yield
    except RefusedError as refusal:
        with suppress(StorageError, RefusedError), runtime.writing():
            runtime.audit(names.PRIVATE, [refused_line(refusal)])
        raise


def refused_line(refusal: RefusedError) -> dict[str, Any]:
    return {"action": "refused", "reason": str(refusal)}
