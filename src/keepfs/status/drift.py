"""Whether anchored code is still what it was. While a file is unchanged, that costs one `stat` and no import."""

from __future__ import annotations

import os
import time
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from keepfs.index.caches import CodeCache
from keepfs.model.record import Anchor
from keepfs.system import files
from keepfs.system.mounts import keepfs_mounts, leads_into

if TYPE_CHECKING:
    from keepfs.status.causes import Causes

CHANGED, GONE = "changed", "is gone"

# Searching a large project for a moved file is slow, and someone is waiting for their recall.
_SEARCH_SECONDS = 0.25
_QUICK_SEARCH_SECONDS = 0.01
_LISTING_SECONDS = 2
_REST_PER_SECOND_SEARCHED = 200  # seconds before a failed search is repeated, for each second that it took


class Drift:
    """One look at the project. With `thorough`, every missing file is searched for, however long it takes."""

    def __init__(self, root: str, cache: CodeCache, *, thorough: bool = False, is_hurried: bool = False) -> None:
        self._root = root
        self._cache = cache
        self._thorough = thorough
        self._is_hurried = is_hurried
        self._seconds_left = _SEARCH_SECONDS
        self._stats: dict[str, os.stat_result | None] = {}
        self._mounts: dict[str, str] | None = None

    def check(self, anchor: Anchor, pinned_at: datetime) -> tuple[Anchor, str | None]:
        """The anchor in the file that holds its code now, and CHANGED, GONE or None.

        An anchor that has no hash can be gone, but never changed.
        """
        if not self.stat(anchor.file) and (moved := self._follow(anchor, pinned_at.timestamp())):
            anchor = anchor.replace(file=moved)
        current = self.current_hash(anchor.file, anchor.symbol, anchor.hash)
        if current is None:
            return anchor, GONE
        return anchor, None if anchor.hash in (None, current) else CHANGED

    @cached_property
    def causes(self) -> Causes:
        from keepfs.status.causes import Causes

        return Causes(self._root, self._cache, thorough=self._thorough, is_hurried=self._is_hurried)

    def present_name(self, file: str) -> str | None:
        """The file itself if it is there, or what git sees it renamed to, or None."""
        if self.stat(file):
            return file
        renamed = self.causes.renamed(file)
        return renamed if renamed and self.stat(renamed) else None

    def earlier_names(self, file: str) -> list[str]:
        """The names that a file is known to have had, and that no file has now."""
        prefix = f"{self._root}/"
        inside = (path.removeprefix(prefix) for path in self._cache.earlier_paths(file) if path.startswith(prefix))
        return [name for name in inside if not self.stat(name)]

    def current_hash(self, file: str, symbol: str | None, like: str | None = None) -> str | None:
        """The hash of a file or of a symbol in it, in the scheme of the hash `like`. None if that is not there."""
        if not (info := self.stat(file)):
            return None
        path = f"{self._root}/{file}"
        key = f"{(like or '').partition(':')[0]}:{symbol or ''}"
        is_known, code_hash = self._cache.hash(path, key, files.stamp(info))
        if not is_known:
            from keepfs.code.hashes import hash_code
            from keepfs.code.project import read_inside

            stamp = files.settled_stamp(info)
            data = read_inside(self._root, file)
            code_hash = None if data is None else hash_code(file, data, symbol, like=like)
            self._cache.put_hash(path, key, stamp, code_hash)
        return code_hash

    def stat(self, file: str) -> os.stat_result | None:
        """None if the file is missing, or lies in a keepfs mount."""
        if file not in self._stats:
            if self._mounts is None:
                self._mounts = keepfs_mounts()
            path = f"{self._root}/{file}"
            try:
                self._stats[file] = None if leads_into(self._mounts, path) else os.stat(path)
            except (OSError, ValueError):
                self._stats[file] = None
        return self._stats[file]

    def _follow(self, anchor: Anchor, pinned_at: float) -> str | None:
        """For an anchor whose file is gone: a file that has its code unchanged, or else what became of the file."""
        renamed = self.present_name(anchor.file)
        known = [*filter(None, [renamed]), *self._cache.moves(f"{self._root}/{anchor.file}")]
        earlier = {to: self.current_hash(to, anchor.symbol, anchor.hash) for to in known}
        for file, code_hash in earlier.items():
            if code_hash and code_hash == anchor.hash:
                return file
        changed = next((file for file, code_hash in earlier.items() if code_hash), None)
        if renamed and changed == renamed:
            return renamed
        return self._search(anchor, pinned_at) or changed or renamed

    def _search(self, anchor: Anchor, pinned_at: float) -> str | None:
        """Search the project for an anchor's code, unless time has run out or a search failed too recently."""
        if not anchor.hash:
            return None
        path = f"{self._root}/{anchor.file}"
        start = time.time()
        since, retry_at = self._cache.miss(path, anchor.hash) or (start, start)
        if not self._thorough and (start < retry_at or self._seconds_left <= 0):
            return None
        from keepfs.code.project import find_moved

        in_git = self.causes.repositories.folders(anchor.file, _LISTING_SECONDS)
        arrived = pinned_at if pinned_at <= start else 0
        found = find_moved(self._root, anchor.file, anchor.symbol, anchor.hash, since=arrived, in_git=in_git)
        took = time.time() - start
        self._seconds_left -= took
        if found:
            self._cache.put_move(path, found)
        elif took > _QUICK_SEARCH_SECONDS or in_git:  # the longer it has been gone, the less often we look
            self._cache.put_miss(path, anchor.hash, since, start + max(_REST_PER_SECOND_SEARCHED * took, start - since))
        return found
