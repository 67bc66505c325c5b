"""Which commit changed the code under a memory, and where a file went. Git is asked once for each checkout."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING

from keepfs.index.caches import CodeCache
from keepfs.model.causes import Cause, Commit
from keepfs.model.record import Anchor
from keepfs.store import git
from keepfs.system import files
from keepfs.system.mounts import keepfs_mounts, leads_into

if TYPE_CHECKING:
    from keepfs.code.changes import Reader
    from keepfs.code.repository import Repositories

_SECONDS = 0.5  # for all of one look's questions together, since someone is waiting for their recall
_THOROUGH_SECONDS = 10  # for each question
_ALL_THOROUGH_SECONDS = 120
_RENAME_SECONDS = 3  # more, since to give up here is to call a true memory stale
_REST = 200  # seconds before the working tree is searched again, for each second that it took


class Causes:
    """One look at the project's history. Ask only about code that has changed. A file may have any of its names."""

    def __init__(self, root: str, cache: CodeCache, *, thorough: bool = False, is_hurried: bool = False) -> None:
        self._root = root
        self._cache = cache
        self._thorough = thorough
        self._is_hurried = is_hurried
        """A hook names a commit only if that is known already."""
        self._seconds_left = _ALL_THOROUGH_SECONDS if thorough else _SECONDS
        self._rename_seconds_left = _SECONDS if is_hurried else _RENAME_SECONDS

    def limit(self, seconds: float) -> None:
        """Spend at most this long on all further searches for a commit."""
        self._seconds_left = seconds

    def of_anchor(self, anchor: Anchor, pinned_at: datetime) -> Cause:
        """Why a file or a symbol no longer has the anchor's hash."""

        def reader() -> tuple[Reader, object]:
            from keepfs.code.changes import symbol_reader

            return symbol_reader(anchor.symbol, anchor.hash)

        return self._find(anchor.file, ("anchor", anchor.symbol, anchor.hash), reader, pinned_at)

    def of_text(self, file: str, text: str, pinned_at: datetime) -> Cause:
        """Why a file no longer has these whole words, such as `MAX_UPLOAD = 35`, in any spacing and quotes."""

        def reader() -> tuple[Reader, object]:
            from keepfs.code.changes import text_reader

            return text_reader(text)

        return self._find(file, ("text", text), reader, pinned_at)

    def of_reading(self, file: str, what: str, read: Reader, was: object, pinned_at: datetime) -> Cause:
        """Why `read(name, data)` no longer gives `was` for a file. `what` names the question, for the cache."""
        return self._find(file, ("reading", what, was), lambda: (read, was), pinned_at)

    def renamed(self, file: str) -> str | None:
        """What git sees a missing file renamed to: in commits, in its index or only in the working tree."""
        path = f"{self._root}/{file}"
        if leads_into(keepfs_mounts(), path) or not (top := git.top_of(os.path.dirname(path))):
            return None
        stamp = f"{git.history_stamp(top)}{git.index_stamp(top)}"
        with suppress(ValueError, TypeError):
            renamed, ask_again_at, hooks_gave_up = json.loads(self._cache.cause(path, stamp) or "")
            if renamed and os.path.lexists(f"{self._root}/{renamed}"):
                return str(renamed)
            is_due = self._thorough or (hooks_gave_up and not self._is_hurried) or time.time() > (ask_again_at or inf)
            if not (renamed or is_due):
                return None
        seconds = _THOROUGH_SECONDS if self._thorough else self._rename_seconds_left
        if seconds <= 0:
            return None
        start = time.time()
        found, is_settled = self.repositories.renamed(file, seconds)
        took = time.time() - start
        self._rename_seconds_left -= took
        answer = [found, None if is_settled else start + _REST * took, self._is_hurried and took >= seconds]
        self._cache.put_cause(path, stamp, json.dumps(answer))
        if found:
            self._cache.put_move(path, found)
        return found

    @cached_property
    def repositories(self) -> Repositories:
        from keepfs.code.repository import Repositories

        return Repositories(self._root)

    def _find(self, file: str, what: object, reader: Callable[[], tuple[Reader, object]], pinned_at: datetime) -> Cause:
        path = f"{self._root}/{file}"
        if leads_into(keepfs_mounts(), path) or not (stamp := git.history_stamp(os.path.dirname(path))):
            return Cause(origin="unknown")
        # Hashed, so that no word of a memory stays here after a purge.
        question = files.sha256(ascii((path, what, pinned_at.timestamp())).encode())
        # What is not committed depends on the working tree as well.
        stamp_with_file = stamp
        with suppress(OSError, ValueError):
            stamp_with_file += str(files.stamp(os.stat(path)))
        kept = _loaded(self._cache.cause(question, stamp) or self._cache.cause(question, stamp_with_file))
        if kept and not (self._thorough and kept.origin in ("out_of_time", "shallow")):
            return kept
        seconds = min(_THOROUGH_SECONDS, self._seconds_left)
        if seconds <= 0 or self._is_hurried:
            return Cause(origin="out_of_time")
        from keepfs.code.changes import find_cause

        start = time.monotonic()
        cause = find_cause(self.repositories, file, *reader(), pinned_at, seconds)
        self._seconds_left -= time.monotonic() - start
        if cause.origin != "out_of_time" or seconds >= _SECONDS / 2:
            is_settled = cause.origin not in ("uncommitted", "unknown")
            self._cache.put_cause(question, stamp if is_settled else stamp_with_file, json.dumps(cause.as_dict()))
        return cause


def _loaded(answer: str | None) -> Cause | None:
    with suppress(ValueError, TypeError, KeyError):
        fields = json.loads(answer or "")
        if commit := fields["commit"]:
            fields["commit"] = Commit(**commit | {"at": datetime.fromisoformat(commit["at"])})
        return Cause(**fields | {side: tuple(fields[side]) for side in ("before", "after") if fields[side]})
    return None
