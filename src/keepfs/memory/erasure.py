"""Carry out purges on this machine, whether they were asked for here or came with a pull.

An `Erasure` is written down first and deleted last, and each step can be run again, so the next process ends one
that was killed. The store's lock is held for one batch of memories or one file at a time.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from typing import Literal, TypeVar

from keepfs.errors import KeepfsError, StorageError
from keepfs.index import database, traces
from keepfs.index.freshness import Depth
from keepfs.memory.copies import ANY_SIZE, Eraser, folder_of
from keepfs.memory.personal_copies import erase_in_projects
from keepfs.memory.runtime import Runtime
from keepfs.memory.verification import PROPOSALS, proposal_name
from keepfs.model import limits, names
from keepfs.model.access import Access
from keepfs.model.fields import VERSION_KEY, check_version, event_fields, to_event
from keepfs.model.filters import Scope
from keepfs.model.record import BARRED, CONFLICTED, EPISODE, FORMAT, PURGED, REVISION, SUPERSEDED, VIA, Event, Record
from keepfs.model.results import Problem
from keepfs.model.times import EPOCH, to_micros
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import formats, snapshots
from keepfs.store.conflicts import COPY_MARK
from keepfs.store.routes import PURGES
from keepfs.store.sessions import Workspace
from keepfs.store.snapshots import Member
from keepfs.store.store import AUDIT, EVENTS, LOCAL, MEMORY, RECEIPTS, SCRATCH, SYNC_DRAFTS, Store
from keepfs.sync import intents, state
from keepfs.sync.purges import stated_id
from keepfs.system import files, resident
from keepfs.system.lock import locked
from keepfs.text.versions import digest_of_body, statements_by_digest

T = TypeVar("T")

_BATCH = 20
_PAUSE_SECONDS = 0.01  # between two batches, for a waiting writer to take the lock

Origin = Literal["here", "sync", "git"]
"""Where a purge came from. One from git holds for the branch that has it, so it leaves other worktrees and the sync
state alone: looking at a stranger's branch must not purge anything for the team."""


class Erasure:
    def __init__(
        self,
        runtime: Runtime,
        purges: Sequence[Event],
        phrase: str | None = None,
        space: str | None = None,
        name: str = "",
        origin: Origin = "here",
    ) -> None:
        """`space` is that of a user who is purged here, and whose purge is to travel."""
        self._space = space
        self._runtime = runtime
        self._name = name or f"{PURGES}/{names.new_id()}.json"
        self._purges = list(purges)
        self._phrase = phrase
        self._sessions: set[str] = set()
        self._origin = origin
        self.eraser = self._eraser(runtime.store, ())
        self.tombstones: dict[str, str] = {}
        """The files that record these purges, by name. Snapshots get them in place of the memories."""
        self.changed: dict[str, None] = {}
        """The places in which something was erased."""
        self.unreadable: list[str] = []
        self.in_projects: list[Problem] = []
        """After a purge in the personal store, what may remain in projects."""
        self.listed: list[str] = []
        """The store's files as `finish` found them, after erasing. Some were drafts, and have gone since."""
        self.erased: list[str] = []
        """The memories' files that were deleted in this worktree."""

    @classmethod
    def waiting(cls, runtime: Runtime) -> Iterator[Erasure]:
        store = runtime.store
        for name in [name for name in store.walk(PURGES) if name.endswith(".json")]:
            if (data := store.read(name, ANY_SIZE)) is None:
                continue
            try:
                noted = json.loads(data)
                check_version(store.shown(name), noted[VERSION_KEY])
                purges = [*map(to_event, noted["purges"])]
                erasure = cls(runtime, purges, noted["phrase"], noted["space"], name, noted["origin"])
                erasure.tombstones, erasure._sessions = dict(noted["tombstones"]), set(noted["sessions"])
                erasure.eraser = erasure._eraser(store, noted["texts"])
            except (ValueError, LookupError, TypeError):
                raise StorageError(f"{store.shown(name)} is damaged. Delete it, and run the purge again.") from None
            yield erasure

    def _eraser(self, store: Store, texts: Iterable[str]) -> Eraser:
        return Eraser(store, self._purges, texts, self._sessions, self._phrase, only_teams=self._origin != "here")

    def carry_out(self) -> None:
        """Do it all, with `one_at_a_time` held, where nobody waits for a report."""
        self.erase_files(self._runtime)
        self.finish()
        for name in self.unreadable:
            self._runtime.warn(f"A purge could not change {self._runtime.store.shown(name)}. Check or delete it.")
        for problem in self.in_projects:
            self._runtime.warn(f"A personal memory was purged. {problem}")

    def note(self, records: Sequence[Record] = ()) -> None:
        """Write down what is to be erased, with what these memories tell of where their copies are."""
        store = self._runtime.store
        known = self.eraser.purges
        at = max((event.at for event in self._purges), default=EPOCH)
        listed = {event.memory for event in self._purges}
        for record in records:
            if record.id not in listed or not known.covers_record(record):
                self._purges.append(Event(memory=record.id, action=PURGED, at=max(at, record.created)))
        self._sessions.update(r.session for r in records if r.session and _may_hold(store, r.namespace, r.session))
        texts = {*self.eraser.texts, *(record.text for record in records)}
        self.eraser = self._eraser(store, texts)
        noted = {
            VERSION_KEY: FORMAT,
            "purges": [*map(event_fields, self._purges)],
            "phrase": self._phrase,
            "space": self._space,
            "origin": self._origin,
            "texts": sorted(texts),
            "sessions": sorted(self._sessions),
            "tombstones": self.tombstones,
        }
        with store.lock(), files.explained("write", store.shown(self._name)):
            store.overwrite(self._name, json.dumps(noted).encode(), mode=0o600)

    def erase_files(self, runtime: Runtime, also: Sequence[Record] = (), depth: Depth = "files") -> None:
        """Erase what one worktree has and would push. `also` are memories with no file, which get an event too."""
        store, is_here = runtime.store, runtime is self._runtime
        records = runtime.read(self._covered, depth=depth, report=False)
        for namespace, session, text in runtime.read(lambda judge: judge.catalog.departed(self.eraser.ids), depth=None):
            self.eraser.texts.add(text)
            self._sessions.update([session] if session and _may_hold(store, namespace, session) else ())
        synced = last_synced(store, self.eraser)
        # The sync state has no date for a bare file, so the one that is here decides. It may be a new one.
        synced = {n: r for n, r in synced.items() if r.created != EPOCH or not os.path.lexists(store.path(n))}
        self.note([*records, *also, *synced.values()])
        if is_here and self._space:
            self._record_user(self._space)
        every, gone = [*records, *also], set(self.eraser.ids)
        for batch in batches(every) if runtime.has_code else [every]:  # on a server, nobody else has the copy
            with runtime.writing():
                events = self._bury(runtime, batch, gone)
                own = [store.name_of(record.path) for record in batch]
                self.erased += [name for name in own if is_here and os.path.lexists(store.path(name))]
                self._remove(runtime, [*events, *own])
        late = runtime.read(self._citing, depth="folders", report=False)
        if any(fact.id not in gone for fact in late):  # a job stored it just before its turn went
            self.erase_files(runtime, depth="folders")
        strays = runtime.read(lambda judge: self._strays(judge, every), depth=None)
        proposals = {*map(proposal_name, gone)}.intersection(store.walk(PROPOSALS))
        done = {store.name_of(record.path) for record in every}
        for left in batches([name for name in (*synced, *strays, *proposals) if name not in done]):
            with runtime.writing():
                self._remove(runtime, left)
        if (phrase := self.eraser.phrase) and state.exists(store):
            with state.opened(store) as agreed:
                self._did("sync state", agreed.erase(set(), lambda base: phrase.are_in(base.decode(errors="replace"))))
        of_worktree = self.eraser if is_here else self._eraser(store, self.eraser.texts)
        self._did("audit trail", of_worktree.trails(AUDIT))
        if is_here and every:
            self.note()

    def finish(self) -> None:
        """Erase the copies that stay on this machine, in every worktree. Call with `one_at_a_time` held."""
        runtime, store = self._runtime, self._runtime.store
        for twin in () if self._origin == "git" else _twins(runtime):
            with closing(twin):
                self.erase_files(twin)
                self._clear_caches(twin)
        for snapshot_id in snapshots.every_id(store):
            runtime.progress("Erasing from snapshots", len(self.changed), None)
            try:
                self.clear_snapshot(snapshot_id)
            except KeepfsError:
                if os.path.lexists(store.path(name := snapshots.name_of(snapshot_id))):
                    self.unreadable.append(name)
        self._did("hand-overs", self.eraser.handovers())
        self._did("sessions", self.eraser.sessions())
        self._did("sessions", self.eraser.waiting_sentences())
        self._did("audit trail", self.eraser.trails(f"{LOCAL}/{AUDIT}", RECEIPTS))
        self._clear_caches(runtime)
        if store.is_personal and self.eraser.ids:
            self.in_projects = erase_in_projects(self.eraser)
        with store.lock():
            store.remove(self._name)
            for draft in [name for name in store.walk(PURGES) if name.endswith(".tmp")]:
                store.remove(draft)
            with suppress(OSError):
                os.rmdir(store.path(PURGES))
        if runtime.has_code:  # a server's copy has nothing to do with its operator's own stores
            database.remove_orphans()
            resident.stop()  # its memory may hold the text

    def clear_snapshot(self, snapshot_id: str) -> None:
        now = to_micros(self._runtime.now()) * 1000
        tombstones = [Member(name=name, data=text.encode(), modified=now) for name, text in self.tombstones.items()]
        self._did("snapshots", self.eraser.snapshot(snapshot_id, tombstones))

    def _did(self, place: str, has_changed: bool) -> None:
        if has_changed:
            self.changed[place] = None

    def _covered(self, judge: Judge) -> list[Record]:
        """The memories that the purges cover, and their versions with other details, whoever may read them."""
        catalog, purges = judge.catalog, self.eraser.purges
        docs = catalog.with_ids(self.eraser.ids)
        if purges.has_users:
            docs += catalog.of_users(lambda space: purges.covers_user(space, EPOCH))
        covered = filter(purges.covers_record, catalog.records(docs).values())
        found = {record.path: record for record in covered if self.eraser.may_erase(catalog.store.name_of(record.path))}
        found |= {fact.path: fact for fact in self._citing(judge)}
        waiting = list(found.values())
        while waiting:
            record = waiting.pop()
            for later in catalog.records(catalog.superseding(record.id)).values():
                is_version = (later.text, later.namespace) == (record.text, record.namespace)
                if is_version and later.path not in found:
                    waiting.append(found.setdefault(later.path, later))
        return list(found.values())

    def _citing(self, judge: Judge) -> list[Record]:
        """The facts that were extracted from the purged memories."""
        catalog = judge.catalog
        facts = catalog.records(catalog.citing(self.eraser.ids)).values()
        return [fact for fact in facts if self.eraser.may_erase(catalog.store.name_of(fact.path))]

    def _strays(self, judge: Judge, records: list[Record]) -> list[str]:
        """The files that are these memories' own though the index does not say so, and their events that are left."""
        catalog, store, purges = judge.catalog, judge.catalog.store, self.eraser.purges
        found = [name for each in self.eraser.ids for name, action in catalog.event_files(each) if action != PURGED]
        renewed = catalog.records(catalog.with_ids(self.eraser.ids)).values()  # new bare files at purged paths
        kept = {name for r in renewed if not purges.covers_record(r) for name, _ in catalog.event_files(r.id)}
        for name, _ in catalog.unusable_files():  # such as a copy with git's conflict markers in it
            with suppress(StorageError):
                if stated_id(store.read(name, limits.FILE_BYTES) or b"") in self.eraser.ids:
                    found.append(name)
        own = {store.name_of(record.path): record for record in records}
        bare = {
            name for name, record in own.items() if record.id == formats.bare_id(name, is_personal=store.is_personal)
        }
        for folder in {name.rpartition("/")[0] for name in bare}:  # a conflict copy of a bare file has another id
            found += [name for name in store.walk(folder) if re.sub(COPY_MARK, "", name) in bare]
        if purges.has_users:
            spaces = {f"{MEMORY}/{names.space_of(folder_of(f'{name}/'))}" for name in catalog.folders_under(MEMORY)}
            for space in (space for space in spaces if purges.covers_user(formats.namespace_of(f"{space}/"), EPOCH)):
                found += [name for name in store.walk(space) if "/." in name]  # folders' markers
        return [name for name in found if name not in kept and self.eraser.may_erase(name)]

    def _bury(self, runtime: Runtime, records: list[Record], gone: set[str]) -> list[str]:
        """Leave events that hold no text: that each was purged, and that its corrections and conflicts still stand.

        Returns the files of the memories' other events.
        """
        agent = runtime.agent
        arriving = (formats.parse_event(text.encode()) for text in self.tombstones.values())
        told = {event.memory for event in arriving if event.action == PURGED} if runtime is self._runtime else set()

        def plan(judge: Judge) -> tuple[list[str], list[tuple[Record, Event]]]:
            catalog, now = judge.catalog, judge.now
            old = [name for r in records for name, action in catalog.event_files(r.id) if action != PURGED]
            new = {r.id: r for r in records if r.id not in told and history.shelved(r, catalog.events(r.id)) != PURGED}
            events = []
            for r in new.values():
                revision = str(r.extra.get(REVISION))
                if str(r.extra.get(VIA)).startswith("connector/") and names.is_native_id(revision):
                    events.append((r, Event(memory=revision, action=BARRED, at=now)))
                if VIA in r.extra and r.kind != EPISODE and not names.user_key(r.namespace):
                    space = names.space_of(r.namespace)
                    # Its file still has the words, and the next edit of their section must not bring them back.
                    bars = [
                        digest_of_body(r.text, space),
                        *(statements_by_digest(r.text, space) if r.is_derived else ()),
                    ]
                    events += [(r, Event(memory=bar, action=BARRED, at=now)) for bar in bars]
                replaced = () if r.is_derived else judge.lineage.replaced_by(r)  # its file may say that again
                for earlier in (each for each in replaced if each.id not in gone):
                    events.append((earlier, Event(memory=earlier.id, action=SUPERSEDED, other=r.id, at=r.created)))
            kin = {each.id for r in new.values() for each in judge.lineage.chain(r)} - gone
            for side in judge.conflicted(Scope(access=Access(agent=agent))) if kin else ():
                for other in (other for other in side.conflicts_with if side.id in kin and other not in gone):
                    events.append((side, Event(memory=side.id, action=CONFLICTED, other=other, at=now)))
            return old, events + [(r, Event(memory=r.id, action=PURGED, at=max(now, r.created))) for r in new.values()]

        old, events = runtime.read(plan, depth=None)
        self._record(runtime, [(record.namespace, event) for record, event in events])
        return old

    def _record_user(self, space: str) -> None:
        runtime = self._runtime
        (event,) = (event for event in self._purges if event.memory == names.user_key(space))
        with runtime.writing():
            known = runtime.read(lambda judge: judge.catalog.events(event.memory), depth="folders")
            if all(each.at != event.at for each in known):
                self._record(runtime, [(space, event)])

    def _record(self, runtime: Runtime, events: Sequence[tuple[str, Event]]) -> None:
        """Add events, each with its memory's namespace, while `writing`. The policy was asked when the purge was."""
        folders = {namespace: runtime.folder_of(namespace) for namespace in dict(events)}
        signed = [(folders[namespace], event.replace(by=runtime.agent)) for namespace, event in events]
        contents = {formats.event_name(e, folder): (formats.render_event(e), e) for folder, e in signed}
        runtime.add(contents)
        runtime.main.index.mark_followed([event for _, event in signed if event.action == PURGED])
        if self._origin != "git":
            intents.note_purged(runtime.store, {name: data for name, (data, _) in contents.items()})
        for is_local, trail in ((False, names.SHARED), (True, names.PRIVATE)):
            if lines := [{"action": e.action, "id": e.memory} for f, e in signed if names.is_local(f) == is_local]:
                runtime.audit(trail, lines)
        if runtime is self._runtime:
            self.tombstones |= {name: data.decode() for name, (data, _) in contents.items()}

    def _remove(self, runtime: Runtime, found: list[str]) -> None:
        store = runtime.store
        if self._origin != "git" and state.exists(store):
            with state.opened(store) as agreed:
                self._did("sync state", agreed.erase(set(found)))
        for name in filter(self.eraser.may_erase, found):
            self._did("files", os.path.lexists(store.path(name)))
            store.remove(name)
            if name.startswith((MEMORY, EVENTS)):
                store.prune(name.rpartition("/")[0])

    def _clear_caches(self, runtime: Runtime) -> None:
        store = runtime.store
        self.listed = [name[2:] for name in store.walk(".")]
        drafts = [name for name in self.listed if name.endswith(".tmp") and "/." in f"/{name}"]
        with runtime.writing():  # so these are the drafts of writers that were killed
            drafts += [name for folder in (SCRATCH, SYNC_DRAFTS) for name in store.walk(folder)]
            for name in drafts:
                self._did("drafts", os.path.lexists(store.path(name)))
                store.remove(name)
        if state.exists(store):
            with state.opened(store) as agreed:
                agreed.wipe(store)
        runtime.read(lambda _: None, depth="folders", report=False)
        with runtime.main.lock:
            runtime.main.index.mark_followed(self._purges)
        with files.explained("erase from", database.cache_folder(store.root)):
            traces.erase(store.root)
        self._did("index and vectors", True)


def one_at_a_time(store: Store, wait: float | None = None) -> AbstractContextManager[None]:
    """The lock for the slow part of a purge. Take it before the store's lock."""
    with files.explained("write to", store.private_folder):
        return locked(store.path_to_write(f"{PURGES}.lock"), wait=wait)


def batches(items: list[T]) -> Iterator[list[T]]:
    """As many at a time as may be changed under one hold of the store's lock."""
    for start in range(0, len(items), _BATCH):
        time.sleep(_PAUSE_SECONDS if start else 0)
        yield items[start : start + _BATCH]


def finish_all(runtime: Runtime) -> None:
    """Finish the purges that are written down. Call with `one_at_a_time` held."""
    for erasure in Erasure.waiting(runtime):
        erasure.carry_out()


def clear_snapshot(runtime: Runtime, snapshot_id: str) -> None:
    """Do now what purges that are under way have yet to do to a snapshot, so that restoring it brings nothing back."""
    for erasure in Erasure.waiting(runtime):
        erasure.clear_snapshot(snapshot_id)


def last_synced(store: Store, eraser: Eraser) -> dict[str, Record]:
    """The versions of the purged memories that the team's server has, by file. They may differ from those here."""
    if not state.exists(store):
        return {}
    with state.opened(store) as agreed:
        found = [
            Member(name=n, data=base, modified=0, is_personal=store.is_personal)
            for n, base in agreed.bases(MEMORY)
            if eraser.purges.covers(n, base, 0)
        ]
    return {member.name: record for member in found if isinstance(record := member.content(), Record)}


def _twins(runtime: Runtime) -> Iterator[Runtime]:
    """The same store in the repository's other worktrees, each of which has its own files, sync state and index."""
    store = runtime.store
    for twin in map(Store, store.twins()):
        is_used = os.path.isdir(twin.folder) or os.path.isdir(database.cache_folder(twin.root))
        if twin.private_folder == store.private_folder and is_used:
            opened = Runtime(twin, runtime.agent, runtime.channel, runtime.now, runtime.warn, runtime.progress)
            with suppress(KeepfsError):  # a branch whose settings are broken has its copies too
                opened.config.reload()
            yield opened


def _may_hold(store: Store, namespace: str, session_id: str) -> bool:
    """Whether the session that a memory names can have written it. One user's session writes nothing of another's."""
    with suppress(KeepfsError):
        if (user := names.user_key(namespace)) and (session := Workspace(store, session_id).load()):
            return names.user_key(session.namespace or "") in (None, user)
    return True
