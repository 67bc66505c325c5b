"""Find the agreed files that have lapsed here: they are missing, or have gone back to an older version.

A pull brings them back. Only `state.DELETE`, a purge or a move makes a missing file a deletion.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from keepfs.errors import KeepfsError
from keepfs.store.conflicts import is_conflict_copy
from keepfs.store.store import MEMORY, Store
from keepfs.sync import origins, protocol
from keepfs.sync.checkout import Checkout
from keepfs.sync.folder import Folder, Local, hashes_of
from keepfs.sync.purges import stated_id
from keepfs.sync.state import DELETE, Known, State


class Lapse(NamedTuple):
    known: Known
    file: Local | None
    """What is here, if anything."""
    base: bytes | None = None
    """The version to merge from, if it is known."""


class Survey:
    """One look at every file. It reads only those whose stamp has changed, and changes nothing.

    `landed` are rows that replace the state's. With `force`, older versions count as edits. With `restore`, no file
    is left to git, and one whose key the server has `lost` never is.
    """

    def __init__(
        self, store: Store, state: State, landed: Mapping[str, Known], lost: set[str], *, force: bool, restore: bool
    ) -> None:
        self.checkout = Checkout(store)
        self.lapses: dict[str, Lapse] = {}
        self.left_to_git: list[str] = []
        """Lapsed files that git will bring back, and would refuse to if a pull did it first."""
        self.moved: dict[str, str] = {}
        """The new path of each file that was moved."""
        self.undeleted: list[str] = []
        """The keys of files that were to be deleted, and are here again."""
        self.stamps: dict[str, int] = {}
        """The new stamps of files that were touched but not changed, by key."""
        self.unedited: set[str] = set()
        """The agreed files that hold no unpushed work."""
        self._folder = Folder(store)
        self._state = state
        self._landed = landed
        self._lost = lost
        self._force = force
        self._restore = restore
        self._look()

    def _look(self) -> None:
        agreed = {row.path: row for row in {**self._state.every(), **self._landed}.values() if row.path and row.hash}
        stamps = dict(self._folder.stamps()) if agreed else {}
        differing: dict[str, Local | None] = {}
        for path, row in agreed.items():
            if row.intent == DELETE and path in stamps:
                self.undeleted.append(row.key)
            if row.stamp != stamps.get(path):
                with suppress(KeepfsError):  # a push reports it
                    file = self._folder.read(path)
                    if file and row.hash in hashes_of(file.data):
                        self.stamps[row.key] = file.stamp
                    elif file or row.intent != DELETE:
                        differing[path] = file
        self.unedited = {path for path in agreed if not differing.get(path)}
        rows = self._rows([agreed[path].key for path in differing])
        edited = {}
        for path, file in differing.items():
            known = rows.get(agreed[path].key)
            if known and file and not self._note_if_older(path, known, file):
                edited[path] = file
        missing = {row.path: row for row in rows.values() if row.path in differing and not differing[row.path]}
        if missing:
            self._find_moves(missing, self._read_all([path for path in stamps if path not in agreed]), edited)
        for path, known in missing.items():
            if path not in self.moved:
                self._note(path, Lapse(known, None))

    def _rows(self, keys: list[str]) -> dict[str, Known]:
        return self._state.some(keys) | {key: self._landed[key] for key in keys if key in self._landed}

    def _note_if_older(self, path: str, known: Known, file: Local) -> bool:
        if protocol.is_trail(path):  # lines are only ever added, so any other change needs the team's version
            found = None if known.is_continued_by(file.data) else origins.PutBack(None)
        else:
            found = None if self._force else origins.put_back(self.checkout, known, path, file)
        if found:
            self._note(path, Lapse(known, file, found.base))
        return bool(found)

    def _note(self, path: str, lapse: Lapse) -> None:
        if not self._restore and lapse.known.key not in self._lost and self._is_gits(path, lapse):
            self.left_to_git.append(path)
        else:
            self.lapses[path] = lapse

    def _is_gits(self, path: str, lapse: Lapse) -> bool:
        """Whether `git stash pop`, or going back to a branch, would fail if the team's version were written now."""
        checkout, agreed = self.checkout, lapse.known.contents
        if not checkout.is_unmodified(path, lapse.file.data if lapse.file else None):
            return False
        can_be_ignored = not lapse.file and "/" in path
        return checkout.is_stashed(path, agreed) or (not can_be_ignored and checkout.is_on_another_branch(path, agreed))

    def _read_all(self, paths: list[str]) -> dict[str, Local]:
        found = {}
        for path in paths:
            with suppress(KeepfsError):
                if protocol.travels(path) and (file := self._folder.read(path)):
                    found[path] = file
        return found

    def _find_moves(self, missing: Mapping[str, Known], new: Mapping[str, Local], edited: Mapping[str, Local]) -> None:
        """A memory has moved if a new file has its contents or its id. A conflict copy may also replace an old file."""
        deleted = self._rows([protocol.key_of(path) for path in new])
        by_mark: dict[str | None, str] = {}
        for path, file in new.items():
            known = deleted.get(protocol.key_of(path))
            is_old_name = known and not self._force and origins.put_back(self.checkout, known, path, file)
            if path.startswith(MEMORY) and not is_old_name and not is_conflict_copy(path):
                by_mark |= dict.fromkeys(hashes_of(file.data), path)
                if (id := stated_id(file.data)) and not (known and origins.is_past(known, file.data)):
                    by_mark[id] = path
        replaced: dict[str | None, str] = {protocol.digest(file.data): path for path, file in edited.items()}
        for path, known in missing.items():
            if is_conflict_copy(path):
                to = by_mark.get(known.hash) or replaced.get(known.hash)
            else:
                to = by_mark.get(known.hash) or by_mark.get(stated_id(known.contents or b""))
            if to:
                self.moved[path] = to
