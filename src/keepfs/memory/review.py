"""`memory.review`: held memories and conflicts, which wait for a decision."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, Unpack

from keepfs.errors import ConflictError, InvalidInputError, RefusedError, checking
from keepfs.gate.screen import screen
from keepfs.memory import changes, drafts, file_conflicts, write
from keepfs.memory.read import readable, resolve_one_file
from keepfs.memory.runtime import Part
from keepfs.model import limits, names
from keepfs.model.fields import line
from keepfs.model.filters import Filters, Scope
from keepfs.model.record import APPROVED, COMPATIBLE, CONFLICTED, FORGOTTEN, OUTSIDE, REJECTED
from keepfs.model.reports import FileConflict, Queue
from keepfs.model.results import Entry, is_in_view
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store.conflicts import is_conflict_copy

_ASK_A_PERSON = (
    "They run `keepfs review` or `keepfs ui` in a terminal of their own, adding --agent for an agent's private memory."
)


class Review(Part):
    """Held memories and conflicts."""

    _serves_one_user = True

    def list(self, **filters: Unpack[Filters]) -> Queue:
        """What waits, oldest first. It covers every user, unless `user` or `all_users=False` says otherwise."""
        runtime = self._runtime
        scope = runtime.scoped(filters, everywhere=True)

        def waiting(judge: Judge) -> Queue:
            conflicted = judge.conflicted(scope)
            groups = (*_groups([entry for entry in conflicted if entry.conflicts_with]), *_edits(judge, conflicted))
            files = () if runtime.user else tuple(file_conflicts.every(runtime.store))
            return Queue(held=tuple(judge.held(scope)), conflicts=groups, files=files)

        return runtime.read(waiting)

    def approve(self, *ids: str, by: str | None = None) -> builtins.list[Entry]:
        """Let held memories into recall. It is refused where an agent is named, or has started this process.

        `by` records which person decided, if not the one who is logged in. It grants nothing.
        """
        if not self._runtime.is_person:
            raise RefusedError(f"Refused: only a person may approve a held memory, and not an agent. {_ASK_A_PERSON}")
        return self.approve_in_person(*ids, by=by)

    def approve_in_person(self, *ids: str, by: str | None) -> builtins.list[Entry]:
        """For a surface that has itself asked a person, who may be looking at an agent's private memories."""
        if variable := self._runtime.agent_variable:
            raise RefusedError(
                f"Refused: only a person may approve a held memory, and {variable} shows that an agent started "
                f"this. {_ASK_A_PERSON}"
            )
        signed = {} if by is None else {"by": line("by", screen({"author": by}, "allow")["author"], limits.LABEL_CHARS)}
        return self._decide(ids, {"action": APPROVED, **signed})

    def reject(self, *ids: str) -> builtins.list[Entry]:
        """Keep held memories out of recall, and take them off the list. Their files stay."""
        return self._decide(ids, {"action": REJECTED})

    def _decide(self, ids: Sequence[str], event: dict[str, Any]) -> builtins.list[Entry]:
        def decision(entry: Entry) -> dict[str, Any] | None:
            if not entry.held:
                raise InvalidInputError(f"{entry.id} was never held. `keepfs review` lists what is.")
            return None if history.latest(entry.events, APPROVED, REJECTED) == event["action"] else event

        runtime = self._runtime
        return changes.change(runtime, changes.by_ids(runtime, ids), decision)

    def resolve(self, id: str, *, over: Sequence[str] = ()) -> Entry:
        """Settle a conflict for `id`, or merge the memories in `over` into it. A new copy of it supersedes them all.

        Without `over`, every other side that `list` shows with it loses, unless it was said to hold beside `id`.
        If another branch settles it differently, the two copies conflict after the merge. Of a memory that two
        teammates edited differently, the id means the team's version, and a path means the version in that file.
        """
        runtime = self._runtime
        with runtime.writing():
            winner, losers = self._sides(id, [over] if isinstance(over, str) else over)
            # A local memory cannot be superseded from the team's place, so it is forgotten.
            changes.append(runtime, [(side, {"action": FORGOTTEN}) for side in _local_losers(winner, losers)])
            if not (losers := [side for side in losers if side.place == winner.place]):
                return changes.afresh(runtime, [winner])[0]
            # Whoever chooses an outside memory vouches for it.
            channel = runtime.channel if winner.channel in OUTSIDE else winner.channel
            draft = drafts.copy_of(winner, channel=channel, held=None, session=None)
            if winner.kind == "note" and any(winner.id == newer.id for newer in losers[0].newer):
                draft = draft.replace(record=draft.record.replace(kind=losers[0].kind))  # as a correction would
            readers = runtime.read(lambda judge: judge.catalog.readers(winner.id), depth=None)
            saved = write.store(runtime, draft.replace(targets=(winner, *losers)[: limits.LIST_ITEMS], readers=readers))
            return self._with_disputes_of(winner, saved.id or "")

    def keep_both(self, id: str, *, beside: Sequence[str] = ()) -> builtins.list[Entry]:
        """Say that `id` holds together with those in `beside`, or all that it conflicts with, for good.

        If it superseded a memory unasked, that comes back as a copy.
        """
        runtime = self._runtime
        with runtime.writing():
            wanted = [beside] if isinstance(beside, str) else beside
            if revived := self._revived(id, wanted):
                return revived
            entry, others = self._sides(id, wanted, "beside")
            entry, *others = [self._on_its_own(side) for side in (entry, *others)]
            changes.append(runtime, [c for other in others for c in changes.on_both(entry, other, COMPATIBLE)])
            return changes.afresh(runtime, [entry, *others])

    def settle_file(self, path: str, *, keep_both: bool = False) -> FileConflict:
        """Settle a conflict in the core or a file of settings for the side at `path`, or keep the lines of both."""
        return file_conflicts.settle(self._runtime, line("path", path), keep_both=keep_both)

    def _revived(self, id: str, beside: Sequence[str]) -> builtins.list[Entry]:
        """The memory `id`, and a new copy of what it superseded unasked. Empty if there is no such thing to undo."""
        runtime = self._runtime

        def sides(judge: Judge) -> builtins.list[Entry]:
            entry = resolve_one_file(judge, runtime.scope, id)
            with checking("beside"):
                wanted = {resolve_one_file(judge, runtime.scope, other).id for other in beside} or entry.supersedes
            marks = history.disputes(entry.events)
            earlier = readable(judge, runtime.scope, judge.lineage.predecessors(entry))
            if entry.conflicts_with and not beside:  # an open conflict is meant
                return [entry]
            return [entry, *(old for old in earlier if old.id in wanted and marks.get(old.id) == CONFLICTED)]

        entry, *replaced = runtime.read(sides)
        if not replaced:
            return []
        old = replaced[0]
        runtime.check_change(old)
        saved = write.store(runtime, drafts.copy_of(old, held=None, session=None))
        copy = self._with_disputes_of(old, saved.id or "", but=entry.id)
        changes.append(runtime, [c for side in (old, copy) for c in changes.on_both(entry, side, COMPATIBLE)])
        return changes.afresh(runtime, [entry, copy])

    def _with_disputes_of(self, original: Entry, copy_id: str, but: str = "") -> Entry:
        """The new copy of a memory, once it stands with each other live memory as the original did."""
        runtime, disputes = self._runtime, history.disputes(original.events)

        def sides(judge: Judge) -> builtins.list[Entry]:
            rows = judge.catalog.in_scope(runtime.scope, judge.catalog.with_ids(disputes.keys() - {but}))
            others = judge.entries(judge.admitted(rows.items(), "live")).values()
            return [resolve_one_file(judge, runtime.scope, copy_id), *others]

        copy, *others = runtime.read(sides, depth=None)
        writable = (other for other in others if runtime.access.may_write(other.namespace))
        changes.append(runtime, [c for other in writable for c in changes.on_both(copy, other, disputes[other.id])])
        return changes.afresh(runtime, [copy])[0]

    def _on_its_own(self, entry: Entry) -> Entry:
        """Turn a conflict copy into a memory with an id of its own. Any other memory is returned as it is."""
        if not is_conflict_copy(entry.path):
            return entry
        from keepfs.sync import intents

        runtime = self._runtime
        runtime.check_change(entry)
        readers = runtime.read(lambda judge: judge.catalog.readers(entry.id), depth=None)
        draft = drafts.copy_of(entry, held=None, session=None, note_name=None)
        saved = write.store(runtime, draft.replace(readers=readers))
        intents.delete(runtime.store, [runtime.store.name_of(entry.path)])
        return runtime.read(lambda judge: resolve_one_file(judge, runtime.scope, saved.id or ""))

    def _sides(self, wanted: str, over: Sequence[str], option: str = "over") -> tuple[Entry, builtins.list[Entry]]:
        runtime = self._runtime

        def sides(judge: Judge) -> builtins.list[Entry]:
            entry = resolve_one_file(judge, runtime.scope, wanted)
            with checking(option):
                others = [resolve_one_file(judge, runtime.scope, other) for other in over or entry.conflicts_with]
                if option == "over" and not over:
                    others += _further_sides(judge, runtime.scope, entry, others)
            if any(other.path == entry.path for other in others):
                raise InvalidInputError(f"{entry.id} cannot be chosen over itself. Name the memory to retire.")
            edits = readable(judge, runtime.scope, judge.other_edits(entry))
            return [*{side.path: side for side in (entry, *others, *edits)}.values()]

        found = runtime.read(sides, used=lambda entries: [entry.path for entry in entries])
        entry, *others = found
        for side in found:
            if not is_in_view(side.status, "live"):
                raise ConflictError(f"{side.id} is not live. {' '.join(side.banners)}")
            is_apart = names.space_of(side.namespace) != names.space_of(entry.namespace)
            if is_apart and side.id not in entry.conflicts_with:
                raise InvalidInputError(f"{side.id} and {entry.id} are in different spaces, and cannot be merged.")
        if not others:
            raise InvalidInputError(f"{entry.id} conflicts with nothing. `keepfs review` lists the conflicts.")
        return entry, others


def _further_sides(judge: Judge, scope: Scope, winner: Entry, losers: list[Entry]) -> list[Entry]:
    """The sides of a conflict that were set only against a loser."""
    seen = {winner.id, *winner.conflicts_with, *history.disputes(winner.events)}
    sides = [*losers]
    for side in sides:  # the list grows as the conflict is followed
        new = [other for other in side.conflicts_with if other not in seen]
        seen.update(new)
        found = (resolve_one_file(judge, scope, other) for other in new)
        sides += [other for other in found if names.space_of(other.namespace) == names.space_of(winner.namespace)]
    return sides[len(losers) :]


def _local_losers(winner: Entry, losers: list[Entry]) -> list[Entry]:
    """The losers in another place than the winner's, which must not be the team's."""
    apart = [side for side in losers if side.place != winner.place]
    if apart and winner.place != "shared":
        raise InvalidInputError(
            f"{apart[0].id} is the team's, and a local memory cannot replace it. Run `keepfs share {winner.id}` first, "
            f"or `keepfs review keep-both {winner.id}`."
        )
    return apart


def _edits(judge: Judge, conflicted: list[Entry]) -> list[tuple[Entry, ...]]:
    """The sides of each memory that two teammates edited differently, with the team's first."""
    groups = {}
    for copy in conflicted:
        if is_conflict_copy(copy.path) and (others := [*map(judge.entry, judge.other_edits(copy))]):
            sides = sorted([copy, *others], key=lambda side: (is_conflict_copy(side.path), side.path))
            groups[sides[0].path] = tuple(sides)
    return [*groups.values()]


def _groups(conflicted: list[Entry]) -> tuple[tuple[Entry, ...], ...]:
    """The memories in groups that are connected by conflicts, oldest first."""
    left = {entry.id: entry for entry in reversed(conflicted)}
    groups = []
    while left:
        group = [left.popitem()[1]]
        for entry in group:
            group += [left.pop(other) for other in entry.conflicts_with if other in left]
        groups.append(tuple(group))
    return tuple(groups)
