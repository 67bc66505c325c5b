"""Erase a memory's text from everything that keepfs holds, then search for it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from keepfs.errors import InvalidInputError, NotFoundError, RefusedError
from keepfs.gate.echoes import without_quotes_of
from keepfs.index import database, vectors
from keepfs.memory import changes
from keepfs.memory.lookup import resolve
from keepfs.memory.runtime import Runtime
from keepfs.memory.verifying import PROPOSALS
from keepfs.model import names
from keepfs.model.fields import clean_text, line
from keepfs.model.record import CONFLICTED, EPISODE, PURGED, SUPERSEDED, Event, Record
from keepfs.model.reports import Purge
from keepfs.model.results import Entry, Problem
from keepfs.model.times import to_micros
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import erasing, git
from keepfs.store.archives import Member
from keepfs.store.settings import PROVIDER_TABLES
from keepfs.store.store import MEMORY, Store, shown
from keepfs.sync import state
from keepfs.text.needles import Needles

_SHORTEST_TEXT = 6
_CACHE_BLOCK = 8 * 1024 * 1024
# Shorter text occurs in any database by chance.
_SHORTEST_IN_A_CACHE = 12


def _chosen(runtime: Runtime, ids: Sequence[str]) -> list[Entry]:
    targets = runtime.read(lambda judge: _targets(runtime, judge, ids), depth="everything")
    for entry in targets:
        runtime.check_change(entry)
    return targets


def purge(runtime: Runtime, ids: Sequence[str], text: str | None, *, dry_run: bool) -> Purge:
    if not ids and text is None:
        raise InvalidInputError("Say what to purge: ids, or a text that has none.")
    texts = [] if text is None else [clean_text(text)]
    if texts and len(texts[0]) < _SHORTEST_TEXT:
        raise InvalidInputError(f"Give at least {_SHORTEST_TEXT} characters, or too much else would go with it.")
    if texts and not runtime.is_person:
        raise RefusedError("Refused: a text is purged from every agent's files, so only a person may do it.", "policy")
    if dry_run:
        return Purge(clean=False, ids=tuple(sorted({entry.id for entry in _chosen(runtime, ids)})))
    store = runtime.store
    with runtime.slow.lock, runtime.writing():
        targets = _chosen(runtime, ids)
        gone = {entry.id for entry in targets}
        earlier_versions = erasing.in_snapshots(store, runtime.agent) if gone else ()
        texts += [record.text for record in (*targets, *earlier_versions) if record.id in gone]
        texts += [record.text for record in _last_synced(store, gone).values()]
        needles = Needles(texts)
        old_events, tombstones = _bury(runtime, targets)
        own_files = [*(entry.path.partition("/")[2] for entry in targets), *old_events]
        changed = _erase(runtime, gone, needles, own_files, tombstones)
        searched, remaining = _search(runtime, needles, texts)
    return Purge(
        clean=not remaining,
        ids=tuple(sorted(gone)),
        changed=tuple(place for place, did_change in changed.items() if did_change),
        searched=searched,
        remaining=tuple(remaining),
        out_of_reach=tuple(_out_of_reach(runtime)),
    )


def follow(runtime: Runtime, events: Mapping[str, tuple[Event, bytes]]) -> list[str]:
    """Do here what was done in another replica, whoever is asking. Call it with the locks that `purge` takes.

    `events` has the files that tell of the purges. Returns the memories' files that were erased.
    """
    store, purged_at = runtime.store, {event.memory: event.at for event, _ in events.values()}

    def find(judge: Judge) -> tuple[list[Record], list[str]]:
        found = judge.catalog.records(judge.catalog.with_ids(set(purged_at))).values()
        records = [record for record in found if record.created <= purged_at[record.id]]
        return records, [name for r in records for name, action in judge.catalog.event_files(r.id) if action != PURGED]

    records, old_events = runtime.read(find, depth="everything", report=False)
    kept = (*erasing.in_snapshots(store, None), *_last_synced(store, set(purged_at)).values())
    texts = [record.text for record in (*records, *kept) if record.id in purged_at]
    own_files, now = [record.path.partition("/")[2] for record in records], to_micros(runtime.now()) * 1000
    tombstones = [Member(name=name, data=data, modified=now) for name, (_, data) in events.items()]
    _erase(runtime, set(purged_at), Needles(texts), [*own_files, *old_events], tombstones)
    return own_files


def _erase(
    runtime: Runtime, gone: set[str], needles: Needles, own_files: list[str], tombstones: list[Member]
) -> dict[str, bool]:
    """Gives each place, and whether it changed."""
    store = runtime.store
    eraser = erasing.Eraser(store, gone, needles, lambda text: without_quotes_of(text, gone))
    changed = {
        "audit trail": eraser.audit_trail(),
        "sessions": eraser.sessions(),
        "snapshots": eraser.snapshots(tombstones, set(own_files)),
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
    return changed


def _last_synced(store: Store, ids: set[str]) -> dict[str, Record]:
    """By file: the versions that the team's server has, which may differ from those here."""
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
    catalog, targets = judge.catalog, dict[str, Entry]()
    for wanted in ids:
        try:
            entry = resolve(judge, runtime.scope, wanted)
        except NotFoundError:
            # Its file is gone, by hand or by an earlier purge, but a snapshot or a cache may still have it.
            kept = (
                r
                for r in chain(
                    erasing.in_snapshots(runtime.store, runtime.agent),
                    _last_synced(runtime.store, {wanted} if runtime.is_person else set()).values(),
                )
                if r.id == wanted and runtime.access.may_read(r.namespace)
            )
            if record := next(kept, None):
                targets[record.path] = judge.entry(record)
            elif not history.latest(catalog.events(line("id", wanted)), PURGED):
                raise
            continue
        copies = catalog.with_text(entry.text, statements_only=True) if entry.kind != EPISODE else []
        for copy in judge.entries(catalog.in_scope(runtime.scope, [*catalog.with_id(entry.id), *copies])).values():
            if copy.id == entry.id or names.space_of(copy.namespace) == names.space_of(entry.namespace):
                targets[copy.path] = copy
    return list(targets.values())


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
        for side in judge.entries(judge.catalog.with_history(runtime.scope)).values():
            if side.conflicts_with and side.id not in gone and gone & {r.id for r in judge.lineage.chain(side)}:
                events += [(side, {"action": CONFLICTED, "other": o}) for o in side.conflicts_with if o not in gone]
        return old, events

    old, events = runtime.read(plan, depth=None)
    written, now = changes.append(runtime, events), to_micros(runtime.now()) * 1000
    return old, [Member(name=name, data=data, modified=now) for name, data in written.items()]


def _renew_caches(runtime: Runtime) -> None:
    """A new index has no free pages and no log. Other processes leave the old one at their next call."""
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


def _search(runtime: Runtime, needles: Needles, texts: list[str]) -> tuple[int, list[Problem]]:
    searched, remaining, is_still_indexed = 0, [], False
    hidden = runtime.read(lambda judge: judge.catalog.hidden_from(runtime.agent), depth=None)
    for name, finds in erasing.search(runtime.store, needles):
        searched += 1
        is_still_indexed |= bool(finds) and name.startswith(MEMORY)
        if finds is None and runtime.may_see(name):
            remaining.append(Problem(path=shown(name), message="It cannot be read. Check or delete it yourself."))
        elif seen := [find for find in finds or () if runtime.may_see(find) and not any(id in find for id in hidden)]:
            fix = f"Purge the memory in {seen[0]} too" if seen[0].startswith(MEMORY) else "Edit them out"
            remaining.append(Problem(path=shown(name), message=f"It holds the same words. {fix}."))
        runtime.progress("Searching", searched, None)
    raw = [text[:200].encode() for text in texts if len(text) >= _SHORTEST_IN_A_CACHE and not is_still_indexed]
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


def _out_of_reach(runtime: Runtime) -> Iterator[str]:
    if git.head(runtime.store.root):
        yield "git history, if it was ever committed: rewrite that with git filter-repo"
    else:
        yield "git history, if this store was ever in a repository"
    if state.exists(runtime.store):
        yield "the team's server, until you run `keepfs sync push`, and each teammate's store, until it pulls"
    yield "other machines, clones and worktrees: run the purge there too"
    yield "other memories with the same words that this agent may not read"
    yield "exports, backups, an agent's transcripts, and the disk's freed blocks"
    for role in PROVIDER_TABLES:
        if (provider := runtime.config.provider(role)[0]) not in (None, "local"):
            yield f"what was sent to the {role} `{provider}`"
