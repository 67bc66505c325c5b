"""Move private files that are in a working tree to git's folder.

They are there if an older keepfs wrote them, if `git init` came after `keepfs init`, or if their writer could not
write to git's folder. No step deletes a file before its copy is durable, and each can be repeated, so the next run
finishes one that was killed.
"""

from __future__ import annotations

import errno
import json
import os
import re
import sqlite3
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress

from keepfs.errors import KeepfsError
from keepfs.model import names
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import FORMAT
from keepfs.store import audit, git
from keepfs.store.routes import (
    ADOPTING,
    AUDIT,
    EVENTS,
    JOURNAL,
    LEFT,
    LOCAL,
    LOCK,
    MEMORY,
    NO_STORE,
    PRIVATE_TOPS,
    PURGES,
    SCRATCH,
    SYNC,
    SYNC_DRAFTS,
    SYNC_LOCK,
    tops_in,
)
from keepfs.store.sessions import SESSIONS, STATE
from keepfs.store.snapshots import SNAPSHOTS
from keepfs.store.store import IGNORE, Store
from keepfs.system import files, machine
from keepfs.system.lock import locked
from keepfs.system.mounts import keepfs_mounts

_ANY_SIZE = 1 << 40
_SYNC_STATE = f"{SYNC}/state.db"


def move_in(store: Store, source: str, warn: Callable[[str], None]) -> None:
    """Move the private files in the folder `source` to where the store keeps them."""
    left = _Left(store)
    every = [*_files(source)]
    found = [name for name in every if not name.endswith(f"/{IGNORE}")] or every
    if all(left.is_unchanged(source, name) for name in found) and (found or not os.access(source, os.W_OK)):
        return
    # In the order that writers take them. An older keepfs knows only the locks in `source`.
    with ExitStack() as old_locks:
        _lock_if_there(old_locks, f"{source}/{SYNC_LOCK}")
        with store.lock(), files.explained("move the private files in", source):
            _lock_if_there(old_locks, f"{source}/{LOCK}")
            move = _Move(store, source, warn)
            move.run()
            old_locks.close()  # Windows cannot delete an open file
            move.tidy()


def move_down(store: Store, source: str, subfolder: str, warn: Callable[[str], None]) -> None:
    """As `move_in`, for files that were written at the top of the repository. Their anchors start there."""
    with files.explained("move the private files in", source):
        store.make_folder(ADOPTING)
        if os.path.isdir(f"{source}/{NO_STORE}"):  # it goes once every file has
            move_in(store, source, warn)
        start = re.compile(rb'("file": ")' + re.escape(json.dumps(f"{subfolder}/", ensure_ascii=False)[1:-1].encode()))
        for name in [name for top in (MEMORY, EVENTS) for name in store.walk(top)]:
            if store.route(name).base == store.private_folder and (was := store.read(name, _ANY_SIZE)):
                head, fence, text = was.partition(b"\n---\n")
                if (data := start.sub(rb"\1", head) + fence + text) != was:
                    store.replace(name, data, was=was, limit=_ANY_SIZE)
        with suppress(FileNotFoundError):
            os.rmdir(store.path(ADOPTING))


def _lock_if_there(locks: ExitStack, path: str) -> None:
    if os.path.isfile(path) and not os.path.islink(path) and os.access(path, os.W_OK):
        with suppress(KeepfsError):  # it is damaged, or went with another process's move
            locks.enter_context(locked(path))


def _files(source: str) -> Iterator[str]:
    for top in tops_in(source):
        for folder, folders, found in os.walk(f"{source}/{top}"):
            inner = folder[len(source) + 1 :].replace(os.sep, "/")
            links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
            yield from (f"{inner}/{name}" for name in sorted(found + links))


class _Left:
    """The files that were copied and not moved, because git tracks them or their folder is read-only.

    Without this record, each would come back after its copy was changed or purged. It has no file's name, since a
    name has a memory's first words.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._files: dict[str, list[object]] = {}
        self._is_changed = False
        with suppress(ValueError, TypeError, LookupError, AttributeError):
            record = json.loads(store.read(LEFT, _ANY_SIZE) or b"")
            check_version(store.shown(LEFT), record[VERSION_KEY])
            self._files = {key: [stamp, sha] for key, (stamp, sha) in record["files"].items()}

    def is_unchanged(self, source: str, name: str) -> bool:
        with suppress(OSError):
            return self._entry(name)[0] == files.stamp(os.lstat(f"{source}/{name}"))
        return False

    def was_copied(self, name: str, data: bytes) -> bool:
        return self._entry(name)[1] == files.sha256(data)

    def note(self, name: str, info: os.stat_result, data: bytes) -> None:
        self._files[names.derived_id(ascii(name))] = [files.stamp(info), files.sha256(data)]
        self._is_changed = True

    def save(self) -> None:
        if self._is_changed:
            record = json.dumps({VERSION_KEY: FORMAT, "files": self._files})
            files.replace_file(self._store.path_to_write(LEFT), record.encode())

    def _entry(self, name: str) -> list[object]:
        return self._files.get(names.derived_id(ascii(name)), [None, None])


class _Move:
    def __init__(self, store: Store, source: str, warn: Callable[[str], None]) -> None:
        self._store = store
        self._source = source
        self._warn = warn
        self._left = _Left(store)
        self._tracked: set[str] = set()
        self._changed_folders: set[str] = set()
        # Only a writer that was locked out of git's folder makes this file. Its files are later versions of ours.
        self._has_later_versions = os.path.lexists(f"{source}/{LOCAL}/{IGNORE}")

    def run(self) -> None:
        if not (tops := tops_in(self._source)):
            return
        if self._source == self._store.folder:
            self._tracked = set(git.listed(self._source, "ls-files", "-z", *tops))
            self._take_transients()
        self._roll_back_sync_state()
        self._rename_clashing_sessions()
        # Events go first, so that a reader in between never sees a memory without the event that hides it.
        copied = [name for name in sorted(_files(self._source)) if not self._is_disposable(name) and self._move(name)]
        for top in tops:  # a session's folders matter even when they are empty
            for folder, _, _ in os.walk(f"{self._source}/{top}"):
                if (name := folder[len(self._source) + 1 :].replace(os.sep, "/")).startswith(f"{SESSIONS}/"):
                    self._store.make_folder(name)
        for folder in self._changed_folders:
            machine.sync_folder(folder)
        self._left.save()
        if any(name in self._tracked and "/." not in name for name in copied):
            self._warn(
                f"Git tracks private files, so all who can read the repository have them. keepfs now uses copies in "
                f"{self._store.private_folder}. To take them out of git, run this in {self._source}: "
                f"git rm -r --ignore-unmatch {' '.join(tops)}"
            )

    def tidy(self) -> None:
        """Delete the locks, drafts and empty folders."""
        found = list(_files(self._source))
        is_all_moved = all(map(self._is_disposable, found))
        for name in filter(self._is_disposable, found):
            if is_all_moved or not name.endswith(IGNORE):
                with suppress(OSError):
                    os.remove(f"{self._source}/{name}")
        for top in tops_in(self._source):
            for folder, _, _ in os.walk(f"{self._source}/{top}", topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)

    def _is_disposable(self, name: str) -> bool:
        folder, _, file = name.rpartition("/")
        is_own = name in (LOCK, SYNC_LOCK) or name.startswith((f"{SCRATCH}/", f"{SYNC_DRAFTS}/"))
        is_own = is_own or (file == IGNORE and folder in PRIVATE_TOPS)
        return is_own and name not in self._tracked and os.access(f"{self._source}/{folder}", os.W_OK)

    def _move(self, name: str) -> bool:
        """Move one file. Returns whether it was copied instead."""
        old = f"{self._source}/{name}"
        try:
            info = os.lstat(old)
        except FileNotFoundError:
            return False
        # keepfs follows no link, and to open and close a lock would release it.
        # A purge's note is obeyed, so it must be this machine's own, and not one that came with a repository.
        is_foreign = name.lower().startswith(PURGES) and name in self._tracked
        if not stat.S_ISREG(info.st_mode) or name in (LOCK, SYNC_LOCK) or is_foreign:
            self._left.note(name, info, b"")
            return False
        if name.startswith(JOURNAL) and _is_open_in_a_mount(old):
            return False
        stays = name in self._tracked or not os.access(os.path.dirname(old), os.W_OK)
        new = self._store.path_to_write(name)
        self._changed_folders.add(os.path.dirname(new))
        if not stays and not os.path.lexists(new) and _renamed(old, new):
            return False
        data = files.read_bytes(old, _ANY_SIZE, info)
        is_new = not self._left.was_copied(name, data)
        if is_new:
            self._copy(name, new, data, info, may_replace=not stays)
        if stays:
            self._left.note(name, info, data)
        else:
            os.remove(old)
        return stays and is_new

    def _copy(self, name: str, new: str, data: bytes, info: os.stat_result, *, may_replace: bool) -> None:
        """Put a file's contents in the new place, without losing those of a file that is there already."""
        if os.path.lexists(new):
            there = files.read_bytes(new, _ANY_SIZE)
            is_session_file = name.startswith(f"{SESSIONS}/") and name.split("/")[3:] != [STATE]
            is_later = may_replace and info.st_mtime_ns >= os.lstat(new).st_mtime_ns
            if there == data:
                return
            if name.endswith(".jsonl") and not is_session_file:
                data = audit.joined(there, data)
            elif name.startswith((MEMORY, EVENTS, SNAPSHOTS)) or is_session_file:
                if not (is_later and is_session_file and self._has_later_versions):
                    stem, suffix = os.path.splitext(new)
                    new = f"{stem}-{files.sha256(data)[:8]}{suffix}"
            elif not is_later:  # of two marks, cursors or links, the later one is right
                return
        files.replace_file(new, data, mode=stat.S_IMODE(info.st_mode) | stat.S_IWUSR, modified=info.st_mtime_ns)

    def _rename_clashing_sessions(self) -> None:
        """Two worktrees may each have a session with one id. The second gets a longer id."""
        folder = f"{self._source}/{SESSIONS}"
        for name in os.listdir(folder) if os.path.isdir(folder) and not os.path.islink(folder) else ():
            state = f"{SESSIONS}/{name}/{STATE}"
            ours, theirs = _start_of(self._store.path(state)), _start_of(f"{self._source}/{state}")
            if ours and theirs and ours != theirs and state not in self._tracked and os.access(folder, os.W_OK):
                os.rename(f"{folder}/{name}", f"{folder}/{name[:50]}-{names.derived_id(theirs)[:6]}")

    def _roll_back_sync_state(self) -> None:
        """After a sync that was killed, the database is whole only with its journal. Reading it applies that."""
        path = f"{self._source}/{_SYNC_STATE}"
        if os.path.lexists(f"{path}-journal") and not os.path.islink(path):
            with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as db:
                db.execute("PRAGMA user_version")

    def _take_transients(self) -> None:
        """An older keepfs put transient texts in the team's audit trail. Take out those that nobody has yet."""
        if any(map(os.path.lexists, (f"{self._source}/{_SYNC_STATE}", self._store.path(_SYNC_STATE)))):
            return
        for name in git.listed(self._source, "ls-files", "-z", "--modified", "--others", AUDIT):
            with suppress(KeepfsError):
                if audit.TRANSIENT in (self._store.read(name, _ANY_SIZE) or b""):
                    audit.take_transients(self._store, name, git.run(self._source, "cat-file", "blob", f":./{name}"))


def _renamed(old: str, new: str) -> bool:
    """False if the two are on different file systems."""
    try:
        os.rename(old, new)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _start_of(path: str) -> str | None:
    """Who started the session with this state file, and when."""
    with suppress(OSError, KeepfsError, ValueError, TypeError, LookupError):
        state = json.loads(files.read_bytes(path, _ANY_SIZE))
        return ascii((state["agent"], state["started"]))
    return None


def _is_open_in_a_mount(path: str) -> bool:
    with suppress(OSError, KeepfsError, ValueError, TypeError, LookupError):
        header = json.loads(files.read_bytes(path, _ANY_SIZE).partition(b"\n")[0])
        return str(header["pid"]) in keepfs_mounts().values()
    return False
