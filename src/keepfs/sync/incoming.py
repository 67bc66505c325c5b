"""Decide what a pull does to each file. Nothing is changed here."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Literal

from keepfs.errors import KeepfsError
from keepfs.model.record import Event
from keepfs.model.results import Problem
from keepfs.store.files import UNSETTLED
from keepfs.store.store import Store, shown
from keepfs.sync import merging, paths, protocol
from keepfs.sync.client import Client, News
from keepfs.sync.folder import Folder, Local, hashes_of
from keepfs.sync.protocol import SHORT_HASH, Remote
from keepfs.sync.purges import Purges, known_purges, purge_in
from keepfs.sync.state import Known, State
from keepfs.sync.writing import Write

Kind = Literal["added", "changed", "merged", "deleted"]


class Incoming:
    """`fetch` uses the network; `decide` reads the files again, and is called with the store's lock held."""

    def __init__(self, store: Store, state: State, news: News) -> None:
        self._store = store
        self._state = state
        self._news = news
        self._known: dict[str, Known] = {}
        self._changed: list[Remote] = []
        self._purges = Purges(())
        self.rows: dict[str, Known] = {}
        """What is agreed once the writes are made."""
        self.dropped: set[str] = set()
        """The keys of files that the server turns out never to have had."""
        self.writes: dict[str, Write] = {}
        self.kinds: dict[str, Kind] = {}
        self.conflicts: list[Problem] = []
        self.refused: list[Problem] = []
        self.blocked: dict[str, str] = {}
        """Files that cannot be brought up to date now, each with the reason."""
        self.new_purges: dict[str, tuple[Event, bytes]] = {}

    def fetch(self, client: Client) -> None:
        self._compare()
        folder, contents, wanted = Folder(self._store), self._news.contents, {}
        for remote in self._changed:
            if remote.path and remote.hash and remote.hash not in contents:
                wanted[remote.hash] = self._probable_start(folder, remote.path, remote)
        contents.update(client.download(wanted))
        for remote in self._changed:
            if remote.path and remote.hash and (event := purge_in(remote.path, contents[remote.hash])):
                self.new_purges[remote.path] = event, contents[remote.hash]
        if self._changed:
            arriving = (event for event, _ in self.new_purges.values())
            self._purges = Purges([*known_purges(self._store, self._state), *arriving])

    @property
    def has_work(self) -> bool:
        return bool(self._changed)

    def decide(self) -> None:
        if self.new_purges:  # following them has changed the state
            self._known = self._state.some(self._known) | self.rows
        folder, names = Folder(self._store), self._names_of_the_deleted()
        for remote in self._changed:
            path = remote.path or names.get(remote.key)
            key, _, hash, size, modified, past = remote
            try:
                ours = folder.read(path) if path else None
            except KeepfsError as error:
                self.blocked[path or ""] = str(error)
                continue
            if path and hash and not self._purges.covers(path, data := self._news.contents[hash], modified):
                self._update(path, remote, ours, Local(data, modified))
                self.rows[key] = Known(key, path, hash, size, past, UNSETTLED, merging.base_of(path, data))
                continue
            if path and ours and not hash:
                self._delete(path, remote, ours)
            # A purged one that the server still has gets no name, and so the next push deletes it.
            self.rows[key] = Known(key, None, hash, size, past)

    def leave_out(self, unwritten: Mapping[str, str]) -> None:
        self.blocked |= unwritten
        for path in unwritten:
            del self.writes[path]
            self.rows.pop(paths.key_of(path), None)

    def _compare(self) -> None:
        news, sent = self._news, self._state.sent()
        if self._state.fact("project") == news.project.id:
            self._known = self._state.some(news.files)
        else:
            sent = {}
        if news.is_everything:
            self.dropped = self._state.every().keys() - self._known.keys()
        for key, remote in news.files.items():
            if remote.path is not None and not (
                paths.travels(remote.path) and remote.size <= paths.most_bytes(remote.path)
            ):
                message = "The server sent it, but no such file may travel. It was ignored."
                self.refused.append(Problem(path=ascii(remote.path[:200]), message=message))
                continue
            if key in sent and (sent[key].hash == remote.hash or self._is_earlier({sent[key].hash or ""}, remote)):
                self.rows[key] = self._known[key] = sent[key]  # that commit did land
            known = self._known.get(key)
            if not known or known.hash != remote.hash:
                self._changed.append(remote)
            elif known.past != remote.past:
                self.rows[key] = known._replace(past=remote.past)

    def _probable_start(self, folder: Folder, path: str, remote: Remote) -> bytes:
        """All of it if git brought it first, and of an audit trail the lines that were agreed."""
        try:
            ours, known = folder.read(path), self._known.get(remote.key)
        except KeepfsError:
            return b""
        if ours and paths.digest(ours.data) == remote.hash:
            return ours.data
        return ours.data[: known.size] if ours and known and paths.is_trail(path) else b""

    def _names_of_the_deleted(self) -> Mapping[str, str]:
        names = {key: known.path for key, known in self._known.items() if known.path}
        if any(not remote.path and remote.key not in names for remote in self._changed):
            names |= {paths.key_of(path): path for path, _ in Folder(self._store).stamps()}
        return names

    def _update(self, path: str, remote: Remote, ours: Local | None, theirs: Local) -> None:
        known = self._known.get(remote.key)
        if self._has_gone_back(known, remote):
            return
        if not ours:
            self._write(path, theirs, None, "added")
            if known and known.hash and known.path:
                self._conflict(path, "You deleted it, but a teammate changed it, so it is back. Delete it again.")
        elif remote.hash in (hashes := hashes_of(ours.data)):
            pass
        elif self._is_earlier(hashes, remote) or (not known and self._yields(path, ours, theirs)):
            self._write(path, theirs, ours, "changed")
        elif (both := merging.merged(path, known.base if known else None, ours.data, theirs.data)) is not None:
            self._write(path, Local(both, time.time_ns() // 1000), ours, "merged")
        else:
            self._write(copy := paths.conflict_copy(path), ours, None, "added")
            self._write(path, theirs, ours, "changed")
            self._conflict(path, f"It was changed on both sides. This is the team's version; yours is {shown(copy)}.")

    def _delete(self, path: str, remote: Remote, ours: Local) -> None:
        if self._has_gone_back(self._known.get(remote.key), remote):
            return
        if self._is_earlier(hashes_of(ours.data), remote) or self._purges.covers(path, ours.data, ours.modified):
            self._write(path, None, ours, "deleted")
        else:
            self._conflict(path, "A teammate deleted it, but you changed it, so it stays. A push shares it again.")

    def _is_earlier(self, hashes: set[str], remote: Remote) -> bool:
        """Whether the server has had this version, since the one that was agreed. Then it holds no unpushed work."""
        past, known = remote.past.split(), self._known.get(remote.key)
        if known and known.hash:
            past = [known.hash[:SHORT_HASH], *" ".join(past).rpartition(known.hash[:SHORT_HASH])[2].split()]
        return any(hash[:SHORT_HASH] in past for hash in hashes)

    def _has_gone_back(self, known: Known | None, remote: Remote) -> bool:
        """The server was restored from a backup, and we have what it has lost."""
        if not (self._news.is_everything and known):
            return False
        ours, theirs = protocol.after(known.past, known.hash), protocol.after(remote.past, remote.hash)
        return ours.startswith(theirs) and (ours != theirs or not known.hash)

    @staticmethod
    def _yields(path: str, ours: Local, theirs: Local) -> bool:
        """What `init` wrote gives way, unless all that it would lose is the project's name."""
        is_blank = merging.is_as_created(path, theirs.data) and b"project =" not in theirs.data
        return merging.is_as_created(path, ours.data) and not is_blank

    def _write(self, path: str, file: Local | None, ours: Local | None, kind: Kind) -> None:
        if not (file and ours and file.data == ours.data):
            self.writes[path], self.kinds[path] = Write(file, ours.data if ours else None), kind

    def _conflict(self, path: str, message: str) -> None:
        self.conflicts.append(Problem(path=shown(path), message=message))
