"""Decide what a pull does to each file. Nothing is changed here."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Literal

from keepfs.errors import KeepfsError
from keepfs.model.record import Event
from keepfs.model.results import Problem
from keepfs.store.store import Store, shown
from keepfs.sync import merge, protocol
from keepfs.sync.client import Client, News
from keepfs.sync.folder import Folder, Local, hashes_of
from keepfs.sync.protocol import SHORT_HASH, Remote
from keepfs.sync.purges import Purges, known_purges, purge_in
from keepfs.sync.state import Known, State
from keepfs.sync.writer import Write
from keepfs.system.files import UNSETTLED

_Kind = Literal["added", "changed", "merged", "deleted"]


class Incoming:
    """The plan of one pull. Call `fetch`, which uses the network, and then `decide`, under the store's lock."""

    def __init__(self, store: Store, state: State, news: News) -> None:
        self._store = store
        self._state = state
        self._news = news
        self._known: dict[str, Known] = {}
        self._changed: list[Remote] = []
        self._purges = Purges(())
        self.rows: dict[str, Known] = {}
        """The rows of the sync state to save once the writes are made, by key."""
        self.dropped: set[str] = set()
        """The keys of agreed files that the server's full listing lacks."""
        self.writes: dict[str, Write] = {}
        self.kinds: dict[str, _Kind] = {}
        self.conflicts: list[Problem] = []
        self.refused: list[Problem] = []
        self.blocked: dict[str, str] = {}
        """Files that cannot be brought up to date now, each with the reason."""
        self.new_purges: dict[str, tuple[Event, bytes]] = {}

    def fetch(self, client: Client) -> None:
        """Find the files that have changed on the server, download their contents, and note any purges among them."""
        self._compare()
        folder = Folder(self._store)
        contents = self._news.contents
        wanted = {}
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
        """Read the local files again, and fill in `writes`, `rows` and `conflicts`."""
        if self.new_purges:  # applying the purges has changed the state
            self._known = self._state.some(self._known) | self.rows
        folder = Folder(self._store)
        names = self._names_of_the_deleted()
        for remote in self._changed:
            path = remote.path or names.get(remote.key)
            key, _, hash, size, modified, past = remote
            try:
                ours = folder.read(path) if path else None
            except KeepfsError as error:
                self.blocked[path or ""] = str(error)
                continue
            data = self._news.contents[hash] if path and hash else b""
            if path and hash and not self._purges.covers(path, data, modified):
                self._update(path, remote, ours, Local(data, modified))
                self.rows[key] = Known(key, path, hash, size, past, UNSETTLED, merge.base_of(path, data))
                continue
            if path and ours and not hash:
                self._delete(path, remote, ours)
            # A purged file that the server still has is saved with no path, so the next push deletes it.
            self.rows[key] = Known(key, None, hash, size, past)

    def leave_out(self, unwritten: Mapping[str, str]) -> None:
        """Take the files that could not be written out of the plan."""
        self.blocked |= unwritten
        for path in unwritten:
            del self.writes[path]
            self.rows.pop(protocol.key_of(path), None)

    def _compare(self) -> None:
        """Compare the server's listing with what was last agreed, and collect the files that differ."""
        news = self._news
        sent = self._state.sent()
        if self._state.fact("project") == news.project.id:
            self._known = self._state.some(news.files)
        else:
            sent = {}
        if news.is_everything:
            self.dropped = self._state.every().keys() - self._known.keys()
        for key, remote in news.files.items():
            path = remote.path
            if path is not None and not (protocol.travels(path) and remote.size <= protocol.most_bytes(path)):
                message = "The server sent it, but no such file may travel. It was ignored."
                self.refused.append(Problem(path=ascii(path[:200]), message=message))
                continue
            if key in sent and (sent[key].hash == remote.hash or self._is_earlier({sent[key].hash or ""}, remote)):
                self.rows[key] = self._known[key] = sent[key]  # a commit whose reply was lost did land
            known = self._known.get(key)
            if not known or known.hash != remote.hash:
                self._changed.append(remote)
            elif known.past != remote.past:
                self.rows[key] = known._replace(past=remote.past)

    def _probable_start(self, folder: Folder, path: str, remote: Remote) -> bytes:
        """The bytes that the server's version probably starts with, which need no download.

        That is the whole file if git brought it first, and the agreed lines of an audit trail.
        """
        try:
            ours = folder.read(path)
            known = self._known.get(remote.key)
        except KeepfsError:
            return b""
        if ours and protocol.digest(ours.data) == remote.hash:
            return ours.data
        return ours.data[: known.size] if ours and known and protocol.is_trail(path) else b""

    def _names_of_the_deleted(self) -> Mapping[str, str]:
        """Paths by key, since the server lists a deleted file only by its key."""
        names = {key: known.path for key, known in self._known.items() if known.path}
        if any(not remote.path and remote.key not in names for remote in self._changed):
            names |= {protocol.key_of(path): path for path, _ in Folder(self._store).stamps()}
        return names

    def _update(self, path: str, remote: Remote, ours: Local | None, theirs: Local) -> None:
        known = self._known.get(remote.key)
        if self._has_gone_back(known, remote):
            return
        if not ours:
            self._write(path, theirs, None, "added")
            if known and known.hash and known.path:
                self._conflict(path, "You deleted it, but a teammate changed it, so it is back. Delete it again.")
            return
        hashes = hashes_of(ours.data)
        if remote.hash in hashes:
            return
        if self._is_earlier(hashes, remote) or (not known and self._gives_way(path, ours, theirs)):
            self._write(path, theirs, ours, "changed")
        elif (both := merge.merged(path, known.base if known else None, ours.data, theirs.data)) is not None:
            self._write(path, Local(both, time.time_ns() // 1000), ours, "merged")
        else:
            copy = protocol.conflict_copy(path)
            self._write(copy, ours, None, "added")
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
        """Whether our version is the agreed one, or one that the server has had since, and so has no unpushed work."""
        past = remote.past.split()
        known = self._known.get(remote.key)
        if known and known.hash:
            agreed = known.hash[:SHORT_HASH]
            _, _, later = remote.past.rpartition(agreed)
            past = [agreed, *later.split()]
        return any(hash[:SHORT_HASH] in past for hash in hashes)

    def _has_gone_back(self, known: Known | None, remote: Remote) -> bool:
        """Whether the server was restored from a backup, and this store has a later version than the server."""
        if not (self._news.is_everything and known):
            return False
        ours, theirs = protocol.after(known.past, known.hash), protocol.after(remote.past, remote.hash)
        return ours.startswith(theirs) and (ours != theirs or not known.hash)

    @staticmethod
    def _gives_way(path: str, ours: Local, theirs: Local) -> bool:
        """Whether ours is as `init` wrote it, and may be replaced. It stays if theirs is too, but names no project."""
        is_blank = merge.is_as_created(path, theirs.data) and b"project =" not in theirs.data
        return merge.is_as_created(path, ours.data) and not is_blank

    def _write(self, path: str, file: Local | None, ours: Local | None, kind: _Kind) -> None:
        if not (file and ours and file.data == ours.data):
            self.writes[path] = Write(file, ours.data if ours else None)
            self.kinds[path] = kind

    def _conflict(self, path: str, message: str) -> None:
        self.conflicts.append(Problem(path=shown(path), message=message))
