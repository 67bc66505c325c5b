"""Decide what a pull does to each file. Nothing is changed here."""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from keepfs.errors import KeepfsError, StorageError
from keepfs.model.record import Event
from keepfs.model.results import Problem
from keepfs.store.store import EVENTS, SYNC_DRAFTS, Store, shown
from keepfs.sync import merge, protocol
from keepfs.sync.client import Client, News
from keepfs.sync.folder import Folder, Local, hashes_of
from keepfs.sync.protocol import SHORT_HASH, Remote
from keepfs.sync.purges import Purges, known_purges, purge_in
from keepfs.sync.state import Known, State
from keepfs.system import files, machine
from keepfs.system.files import UNSETTLED

# Put a pull's files in place. Each is drafted and made durable first, so it appears whole or not at all.

_MANY_FILES = 32
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | files.BINARY
_BY_DESCRIPTOR = os.utime in os.supports_fd


class Write(NamedTuple):
    file: Local | None
    """None deletes it."""
    was: bytes | None


class Writer:
    """Use it with the sync's lock held, and `close` it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folders: dict[str, str] = {}
        """For each folder of the store, that of its drafts."""
        self._drafted: dict[str, Local] = {}
        self.close()  # of a pull that was killed

    def draft(self, path: str, file: Local) -> None:
        """A file that will probably be written can be drafted early, while more are on their way."""
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            self._store.make_folder(drafts := f"{SYNC_DRAFTS}/{len(self._folders)}")
            self._folders[folder] = self._store.path(drafts)
        place, data = f"{self._folders[folder]}/{name}", file.data
        moment = min(file.modified * 1000, time.time_ns() - files.TICK_NS)  # so that any edit changes the time
        descriptor = os.open(place, _NEW_FILE, 0o666)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
            os.utime(descriptor if _BY_DESCRIPTOR else place, ns=(moment, moment))
        finally:
            os.close(descriptor)
        self._drafted[path] = file

    def start_flushing(self) -> None:
        """So that the disk works while the pull is decided. `write` does not rely on it."""
        if len(self._drafted) >= _MANY_FILES:
            threading.Thread(target=machine.sync_file_system, args=(self._store.folder,), daemon=True).start()

    def write(self, writes: Mapping[str, Write]) -> dict[str, str]:
        """With the store's lock held. All are durable on return, but for those it gives, each with the reason."""
        store, left, by_folder = self._store, dict[str, str](), dict[str, dict[str, Write]]()
        for path, write in writes.items():
            folder, _, name = path.rpartition("/")
            by_folder.setdefault(folder, {})[name] = write
        with files.explained("write to", shown("")):
            self._complete({path: write.file for path, write in writes.items() if write.file})
            # Wherever this is cut off, no memory is without its events.
            for folder in sorted(by_folder, key=lambda folder: (not folder.startswith(EVENTS), folder)):
                left |= _put(store, folder, self._folders.get(folder, ""), by_folder[folder])
        self.close()
        for folder in {path.rpartition("/")[0] for path, write in writes.items() if not write.file}:
            store.prune(folder)
        return left

    def close(self) -> None:
        self._folders, self._drafted = {}, {}
        if os.path.lexists(drafts := self._store.path(SYNC_DRAFTS)):
            shutil.rmtree(drafts, ignore_errors=True)

    def _complete(self, wanted: Mapping[str, Local]) -> None:
        """Exactly these are drafted, and durably. A purge may have removed some of the early ones."""
        ready = set()
        for folder, drafts in self._folders.items():
            for name in os.listdir(drafts):
                if (path := f"{folder}/{name}".lstrip("/")) in wanted and wanted[path] == self._drafted.get(path):
                    ready.add(path)
                else:
                    os.remove(f"{drafts}/{name}")
        for path in wanted.keys() - ready:
            self.draft(path, wanted[path])
        if len(wanted) < _MANY_FILES or not machine.sync_file_system(self._store.folder):
            for folder, _, name in (path.rpartition("/") for path in wanted):
                files.sync_file(f"{self._folders[folder]}/{name}")


def _put(store: Store, folder: str, drafts: str, writes: Mapping[str, Write]) -> dict[str, str]:
    prefix, left = f"{folder}/" if folder else "", {}
    try:
        if folder:
            store.make_folder(folder)
    except KeepfsError as error:
        return {prefix + name: str(error) for name in writes}
    if len(writes) >= _MANY_FILES and all(write.was is None for write in writes.values()):
        with suppress(OSError):  # one rename does it, if the folder is empty
            os.chmod(drafts, os.stat(store.path(folder)).st_mode)
            machine.sync_folder(drafts)
            os.rename(drafts, store.path(folder))
        if not os.path.lexists(drafts):
            machine.sync_folder(os.path.dirname(store.path(folder)))
            return {}
    here = Folder(store)
    # What is new comes first: it may be the conflict copy of a file that is about to be replaced.
    for name in sorted(writes, key=lambda name: writes[name].was is not None):
        try:
            now, (file, was) = here.read(path := prefix + name), writes[name]
            if (now.data if now else None) != was:
                raise StorageError("It was edited during the pull. Pull again.")
        except KeepfsError as error:
            left[prefix + name] = str(error)
            continue
        if file:
            os.replace(f"{drafts}/{name}", store.path(path))
        else:
            os.remove(store.path(path))
    machine.sync_folder(store.path(folder))
    return left


# Decide what a pull does to each file. Nothing is changed here.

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
                self.rows[key] = Known(key, path, hash, size, past, UNSETTLED, merge.base_of(path, data))
                continue
            if path and ours and not hash:
                self._delete(path, remote, ours)
            # A purged one that the server still has gets no name, and so the next push deletes it.
            self.rows[key] = Known(key, None, hash, size, past)

    def leave_out(self, unwritten: Mapping[str, str]) -> None:
        self.blocked |= unwritten
        for path in unwritten:
            del self.writes[path]
            self.rows.pop(protocol.key_of(path), None)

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
                protocol.travels(remote.path) and remote.size <= protocol.most_bytes(remote.path)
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
        if ours and protocol.digest(ours.data) == remote.hash:
            return ours.data
        return ours.data[: known.size] if ours and known and protocol.is_trail(path) else b""

    def _names_of_the_deleted(self) -> Mapping[str, str]:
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
        elif remote.hash in (hashes := hashes_of(ours.data)):
            pass
        elif self._is_earlier(hashes, remote) or (not known and self._yields(path, ours, theirs)):
            self._write(path, theirs, ours, "changed")
        elif (both := merge.merged(path, known.base if known else None, ours.data, theirs.data)) is not None:
            self._write(path, Local(both, time.time_ns() // 1000), ours, "merged")
        else:
            self._write(copy := protocol.conflict_copy(path), ours, None, "added")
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
        is_blank = merge.is_as_created(path, theirs.data) and b"project =" not in theirs.data
        return merge.is_as_created(path, ours.data) and not is_blank

    def _write(self, path: str, file: Local | None, ours: Local | None, kind: Kind) -> None:
        if not (file and ours and file.data == ours.data):
            self.writes[path], self.kinds[path] = Write(file, ours.data if ours else None), kind

    def _conflict(self, path: str, message: str) -> None:
        self.conflicts.append(Problem(path=shown(path), message=message))
