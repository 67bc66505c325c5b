"""Choose a memory's place, and give a local or personal one to the team.

The team gets a copy that supersedes the original, whose own files do not change. So the original is live wherever the
copy is not: on another branch, in another project, or once the copy is undone.
"""

from __future__ import annotations

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError
from keepfs.gate import duplicates
from keepfs.memory import changes, drafts, write
from keepfs.memory.read import readable, resolve_one_file
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names
from keepfs.model.fields import namespace_in, to_fields
from keepfs.model.record import UNDONE, Record
from keepfs.model.results import Entry, Saved, is_in_view
from keepfs.status import history
from keepfs.status.judge import Judge

_NOT_COPIED = ("id", "created", "session", "held", "note_name")


def own_namespace(runtime: Runtime, topic: str | None, *, local: bool, personal: bool) -> str:
    """The namespace of a new local or personal memory."""
    if local and personal:
        raise InvalidInputError("A memory is either local, for this project, or personal, for all. Choose one.")
    if personal and runtime.serves_a_person and not runtime.store.personal_root:  # this is the personal store itself
        return namespace_in(names.SHARED, topic, runtime.agent)
    return namespace_in(names.LOCAL if local else names.PERSONAL, topic, runtime.agent)


def share(runtime: Runtime, wanted: str) -> Saved:
    runtime.check_place(names.SHARED)
    with write.auditing_refusals(runtime), runtime.writing():
        entry, later = runtime.read(lambda judge: _with_successors(runtime, judge, wanted))
        if names.space_of(entry.namespace) not in names.OWN_TOPS:
            fix = "Remember it again in `shared`" if entry.place == "local" else "The team has it already"
            raise InvalidInputError(f"{entry.id} is in {entry.namespace}, and is neither local nor personal. {fix}.")
        if copy := next((each for each in later if each.place == "shared" and _is_live(each)), None):
            return _known(copy)
        if not _is_live(entry):
            raise ConflictError(f"{entry.id} is not live, so it cannot be shared. {' '.join(entry.banners)}")
        fields = {name: value for name, value in to_fields(entry).items() if name not in _NOT_COPIED}
        fields |= {
            "text": entry.text,
            "namespace": names.SHARED + entry.namespace.removeprefix(names.space_of(entry.namespace)),
            "entities": entry.entities[: limits.LIST_ITEMS],
            "supersedes": (entry.id,),
            "shared_by": runtime.person,
        }
        disputed = runtime.read(lambda judge: _corrected_by(runtime, judge, entry), depth=None)
        draft = drafts.prepare(runtime, fields, drafts.SHARE).replace(disputes=disputed)
        known, similar = runtime.read(lambda judge: _among_the_teams(runtime, judge, draft.record), depth=None)
        return _known(known) if known else write.store(runtime, draft).replace(similar=tuple(similar))


def unshare(runtime: Runtime, wanted: str) -> Entry:
    def find(judge: Judge) -> tuple[Entry, Entry]:
        entry, later = _with_successors(runtime, judge, wanted)
        if not (copy := next((each for each in (entry, *later) if each.shared_by and each.place == "shared"), None)):
            raise InvalidInputError(
                f"{entry.id} was not given to the team by `keepfs share`, so that cannot be undone."
            )
        if copy.superseded_by:
            raise ConflictError(f"{copy.id} was corrected after it was shared. Forget {copy.superseded_by[0]} instead.")
        if not (originals := readable(judge, runtime.scope, judge.lineage.predecessors(copy))):
            raise NotFoundError(f"The original of {copy.id} is not here. `keepfs forget {copy.id}` retires the copy.")
        return copy, originals[0]

    with runtime.writing():
        copy, original = runtime.read(find)
        if not history.is_undone(copy.events):
            changes.append(runtime, [(copy, {"action": UNDONE})])
        return changes.afresh(runtime, [original])[0]


def _with_successors(runtime: Runtime, judge: Judge, wanted: str) -> tuple[Entry, list[Entry]]:
    entry = resolve_one_file(judge, runtime.scope, wanted)
    return entry, readable(judge, runtime.scope, judge.lineage.successors(entry))


def _corrected_by(runtime: Runtime, judge: Judge, entry: Entry) -> tuple[Entry, ...]:
    """The team's memories that have this one as a newer rival. They have its copy as one, too."""
    rivals = judge.entries(judge.catalog.in_scope(runtime.scope, judge.catalog.with_ids(entry.conflicts_with))).values()
    return tuple(old for old in rivals if old.place == "shared" and entry.id in (each.id for each in old.newer))


def _among_the_teams(runtime: Runtime, judge: Judge, record: Record) -> tuple[Entry | None, list[Entry]]:
    """The team's memory with just this text, live or held, and those that are only alike."""
    scope = runtime.scope
    same = duplicates.live_repeat(record, judge, scope) or duplicates.unapproved_repeat(record, judge, scope)
    return same, duplicates.similar(record, judge, scope)


def _known(copy: Entry) -> Saved:
    saved = Saved(outcome="duplicate", id=copy.id, path=copy.path, place=copy.place)
    return saved.replace(outcome="held", reason=copy.held) if history.unapproved(copy, copy.events) else saved


def _is_live(entry: Entry) -> bool:
    return is_in_view(entry.status, "live")
