"""Decide what a push shares. Nothing is changed here."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

from keepfs.errors import KeepfsError, RefusedError
from keepfs.model.results import Problem
from keepfs.store.conflicts import is_conflict_copy
from keepfs.store.store import EVENTS, MEMORY, Store, shown
from keepfs.sync import merging, paths, protocol, screening
from keepfs.sync.branches import Branches
from keepfs.sync.client import Upload
from keepfs.sync.folder import Folder, Local, hashes_of
from keepfs.sync.incoming import Incoming
from keepfs.sync.protocol import SHORT_HASH, Remote
from keepfs.sync.purges import Purges, known_purges, purge_in
from keepfs.sync.results import Change
from keepfs.sync.state import Known, State

_MANY_DELETIONS = 20
_MOST_NAMED = 10
_FORCE = "`keepfs sync push --force` shares this all the same."


class Item(NamedTuple):
    """One file to push."""

    key: str
    path: str | None
    file: Local | None
    """None if it is deleted."""
    hash: str | None
    known: Known | None
    start: int = 0
    """How much of it the server has: an audit trail only grows."""

    @property
    def remote(self) -> Remote:
        past = protocol.after(self.known.past, self.known.hash) if self.known else ""
        size, modified = (len(self.file.data), self.file.modified) if self.file else (0, 0)
        return Remote(self.key, self.path if self.file else None, self.hash, size, max(modified, 0), past)

    @property
    def agreed(self) -> Known:
        key, path, hash, size, _, past = self.remote
        if not (path and self.file):
            return Known(key, None, None, 0, past)
        return Known(key, path, hash, size, past, self.file.stamp, merging.base_of(path, self.file.data))

    @property
    def upload(self) -> Upload:
        onto = self.known.hash if self.known and self.start else None
        return Upload(self.hash or "", self.file.data[self.start :] if self.file else b"", onto)

    @property
    def is_of_a_purge(self) -> bool:
        if not self.path or not self.file:
            return not self.path
        is_rewritten = paths.is_trail(self.path) and bool(self.known and self.known.hash) and not self.start
        return is_rewritten or bool(purge_in(self.path, self.file.data))

    @property
    def change(self) -> Change:
        if not self.path or not self.file:
            return Change(change="deleted", path=shown(self.path)) if self.path else Change(change="purged", path="")
        summary = screening.summary(self.path, self.file.data, self.start)
        return Change(
            change="changed" if self.known and self.known.hash else "added", path=shown(self.path), summary=summary
        )


class Outgoing:
    """The difference between the files and what is agreed, as both are once `pull` is applied."""

    def __init__(self, store: Store, state: State, pull: Incoming, *, is_applied: bool, force: bool) -> None:
        self._state = state
        self._folder = Folder(store)
        self._branches = Branches(store)
        self._force = force
        self._known = state.every()
        self._pending = {} if is_applied else {path: write.file for path, write in pull.writes.items()}
        if not is_applied:
            self._known = {key: row for key, row in self._known.items() if key not in pull.dropped} | pull.rows
        self._store = store
        self._purged = known_purges(store, state)
        self._purges = Purges([*self._purged, *(event for event, _ in pull.new_purges.values())])
        self.stamps: dict[str, int] = {}
        """Of files that were touched, and not changed."""
        self.skipped: list[Problem] = []
        self.copies: list[str] = []
        """The conflict copies that nobody has settled."""
        found = self._differences(pull.blocked)
        moved = {item.known.hash for item in found if item.known and not item.file}
        spellings = {_spelling(row.path): row.path for row in self._known.values() if row.path}
        for item in found:
            if item.path and not item.file:
                spellings.pop(_spelling(item.path), None)
        self.items = [item for item in found if self._may_go(item, moved, spellings)]
        # A push may take several commits, and an event is there before the memory that it is about.
        self.items.sort(key=lambda item: (not item.file, not (item.path or "").startswith(EVENTS), item.path or ""))

    def secrets(self) -> list[Problem]:
        found = (screening.secret_in(i.path, i.file.data, i.start) for i in self.items if i.path and i.file)
        return [problem for problem in found if problem]

    def is_before_a_purge(self) -> bool:
        """Whether something was purged here since the files were read, so that `items` may hold its text."""
        earlier = {(event.memory, event.at) for event in self._purged}
        return any((event.memory, event.at) not in earlier for event in known_purges(self._store, self._state))

    def check(self) -> None:
        """Raise if anything stands in the way of the whole push."""
        if secrets := self.secrets():
            named = " ".join(map(str, secrets[:_MOST_NAMED]))
            more = f" So do {len(secrets) - _MOST_NAMED} more files." * (len(secrets) > _MOST_NAMED)
            raise RefusedError(f"Refused: nothing was pushed. {named}{more} Remove it from the file, then push again.")
        deleted = sum(1 for item in self.items if not item.file and (item.path or "").startswith(MEMORY))
        added = sum(1 for item in self.items if item.file and not (item.known and item.known.hash))
        memories = sum(1 for row in self._known.values() if (row.path or "").startswith(MEMORY))
        if not self._force and deleted - added >= _MANY_DELETIONS and 2 * deleted > memories:
            raise RefusedError(
                f"Refused: this would delete {deleted:,} of the team's {memories:,} memories. If you mean that, add "
                "--force. If not, `keepfs sync pull --restore` brings them back."
            )

    def _differences(self, blocked: Mapping[str, str]) -> list[Item]:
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
        return [*found.values(), *(Item(row.key, None, None, None, row) for row in purged)]

    def _difference(self, path: str) -> Item | None:
        if not paths.travels(path):
            raise RefusedError("Its name, or a folder's, is too long or is not valid on every system. Rename it.")
        key = paths.key_of(path)
        file, known = self._pending[path] if path in self._pending else self._folder.read(path), self._known.get(key)
        if not file:
            return Item(key, path, None, None, known) if known and known.hash else None
        if self._purges.covers(path, file.data, file.modified):
            raise RefusedError("It is back after a purge, and is never shared. `keepfs doctor` says how to erase it.")
        if known and known.path and known.hash in hashes_of(file.data):
            self.stamps[key] = file.stamp
            return None
        has_grown = known and paths.is_trail(path) and paths.digest(file.data[: known.size]) == known.hash
        return Item(key, path, file, paths.digest(file.data), known, known.size if known and has_grown else 0)

    def _may_go(self, item: Item, moved: set[str | None], spellings: dict[str, str]) -> bool:
        if not (path := item.path):
            return True
        if item.file and (other := spellings.setdefault(_spelling(path), path)) != path:
            return self._skip(path, f"On macOS and Windows it is one file with {shown(other)}. Rename it.")
        if self._force or not item.known:
            return True
        if not item.file:
            is_gits = self._branches.took_away(path)
            return not is_gits or self._skip(path, f"It is gone here, but only as this git branch lacks it. {_FORCE}")
        if not any(hash[:SHORT_HASH] in item.known.past for hash in hashes_of(item.file.data)):
            return True
        if not item.known.hash:
            return item.hash in moved or self._skip(path, f"It was deleted for the whole team. {_FORCE}")
        return not self._is_turned_back(path, item.key, item.file) or self._skip(
            path, f"This git branch has an older version of it than the team has. {_FORCE}"
        )

    def _is_turned_back(self, path: str, key: str, file: Local) -> bool:
        if paths.is_trail(path):
            return True
        known = self._state.some([key]).get(key)
        return bool(known and known.base is not None and self._branches.turned_back(path, file.data, known.base))

    def _skip(self, path: str, why: str) -> bool:
        self.skipped.append(Problem(path=shown(path.encode(errors="replace").decode()), message=why))
        return False


def _spelling(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()
