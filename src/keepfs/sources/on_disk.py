"""Keep the notes and transcripts that lie on an agent's disk in the store that lies beside them."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from keepfs import Memory
from keepfs.errors import KeepfsError
from keepfs.model.offers import Report
from keepfs.sources import formats
from keepfs.sources.connectors.definitions import Definition
from keepfs.sources.connectors.folder import Folder
from keepfs.sources.connectors.run import Pass
from keepfs.sources.documents import NOT_DOCUMENTS
from keepfs.sources.importer import import_path
from keepfs.sources.intake import Local
from keepfs.sources.units import as_map
from keepfs.system.files import UNSETTLED, settled_stamp

_NOTES, _TRANSCRIPTS = (".md", ".markdown"), (".jsonl",)
_TRANSCRIPT_FORMATS = ("claude-transcript", "codex-transcript", "chat")
_DEFINITION = Definition(name="disk", type="folder", namespace="shared/disk", options={"path": "."})
_STAMPS = "_disk-transcripts.json"
_TICK_SECONDS, _POLL_SECONDS, _SEARCH_WAIT_SECONDS, _LAST_PASS_SECONDS = 0.25, 5, 2, 10
_REST = 4  # times as long as the last pass took, so that a busy disk is indexed at a fifth of a core
_log = logging.getLogger("keepfs.sources")


class _Notes(Folder):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(".")
        self._found = paths

    def _paths(self, folder: str, errors: list[OSError]) -> Iterator[str]:
        return iter(self._found)


class DiskFollower:
    """It leaves out hidden folders, dependencies and git checkouts, whose documents are not the agent's."""

    def __init__(self, root: str, agent: str, tree_point: str) -> None:
        self._root, self._agent, self._tree_point = root, agent, tree_point
        self._changes = _Changes()
        self._state = threading.Condition()
        self._is_stale, self._is_wanted, self._is_passing, self._is_ending = True, False, False, False

    def __enter__(self) -> None:
        # Made here, after a mount's fork: Python 3.13 will not start a thread that was made before it.
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        """After a last pass. One that is cut short goes on at the next mount."""
        with self._state:
            self._is_ending = self._is_wanted = True
            self._state.notify_all()
        self._thread.join(_LAST_PASS_SECONDS)

    def catch_up(self) -> None:
        """Before a search, so that it finds what was just written. It waits only briefly."""
        with self._state:
            self._is_stale |= self._changes.any()
            self._is_wanted = self._is_stale
            self._state.notify_all()
            self._state.wait_for(lambda: not (self._is_wanted or self._is_passing), _SEARCH_WAIT_SECONDS)

    def _follow(self) -> None:
        rest_until, is_last = 0.0, False
        with Memory.open(self._root, agent=self._agent, search=False, on_warning=_log.warning) as memory:
            while not is_last:
                with self._state:
                    self._state.wait_for(lambda: self._is_wanted, _TICK_SECONDS)
                    self._is_stale |= self._changes.any()
                    is_due = self._is_stale and (self._is_wanted or time.monotonic() > rest_until)
                    self._is_passing, self._is_stale = is_due, self._is_stale and not is_due
                    self._is_wanted, is_last = False, self._is_ending
                if is_due:
                    started = time.monotonic()
                    self._pass(memory)
                    rest_until = time.monotonic() + _REST * (time.monotonic() - started)
                with self._state:
                    self._is_passing = False
                    self._state.notify_all()

    def _pass(self, memory: Memory) -> None:
        try:
            paths = sorted(self._walk())
            notes = _Notes([path for path in paths if path.lower().endswith(_NOTES)])
            _tell(Pass(memory, _DEFINITION, _log.warning, full=False, dry_run=False, connector=notes).run())
            self._import_transcripts(memory, [path for path in paths if path.lower().endswith(_TRANSCRIPTS)])
        except (KeepfsError, OSError) as error:
            _log.warning("The disk's notes could not be indexed: %s", error)

    def _import_transcripts(self, memory: Memory, paths: list[str]) -> None:
        local, stamps = Local(self._root), {}
        known = as_map(next(iter(local.read(_STAMPS)), {}).get("files"))
        for path in paths:
            with suppress(KeepfsError, FileNotFoundError):
                stamp, key = settled_stamp(os.lstat(path)), os.path.relpath(path, self._root)
                is_new = stamp == UNSETTLED or known.get(key) != stamp
                if is_new and (name := formats.format_of(path)) in _TRANSCRIPT_FORMATS:
                    _tell(import_path(memory, path, format=name))
                stamps[key] = stamp
        if stamps != known:
            local.write(_STAMPS, {"files": stamps})

    def _walk(self) -> Iterator[str]:
        folders = [self._root]
        while folders:
            self._changes.watch(folder := folders.pop())
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                entries = list(os.scandir(folder))
                if folder != self._root and any(entry.name in (".git", "pyvenv.cfg") for entry in entries):
                    continue
                for entry in entries:
                    if entry.name.startswith(".") or entry.name in NOT_DOCUMENTS or entry.path == self._tree_point:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif entry.is_file(follow_symlinks=False):
                        yield entry.path


class _Changes:
    """Whether a note or a transcript may have changed. With no notifications, it says so every few seconds."""

    def __init__(self) -> None:
        self._queue: Any = None
        self._polled = time.monotonic()
        with suppress(ImportError, OSError):
            from inotify_simple import INotify, flags

            self._queue = INotify(nonblocking=True)
            self._watched = flags.MODIFY | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
            self._always = flags.ISDIR | flags.Q_OVERFLOW

    def watch(self, folder: str) -> None:
        try:
            if queue := self._queue:
                queue.add_watch(folder, self._watched)
        except (FileNotFoundError, PermissionError):
            pass
        except OSError:  # the user's limit on watches
            self._queue = None

    def any(self) -> bool:
        if queue := self._queue:
            events = queue.read(timeout=0)
            return any(e.mask & self._always or e.name.lower().endswith(_NOTES + _TRANSCRIPTS) for e in events)
        if is_due := time.monotonic() > self._polled + _POLL_SECONDS:
            self._polled = time.monotonic()
        return is_due


def _tell(report: Report) -> None:
    for said in filter(None, (report.error, *(f"{problem.path}: {problem.message}" for problem in report.problems))):
        _log.warning("%s", said)
