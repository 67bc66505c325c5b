"""Purge: erase a memory's text from everything that keepfs holds.

1. `_bury` leaves events with no text in them, so that the memory cannot return and what it corrected stays corrected.
2. `_erase` takes the text out of the audit trail, sessions, snapshots, drafts and caches, then deletes the files.
3. `_remains` searches the whole store for the text, and `_out_of_reach` lists where it could not look.
"""

from __future__ import annotations

import io
import json
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError, RefusedError, StorageError
from keepfs.gate.echoes import without_quotes_of
from keepfs.index import database, vectors
from keepfs.memory import changes
from keepfs.memory.read import resolve
from keepfs.memory.runtime import Runtime
from keepfs.memory.verification import PROPOSALS
from keepfs.model import names
from keepfs.model.fields import clean_text, line
from keepfs.model.names import USERS, is_within
from keepfs.model.record import CONFLICTED, EPISODE, PURGED, SUPERSEDED, Event, Record
from keepfs.model.reports import Purge
from keepfs.model.results import Entry, Problem
from keepfs.model.times import to_micros
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import formats, git, snapshots
from keepfs.store.config import PROVIDER_TABLES
from keepfs.store.core import CORE
from keepfs.store.sessions import SESSIONS, STATE, in_space
from keepfs.store.snapshots import SNAPSHOTS, Member
from keepfs.store.store import AUDIT, EVENTS, LOCAL, MEMORY, RECEIPTS, SCRATCH, SYNC_DRAFTS, SYNC_LOCK, Store, shown
from keepfs.sync import state
from keepfs.system import files
from keepfs.text.needles import Needles

_SHORTEST_TEXT = 6
_SHORTEST_OF_A_USER = 20  # a user's shorter texts, such as "Thanks", are not erased from other people's files
_ANY_SIZE = 1 << 40
_BLOCK, _OVERLAP = 1024 * 1024, 8 * 1024
_LOCKS = (f"{LOCAL}/lock", SYNC_LOCK)  # never opened, since closing a locked file releases its lock
# The keys of an audit line or a session's result that give a memory's text away.
_OF_THE_TEXT = ("text", "sha256", "reason", "namespace")
_ID = re.compile(r'"id": ?"([^"]*)"')
_CACHE_BLOCK = 8 * 1024 * 1024
# Shorter text occurs in any database by chance.
_SHORTEST_IN_A_CACHE = 12
_SAMPLED = 100  # texts to look for in a cache. It is rebuilt as a whole, so a sample shows whether that happened


def purge(runtime: Runtime, ids: Sequence[str], user: str | None, text: str | None, *, dry_run: bool) -> Purge:
    if not ids and user is None and text is None:
        raise InvalidInputError("Say what to purge: ids, a user, or a text that has no id.")
    if user is not None and (ids or text is not None):
        raise InvalidInputError("A user is purged whole. Give either the user, or ids and a text.")
    texts = [] if text is None else [clean_text(text)]
    if texts and len(texts[0]) < _SHORTEST_TEXT:
        message = f"Give at least {_SHORTEST_TEXT} characters, or too much else would go with it."
        raise InvalidInputError(message).about("text", called="")
    if texts and not runtime.is_person:
        raise RefusedError("Refused: a text is purged from every agent's files, so only a person may do it.", "policy")
    if space := None if user is None else names.user_namespace(line("user", user)):
        runtime.access.check_write(space)
    if dry_run:
        return Purge(clean=False, ids=tuple(sorted({entry.id for entry in _chosen(runtime, ids, space)})))
    store = runtime.store
    with runtime.slow.lock, runtime.writing():
        targets = _chosen(runtime, ids, space)
        gone = {entry.id for entry in targets}
        earlier_versions = _in_snapshots(store, runtime.agent) if gone else ()
        texts += [record.text for record in (*targets, *earlier_versions) if record.id in gone]
        texts += [record.text for record in _last_synced(store, gone).values()]
        texts = [text for text in texts if not space or len(text) >= _SHORTEST_OF_A_USER]
        needles = Needles(texts)
        old_events, tombstones = _bury(runtime, targets)
        own_files = [*(store.name_of(entry.path) for entry in targets), *old_events]
        if space:
            for folder in runtime.folders_of(space):
                own_files += [name for name in store.walk(f"{MEMORY}/{folder}") if "/." in name]  # folders' markers
        changed = _erase(runtime, gone, needles, own_files, tombstones, space)
        searched, remaining = _remains(runtime, needles, texts, space)
    return Purge(
        clean=not remaining,
        ids=tuple(sorted(gone)),
        changed=tuple(place for place, did_change in changed.items() if did_change),
        searched=searched,
        remaining=tuple(remaining),
        out_of_reach=tuple(_out_of_reach(runtime, space)),
    )


def _chosen(runtime: Runtime, ids: Sequence[str], space: str | None) -> list[Entry]:
    targets = runtime.read(
        lambda judge: _all_in(runtime, judge, space) if space else _targets(runtime, judge, ids), depth="everything"
    )
    for entry in targets:
        runtime.check_change(entry)
    return targets


def _all_in(runtime: Runtime, judge: Judge, space: str) -> list[Entry]:
    """Every memory of a space, whatever its status, including those that only a snapshot still has."""
    kept = (r for r in _in_snapshots(runtime.store, runtime.agent) if names.is_within(r.namespace, space))
    here = judge.entries(doc for doc, _ in judge.catalog.under(runtime.scope, space)).values()
    ids = {entry.id for entry in here}
    lost = {r.id: r for r in kept if r.id not in ids and not judge.catalog.with_id(r.id)}
    return [*here, *(judge.entry(record) for record in lost.values() if runtime.access.may_read(record.namespace))]


def follow(runtime: Runtime, events: Mapping[str, tuple[Event, bytes]]) -> list[str]:
    """Repeat the purges that a pull has brought, whatever the policy says. Call it with the locks that `purge` takes.

    `events` has the files that tell of the purges. Returns the memories' files that were erased.
    """
    store = runtime.store
    purged_at = {event.memory: event.at for event, _ in events.values()}

    def find(judge: Judge) -> tuple[list[Record], list[str]]:
        found = judge.catalog.records(judge.catalog.with_ids(set(purged_at))).values()
        records = [record for record in found if record.created <= purged_at[record.id]]
        return records, [name for r in records for name, action in judge.catalog.event_files(r.id) if action != PURGED]

    records, old_events = runtime.read(find, depth="everything", report=False)
    kept = (*_in_snapshots(store, None), *_last_synced(store, set(purged_at)).values())
    texts = [record.text for record in (*records, *kept) if record.id in purged_at]
    own_files = [store.name_of(record.path) for record in records]
    now = to_micros(runtime.now()) * 1000
    tombstones = [Member(name=name, data=data, modified=now) for name, (_, data) in events.items()]
    _erase(runtime, set(purged_at), Needles(texts), [*own_files, *old_events], tombstones)
    return own_files


def _erase(
    runtime: Runtime,
    gone: set[str],
    needles: Needles,
    own_files: list[str],
    tombstones: list[Member],
    space: str | None = None,
) -> dict[str, bool]:
    """Erase the memories everywhere. Returns each place, and whether anything changed in it."""
    store = runtime.store
    eraser = Eraser(store, gone, needles, space)
    changed = {
        "audit trail": eraser.audit_trail(),
        "sessions": eraser.sessions(),
        "snapshots": eraser.snapshots(lambda held: [*tombstones, *_for_snapshot(runtime, gone, held)], set(own_files)),
        "drafts": eraser.leftovers(PROPOSALS),
        "files": bool(own_files),
        "index and vectors": True,
    }
    if state.exists(store):
        paths = {*own_files, *_last_synced(store, gone)}
        with state.opened(store) as agreed:
            changed["sync state"] = agreed.erase(paths, lambda base: needles.are_in(base.decode(errors="replace")))
    for name in own_files:  # last, so that a purge which was interrupted can be run again
        store.remove(name)
        store.prune(name.rpartition("/")[0])
    _renew_caches(runtime)
    if any(store.route(name).base != store.folder for name in own_files):
        _drop_caches_of_twins(store)
    return changed


def _drop_caches_of_twins(store: Store) -> None:
    """Each worktree has indexed the private memories that they share. Its next call builds its caches anew."""
    for folder in map(database.cache_folder, store.twins()):
        with suppress(OSError):
            for name in os.listdir(folder):
                if name.endswith((".db", ".new")):
                    database.remove(os.path.join(folder, name))


def _last_synced(store: Store, ids: set[str]) -> dict[str, Record]:
    """The versions of these memories that the team's server has, by file. They may differ from those here."""
    if not ids or not state.exists(store):
        return {}
    with state.opened(store) as agreed:
        members = [
            Member(name=name, data=base, modified=0)
            for name, base in agreed.bases(MEMORY)
            if any(each.encode() in base for each in ids) or names.derived_id(name) in ids
        ]
    return {m.name: record for m in members if isinstance(record := m.content(), Record) and record.id in ids}


def _targets(runtime: Runtime, judge: Judge, ids: Sequence[str]) -> list[Entry]:
    """The memories with these ids, and their exact copies in the same space."""
    catalog = judge.catalog
    targets: dict[str, Entry] = {}
    for wanted in ids:
        try:
            entry = resolve(judge, runtime.scope, wanted)
        except NotFoundError:
            # Its file is gone, by hand or by an earlier purge, but a snapshot or a cache may still have it.
            kept = (
                r
                for r in chain(
                    _in_snapshots(runtime.store, runtime.agent),
                    _last_synced(runtime.store, {wanted} if runtime.is_person else set()).values(),
                )
                if r.id == wanted and runtime.access.may_read(r.namespace)
            )
            if record := next(kept, None):
                targets[record.path] = judge.entry(record)
            elif not history.latest(catalog.events(line("id", wanted)), PURGED):
                raise
            continue
        if entry.kind == EPISODE:  # the same words said at another time are another episode
            copies = catalog.of_records(each for each in judge.lineage.chain(entry) if each.text == entry.text)
        else:
            copies = catalog.with_text(entry.text, statements_only=True)
        for copy in judge.entries(catalog.in_scope(runtime.scope, [*catalog.with_id(entry.id), *copies])).values():
            if copy.id == entry.id or names.space_of(copy.namespace) == names.space_of(entry.namespace):
                targets[copy.path] = copy
    return list(targets.values())


def _renew_caches(runtime: Runtime) -> None:
    """Rebuild the index, since its free pages and log may hold the text. Other processes switch at their next call."""
    root = runtime.store.root
    runtime.close()
    folder = database.cache_folder(root)
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith((".db", ".new")) and os.path.join(folder, name) != vectors.vectors_path(root):
                database.remove(os.path.join(folder, name))
    database.remove_orphans()
    contents = runtime.read(lambda judge: judge.catalog.fingerprints(judge.catalog.every_doc()), depth="everything")
    with suppress(OSError):
        vectors.keep_only(root, contents.values())
    runtime.close()


def _bury(runtime: Runtime, targets: list[Entry]) -> tuple[list[str], list[Member]]:
    """Leave events that hold no text: that each was purged, and that its corrections and conflicts still stand.

    Returns the files of the targets' other events, and the new ones.
    """
    gone = {entry.id for entry in targets}

    def plan(judge: Judge) -> tuple[list[str], list[changes.Change]]:
        old = [name for each in gone for name, action in judge.catalog.event_files(each) if action != PURGED]
        events: list[changes.Change] = []
        for entry in targets:
            if history.shelved(entry, entry.events) != PURGED:
                events.append((entry, {"action": PURGED, "at": max(judge.now, entry.created)}))
            for earlier in (record for record in judge.lineage.replaced_by(entry) if record.id not in gone):
                events.append((judge.entry(earlier), {"action": SUPERSEDED, "other": entry.id, "at": entry.created}))
        for side in judge.conflicted(runtime.scope):
            if side.conflicts_with and side.id not in gone and gone & {r.id for r in judge.lineage.chain(side)}:
                events += [(side, {"action": CONFLICTED, "other": o}) for o in side.conflicts_with if o not in gone]
        return old, events

    old, events = runtime.read(plan, depth=None)
    written = changes.append(runtime, events)
    now = to_micros(runtime.now()) * 1000
    return old, [Member(name=name, data=data, modified=now) for name, data in written.items()]


def _for_snapshot(runtime: Runtime, gone: set[str], members: list[Member]) -> list[Member]:
    """Events for one snapshot, so that what the purged memories corrected in it stays corrected."""
    contents = [member.content() for member in members]
    records = {record.id: record for record in contents if isinstance(record, Record)}
    events = sorted((e for e in contents if isinstance(e, Event) and e.memory in gone), key=lambda event: event.at)
    now = to_micros(runtime.now()) * 1000
    tombstones = []
    for record in (record for record in records.values() if record.id in gone and record.supersedes):
        own = [event for event in events if event.memory == record.id]
        if history.unapproved(record, own) or history.is_undone(own):
            continue
        for old in (records[each] for each in record.supersedes if each in records and each not in gone):
            if names.space_of(old.namespace) == names.space_of(record.namespace):
                event = Event(memory=old.id, action=SUPERSEDED, other=record.id, at=record.created, by=runtime.agent)
                name, data = formats.event_name(event, runtime.folder_of(old.namespace)), formats.render_event(event)
                tombstones.append(Member(name=name, data=data, modified=now))
    return tombstones


def _in_snapshots(store: Store, agent: str | None) -> Iterator[Record]:
    """The memories in all snapshots that the agent may read. With None for the agent, all of them."""
    for snapshot_id in snapshots.every_id(store):
        with suppress(KeepfsError):
            members = [*snapshots.members(store, snapshot_id)]
            hidden = snapshots.hidden_from(agent, members) if agent else ()
            contents = (member.content() for member in members if member.name.startswith(MEMORY))
            yield from (record for record in contents if isinstance(record, Record) and record.id not in hidden)


def _of_other_users(store: Store, space: str | None) -> Callable[[str], bool]:
    """A test of whether a file belongs to a user other than the one being purged, who may have said the same."""
    sessions = in_space(store, USERS) if space else {}

    def is_theirs(name: str) -> bool:
        top, _, rest = name.partition("/")
        namespace = rest if top == MEMORY else sessions.get("/".join(name.split("/")[:3]), "")
        return bool(space and is_within(namespace, USERS) and not is_within(namespace, space))

    return is_theirs


class Eraser:
    """Takes a text out of the files that are kept beside the memories, with the store's lock held.

    Each method returns whether it changed anything.
    """

    def __init__(self, store: Store, ids: set[str], needles: Needles, space: str | None = None) -> None:
        """With the `space` of a user, its transients and sessions go whole, and other users' sessions are spared."""
        self._space = space
        self._store = store
        self._ids = ids
        self._needles = needles

    def audit_trail(self) -> bool:
        names = [*self._store.walk(AUDIT), *self._store.walk(f"{LOCAL}/{AUDIT}"), *self._store.walk(RECEIPTS)]
        return self._rewrite(names, lambda _, text: "\n".join(map(self._from_json, text.split("\n"))))

    def sessions(self) -> bool:
        def erased(name: str, text: str) -> str:
            return (
                self._from_json(text)
                if name.endswith(".json")
                else self._needles.erased(without_quotes_of(text, self._ids))
            )

        own = [*in_space(self._store, self._space)] if self._space else []
        for folder in own:
            # The state goes last, so that a purge which was interrupted finds the session again.
            for name in sorted(self._store.walk(folder), key=f"{folder}/{STATE}".__eq__):
                self._store.remove(name)
            shutil.rmtree(self._store.path(folder), ignore_errors=True)
        is_spared = _of_other_users(self._store, self._space)
        return self._rewrite([name for name in self._store.walk(SESSIONS) if not is_spared(name)], erased) or bool(own)

    def leftovers(self, *folders: str) -> bool:
        """Delete the drafts of writers that were killed, and everything in `folders`."""
        names = [name for folder in (SCRATCH, SYNC_DRAFTS, *folders) for name in self._store.walk(folder)]
        names += [name for name in self._store.walk(".") if name.endswith(".tmp") and "/." in name]
        for name in names:
            self._store.remove(name)
        return bool(names)

    def snapshots(self, tombstones: Callable[[list[Member]], list[Member]], own_files: set[str]) -> bool:
        """Take the memories out of every snapshot, and put `tombstones` in their place. Other memories are spared."""
        changed = False
        for snapshot_id in snapshots.every_id(self._store):
            try:
                snapshot, before = (
                    snapshots.describe(self._store, snapshot_id),
                    [*snapshots.members(self._store, snapshot_id)],
                )
            except KeepfsError:
                continue  # the final search reports it
            after = [kept for member in before if (kept := self._from_member(member, own_files))]
            label = self._needles.erased(snapshot.label)
            if after != before or label != snapshot.label:
                after += tombstones(before) if len(after) < len(before) else []
                snapshots.write(self._store, snapshot.replace(label=label), {m.name: m for m in after}.values())
                changed = True
        return changed

    def _from_member(self, member: Member, own_files: set[str]) -> Member | None:
        if member.name in own_files or member.subject() in self._ids:
            return None
        if member.name == CORE and self._needles.are_in(text := files.as_text(member.data)):
            return member.replace(data=self._needles.erased(text).encode(errors="replace"))
        return member

    def _from_json(self, text: str) -> str:
        is_named = not self._ids.isdisjoint(_ID.findall(text)) or (self._space and f'"{self._space}' in text)
        if not is_named and not _holds(self._needles, text):
            return text
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            return str(self._needles.erased(text))
        erased = self._needles.erased(self._without_own_text(value))
        return text if erased == value else json.dumps(erased, ensure_ascii=False)

    def _without_own_text(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self._without_own_text, value)]
        if not isinstance(value, dict):
            return value
        is_own = isinstance(value.get("id"), str) and value["id"] in self._ids
        is_own |= bool(self._space and is_within(str(value.get("namespace")), self._space))
        return {key: "" if is_own and key in _OF_THE_TEXT else self._without_own_text(v) for key, v in value.items()}

    def _rewrite(self, names: list[str], erased: Callable[[str, str], str]) -> bool:
        changed = False
        for name in names:
            with suppress(StorageError):  # the final search reports it
                data = self._store.read(name, _ANY_SIZE) or b""
                if (text := erased(name, before := files.as_text(data))) != before:
                    self._store.replace(name, text.encode(errors="replace"), was=data, limit=_ANY_SIZE)
                    changed = True
        return changed


def _search(store: Store, needles: Needles) -> Iterator[tuple[str, list[str] | None]]:
    """Each file of the store, with the names that hold the text: its own, or its members'. None if it is unreadable."""
    for found in store.walk("."):
        name = found.removeprefix("./")
        try:
            if name.startswith(SNAPSHOTS) and name.endswith(".zip"):
                members = snapshots.members(store, os.path.basename(name)[:-4])
                yield name, [member.name for member in members if _holds(needles, files.as_text(member.data))]
            elif name not in _LOCKS and not os.path.islink(store.path(name)):
                is_found = any(_holds(needles, block) for block in _blocks(store, name))
                yield name, [name] if is_found else []
        except KeepfsError:
            yield name, None


def _blocks(store: Store, name: str) -> Iterator[str]:
    """A file's text in parts that overlap, since anything at all may have been dropped into the store."""
    path = store.path(name)
    with files.explained("read", store.shown(name)), suppress(FileNotFoundError):
        if (info := os.lstat(path)).st_size <= _BLOCK or not stat.S_ISREG(info.st_mode):
            yield files.as_text(store.read(name, _ANY_SIZE) or b"")
            return
        with open(path, "rb") as file:
            text = io.TextIOWrapper(file, files.encoding_of(file.peek(2)), errors="replace")
            block = ""
            while more := text.read(_BLOCK):
                block = block[-_OVERLAP:] + more
                yield block


def _holds(needles: Needles, text: str) -> bool:
    """Whether the text has a needle, as it is or escaped inside a JSON or YAML string."""
    return needles.are_in(text) or ("\\" in text and needles.are_in(text.replace('\\"', '"').replace("\\\\", "\\")))


def _remains(runtime: Runtime, needles: Needles, texts: list[str], space: str | None) -> tuple[int, list[Problem]]:
    """How many files were searched, and those that still hold a text or are in the purged user's `space`."""
    is_spared = _of_other_users(runtime.store, space)
    searched = 0
    remaining: list[Problem] = []
    is_still_indexed = False  # if another memory has the words, the caches rightly have them too
    hidden = runtime.read(lambda judge: judge.catalog.hidden_from(runtime.agent), depth=None)
    for name, finds in _search(runtime.store, needles):
        searched += 1
        is_still_indexed |= bool(finds) and name.startswith(MEMORY)
        finds = finds and [find for find in finds if not is_spared(find)]
        if space and name.startswith(MEMORY) and names.is_within(formats.namespace_of(name), space):
            where = shown(f"{MEMORY}/{space}")  # a file's name has its first words, which may be hidden
            left = Problem(
                path=where, message="It has other files, or memories that this agent may not read. Check them."
            )
            if left not in remaining:
                remaining.append(left)
        elif finds is None and runtime.may_see(name):
            remaining.append(
                Problem(path=runtime.store.shown(name), message="It cannot be read. Check or delete it yourself.")
            )
        elif seen := [find for find in finds or () if runtime.may_see(find) and not any(id in find for id in hidden)]:
            fix = f"Purge the memory in {seen[0]} too" if seen[0].startswith(MEMORY) else "Edit them out"
            remaining.append(Problem(path=runtime.store.shown(name), message=f"It holds the same words. {fix}."))
        runtime.progress("Searching", searched, None)
    raw = [text[:200].encode() for text in texts if len(text) >= _SHORTEST_IN_A_CACHE and not is_still_indexed]
    raw = sorted(raw, key=len)[-_SAMPLED:]
    with suppress(OSError), os.scandir(database.cache_folder(runtime.store.root)) as caches:
        for cache in (cache for cache in caches if cache.name.endswith((".db", "-wal"))):
            searched += 1
            if _has_bytes(cache.path, raw):
                remaining.append(Problem(path=cache.path, message="It still holds the text. Delete it: it is derived."))
    return searched, remaining


def _has_bytes(path: str, wanted: list[bytes]) -> bool:
    with open(path, "rb") as file:
        block = b""
        while wanted and (more := file.read(_CACHE_BLOCK)):
            block = block[-1024:] + more
            if any(each in block for each in wanted):
                return True
    return False


def _out_of_reach(runtime: Runtime, space: str | None) -> Iterator[str]:
    if space:
        yield f"the user's id, which names the folder {shown(EVENTS)}/{space} of the events that keep the purge"
        yield "what is said of them in other words outside their folder, or among other users' memories"
    if git.head(runtime.store.root):
        yield "git history, if it was ever committed: rewrite that with git filter-repo"
    else:
        yield "git history, if this store was ever in a repository"
    if state.exists(runtime.store):
        yield "the team's server, until you run `keepfs sync push`, and each teammate's store, until it pulls"
    yield "other machines and clones, and the team's files in other worktrees: run the purge there too"
    yield "other memories with the same words that this agent may not read"
    yield "exports, backups, an agent's transcripts, and the disk's freed blocks"
    for role in PROVIDER_TABLES:
        if (provider := runtime.config.provider(role)[0]) not in (None, "local"):
            yield f"what was sent to the {role} `{provider}`"
