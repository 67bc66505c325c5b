"""Erase a memory's text from everything that keepfs holds, then search for it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain

from keepfs.errors import InvalidInputError, NotFoundError, RefusedError
from keepfs.gate.echoes import without_quotes_of
from keepfs.index import database, vectors
from keepfs.memory import storing, tombstones
from keepfs.memory.lookup import resolve
from keepfs.memory.purge_check import out_of_reach, remains
from keepfs.memory.runtime import Runtime
from keepfs.memory.verifying import PROPOSALS
from keepfs.model import names
from keepfs.model.fields import clean_text, line
from keepfs.model.record import EPISODE, PURGED, Event, Record
from keepfs.model.reports import Purge
from keepfs.model.results import Entry
from keepfs.model.times import to_micros
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import erasing
from keepfs.store.archives import Member
from keepfs.store.store import MEMORY, Store
from keepfs.sync import state
from keepfs.text.needles import Needles

_SHORTEST_TEXT = 6
_SHORTEST_OF_A_USER = 20  # a chat is full of "Thanks", which tells nothing of them and must stay elsewhere


def purge(runtime: Runtime, ids: Sequence[str], user: str | None, text: str | None, *, dry_run: bool) -> Purge:
    if not ids and user is None and text is None:
        raise InvalidInputError("Say what to purge: ids, a user, or a text that has no id.")
    if user is not None and (ids or text is not None):
        raise InvalidInputError("A user is purged whole. Give either the user, or ids and a text.")
    texts = [] if text is None else [clean_text(text)]
    if texts and len(texts[0]) < _SHORTEST_TEXT:
        raise InvalidInputError(f"Give at least {_SHORTEST_TEXT} characters, or too much else would go with it.")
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
        earlier_versions = erasing.in_snapshots(store, runtime.agent) if gone else ()
        texts += [record.text for record in (*targets, *earlier_versions) if record.id in gone]
        texts += [record.text for record in _last_synced(store, gone).values()]
        texts = [text for text in texts if not space or len(text) >= _SHORTEST_OF_A_USER]
        needles = Needles(texts)
        old_events, stones = tombstones.bury(runtime, targets)
        own_files = [*(entry.path.partition("/")[2] for entry in targets), *old_events]
        if space:
            own_files += [name for name in store.walk(f"{MEMORY}/{space}") if "/." in name]  # folders' markers
        changed = _erase(runtime, gone, needles, own_files, stones, space)
        searched, remaining = remains(runtime, needles, texts, space)
    return Purge(
        clean=not remaining,
        ids=tuple(sorted(gone)),
        changed=tuple(place for place, did_change in changed.items() if did_change),
        searched=searched,
        remaining=tuple(remaining),
        out_of_reach=tuple(out_of_reach(runtime, space)),
    )


def _chosen(runtime: Runtime, ids: Sequence[str], space: str | None) -> list[Entry]:
    targets = runtime.read(
        lambda judge: _all_in(runtime, judge, space) if space else _targets(runtime, judge, ids), depth="everything"
    )
    for entry in targets:
        runtime.check_change(entry)
    return targets


def _all_in(runtime: Runtime, judge: Judge, space: str) -> list[Entry]:
    """Whatever their status, and those too that only a snapshot still has."""
    storing.check_owner_spelling(judge, space, {})  # or a slip of case would be told that nothing is left
    kept = (r for r in erasing.in_snapshots(runtime.store, runtime.agent) if names.is_within(r.namespace, space))
    here = judge.entries(doc for doc, _ in judge.catalog.under(runtime.scope, space)).values()
    ids = {entry.id for entry in here}
    lost = {r.id: r for r in kept if r.id not in ids and not judge.catalog.with_id(r.id)}
    return [*here, *(judge.entry(record) for record in lost.values() if runtime.access.may_read(record.namespace))]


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
    stones = [Member(name=name, data=data, modified=now) for name, (_, data) in events.items()]
    _erase(runtime, set(purged_at), Needles(texts), [*own_files, *old_events], stones)
    return own_files


def _erase(
    runtime: Runtime,
    gone: set[str],
    needles: Needles,
    own_files: list[str],
    stones: list[Member],
    space: str | None = None,
) -> dict[str, bool]:
    """Gives each place, and whether it changed."""
    store = runtime.store
    eraser = erasing.Eraser(store, gone, needles, lambda text: without_quotes_of(text, gone), space)
    changed = {
        "audit trail": eraser.audit_trail(),
        "sessions": eraser.sessions(),
        "snapshots": eraser.snapshots(
            lambda held: [*stones, *tombstones.for_snapshot(runtime, gone, held)], set(own_files)
        ),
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
