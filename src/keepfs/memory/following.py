"""Notice that a followed source has changed. Each call does this, so it costs one small file and some stats.

`derived.py` has what happens then.
"""

from __future__ import annotations

import json
import os
import time
import zlib
from _thread import allocate_lock
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from keepfs.index.catalog import Catalog
from keepfs.model import names
from keepfs.store import git
from keepfs.store.store import MEMORY, Store
from keepfs.system import files, machine

if TYPE_CHECKING:
    from keepfs.memory.runtime import Runtime

DEFINITIONS = "connectors.toml"
RULES = "rules"
"""The `via` of stored copies whose files are followed even if no definition names them."""
STATE = "state"
# Raise this when a reader's output changes. Everything is then derived anew.
VERSION = 1
_DOCUMENTS = (".md", ".markdown", ".mdx", ".mdc", ".txt", ".text", ".rst", ".adoc", "rules")
_MISSING = -1
_MANY_FILES = 32
_CALLS_BEFORE_LISTENING = 2


class NoTimeError(Exception):
    """A source has changed by more than a hook can wait for. Nothing of it was written."""


class Watch:
    """Collects what one pass over a source rests on. Make it before the source is read."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._settled_before = time.time_ns() - files.TICK_NS
        self._history = git.history_stamp(root)
        self.seen: dict[str, Any] = {"files": {}, "folders": {}}

    def path(self, path: str) -> int:
        """A file that may not exist, or a folder in which documents may come and go. Returns its stamp."""
        path = os.path.normpath(os.path.join(self._root, path))
        if path in self.seen["folders"]:
            return int(self.seen["folders"][path][0])
        stamp = _stamp(path)
        with suppress(OSError):  # a change since the pass began may have come too late for it
            stamp = stamp if os.stat(path).st_ctime_ns < self._settled_before else files.UNSETTLED
        if os.path.isdir(path):
            self.seen["folders"][path] = [stamp, None if stamp == files.UNSETTLED else _listing(path)]
        else:
            self.seen["files"][path] = stamp
        return stamp

    def history(self) -> None:
        """The commit that is checked out."""
        self.seen["history"] = self._history


def has_changed(root: str, seen: dict[str, Any], *, trusts_paths: bool = False) -> bool:
    """Whether anything that a `Watch` has seen is different now."""
    if "history" in seen and seen["history"] != git.history_stamp(root):
        return True
    return not trusts_paths and (
        any(_stamp(path) != stamp for path, stamp in seen["files"].items())
        or any(_stamp(path) != stamp and _listing(path) != was for path, (stamp, was) in seen["folders"].items())
    )


class Lookout:
    """Says whether a store's derived memories are behind their sources.

    A process that asks often about many files has the kernel report their changes, and then looks at none of them.
    """

    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._state: dict[str, Any] = {}
        self._stamp: object = None
        self._calm_calls = 0
        self._queue: Any = None
        self._pid = os.getpid()

    def is_behind(self, catalog: Catalog) -> bool:
        if self._pid != os.getpid():  # the queue is the parent's to read, and the lock may be held
            return Lookout().is_behind(catalog)
        store = catalog.store
        with self._lock:
            if (stamp := _identity(note_path(store, STATE))) != self._stamp:
                self.close()
                self._state, self._stamp = noted(store, STATE), stamp
            if not (state := self._state):
                has_sources = catalog.copies_stamp([RULES])[0] or catalog.derived_from()
                return bool(has_sources) or os.path.exists(store.path(DEFINITIONS))
            if state["definitions"] is None or has_changed(store.root, state["definitions"]):
                return True
            return state["copies"] != catalog.copies_stamp(state["copied_via"]) or self._has_any_changed(store.root)

    def _has_any_changed(self, root: str) -> bool:
        every = [source["seen"] for source in self._state["sources"].values()]
        is_quiet = self._queue is not None and not self._queue.read(timeout=0)
        if self._queue is not None and not is_quiet:
            self.close()
        elif self._calm_calls == _CALLS_BEFORE_LISTENING and sum(len(seen["files"]) for seen in every) > _MANY_FILES:
            self._listen(root, every)
        self._calm_calls += 1
        if is_changed := any(has_changed(root, seen, trusts_paths=is_quiet) for seen in every):
            self.close()
        return is_changed

    def _listen(self, root: str, every: list[dict[str, Any]]) -> None:
        """Listen to each folder on the way to a followed path, or to a link's target. Only a local disk reports all."""
        paths = {path for seen in every for path in seen["files"]}
        paths |= {os.path.realpath(path) for path in paths if os.path.islink(path)}
        nearest = {*map(os.path.dirname, paths), *(path for seen in every for path in seen["folders"])}
        folders = {*nearest, *(each for path in nearest for each in git.upward(path) if each.startswith(root))}
        try:
            from inotify_simple import INotify, flags

            disks = {os.stat(folder).st_dev: folder for folder in folders if os.path.isdir(folder)}
            if all(map(machine.is_local_linux_disk, disks.values())):
                self._queue = INotify(nonblocking=True)
                changes = flags.MODIFY | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
                for folder in filter(os.path.isdir, folders):
                    self._queue.add_watch(folder, changes | flags.MOVE_SELF)
        except (ImportError, OSError):
            self.close()
            self._calm_calls = _CALLS_BEFORE_LISTENING  # so it is not tried again

    def close(self) -> None:
        if self._queue is not None:
            self._queue.close()
        self._queue, self._calm_calls = None, 0


def catch_up(runtime: Runtime) -> None:
    from keepfs.memory.derived import Deriver
    from keepfs.sources.followed import Followed

    Followed(Deriver(runtime)).catch_up()


def note_path(store: Store, name: str) -> str:
    return f"{store.route(f'{MEMORY}/{names.DERIVED}').base}/{name}.json"


def noted(store: Store, name: str) -> dict[str, Any]:
    """What an earlier pass noted. Empty if that is missing, damaged or of another version."""
    with suppress(OSError, ValueError, KeyError, TypeError), open(note_path(store, name), "rb") as file:
        found: dict[str, Any] = json.load(file)
        if found["keepfs"] == VERSION:
            return found
    return {}


def _stamp(path: str) -> int:
    try:
        return files.stamp(os.stat(path))
    except OSError:
        return _MISSING


def _identity(path: str) -> object:
    """It differs once a file has been replaced."""
    with suppress(OSError):
        info = os.stat(path)
        return info.st_ino, files.settled_stamp(info) or object()
    return None


def _listing(folder: str) -> int:
    """A checksum of the names that may matter in a folder, so that saving code beside a document starts no pass."""
    try:
        with os.scandir(folder) as entries:
            found = sorted(e.name for e in entries if e.name.lower().endswith(_DOCUMENTS) or e.is_dir())
    except OSError:
        return _MISSING
    return zlib.crc32(ascii(found).encode())
