"""Follow the notes and transcripts on an agent's disk, and import them into the store on the same disk."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from keepfs import Memory
from keepfs.errors import ConflictError, KeepfsError, NotFoundError, StorageError
from keepfs.model.offers import Report
from keepfs.sources import formats
from keepfs.sources.connectors.definitions import Definition
from keepfs.sources.connectors.folder import Folder
from keepfs.sources.connectors.run import Pass
from keepfs.sources.documents import NOT_DOCUMENTS
from keepfs.sources.importer import import_path
from keepfs.sources.local import Local
from keepfs.sources.units import as_map
from keepfs.system.files import UNSETTLED, settled_stamp

_NOTES = (".md", ".markdown")
_TRANSCRIPTS = (".jsonl",)
_TRANSCRIPT_FORMATS = ("chat", *(name for name in formats.FORMATS if name.endswith("-transcript")))
_DEFINITION = Definition(name="disk", type="folder", namespace="shared/disk", options={"path": "."})
_STAMPS = "_disk-transcripts.json"
_TICK_SECONDS = 0.25
_POLL_SECONDS = 5
_RETRY_SECONDS = 3
_SEARCH_WAIT_SECONDS = 2
_LAST_PASS_SECONDS = 10
# The rest after a pass is this many times as long as the pass, so a busy disk is indexed at a fifth of a core.
_REST_FACTOR = 4
_log = logging.getLogger("keepfs.sources")


class _Notes(Folder):
    """The folder connector, over a list of files that were already found."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__(".")
        self._found = paths

    def _paths(self, folder: str, errors: list[OSError]) -> Iterator[str]:
        return iter(self._found)


class DiskFollower:
    """While it is entered, a thread imports the disk's notes and transcripts whenever they change.

    It leaves out hidden folders, dependencies and git checkouts, whose documents are not the agent's.
    """

    def __init__(self, root: str, agent: str, tree_point: str) -> None:
        self._root = root
        self._agent = agent
        self._tree_point = tree_point
        self.on_problem: Callable[[str, str], object] = lambda path, reason: None
        """Is told what was left out of search, and why."""
        self._problems: list[tuple[str, str]] = []  # those of the latest pass
        self._has_failed = False  # the latest pass could not store everything, as on a full disk
        self._changes = _Changes()
        self._state = threading.Condition()
        self._is_stale = True  # files may have changed since the last pass began
        self._is_wanted = False  # someone waits for a pass, so it starts without the usual rest
        self._is_passing = False
        self._is_ending = False

    def __enter__(self) -> None:
        # Made here, after a mount's fork: Python 3.13 will not start a thread that was made before it.
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        """Wait briefly for a last pass. If that is cut short, the next mount continues it."""
        with self._state:
            self._is_ending = self._is_wanted = True
            self._state.notify_all()
        self._thread.join(_LAST_PASS_SECONDS)

    def catch_up(self) -> None:
        """Wait briefly for pending changes to be imported, so that a search finds what was just written."""
        with self._state:
            self._is_stale |= self._changes.any()
            self._is_wanted = self._is_stale
            self._state.notify_all()
            self._state.wait_for(lambda: not (self._is_wanted or self._is_passing), _SEARCH_WAIT_SECONDS)

    def _follow(self) -> None:
        rest_until = 0.0
        is_last = False
        with Memory.open(self._root, agent=self._agent, search=False, on_warning=_log.warning) as memory:
            while not is_last:
                with self._state:
                    self._state.wait_for(lambda: self._is_wanted, _TICK_SECONDS)
                    self._is_stale |= self._changes.any()
                    is_due = self._is_stale and (self._is_wanted or time.monotonic() > rest_until)
                    self._is_passing = is_due
                    if is_due:
                        self._is_stale = False
                    self._is_wanted = False
                    is_last = self._is_ending
                self._hand_over()
                if is_due:
                    started = time.monotonic()
                    self._pass(memory)
                    rest = _REST_FACTOR * (time.monotonic() - started)
                    rest_until = time.monotonic() + max(rest, _RETRY_SECONDS if self._has_failed else 0)
                with self._state:
                    self._is_stale |= self._has_failed  # no event says that there is room again
                    self._is_passing = False
                    self._state.notify_all()

    def _hand_over(self) -> None:
        """Give root's store to the user who owns the disk's top folder, so that their own `keepfs` can write to it.

        From then on, the disk gives that user whatever root makes in the store.
        """
        store = os.path.join(self._root, ".keepfs")
        with suppress(OSError):
            top = os.stat(self._root)
            if os.geteuid() or not top.st_uid or os.lstat(store).st_uid:
                return
            for _, _, files, folder in os.fwalk(store):
                os.fchown(folder, top.st_uid, top.st_gid)
                for name in files:
                    with suppress(FileNotFoundError):
                        if os.lstat(name, dir_fd=folder).st_nlink == 1:  # another name may be outside the store
                            os.chown(name, top.st_uid, top.st_gid, dir_fd=folder, follow_symlinks=False)

    def _pass(self, memory: Memory) -> None:
        """Import what has changed, and tell of each problem that the last pass did not have."""
        told = set(self._problems)
        self._problems = []
        self._has_failed = False
        try:
            paths = sorted(self._walk())
            notes = _Notes([path for path in paths if path.lower().endswith(_NOTES)])
            self._note(Pass(memory, _DEFINITION, _log.warning, full=False, dry_run=False, connector=notes).run())
            self._import_transcripts(memory, [path for path in paths if path.lower().endswith(_TRANSCRIPTS)])
        except (KeepfsError, OSError) as error:
            self._note_failure(error)
        for path, reason in dict.fromkeys(self._problems):
            if (path, reason) not in told:
                _log.warning("%s: %s", path, reason)
                self.on_problem(path, reason)

    def _note(self, report: Report) -> None:
        self._problems += [(os.path.join(self._root, problem.path), problem.message) for problem in report.problems]
        if report.error:
            self._note_failure(report.error)

    def _note_failure(self, cause: object) -> None:
        self._has_failed = True
        self._problems.append((self._root, f"Search lacks the latest changes, and keepfs keeps trying. {cause}"))

    def _import_transcripts(self, memory: Memory, paths: list[str]) -> None:
        local = Local(self._root)
        stamps = {}
        noted = next(iter(local.read(_STAMPS)), {})
        # Turns are private to the agent that imported them, so the agent of a forked disk imports them again.
        known = as_map(noted.get("files")) if noted.get("agent") == self._agent else {}
        for path in paths:
            try:
                stamp = settled_stamp(os.lstat(path))
                key = os.path.relpath(path, self._root)
                is_new = stamp == UNSETTLED or known.get(key) != stamp
                if is_new and (name := formats.format_of(path)) in _TRANSCRIPT_FORMATS:
                    self._note(import_path(memory, path, format=name))
                stamps[key] = stamp
            except (NotFoundError, FileNotFoundError):
                pass
            except KeepfsError as error:
                self._has_failed |= isinstance(error, StorageError | ConflictError)
                self._problems.append((path, str(error)))
        if stamps != known:
            local.write(_STAMPS, {"agent": self._agent, "files": stamps})

    def _walk(self) -> Iterator[str]:
        """Every file that may be a note or a transcript. Each folder that it enters is watched from then on."""
        folders = [self._root]
        while folders:
            folder = folders.pop()
            self._changes.watch(folder)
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
    """Tells whether a note or a transcript may have changed. Without inotify, it says yes every few seconds."""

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
        except OSError:  # past the user's limit on watches, so poll instead
            self._queue = None

    def any(self) -> bool:
        if queue := self._queue:
            events = queue.read(timeout=0)
            return any(e.mask & self._always or e.name.lower().endswith(_NOTES + _TRANSCRIPTS) for e in events)
        if is_due := time.monotonic() > self._polled + _POLL_SECONDS:
            self._polled = time.monotonic()
        return is_due
