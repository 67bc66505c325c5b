"""The first step of a write: how the ways in differ, and the checks that need no look at other memories."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, Literal

from keepfs.gate import admission, holds
from keepfs.gate.echoes import without_recalled
from keepfs.memory import whereabouts
from keepfs.memory.runtime import Runtime
from keepfs.model import evidence, limits, names
from keepfs.model.access import Access
from keepfs.model.fields import FIELD_NAMES, pattern_list, with_local_times
from keepfs.model.record import (
    Anchor,
    Event,
    Record,
)
from keepfs.model.results import Entry
from keepfs.model.value import Value
from keepfs.text.quotes import printable


class Way(Value):
    """How one way in differs from `remember`, whose rules are the defaults."""

    strips_quotes: bool = True
    """Hits and briefings that the text quotes are taken out of it."""
    may_be_transient: bool = True
    finds_end_date: bool = True
    """A phrase such as "until 1 March" becomes the end date."""
    needs_code: bool = True
    """An anchor to code that is not in the project is an error."""
    repeats: Literal["live", "line", "id", "words", "none"] = "live"
    """What makes a text a duplicate. `live`: a live memory says the same. `line`: the same line was imported before,
    whatever became of it. `id`: a memory has its id, which its source derived from its content. `words`: that, or a
    statement of any status in its namespace has the same words. `none`: nothing does."""
    affirms: bool = True
    """Saying again what is stored renews it."""
    inherits: bool = True
    """A correction keeps the details that its writer left out. It keeps the readers on every way in."""
    merges_extra: bool = True
    """A correction's extra fields are added to the old ones, and do not replace them all."""
    bad_targets: Literal["refuse", "drop", "keep"] = "refuse"
    """What happens to an id in `supersedes` that is unknown, or is superseded already. `refuse`: the write fails.
    `drop`: the write goes on, without the ids that are superseded. `keep`: it goes on with every id."""
    is_complete: bool = False
    """The record went through the gate once before, so nothing is added to it from its text."""
    is_first_hand: bool = True
    """Its writer says it now. If that is a coding agent, a preference stays local."""
    names_the_person: bool = True
    """A coding agent's memory gets `worked_for`, unless it states that."""
    reads_paths_from_here: bool = True
    """Its patterns were written in the current folder, and not from the project's root."""
    may_be_held: bool = True
    is_derived: bool = False
    """It goes beside the index, and leaves nothing in the store or its audit trail."""
    weighs_rivals: bool = True
    """Outside text is held if it contradicts a memory from a user or an agent."""
    corrects: Literal["replaces", "marks", "nothing"] = "replaces"
    """What it does to a memory that it seems to correct and does not name. `marks`: both are marked as rivals.
    `replaces`: that, or it supersedes the memory if that is certain, which needs a writer who reads the reply."""


REMEMBER = Way()
DURABLE = Way(strips_quotes=False, may_be_transient=False)
SESSION = Way(affirms=False, corrects="marks")
# A person's own sentence, which a hook keeps at a turn's end. Nobody reads the reply.
UNAIDED = SESSION
EDIT = DURABLE.replace(affirms=False, corrects="marks")
# A note is a file: it reads back as it was written, and does not vanish because of a date in its text.
NOTE = EDIT.replace(finds_end_date=False, repeats="none", merges_extra=False, reads_paths_from_here=False)
# The values of a key-value store belong to their keys, and do not correct each other.
VALUE = NOTE.replace(corrects="nothing")
# A turn of a conversation. Whether it was sent before is known from the turns around it.
TURN = DURABLE.replace(repeats="none", affirms=False, needs_code=False, corrects="nothing")
# What a model made of some turns. It says itself what it corrects, and takes its details from those turns.
FACT = TURN.replace(may_be_transient=True, inherits=False, bad_targets="drop", is_first_hand=False)
# An import may come from another checkout, and may be run again.
IMPORT = Way(
    needs_code=False, repeats="line", affirms=False, is_first_hand=False, reads_paths_from_here=False, corrects="marks"
)
# A source states each version in full. Where a person has corrected one, the next must not put that in dispute.
SOURCE = IMPORT.replace(may_be_transient=False, repeats="id", inherits=False, bad_targets="drop")
# What a followed source says now. It is made again in each clone, and so must not mark the team's memories.
DERIVED = SOURCE.replace(is_derived=True, corrects="nothing", finds_end_date=False, names_the_person=False)
# An export comes back just as it was, with its forks and with its links to memories that are gone.
EXPORT = EDIT.replace(
    repeats="line",
    inherits=False,
    bad_targets="keep",
    is_complete=True,
    is_first_hand=False,
    names_the_person=False,
    weighs_rivals=False,
    corrects="nothing",
)
# A copy of a stored memory: one that is moved, or the side that wins a conflict.
COPY = EDIT.replace(
    repeats="none",
    inherits=False,
    is_complete=True,
    is_first_hand=False,
    names_the_person=False,
    may_be_held=False,
    corrects="nothing",
)
# The team's copy of a local or personal memory. It supersedes that across the two places.
SHARE = COPY.replace(bad_targets="keep", may_be_held=True, corrects="marks")

_CLEARABLE = frozenset({*FIELD_NAMES, "extra"})
_UNSTATED_IF_EMPTY = ("anchors", "applies_to", "entities", "supersedes")


class Draft(Value):
    """A memory that has passed the checks which need no look at the store."""

    record: Record
    way: Way
    stated: frozenset[str] = frozenset()
    """The fields that its writer gave or cleared."""
    targets: tuple[Entry, ...] = ()
    """What it supersedes, if the caller has found that under the lock. It inherits from the first."""
    disputes: tuple[Entry, ...] = ()
    """What its writer says that it corrects, but that it cannot supersede from its place."""
    restates: Entry | None = None
    """The memory that it is a moved copy of."""
    readers: tuple[str, ...] | None = None
    """Who may read it, if its writer says. An empty tuple stands for everybody."""
    usual_readers: tuple[str, ...] = ()
    """Who may read it if it supersedes nothing that is restricted."""
    events: tuple[Event, ...] = ()
    """The history that it arrives with."""
    former_ids: tuple[str, ...] = ()
    size: int | None = None
    count: int = 1
    """In a dry run on part of a write: the bytes of the whole, and how many memories it makes."""
    transient: str | None = None
    """Why it is not worth keeping, if it is not."""
    remark: str | None = None
    """Something about the write that its writer should be told."""
    scores: Mapping[str, float] = MappingProxyType({})
    """By id, how likely it is to correct each memory that was judged by meaning, before the lock was taken."""


def prepare(runtime: Runtime, fields: Mapping[str, Any], way: Way, **defaults: Any) -> Draft:
    """Check a writer's fields and make a draft of them. `defaults` fill what is left out.

    A field that is None is cleared, so a correction does not inherit it.
    """
    if way.is_first_hand:
        fields = placed(runtime, fields)
    if way.names_the_person and runtime.names_its_person and not (runtime.is_person or runtime.user):
        defaults["worked_for"] = runtime.person
    stated = {"namespace" if name == "user" else name for name in fields}
    stated -= {name for name in _UNSTATED_IF_EMPTY if fields.get(name) in ([], ())}
    given = {name: value for name, value in fields.items() if value is not None or name not in _CLEARABLE}
    if not way.is_complete:  # an imported line is known again by its `created`, which must be the same in every zone
        given = with_local_times(given, "valid_until", *(["created"] if way.is_first_hand else []))
    is_from_here = way.reads_paths_from_here and not way.is_complete and given.get("applies_to")
    if is_from_here and not names.is_personal(str(given.get("namespace"))):
        given["applies_to"] = whereabouts.from_here(runtime, pattern_list("applies_to", given["applies_to"]))
    record, remark = screened(runtime, given, **defaults), None
    is_from_here = is_from_here and not names.is_personal(record.namespace)
    if is_from_here and (missing := whereabouts.missing(runtime, record.applies_to)):
        remark = printable(f"the project has no {missing[0]} yet")
    if way.strips_quotes and (own_words := without_recalled(record.text)) != record.text:
        if not own_words:
            return Draft(record=record.replace(text=""), way=way, transient="it only repeats what keepfs recalled")
        record, remark = record.replace(text=own_words), "the memories that it quoted were left out"
    if not record.held and way.may_be_held and (held := holds.by_itself(record)):
        record = record.replace(held=held)
    if way.may_be_transient and not record.held and (reason := admission.transience(record)):
        return Draft(record=record, way=way, transient=reason)
    if record.anchors and not (way.is_complete or record.is_commit):
        record = record.replace(anchors=_pinned(runtime, record, way))
    if not record.supersedes and not way.is_complete:  # a correction's kind is not known yet
        record = with_evidence(runtime, completed(runtime, record, way, stated), way)
    return Draft(record=record, way=way, stated=frozenset(stated), remark=remark)


def placed(runtime: Runtime, fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """A preference that a coding agent saves is its person's, and is not shared unless it names a place.

    So is all that it saves in a repository with no store, which has nowhere to share it.
    """
    is_preference = str(fields.get("kind")).strip().lower() == "preference"
    is_the_persons = is_preference or runtime.store.absence
    if is_the_persons and not names_a_place(fields) and (namespace := runtime.namespace_of_preferences):
        return {**fields, "namespace": namespace}
    return fields


def names_a_place(fields: Mapping[str, Any]) -> bool:
    """A correction does: it goes where the memory that it corrects is."""
    return "namespace" in fields or "user" in fields or bool(fields.get("supersedes"))


def _pinned(runtime: Runtime, record: Record, way: Way) -> tuple[Anchor, ...]:
    from keepfs.gate import anchors

    runtime.check_has_code()
    if names.is_personal(record.namespace):
        runtime.check_place(record.namespace, has_anchors=True)
    root = runtime.store.code_root
    pins = (
        anchors.pinned(a, root, runtime.here) if way.needs_code else anchors.imported(a, root) for a in record.anchors
    )
    return tuple(dict.fromkeys(pins))


def completed(runtime: Runtime, record: Record, way: Way, stated: Collection[str]) -> Record:
    """The record with the entities found in its text, and the anchors and end date unless its writer stated them."""
    has_no_anchors = "anchors" in stated or way.is_derived or record.applies_to or names.is_personal(record.namespace)
    return admission.completed(
        record,
        runtime.store.code_root,
        runtime.here if way.needs_code else None,
        find_anchors="none" if has_no_anchors else runtime.config.get("gate.find_anchors"),
        find_end_date=way.finds_end_date and "valid_until" not in stated,
    )


def with_evidence(runtime: Runtime, record: Record, way: Way) -> Record:
    """What comes from elsewhere was not said of the project as it is now, and gets its evidence from history."""
    if not way.needs_code or not evidence.may_have(record):
        return record
    from keepfs.memory.evidence import found_now

    return record.replace(code_evidence=found_now(runtime, record, record.anchors, is_hurried=True))


def screened(runtime: Runtime, fields: Mapping[str, Any], **defaults: Any) -> Record:
    """The fields as a record, once they have passed the limits, the search for secrets and the policy."""
    # A correction goes where the memory that it corrects is, so its place is checked once that is known.
    is_placed_later = bool(fields.get("supersedes")) and "namespace" not in fields and "user" not in fields
    usual = {"id": names.new_id(), "kind": "note", "author": runtime.agent, "channel": runtime.channel}
    record = admission.admit(
        fields,
        access=Access(agent=runtime.agent, user=runtime.user) if is_placed_later else runtime.access,
        personal_data=runtime.config.get("gate.personal_data"),
        defaults=usual | (defaults if "created" in defaults else defaults | {"created": runtime.now()}),
    )
    if not is_placed_later:
        runtime.check_place(record.namespace)
    return record


def copy_of(entry: Entry, **changed: Any) -> Draft:
    """A draft that says what `entry` does, under a new id."""
    fields = {name: getattr(entry, name) for name in Record._fields}
    fields |= {
        "id": names.new_id(),
        "supersedes": (),
        "shared_by": None,
        "entities": entry.entities[: limits.LIST_ITEMS],
    }
    return Draft(record=Record(**fields | changed), way=COPY, stated=frozenset(changed))
