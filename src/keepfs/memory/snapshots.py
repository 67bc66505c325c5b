"""`memory.snapshots`. A snapshot holds the whole store, but an agent compares and restores only what it may see."""

from __future__ import annotations

import builtins
import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError, RefusedError
from keepfs.gate.screen import screen
from keepfs.index.caches import SnapshotCache
from keepfs.memory.runtime import Part
from keepfs.model import limits, names
from keepfs.model.fields import line
from keepfs.model.record import PURGED, Event
from keepfs.model.reports import Difference, Restoration, Snapshot
from keepfs.store import snapshots
from keepfs.store.snapshots import Member
from keepfs.store.store import EVENTS, Store
from keepfs.sync import intents
from keepfs.system import files

_SHORTEST_PREFIX = 4
_SUMMARY_CHARS = 100
_Files = dict[str, Member]


class Snapshots(Part):
    """Saved states of the core, the memories and their events. They stay on this machine."""

    def create(self, label: str = "") -> Snapshot:
        """Save the store as it is now."""
        label = screen({"text": label}, self._runtime.config.get("gate.personal_data"))["text"]
        if label:
            label = line("label", label, limits.LABEL_CHARS)
        with self._runtime.writing():
            return self._save(label, snapshots.current_members(self._unchecked.store))

    def list(self) -> builtins.list[Snapshot]:
        """Every snapshot, newest first. A damaged one is skipped with a warning."""
        runtime = self._runtime
        found = []
        ids = snapshots.every_id(runtime.store)
        with closing(SnapshotCache(runtime.store.root)) as cache:
            cache.keep_only(ids)
            for snapshot_id in ids:
                try:
                    found.append(_described(runtime.store, snapshot_id, cache))
                except KeepfsError as error:
                    runtime.warn(f"Skipped a snapshot. {error}")
        return sorted(found, key=lambda snapshot: snapshot.created, reverse=True)

    def diff(self, id: str, other: str | None = None) -> builtins.list[Difference]:
        """What changed from one snapshot to another, or to the store as it is. Each is named by id or by label."""
        store = self._runtime.store
        later = snapshots.current_members(store) if other is None else snapshots.members(store, self._find(other).id)
        before, after = self._visible(snapshots.members(store, self._find(id).id), later)
        return list(_differences(self._unchecked.store, before, after))

    def restore(self, id: str) -> Restoration:
        """Make the store what it was, after taking a snapshot of what it is. The audit trail and purges stay."""
        runtime = self._runtime
        self._check_may_change_all()
        store = runtime.store
        snapshot = self._find(id)
        with runtime.writing():
            from keepfs.memory.erasure import clear_snapshot

            clear_snapshot(runtime, snapshot.id)
            current = [*snapshots.current_members(store)]
            wanted, present = self._visible(snapshots.members(store, snapshot.id), current)  # this checks every file
            backup = self._save(f"before restoring {snapshot.id}", current)
            wanted |= {name: member for name, member in present.items() if _records_a_purge(member)}
            changes = tuple(_differences(store, present, wanted))
            intents.note_put_back(store, [store.name_of(change.path) for change in changes], snapshot.created)
            for done, difference in enumerate(changes, 1):
                name = store.name_of(difference.path)
                was, member = present.get(name), wanted.get(name)
                store.replace(
                    name, member.data if member else None, was=was.data if was else None, limit=limits.FILE_BYTES
                )
                if member:
                    with suppress(OSError, OverflowError):
                        os.utime(store.path(name), ns=(member.modified, member.modified))
                runtime.progress("Restoring", done, len(changes))
            runtime.audit(names.SHARED, [{"action": "snapshot restored", "snapshot": snapshot.id, "backup": backup.id}])
            runtime.read(lambda _: None, depth="everything")
        return Restoration(snapshot=snapshot, backup=backup, changes=changes)

    def delete(self, id: str) -> Snapshot:
        """Delete a snapshot, named by id or by label, and return what it was."""
        self._check_may_change_all()
        with self._runtime.writing():
            snapshot = self._find(id)
            self._unchecked.store.remove(snapshots.name_of(snapshot.id))
        return snapshot

    def _save(self, label: str, members: Iterable[Member]) -> Snapshot:
        runtime = self._unchecked
        new = names.new_id()
        snapshot = Snapshot(
            id=new,
            label=label,
            created=runtime.now(),
            by=runtime.agent,
            path=runtime.store.shown(snapshots.name_of(new)),
        )
        snapshots.write(runtime.store, snapshot, members)
        return snapshot

    def _find(self, wanted: str) -> Snapshot:
        """The snapshot with this id, this label, or this start of an id."""
        store = self._unchecked.store
        wanted = line("snapshot", wanted)
        if wanted in snapshots.every_id(store):
            return snapshots.describe(store, wanted)
        every = self.list()
        found = [snapshot for snapshot in every if snapshot.label == wanted]
        if not found and len(wanted) >= _SHORTEST_PREFIX:
            found = [snapshot for snapshot in every if snapshot.id.startswith(wanted)]
        if not found:
            raise NotFoundError(f"There is no snapshot {limits.echo(wanted)}. `keepfs snapshot list` shows them.")
        if len(found) > 1:
            raise InvalidInputError(f"That names several snapshots: {', '.join(s.id for s in found[:5])}. Give one id.")
        return found[0]

    def _visible(self, *states: Iterable[Member]) -> builtins.list[_Files]:
        """The files of each state that this agent may see. A memory hidden in any state, or now, is left out of all."""
        runtime = self._unchecked
        found = [{member.name: member for member in state if runtime.may_see(member.name)} for state in states]
        hidden = set(runtime.read(lambda judge: judge.catalog.hidden_from(runtime.agent)))
        hidden.update(*(snapshots.hidden_from(runtime.agent, state.values()) for state in found))
        return [{name: m for name, m in state.items() if not hidden or m.subject() not in hidden} for state in found]

    def _check_may_change_all(self) -> None:
        access = self._runtime.access
        reads_all = any(rule.pattern == "*" for rule in access.read)
        writes_all = any(rule.pattern == "*" for rule in access.write)
        if access.read_only or access.deny or not (reads_all and writes_all):
            raise RefusedError(
                f"Refused: this changes the whole store, and the policy limits {access.agent}.", "policy"
            )


def _described(store: Store, snapshot_id: str, cache: SnapshotCache) -> Snapshot:
    name = snapshots.name_of(snapshot_id)
    with files.explained("read", store.shown(name)):
        info = os.stat(store.path(name))
    snapshot = cache.get(snapshot_id, files.stamp(info))
    if not snapshot:
        stamp = files.settled_stamp(info)
        snapshot = snapshots.describe(store, snapshot_id)
        cache.put(snapshot, stamp)
    return snapshot.replace(path=store.shown(name))


def _differences(store: Store, before: _Files, after: _Files) -> Iterator[Difference]:
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name), after.get(name)
        if not old or not new:
            yield Difference(
                change="added" if new else "removed", path=store.shown(name), summary=_summary(new or before[name])
            )
        elif old.data != new.data:
            old_lines, new_lines = (member.data.decode(errors="replace").splitlines() for member in (old, new))
            lines = list(difflib.unified_diff(old_lines, new_lines, lineterm="", n=1))
            diff = "\n".join(lines[2:])  # the first two lines would name the files
            yield Difference(change="changed", path=store.shown(name), summary=_summary(new), diff=diff)


def _summary(member: Member) -> str:
    content = member.content()
    if isinstance(content, Event):
        return f"{content.memory} {content.action}"
    return " ".join(content.text[:_SUMMARY_CHARS].split()) if content else ""


def _records_a_purge(member: Member) -> bool:
    content = member.content() if member.name.startswith(EVENTS) else None
    return isinstance(content, Event) and content.action == PURGED
