"""Decide what a pull does to each file. Nothing is changed here."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Literal

from keepfs.errors import KeepfsError
from keepfs.model.record import Event
from keepfs.model.results import Problem
from keepfs.store.store import Store, shown
from keepfs.sync import merge, origins, protocol
from keepfs.sync.client import Client, News
from keepfs.sync.folder import Folder, Local, hashes_of
from keepfs.sync.lapses import Lapse, Survey
from keepfs.sync.protocol import SHORT_HASH, Remote
from keepfs.sync.purges import Purges, known_purges, purge_in
from keepfs.sync.repairs import Damage
from keepfs.sync.state import DELETE, Known, State
from keepfs.sync.writer import Write
from keepfs.system.files import UNSETTLED

_Kind = Literal["added", "changed", "merged", "restored", "deleted"]


class Incoming:
    """The plan of one pull. Call `fetch`, which uses the network, and then `decide`, under the store's lock."""

    def __init__(self, store: Store, state: State, news: News, *, force: bool, restore: bool) -> None:
        self._store = store
        self._state = state
        self._news = news
        self.project = news.project
        self._known: dict[str, Known] = {}
        self._changed: list[Remote] = []
        self._purges = Purges(())
        self._now = time.time_ns() // 1000
        self._forks: dict[str, str] = {}
        """For each key whose agreed version the server has lost, the last version that both still share, or ""."""
        self._fork_contents: dict[str, bytes] = {}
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
        self.damage = Damage(store, state, news.damaged)
        self._compare()
        self.survey = Survey(store, state, self.rows, self.dropped, force=force, restore=restore)

    def fetch(self, client: Client) -> None:
        """Download the contents that the plan needs, and note any purges among them."""
        folder = Folder(self._store)
        news = self._news
        contents = news.contents
        wanted = {}
        for remote in self._changed:
            if remote.path and remote.hash and remote.hash not in contents:
                wanted[remote.hash] = self._probable_start(folder, remote.path, remote)
        replaced = self.dropped | news.damaged.keys() | {remote.key for remote in self._changed}
        for known, _, _ in self.survey.lapses.values():
            if known.hash and known.hash not in contents and known.contents is None and known.key not in replaced:
                wanted[known.hash] = b""
        contents.update(client.download(wanted))
        forks = {key: fork for key, fork in self._forks.items() if fork and not self._has_gone_back(news.files[key])}
        self._fork_contents = client.earlier_versions(forks)
        for remote in self._changed:
            if remote.path and remote.hash and (event := purge_in(remote.path, contents[remote.hash])):
                self.new_purges[remote.path] = event, contents[remote.hash]
        if self.has_work:
            arriving = (event for event, _ in self.new_purges.values())
            self._purges = Purges([*known_purges(self._store, self._state), *arriving])
            self._purges.learn(
                (r.path, contents[r.hash], r.modified) for r in self._changed if r.path and r.hash in contents
            )

    @property
    def has_work(self) -> bool:
        return bool(self._changed or self.survey.lapses)

    @property
    def is_whole(self) -> bool:
        """Whether it brings every change, so that none has to be listed again."""
        return not (self.blocked or self.damage.unseen)

    def decide(self) -> None:
        """Read the local files again, and fill in `writes`, `rows` and `conflicts`."""
        if self.new_purges:  # applying the purges has changed the state
            self._known = self._state.some(self._known) | self.rows
        self._bring_back()
        folder = Folder(self._store)
        names = self._names_of_the_deleted()
        for remote in self._changed:
            path = remote.path or names.get(remote.key)
            key, _, hash, size, modified, past = remote
            try:
                ours = self._ours(folder, path) if path else None
            except KeepfsError as error:
                self.blocked[path or ""] = str(error)
                continue
            data = self._news.contents[hash] if path and hash else b""
            if path and hash and not self._purges.covers(path, data, modified):
                intent = self._update(path, remote, ours, Local(data, modified))
                base = merge.base_of(path, data)
                self.rows[key] = Known(key, path, hash, size, past, UNSETTLED, base, modified, self._now, intent)
                continue
            intent = self._delete(path, remote, ours) if path and ours and not hash else ""
            # A purged file that the server still has is saved with no path, so the next push deletes it.
            self.rows[key] = Known(key, None, hash, size, past, since=self._now, intent=intent)

    def _bring_back(self) -> None:
        """Plan to make each lapsed file the agreed version again, with any edit that was made to it meanwhile."""
        lapses = self.survey.lapses
        current = self._state.some(lapse.known.key for lapse in lapses.values()) | self.rows
        for path, lapse in lapses.items():
            known = current.get(lapse.known.key)
            if not known or not known.path or known.intent == DELETE:  # it was purged or deleted just now
                continue
            data = self._news.contents.get(known.hash or "", known.contents)
            if data is None:  # the server has another version by now, which `_update` brings
                continue
            if self._purges.covers(path, data, known.modified):
                self.rows[known.key] = known._replace(path=None, base=None)
            else:
                intent = self._mend(path, lapse, Local(data, known.modified))
                if known.key not in self.dropped:  # with no row, the next push gives it back to the server
                    self.rows[known.key] = known._replace(since=self._now, intent=intent)

    def _mend(self, path: str, lapse: Lapse, agreed: Local) -> str:
        if lapse.file and lapse.file.data != lapse.base:
            return self._merge(path, lapse.base, lapse.file, agreed, protocol.conflict_copy(path))
        self._write(path, agreed, lapse.file, "restored")
        return ""

    def _ours(self, folder: Folder, path: str) -> Local | None:
        return self.writes[path].file if path in self.writes else folder.read(path)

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
            self.dropped = self._state.every().keys() - self._known.keys() - news.damaged.keys()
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
                if known and news.is_everything and (fork := _fork(known, remote)) is not None:
                    self._forks[key] = fork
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

    def _update(self, path: str, remote: Remote, ours: Local | None, theirs: Local) -> str:
        """Plan for a file that the server has. Returns the `intent` of its new row."""
        known = self._known.get(remote.key)
        if self._has_gone_back(remote) and not protocol.is_trail(path):
            if ours:
                return protocol.digest(ours.data)
            if known and (not known.hash or known.intent == DELETE):
                return DELETE
            if known and known.contents is not None:
                ours = Local(known.contents, known.modified)
                self._write(path, ours, None, "restored")
                return protocol.digest(ours.data)
        if not ours:
            self._write(path, theirs, None, "added")
            if path in self.survey.moved or (known and known.intent == DELETE):
                self._conflict(path, "You deleted or moved it, but a teammate changed it, so it is back.")
            return ""
        hashes = hashes_of(ours.data)
        if remote.hash in hashes:
            return ""
        if remote.key in self._forks:
            # Every replica that has the lost version gives its copy the same name, so the team gets only one.
            copy = protocol.conflict_copy(path, protocol.digest(ours.data))
            return self._merge(path, self._fork_contents.get(remote.key), ours, theirs, copy)
        base = known.base if known else None
        if path in self.survey.left_to_git and known:
            found = origins.put_back(self.survey.checkout, known, path, ours)
            base = found.base if found else base
        lacks_lines = protocol.is_trail(path) and not theirs.data.startswith(ours.data)
        is_outdated = self._is_earlier(hashes, remote) and not lacks_lines
        if is_outdated or (not known and self._gives_way(path, ours, theirs)):
            self._write(path, theirs, ours, "changed")
            return ""
        return self._merge(path, base, ours, theirs, protocol.conflict_copy(path))

    def _merge(self, path: str, base: bytes | None, ours: Local, theirs: Local, copy: str) -> str:
        """Plan to merge both versions, or else to keep ours as `copy`. Returns the `intent` of the file's row."""
        both = merge.merged(path, base, ours.data, theirs.data)
        if both == theirs.data:
            self._write(path, theirs, ours, "restored" if path in self.survey.lapses else "changed")
            return ""
        if both is not None:
            self._write(path, Local(both, time.time_ns() // 1000), ours, "merged")
            return protocol.digest(both)
        if protocol.key_of(copy) not in self._news.files and not os.path.lexists(self._store.path(copy)):
            self._write(copy, ours, None, "added")
        self._write(path, theirs, ours, "changed")
        sides = f"This is the team's version; yours is {shown(copy)}"
        self._conflict(path, f"It was changed on both sides. {sides}. `keepfs review` settles it.")
        return ""

    def _delete(self, path: str, remote: Remote, ours: Local) -> str:
        """Plan for a file that is here, and deleted on the server. Returns the `intent` of its new row."""
        is_unedited = self._is_earlier(hashes_of(ours.data), remote) and remote.key not in self._forks
        if is_unedited or self._purges.covers(path, ours.data, ours.modified):
            self._write(path, None, ours, "deleted")
            return ""
        if path in self.survey.left_to_git:
            return ""
        if not self._has_gone_back(remote):
            self._conflict(path, "A teammate deleted it, but you changed it, so it stays. A push shares it again.")
        return protocol.digest(ours.data)

    def _is_earlier(self, hashes: set[str], remote: Remote) -> bool:
        """Whether our version is the agreed one, or one that the server has had since, and so has no unpushed work."""
        past = remote.past.split()
        known = self._known.get(remote.key)
        if known and known.hash:
            agreed = known.hash[:SHORT_HASH]
            _, _, later = remote.past.rpartition(agreed)
            past = [agreed, *later.split()]
        return any(hash[:SHORT_HASH] in past for hash in hashes)

    def _has_gone_back(self, remote: Remote) -> bool:
        """Whether the server was restored from a backup, and nobody has changed this file there since."""
        if remote.key not in self._forks:
            return False
        known = self._known[remote.key]
        if not remote.hash:
            return known.past == remote.past
        return self._forks[remote.key] == remote.hash[:SHORT_HASH]

    @staticmethod
    def _gives_way(path: str, ours: Local, theirs: Local) -> bool:
        """Whether ours is as `init` wrote it, and may be replaced. It stays if theirs is too, but names no project."""
        is_blank = merge.is_as_created(path, theirs.data) and b"project =" not in theirs.data
        return merge.is_as_created(path, ours.data) and not is_blank

    def _write(self, path: str, file: Local | None, ours: Local | None, kind: _Kind) -> None:
        if file and ours and file.data == ours.data:
            return
        was = self.writes[path].was if path in self.writes else ours.data if ours else None
        if was == (file.data if file else None):  # it undoes an earlier step of this plan
            del self.writes[path]
        else:
            self.writes[path] = Write(file, was)
            self.kinds[path] = kind

    def _conflict(self, path: str, message: str) -> None:
        self.conflicts.append(Problem(path=shown(path), message=message))


def _fork(known: Known, remote: Remote) -> str | None:
    """None if the server's version comes from the agreed one. If not, the last that both come from, or else ""."""
    ours, theirs = protocol.after(known.past, known.hash).split(), protocol.after(remote.past, remote.hash).split()
    if ours[: len(theirs)] == theirs and (len(ours) > len(theirs) or not known.hash):
        return theirs[-1] if theirs else ""  # the server has gone back, and has no later version
    if not known.hash or known.hash[:SHORT_HASH] in theirs:
        return None
    return next((version for version in reversed(ours) if version in theirs), "")
