"""Keep the derived memories equal to what their sources say now.

They are ordinary memory files that lie beside the index, and are never committed or synced. An id comes from the
content alone, so it is the same in every clone, and a person's `forget` or correction is stored with the team's files
as usual. When a text leaves its source it gets a derived event, which is deleted if the text comes back.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import unquote

from keepfs.memory import changes, drafts, following
from keepfs.memory.runtime import Runtime
from keepfs.memory.transfer import Importer
from keepfs.memory.write import Writer
from keepfs.model import names
from keepfs.model.offers import BY_ITS_FILE, Offer, Place, Report, Settled, Whole
from keepfs.model.patience import in_a_hurry
from keepfs.model.record import ARCHIVED, BARRED, PURGED, REVISION, SUPERSEDED, VIA, Event, Record
from keepfs.model.results import Entry
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.store import formats
from keepfs.store.store import EVENTS
from keepfs.system import files
from keepfs.system.lock import is_locked, locked
from keepfs.text import versions

_EVENTS = f"{EVENTS}/{names.DERIVED}"
_VIA = f"{names.DERIVED}/"
_STEM = 7  # this much of an id comes from the block's body, and the rest from its headings and place
_MOST_RETIRED = 500
_SECONDS_IN_A_HURRY = 1.0  # of the processor's time, so that a busy machine does not put off a small change
_MOST_IN_A_HURRY = 150


class _Known(NamedTuple):
    ref: str
    revision: str


_in_a_pass = ContextVar("in_a_pass", default=False)


class _Block(NamedTuple):
    place: Place
    fields: dict[str, Any]
    own_id: str
    """The id that its content gives."""

    @property
    def text(self) -> str:
        return str(self.fields["text"])

    @property
    def revision(self) -> str:
        """It differs if the memory's file must be written again."""
        details = (self.fields["extra"][REVISION], self.fields["ref"], self.fields.get("source"), self.text)
        return f"{self.own_id}-{names.derived_id(ascii(details))}"


class Deriver:
    """What `sources/followed.py` works with."""

    def __init__(self, runtime: Runtime, *, dry_run: bool = False) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self.dry_run = dry_run
        self.root = runtime.store.root
        self.warn = runtime.warn

    @contextmanager
    def alone(self) -> Iterator[bool]:
        """Hold this from before a source is read until its pass is noted. False if another is at it, and goes first.

        A hook cannot wait for that one, and a writer must not, since it has the lock that the other needs.
        Nor may a read that a pass itself sets off, as when it finishes a purge that came with git.
        """
        path = f"{following.note_path(self._store, following.STATE)}.lock"
        cannot_wait = in_a_hurry.get() or self._store.holds_lock or _in_a_pass.get()
        if self.dry_run or (cannot_wait and is_locked(path)):
            yield self.dry_run
            return
        with files.explained("write to", os.path.dirname(path)):
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with self._runtime.main.lock, locked(path):
            was = _in_a_pass.set(True)
            try:
                yield True
            finally:
                _in_a_pass.reset(was)

    def hand_over(self) -> None:
        """Leave what a hook has no time for to a process of its own, whose read derives it."""
        from keepfs.system import background

        with suppress(OSError):
            alone = os.environ | {"KEEPFS_RESIDENT": "off"}
            background.start("keepfs", "--root", self.root, "list", "--limit", "1", env=alone)

    def noted(self, name: str) -> dict[str, Any]:
        return following.noted(self._store, name)

    def note(self, name: str, value: Mapping[str, Any]) -> None:
        if not self.dry_run:
            with files.explained("write", path := following.note_path(self._store, name)):
                os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
                files.replace_file(path, json.dumps({**value, "keepfs": following.VERSION}).encode())

    def copies(self, via: str) -> list[Record]:
        """The stored memories that a source brought, whoever may read them."""
        return [*self._runtime.read(lambda j: j.catalog.records(j.catalog.copies([via])), depth="folders").values()]

    def synced_keys(self, via: str) -> set[str]:
        """The files or items of a source that have shared copies, in a store that syncs.

        A server has no checkout to derive from. So for its readers, an import or a run keeps such copies current.
        """
        from keepfs.sync import state

        copies = self.copies(via) if state.exists(self._store) else []
        return {copy.ref for copy in copies if copy.ref and names.is_within(copy.namespace, names.SHARED)}

    def keys(self, source: str) -> set[str]:
        """The files or items of a source that something is derived from."""
        return {row[2] for row in self._runtime.read(lambda judge: judge.catalog.derived(self.via(source)), depth=None)}

    def purged(self) -> set[str]:
        return self._runtime.read(lambda judge: judge.catalog.purged(), depth=None)

    def copies_stamp(self, vias: Iterable[str]) -> list[float]:
        return self._runtime.read(lambda judge: judge.catalog.copies_stamp(vias), depth="folders")

    @staticmethod
    def via(source: str) -> str:
        return _VIA + source

    def mirror(
        self,
        source: str,
        space: str,
        found: Iterable[tuple[Place, Any]],
        is_gone: Callable[[str], bool],
        copied_via: Sequence[str],
    ) -> Report:
        """Make each `Whole` that is found the only live text of its key, and retire the other keys that are gone.

        Anything else that is found is only reported. Stored copies that came by `copied_via` are held to the same text.
        """
        owner = unquote(space.partition("/")[2]) if names.is_private(space) else None
        return _Mirror(self._runtime.for_deriving(owner), source, space, copied_via, dry_run=self.dry_run).run(
            found, is_gone
        )

    def drop(self, source: str) -> int:
        """Delete all that was derived from a source. Returns how many memories that takes out of recall."""
        runtime, store = self._runtime, self._store
        rows = runtime.read(lambda judge: judge.catalog.derived(self.via(source)), depth="folders")
        records = runtime.read(lambda judge: judge.catalog.records(row[0] for row in rows), depth=None)
        live = len({record.id for record in records.values()} - _departed(runtime, source))
        if self.dry_run:
            return live
        _remove(runtime, [store.name_of(record.path) for record in records.values()])
        shutil.rmtree(store.path(f"{_EVENTS}/{source}"), ignore_errors=True)
        with suppress(OSError):
            os.remove(following.note_path(store, f"cursor-{source}"))
        return live

    def sources(self) -> set[str]:
        """The sources that something is derived from."""
        vias = self._runtime.read(lambda judge: judge.catalog.derived_from(), depth="folders")
        return {*(via.removeprefix(_VIA) for via in vias), *_listed(self._store.path(_EVENTS))}


class _Mirror:
    """One pass over one source."""

    def __init__(self, runtime: Runtime, source: str, space: str, copied_via: Sequence[str], *, dry_run: bool) -> None:
        self._space = space
        self._runtime = runtime
        self._source = source
        self._via = Deriver.via(source)
        self._copied_via = copied_via
        self._dry_run = dry_run
        rows = runtime.read(lambda judge: judge.catalog.derived(self._via), depth="folders")
        self._known = {memory_id: _Known(ref, revision) for _, memory_id, ref, revision in rows}
        self._departed = _departed(runtime, source)
        self._present = {each: known for each, known in self._known.items() if each not in self._departed}

    def run(self, found: Iterable[tuple[Place, Any]], is_gone: Callable[[str], bool]) -> Report:
        steps: list[tuple[Place, Any]] = []
        wholes: dict[str, tuple[Place, Whole]] = {}
        deadline = time.thread_time() + _SECONDS_IN_A_HURRY
        for place, value in found:
            if in_a_hurry.get() and time.thread_time() > deadline:
                raise following.NoTimeError
            if isinstance(value, Whole):
                wholes[value.key] = place, value
            else:
                steps.append((place, value))

        def is_covered(key: str | None) -> bool:
            return key in wholes or bool(key and is_gone(key))

        blocks = self._blocks(wholes.values())
        asked = {key: len(whole.parts) for key, (_, whole) in wholes.items() if whole.is_asked_for}
        wanted, hidden, shown = self._runtime.read(lambda judge: self._wanted(judge, blocks, is_covered), depth=None)
        fresh = {
            each: b
            for each, b in wanted.items()
            if each not in self._present or self._known[each].revision != b.revision
        }
        leaving = self._entries(e for e, known in self._present.items() if e not in wanted and is_covered(known.ref))
        if in_a_hurry.get() and len(fresh) + len(leaving) > _MOST_IN_A_HURRY:
            raise following.NoTimeError
        edited = self._edits({each: block for each, block in fresh.items() if each not in self._present}, leaving)
        steps += [self._offer(each, block, edited.get(each)) for each, block in fresh.items()]
        unchanged = sum(asked.values()) - sum(block.fields["ref"] in asked for block in fresh.values())
        if not self._dry_run:
            self._make_way([each for each in fresh if each in self._known])
        report = Importer(self._runtime, {}, dry_run=self._dry_run, derives=True).run(steps)
        newly_hidden = [entry for entry in hidden if entry.id not in self._departed]
        if not self._dry_run:
            self._retire([*leaving, *newly_hidden], {old.id: new for new, old in edited.items()})
            self._forget_events(shown & self._departed)
            self._prune()
        replaced = {old.id for old in edited.values()}
        retired = sum(_is_current(old) for old in (*leaving, *newly_hidden) if old.id not in replaced)
        return report.replace(retired=retired, unchanged=report.unchanged + unchanged)

    def _blocks(self, wholes: Iterable[tuple[Place, Whole]]) -> list[_Block]:
        """Each distinct block once, however many files have it."""
        blocks: dict[str, _Block] = {}
        seeds: dict[str, str] = {}
        for place, whole in wholes:
            for part in whole.parts:
                seed = ascii(
                    [
                        self._source,
                        whole.may_repeat_others or whole.key,
                        *map(part.get, ("text", "applies_to", "namespace", "thread")),
                    ]
                )
                stem = versions.digest_of_body(str(part["text"]))[:_STEM]
                ids = (stem + names.derived_id(f"{seed}{again}")[_STEM:] for again in count())
                own_id = next(each for each in ids if seeds.setdefault(each, seed) == seed)
                blocks.setdefault(own_id, _Block(place, {**part, "ref": whole.key}, own_id))
        return list(blocks.values())

    def _wanted(
        self, judge: Judge, blocks: list[_Block], is_covered: Callable[[str | None], bool]
    ) -> tuple[dict[str, _Block], list[Entry], set[str]]:
        """The blocks to derive, by id. Then the stored copies to hide, and the ids of those that are still right."""
        catalog = judge.catalog
        records = catalog.records(catalog.copies(self._copied_via))
        docs = [d for d, r in records.items() if names.is_within(r.namespace, self._space) and is_covered(r.ref)]
        copies = list(judge.without_code().entries(docs).values())
        ruled = [copy for copy in copies if catalog.ruled_on(copy.id) and not _is_open(judge, copy)]
        current = [copy for copy in copies if _is_current(copy)]
        standing_in = {(copy.text, copy.applies_to): copy.id for copy in (*current, *ruled)}
        own_ids = {block.own_id for block in blocks}
        # A version that only changes the details of a derived memory lasts as long as that does.
        restated = {c.id for c in current if c.supersedes and str(c.extra.get(REVISION)).split("-")[0] in own_ids}
        shown = set(restated)
        wanted: dict[str, _Block] = {}
        barred = catalog.barred()
        for block in blocks:
            copy = standing_in.get((block.text, tuple(block.fields.get("applies_to", ()))))
            statements = versions.statements_by_digest(block.text, self._space) if barred else {}
            kept_out = [*(each.text for each in ruled), *(statements[each] for each in statements.keys() & barred)]
            text = versions.without_statements(block.text, kept_out) if kept_out else block.text
            if copy and copy not in restated:
                shown.add(copy)
            elif text and not self._was_purged(judge, block):
                free = (e for e in self._ruled_like(judge, block, is_covered) if e not in own_ids and e not in wanted)
                wanted[next(free, block.own_id)] = block._replace(fields=block.fields | {"text": text})
        # A restricted copy is the only live form of words that were kept out of their block.
        for kept in filter(_is_current, ruled):
            if any(versions.without_statements(block.text, [kept.text]) != block.text for block in blocks):
                shown.add(kept.id)
        return wanted, [copy for copy in current if copy.id not in shown], shown

    def _was_purged(self, judge: Judge, block: _Block) -> bool:
        """The gate would refuse it too, but that would be reported anew in each clone."""
        bars = (block.fields["extra"][REVISION], versions.digest_of_body(block.text, self._space), block.own_id)
        return any(history.latest(judge.catalog.events(bar), BARRED, PURGED) for bar in bars)

    def _ruled_like(self, judge: Judge, block: _Block, is_covered: Callable[[str | None], bool]) -> Iterator[str]:
        """The ids that someone has ruled on, and that had this body under other headings or in another file.

        The block takes such an id, so that moving it does not undo a `forget`, a correction or a purge.
        """
        ruled = [] if block.own_id in self._present else judge.catalog.ruled_on(block.own_id[:_STEM])
        for each in () if block.own_id in ruled else ruled:
            if each in self._present:
                is_free = is_covered(self._present[each].ref)
            else:
                is_free = each in self._known or not judge.catalog.with_id(each)
            if is_free:
                yield each

    def _edits(self, new: dict[str, _Block], leaving: list[Entry]) -> dict[str, Entry]:
        ids = list(new)
        pairs = versions.edits(
            [block.text for block in new.values()], [entry.text for entry in leaving], versions.AN_EDIT
        )
        return {ids[at]: leaving[of] for at, of in pairs.items()}

    def _offer(self, memory_id: str, block: _Block, old: Entry | None) -> tuple[Place, Offer | Settled]:
        is_update = bool(old) or memory_id in self._known
        if self._dry_run and memory_id in self._known:
            return block.place, Settled(outcome="updated")
        extra = {**block.fields["extra"], VIA: self._via, REVISION: block.revision}
        supersedes = {"supersedes": [old.id]} if old else {}
        fields = {**block.fields, "id": memory_id, "extra": extra, **supersedes}
        return block.place, Offer(fields=fields, is_update=is_update)

    def _entries(self, ids: Iterable[str]) -> list[Entry]:
        ids = list(ids)

        def find(judge: Judge) -> list[Entry]:
            docs = sorted(judge.catalog.among_derived(judge.catalog.with_ids(ids)))
            return list(judge.without_code().entries(docs).values())

        return self._runtime.read(find, depth=None)

    def _make_way(self, ids: list[str]) -> None:
        """Delete the files of memories that are about to be written again, and whatever says that they are retired."""
        runtime = self._runtime

        def successors(judge: Judge) -> list[Entry]:
            docs = judge.catalog.among_derived(doc for each in ids for doc in judge.catalog.superseding(each))
            return [entry for entry in judge.without_code().entries(docs).values() if entry.id not in ids]

        if not ids:
            return
        way = drafts.COPY.replace(is_derived=True)
        with runtime.writing():  # or a purge could come between reading a memory and writing it again
            later = runtime.read(successors, depth="folders")
            self._delete([*later, *self._entries(ids)])
            self._forget_events(self._departed.intersection(ids))
            Writer(runtime).write([drafts.copy_of(entry, id=entry.id).replace(way=way) for entry in later])

    def _retire(self, entries: list[Entry], successors: Mapping[str, str]) -> None:
        runtime = self._runtime
        stored = runtime.read(lambda judge: set(filter(judge.catalog.with_id, successors.values())), depth="folders")
        contents: dict[str, tuple[bytes, Record | Event]] = {}
        for entry in entries:
            other = successors[entry.id] if successors.get(entry.id) in stored else None
            # One that waits for approval must leave the queue, which only archiving it does.
            action = SUPERSEDED if other and not entry.held else ARCHIVED
            fields = {"action": action, "other": other if action == SUPERSEDED else None, "names": BY_ITS_FILE}
            event = changes.event_about(entry, self._source, runtime.now(), fields)
            contents[self._event_name(entry.id)] = (formats.render_event(event), event)
        if contents:
            with runtime.writing():
                runtime.main.index.write(contents)

    def _prune(self) -> None:
        """Keep only the latest of the retired memories."""
        runtime = self._runtime
        retired = [each for each in _departed(runtime, self._source) if each in self._known]
        if len(retired) > _MOST_RETIRED:
            retired.sort(key=lambda each: os.lstat(runtime.store.path(self._event_name(each))).st_mtime_ns)
            oldest = retired[:-_MOST_RETIRED]
            self._delete(runtime.read(lambda j: j.catalog.records(j.catalog.with_ids(oldest)), depth=None).values())
            self._forget_events(oldest)

    def _delete(self, records: Iterable[Record]) -> None:
        store = self._runtime.store
        _remove(self._runtime, [store.name_of(record.path) for record in records if record.is_derived])

    def _forget_events(self, ids: Collection[str]) -> None:
        _remove(self._runtime, [*map(self._event_name, ids)])

    def _event_name(self, memory_id: str) -> str:
        return f"{_EVENTS}/{self._source}/{memory_id}.json"


def _is_current(copy: Entry) -> bool:
    """Whether a memory would be live or waiting, if no file had a say."""
    events = [event for event in copy.events if event.names != BY_ITS_FILE]
    return not copy.superseded_by and history.shelved(copy, events) in (None, history.HELD)


def _is_open(judge: Judge, copy: Entry) -> bool:
    """Whether whatever was once ruled about a copy has been taken back."""
    return _is_current(copy) and not judge.catalog.readers(copy.id)


def _remove(runtime: Runtime, found: list[str]) -> None:
    """Nothing is synced to the disk, since all of these can be made again."""
    for name in found:
        with files.explained("delete", path := runtime.store.path(name)), suppress(FileNotFoundError):
            os.remove(path)
    if found:
        runtime.read(lambda _: None, depth="folders")


def _departed(runtime: Runtime, source: str) -> set[str]:
    return {name.removesuffix(".json") for name in _listed(runtime.store.path(f"{_EVENTS}/{source}"))}


def _listed(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []
