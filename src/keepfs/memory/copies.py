"""Erase a purged memory's copies from what is kept beside the memories: trails, receipts, sessions and snapshots.

A copy is known by the id beside it, or by the session that it came from or went to. The same words anywhere else are
someone else's, and only a purge of a text touches them. Each file is read with no lock, and changed with it.
"""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from keepfs.errors import ConflictError, KeepfsError, StorageError
from keepfs.gate.echoes import without_quotes_of
from keepfs.gate.lessons import candidates_in, written_text
from keepfs.model import names
from keepfs.model.record import PURGED, SUPERSEDED, Event, Record
from keepfs.model.reports import DURABLE, SUMMARY
from keepfs.model.times import parse_time, to_micros
from keepfs.status import history
from keepfs.store import formats, handovers, requests, snapshots
from keepfs.store.core import CORE
from keepfs.store.sessions import SESSIONS, STATE, Workspace, every_id
from keepfs.store.snapshots import Member
from keepfs.store.store import EVENTS, MEMORY, RECEIPTS, Store
from keepfs.sync.purges import Purges, stated_id
from keepfs.system import files
from keepfs.text.needles import Needles
from keepfs.text.traits import normalised

ANY_SIZE = 1 << 40
DISTINCTIVE = 20
"""Shorter texts, such as "Thanks" or "staging", are said by others too. They are never looked for."""
_FEW_IDS = 16
_RUN_WORDS = 4
_NAME = re.compile(r"[\w.-]+")
_SUBJECT = re.compile(rb'"memory": "([\w.-]+)"')
# The keys of an audit line, a receipt or a session's result that give a memory's text away.
_OF_THE_TEXT = ("text", "sha256", "reason", "namespace")


class Eraser:
    """Each method returns whether it changed anything, and can be run again."""

    def __init__(
        self,
        store: Store,
        purges: Sequence[Event],
        texts: Iterable[str] = (),
        sessions: Iterable[str] = (),
        phrase: str | None = None,
        *,
        only_teams: bool = False,
    ) -> None:
        """`texts` and `sessions` are those of the purged memories. `phrase` is a text that is purged wherever it is."""
        self._store = store
        self._only_teams = only_teams
        self.purges = Purges(purges)
        self.ids = {event.memory for event in purges if not event.memory.startswith(names.USER_KEY)}
        self.texts = set(texts)
        self._sessions = set(sessions)
        self.phrase = Needles([phrase]) if phrase else None
        self._phrase_text = phrase or ""
        self._seen: set[tuple[bytes, int]] = set()
        self._files_about: dict[str | None, list[tuple[bytes, int]]] = {}
        self._sought = Needles(text for text in (*self.texts, phrase or "") if len(text) >= DISTINCTIVE)
        self._quotes: set[tuple[bytes, int]] = set()
        self.quoting: dict[str, list[str]] = {}
        """By snapshot, its other files that have the words of a purged memory. They are left as they are."""

    def in_store(self, store: Store) -> Eraser:
        """An eraser of the same memories in another store. A phrase is purged only where that was asked for."""
        other = Eraser(store, (), self.texts, self._sessions)
        other.ids = self.ids
        return other

    def sessions_quoting(self) -> list[str]:
        """The sessions' files that still have the words of a purged memory."""
        return [name for name in self._store.walk(SESSIONS) if holds(self._sought, self._text(name))]

    def take(self, records: Iterable[Record]) -> None:
        """Add memories, or other versions of them, that the purges cover."""
        for record in records:
            self.ids.add(record.id)
            self.texts.add(record.text)
            self._sessions.update(filter(None, [record.session]))

    def may_erase(self, name: str) -> bool:
        """A personal file is its own store's to erase, and no purge from elsewhere takes a private or local one."""
        if not name.startswith((MEMORY, EVENTS)):
            return True
        namespace = formats.namespace_of(name)
        return not (names.is_local(namespace) if self._only_teams else names.is_personal(namespace))

    def names_one(self, text: str) -> bool:
        if len(self.ids) <= _FEW_IDS:
            return any(each in text for each in self.ids)
        return not self.ids.isdisjoint(name.rstrip(".") for name in _NAME.findall(text))

    def trails(self, *folders: str) -> bool:
        def erased(name: str, text: str) -> str:
            if not self._concerns(text):
                return text
            if name.startswith(RECEIPTS):  # the session may have the signature of an error that the memory was about
                text = re.sub(r'"trace": "[^"]*"', '"trace": ""', text)
            return "\n".join(map(self._from_json, text.split("\n")))

        found = (name for folder in folders for name in self._store.walk(folder) if not name.endswith(".lock"))
        return self._rewrite(found, erased)

    def lines_about(self, space: str, folder: str) -> bool:
        """As `trails`, for a purge within one space. It is quick where most lines are about others."""

        def erased(_: str, text: str) -> str:
            if space not in text:
                return text
            return "\n".join(self._from_json(line) if space in line else line for line in text.split("\n"))

        return self._rewrite(self._store.walk(folder), erased)

    def handovers(self) -> bool:
        """A hand-over has texts cut short or in other words. So it goes whole if it shares a run of words with what is
        purged, or if its session was told or wrote a purged memory."""
        store, changed = self._store, False
        if not (found := list(store.walk(handovers.HANDOVERS))):
            return False
        runs = {run for text in (*self.texts, self._phrase_text) for run in _runs(text)}
        told = {
            name.split("/")[-1].rsplit(".", 2)[0]
            for name in store.walk(RECEIPTS)
            if name.endswith(".jsonl") and self.names_one(self._text(name))
        }
        for name in found:
            handover = handovers.read(store, name)
            text = "\n".join(handover.texts) if handover else ""
            is_quoting = holds(self._sought, text) or holds(self.phrase, text) or not runs.isdisjoint(_runs(text))
            if not handover or is_quoting or handover.session in told | self._sessions:
                store.remove(name)
                changed = True
        return changed

    def waiting_sentences(self) -> bool:
        with suppress(StorageError):
            return requests.drop_sentences(self._store)
        return False

    def sessions(self) -> bool:
        """A purged user's sessions go whole. Those that wrote or were told a purged memory lose their copies of it."""
        store, changed = self._store, False
        concerned = {each for each in every_id(store) if each in self._sessions or self._is_named_in(each)}
        for session_id in concerned:  # if git took a memory's file, only the session that wrote it may have its text
            with suppress(KeepfsError):
                session = Workspace(store, session_id).load()
                self.texts.update(r.text for r in (session.results if session else ()) if r.id in self.ids and r.text)
        own = Needles(text for text in self.texts if len(text) >= DISTINCTIVE)
        whole = set(map(normalised, self.texts))
        # In a session's file, a bullet stands apart from the lead-in that its memory opens with.
        bullets = whole | {normalised(line) for text in self.texts for line in text.splitlines()[1:]}

        def erased(name: str, text: str) -> str:
            if name.endswith(".json"):
                text = self._from_json(text, own)
            elif name.endswith(DURABLE):
                lines = text.splitlines(keepends=True)
                text = "".join(
                    each for each in lines if bullets.isdisjoint(normalised(c.text) for c in candidates_in(each))
                )
            elif name.endswith(SUMMARY) and normalised(written_text(text)) in whole:
                text = ""
            return text if name.endswith(f"/{STATE}") else str(own.erased(without_quotes_of(text, self.ids)))

        for session_id in every_id(store) if self.purges.has_users or self.phrase else concerned:
            inside = [*store.walk(folder := f"{SESSIONS}/{session_id}")]
            if self.purges.has_users and self._is_of_a_user(session_id):
                self._remove_session(folder, session_id)
                changed = True
                continue
            if session_id in concerned:
                # The state goes last, since a purge that is run again finds the session by it.
                changed |= self._rewrite(sorted(inside, key=f"{folder}/{STATE}".__eq__), erased)
            if self.phrase:
                changed |= self._rewrite(inside, self._without_phrase)
        return changed

    def _is_named_in(self, session_id: str) -> bool:
        return any(self.names_one(self._text(name)) for name in self._store.walk(f"{SESSIONS}/{session_id}"))

    def _is_of_a_user(self, session_id: str) -> bool:
        with suppress(KeepfsError):
            session = Workspace(self._store, session_id).load()
            return bool(session and self.purges.covers_user(session.namespace or "", session.started))
        return False

    def _remove_session(self, folder: str, session_id: str) -> None:
        store = self._store
        with store.lock():
            receipts = (name for name in store.walk(RECEIPTS) if name.startswith(f"{RECEIPTS}/{session_id}."))
            for name in sorted([*receipts, *store.walk(folder)], key=f"{folder}/{STATE}".__eq__):
                store.remove(name)
            shutil.rmtree(store.path(folder), ignore_errors=True)

    def _without_phrase(self, name: str, text: str) -> str:
        return self._from_json(text) if name.endswith(".json") or not self.phrase else str(self.phrase.erased(text))

    def in_snapshot(self, editor: snapshots.Editor) -> list[Member]:
        """The purged memories in a snapshot, and the events about them. A file seen before is not unpacked."""
        new = dict(editor.checksums - self._seen)
        for path, data in editor.read(new):
            name = path.encode()
            self._files_about.setdefault(self._subject(path, data), []).append((name, new[name]))
            if self._sought.may_be_in(data) and holds(self._sought, files.as_text(data)):
                self._quotes.add((name, new[name]))
        self._seen.update(new.items())  # only now, since a damaged snapshot may share files with a whole one
        named = [name for name in self._about(editor, self.ids) if self.may_erase(name.decode())]
        found = (self._member(path, data) for path, data in editor.read(named))
        return [m for m in found if not (isinstance(event := m.content(), Event) and event.action == PURGED)]

    def _about(self, editor: snapshots.Editor, ids: Iterable[str]) -> list[bytes]:
        keys = {key for each in ids for key in self._files_about.get(each, ())}
        return sorted(name for name, _ in keys & editor.checksums)

    def _member(self, path: str, data: bytes) -> Member:
        return Member(name=path, data=data, modified=0, is_personal=self._store.is_personal)

    def _subject(self, path: str, data: bytes) -> str | None:
        """The id that a file is about. A memory of a purged user is taken into the purge."""
        if path.startswith(EVENTS) and (found := _SUBJECT.search(data)):
            return found[1].decode()
        is_of_a_user = self.purges.may_cover_user(path, data)
        if not is_of_a_user and data.startswith(b"---") and (stated := stated_id(data.partition(b"\n---")[0])):
            return stated
        member = self._member(path, data)
        if (
            isinstance(record := member.content(), Record)
            and self.purges.covers_record(record)
            and self.may_erase(path)
        ):
            self.take([record])
        return member.subject()

    def snapshot(self, snapshot_id: str, tombstones: Sequence[Member]) -> bool:
        """Take the memories out of a snapshot, and put `tombstones` in their place."""
        while True:
            editor = snapshots.Editor(self._store, snapshot_id)
            own = self.in_snapshot(editor)
            self.take(record for member in own if isinstance(record := member.content(), Record))
            added = [*tombstones, *self._corrections(editor, own)] if own else []
            label = editor.about["label"]
            if self.phrase:
                editor.about["label"] = self.phrase.erased(label)
                for _, data in editor.read([CORE.encode()]):
                    if self.phrase.are_in(text := files.as_text(data)):
                        core = self.phrase.erased(text).encode(errors="replace")
                        added.append(Member(name=CORE, data=core, modified=0))
            others = {name.decode() for name, _ in editor.checksums & self._quotes}
            self.quoting[snapshot_id] = sorted(others - {member.name for member in (*own, *added)})
            if not (own or added) and label == editor.about["label"]:
                return False
            with suppress(ConflictError):
                editor.save((member.name for member in own), added)
                return True

    def _corrections(self, editor: snapshots.Editor, own: list[Member]) -> Iterator[Member]:
        """Events for one snapshot, so that what the purged memories corrected in it stays corrected."""
        contents = [member.content() for member in own]
        events = sorted((event for event in contents if isinstance(event, Event)), key=lambda event: event.at)
        for record in (record for record in contents if isinstance(record, Record)):
            about = [event for event in events if event.memory == record.id]
            targets = set(record.supersedes) - self.ids
            if not targets or history.unapproved(record, about) or history.is_undone(about):
                continue
            for path, data in editor.read(self._about(editor, targets)):
                old = self._member(path, data).content()
                if isinstance(old, Record) and names.space_of(old.namespace) == names.space_of(record.namespace):
                    event = Event(
                        memory=old.id, action=SUPERSEDED, other=record.id, at=record.created, by=record.author
                    )
                    name = formats.event_name(event, folder_of(path))
                    yield Member(name=name, data=formats.render_event(event), modified=to_micros(event.at) * 1000)

    def _concerns(self, text: str) -> bool:
        return self.names_one(text) or (self.purges.has_users and "users/" in text) or holds(self.phrase, text)

    def _from_json(self, text: str, own: Needles | None = None) -> str:
        if not (self._concerns(text) or holds(own, text)):
            return text
        try:
            erased = self._without_own_text(value := json.loads(text))
        except (ValueError, RecursionError):  # a line that a killed writer left, or a file of the agent's own
            erased = value = text
            own = own or Needles(self.texts if self.names_one(text) else ())
        for needles in filter(None, (own, self.phrase)):
            erased = needles.erased(erased)
        return text if erased == value else erased if value is text else json.dumps(erased, ensure_ascii=False)

    def _without_own_text(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self._without_own_text, value)]
        if not isinstance(value, dict):
            return value
        is_own = isinstance(value.get("id"), str) and value["id"] in self.ids
        if self.purges.has_users and "id" not in value:
            with suppress(KeepfsError):
                is_own = self.purges.covers_user(str(value.get("namespace")), parse_time("at", value.get("at")))
        return {key: "" if is_own and key in _OF_THE_TEXT else self._without_own_text(v) for key, v in value.items()}

    def _text(self, name: str) -> str:
        with suppress(StorageError):  # the final search reports it
            return files.as_text(self._store.read(name, ANY_SIZE) or b"")
        return ""

    def _rewrite(self, found: Iterable[str], erased: Callable[[str, str], str]) -> bool:
        changed = False
        for name in found:
            if (text := erased(name, before := self._text(name))) == before:
                continue
            with suppress(StorageError), self._store.lock():
                data = self._store.read(name, ANY_SIZE)
                if (now := files.as_text(data or b"")) != before:
                    has_grown = name.endswith(".jsonl") and before.endswith("\n") and now.startswith(before)
                    text = text + erased(name, now[len(before) :]) if has_grown else erased(name, now)
                if data is not None:
                    self._store.replace(name, text.encode(errors="replace"), was=data, limit=ANY_SIZE)
                    changed = True
        return changed


def _runs(text: str) -> Iterator[tuple[str, ...]]:
    words = re.findall(r"\w+", text.casefold())
    return zip(*(words[start:] for start in range(_RUN_WORDS)), strict=False)


def folder_of(name: str) -> str:
    """The folder below `events/` for the events of the memory in this file, as `formats.event_name` takes it."""
    folder = name.removeprefix(f"{MEMORY}/").rpartition("/")[0]
    return folder if folder.partition("/")[0] in names.TOPS else formats.namespace_of(name)


def holds(needles: Needles | None, text: str) -> bool:
    """Whether the text has a needle, as it is or escaped inside a JSON or YAML string."""
    if not needles:
        return False
    return needles.are_in(text) or ("\\" in text and needles.are_in(text.replace('\\"', '"').replace("\\\\", "\\")))
