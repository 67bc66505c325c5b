"""Decide what a push shares. Nothing is changed here."""

from __future__ import annotations

import json
import os
import time
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from keepfs.errors import KeepfsError, RefusedError
from keepfs.gate.secrets import find_secrets, redacted
from keepfs.model.results import Problem
from keepfs.store.conflicts import is_conflict_copy
from keepfs.store.store import EVENTS, Store, shown
from keepfs.sync import merge, origins, protocol
from keepfs.sync.checkout import Checkout
from keepfs.sync.client import Upload
from keepfs.sync.folder import Folder, Local, hashes_of
from keepfs.sync.protocol import Remote
from keepfs.sync.pull import Incoming
from keepfs.sync.purges import Purges, known_purges, purge_in
from keepfs.sync.results import Change
from keepfs.sync.state import DELETE, Known, State
from keepfs.system import files

_SUMMARY_CHARS = 100
_OWN_FIELDS = ("keepfs", "at", "action", "id", "sha256", "kind", "channel")

_MOST_NAMED = 10
_CHANGED_MEANWHILE = "It went back to an older version during the sync. Push again."
_FORCE = "`keepfs sync push --force` shares this all the same."


class Item(NamedTuple):
    """One file to push."""

    key: str
    path: str | None
    """None if the file was purged."""
    file: Local | None
    """None if the file was deleted or purged."""
    hash: str | None
    known: Known | None
    start: int = 0
    """How many of its bytes the server already has. Not 0 only for an audit trail that has grown."""
    read: int = 0
    """When it was read, in microseconds."""

    @property
    def remote(self) -> Remote:
        past = protocol.after(self.known.past, self.known.hash) if self.known else ""
        size, modified = (len(self.file.data), self.file.modified) if self.file else (0, 0)
        return Remote(self.key, self.path if self.file else None, self.hash, size, max(modified, 0), past)

    @property
    def agreed(self) -> Known:
        key, path, hash, size, modified, past = self.remote
        if not (path and self.file):
            return Known(key, None, None, 0, past, since=self.read)
        return Known(
            key, path, hash, size, past, self.file.stamp, merge.base_of(path, self.file.data), modified, self.read
        )

    @property
    def upload(self) -> Upload:
        onto = self.known.hash if self.known and self.start else None
        return Upload(self.hash or "", self.file.data[self.start :] if self.file else b"", onto)

    @property
    def is_of_a_purge(self) -> bool:
        """Whether this is a purged file, a purge's event, or an audit trail that was rewritten."""
        if not self.path:
            return True
        if not self.file:
            return False
        is_rewritten = protocol.is_trail(self.path) and bool(self.known and self.known.hash) and not self.start
        return is_rewritten or bool(purge_in(self.path, self.file.data))

    @property
    def change(self) -> Change:
        if not self.path:
            return Change(change="purged", path="")
        if not self.file:
            return Change(change="deleted", path=shown(self.path))
        summary = summary_of(self.path, self.file.data, self.start)
        return Change(
            change="changed" if self.known and self.known.hash else "added", path=shown(self.path), summary=summary
        )


class Outgoing:
    """The plan of one push: how the files differ from what is agreed, as both are once `pull` is applied."""

    def __init__(self, store: Store, state: State, pull: Incoming, *, is_applied: bool, force: bool) -> None:
        self._state = state
        self._folder = Folder(store)
        self._checkout = Checkout(store)
        self._moved = pull.survey.moved
        self._moved_to = set(self._moved.values())
        self._now = time.time_ns() // 1000
        self._force = force
        self._may_approve = pull.project.may_approve
        self._known = state.every()
        self._pending = {} if is_applied else {path: write.file for path, write in pull.writes.items()}
        if not is_applied:
            self._known = {key: row for key, row in self._known.items() if key not in pull.dropped} | pull.rows
        for path, data in state.unpushed_events().items():
            if not os.path.lexists(store.path(path)):
                self._pending.setdefault(path, Local(data, self._now))
        self._store = store
        self._purged = known_purges(store, state)
        self._purges = Purges([*self._purged, *(event for event, _ in pull.new_purges.values())])
        self.stamps: dict[str, int] = {}
        """The new stamps of files that were touched but not changed, by key."""
        self.skipped: list[Problem] = []
        self.copies: list[str] = []
        """The conflict copies that are here."""
        found = self._differences({*pull.blocked, *pull.survey.left_to_git, *pull.damage.held_back})
        spellings = {_folded(row.path): row.path for row in self._known.values() if row.path}
        for item in found:
            if item.path and not item.file:
                spellings.pop(_folded(item.path), None)
        self.items: list[Item] = []
        for item in found:
            if why := self._why_held_back(item, spellings):
                self._skip(item.path or "", why)
            else:
                self.items.append(item)
        shared = {item.path for item in self.items if item.file}
        stranded = {old for old, new in self._moved.items() if new not in shared}
        self.items = [item for item in self.items if item.file or item.path not in stranded]
        # A push may take several commits, so events go before the memories that they are about, and deletions last.
        self.items.sort(key=lambda item: (not item.file, not (item.path or "").startswith(EVENTS), item.path or ""))

    def secrets(self) -> list[Problem]:
        found = (_secret_in(i.path, i.file.data, i.start) for i in self.items if i.path and i.file)
        return [problem for problem in found if problem]

    def is_before_a_purge(self) -> bool:
        """Whether something was purged here since the files were read, so that `items` may hold its text."""
        earlier = {(event.memory, event.at) for event in self._purged}
        return any((event.memory, event.at) not in earlier for event in known_purges(self._store, self._state))

    def check(self) -> None:
        """Raise if anything stands in the way of the whole push."""
        if secrets := self.secrets():
            named = " ".join(map(str, secrets[:_MOST_NAMED]))
            more = f" So do {len(secrets) - _MOST_NAMED} more files." if len(secrets) > _MOST_NAMED else ""
            raise RefusedError(f"Refused: nothing was pushed. {named}{more} Remove it from the file, then push again.")

    def _differences(self, blocked: set[str]) -> list[Item]:
        stamps = dict(self._folder.stamps()) | dict.fromkeys(self._pending, -1)
        self.copies = sorted(path for path in stamps if is_conflict_copy(path))
        by_path = {row.path: row for row in self._known.values() if row.path}
        names = [path for path, stamp in stamps.items() if path not in by_path or by_path[path].stamp != stamp]
        found = {}
        for path in (*names, *(by_path.keys() - stamps.keys())):
            try:
                if path not in blocked and (item := self._difference(path)):
                    found[item.key] = item
            except KeepfsError as error:
                self._skip(path, str(error))
        purged = (row for row in self._known.values() if row.hash and not row.path and row.key not in found)
        return [*found.values(), *(Item(row.key, None, None, None, row, read=self._now) for row in purged)]

    def _difference(self, path: str) -> Item | None:
        if not protocol.travels(path):
            raise RefusedError("Its name, or a folder's, is too long or is not valid on every system. Rename it.")
        key = protocol.key_of(path)
        file = self._pending[path] if path in self._pending else self._folder.read(path)
        known = self._known.get(key)
        if not file:
            is_meant = known and known.hash and (known.intent == DELETE or path in self._moved)
            return Item(key, path, None, None, known, read=self._now) if is_meant else None
        if self._purges.covers(path, file.data, file.modified):
            raise RefusedError("It is back after a purge, and is never shared. `keepfs doctor` says how to erase it.")
        if known and known.path and known.hash in hashes_of(file.data):
            self.stamps[key] = file.stamp
            return None
        start = 0
        if known and protocol.is_trail(path) and protocol.digest(file.data[: known.size]) == known.hash:
            start = known.size
        return Item(key, path, file, protocol.digest(file.data), known, start, self._now)

    def _why_held_back(self, item: Item, spellings: dict[str, str]) -> str | None:
        """Why an item must not be pushed, or None if it may be. `spellings` maps folded paths to those in use."""
        path, file, known = item.path, item.file, item.known
        if not (path and file):
            return None
        if not self._may_approve and protocol.is_approval(path, file.data):
            return protocol.NOT_A_PERSONS_KEY
        if (other := spellings.setdefault(_folded(path), path)) != path:
            return f"On macOS and Windows it is one file with {shown(other)}. Rename it."
        if not known or known.intent == item.hash:
            return None
        if known.hash and protocol.is_trail(path):
            return None if item.start or not known.size else _CHANGED_MEANWHILE
        if self._force or path in self._moved_to:
            return None
        if not known.hash:
            is_old = origins.is_past(known, file.data) or origins.put_back(self._checkout, known, path, file)
            return f"It was deleted for the whole team. {_FORCE}" if is_old else None
        known = known if known.base else self._state.some([item.key]).get(item.key, known)
        return _CHANGED_MEANWHILE if origins.put_back(self._checkout, known, path, file) else None

    def _skip(self, path: str, why: str) -> None:
        self.skipped.append(Problem(path=shown(path.encode(errors="replace").decode()), message=why))


def _secret_in(path: str, data: bytes, start: int = 0) -> Problem | None:
    """Find the first secret from the line of offset `start` on. The problem names its kind, and never quotes it.

    Every file is searched before it leaves, since a file that was edited by hand never met the gate.
    """
    if found := find_secrets(path):
        return Problem(path=redacted(shown(path)), message=f"Its name holds a secret ({found[0].kind}).")
    start = data.rfind(b"\n", 0, start) + 1
    text = files.as_text(data[start:])
    first = data.count(b"\n", 0, start) + 1
    is_json = path.lower().endswith((".json", ".jsonl"))
    # JSON's escapes would hide some secrets, and make others up.
    parts = map(_unescaped, text.split("\n")) if is_json else [text]
    for number, part in enumerate(parts, first):
        if found := find_secrets(part):
            line = number if is_json else number + part.count("\n", 0, found[0].start)
            return Problem(path=shown(path), line=line, message=f"It holds a secret ({found[0].kind}).")
    return None


def summary_of(path: str, data: bytes, start: int = 0) -> str:
    """A line that tells a person what a file would share."""
    if path.endswith(".jsonl"):
        count = data.count(b"\n", start)
        return "1 line of the audit trail" if count == 1 else f"{count:,} lines of the audit trail"
    text = files.as_text(data).replace("\r\n", "\n")
    if path.endswith(".json"):
        fields = _parsed(text)
        if isinstance(fields, dict):
            text = f"{fields.get('memory')} {fields.get('action')}"
    elif text.startswith("---\n"):
        text = text.partition("\n---\n")[2]
    elif text.startswith("<!--\n"):
        text = text.partition("-->")[2]
    return " ".join(redacted(text).split())[:_SUMMARY_CHARS]


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return line


def _unescaped(line: str) -> str:
    """A line of JSON as the plain text of its fields. Any other line is returned as it is."""
    if not isinstance(fields := _parsed(line), dict):
        return line
    return "\n\n".join(_field_texts(fields))


def _field_texts(fields: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if name not in _OWN_FIELDS or not _is_own_value(text):
            yield text if name == "text" else f"{name}: {text}"


def _is_own_value(text: str) -> bool:
    """Whether this is a hash, an id or a time that keepfs wrote, whose digits may look like a secret by chance."""
    is_hash_or_id = len(text) in (12, 64) and text.isalnum() and text == text.lower()
    is_time = text[4:5] == "-" and text.endswith("Z")
    return is_hash_or_id or is_time


def _folded(path: str) -> str:
    """The path as macOS and Windows compare it."""
    return unicodedata.normalize("NFC", path).casefold()
