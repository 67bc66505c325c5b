"""Whether anchored code is still what it was. While a file is unchanged, that costs one `stat` and no import."""

from __future__ import annotations

import os
import time
from datetime import datetime

from keepfs.index.code_cache import CodeCache
from keepfs.model.record import Anchor
from keepfs.system import files
from keepfs.system.mounts import keepfs_mounts, leads_into

CHANGED, GONE = "changed", "is gone"

# Searching a large project for a moved file is slow, and someone is waiting for their recall.
_SEARCH_SECONDS = 0.25
_QUICK_SEARCH_SECONDS = 0.01
_REST_PER_SECOND_SEARCHED = 200


class Drift:
    """One look at the project. With `thorough`, every missing file is searched for, however long it takes."""

    def __init__(self, root: str, cache: CodeCache, *, thorough: bool = False) -> None:
        self._root = root
        self._cache = cache
        self._thorough = thorough
        self._seconds_left = _SEARCH_SECONDS
        self._stats: dict[str, os.stat_result | None] = {}
        self._mounts: dict[str, str] | None = None

    def check(self, anchor: Anchor, pinned_at: datetime) -> tuple[Anchor, str | None]:
        """The anchor in the file that holds it now, and how it has drifted. One with no hash can only be gone."""
        if not self._stat(anchor.file) and (moved := self._follow(anchor, pinned_at.timestamp())):
            anchor = anchor.replace(file=moved)
        now = self.current_hash(anchor.file, anchor.symbol)
        return anchor, GONE if now is None else None if anchor.hash in (None, now) else CHANGED

    def earlier_names(self, file: str) -> list[str]:
        """What it is known to have been called."""
        paths, prefix = self._cache.earlier_paths(file), f"{self._root}/"
        return [old for path in paths if path.startswith(prefix) and not self._stat(old := path.removeprefix(prefix))]

    def current_hash(self, file: str, symbol: str | None) -> str | None:
        if not (info := self._stat(file)):
            return None
        path = f"{self._root}/{file}"
        is_known, code_hash = self._cache.hash(path, symbol or "", files.stamp(info))
        if not is_known:
            from keepfs.code.hashes import hash_code
            from keepfs.code.project import read_inside

            stamp, data = files.settled_stamp(info), read_inside(self._root, file)
            code_hash = None if data is None else hash_code(file, data, symbol)
            self._cache.put_hash(path, symbol or "", stamp, code_hash)
        return code_hash

    def _stat(self, file: str) -> os.stat_result | None:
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
        """The file that has the code as it was, or else the one that it was last seen in."""
        earlier = {to: self.current_hash(to, anchor.symbol) for to in self._cache.moves(f"{self._root}/{anchor.file}")}
        for file, code_hash in earlier.items():
            if code_hash and code_hash == anchor.hash:
                return file
        return self._search(anchor, pinned_at) or next((file for file, code_hash in earlier.items() if code_hash), None)

    def _search(self, anchor: Anchor, pinned_at: float) -> str | None:
        if not anchor.hash:
            return None
        path, start = f"{self._root}/{anchor.file}", time.time()
        since, retry_at = self._cache.miss(path, anchor.hash) or (start, start)
        if not self._thorough and (start < retry_at or self._seconds_left <= 0):
            return None
        from keepfs.code.project import find_moved

        found = find_moved(
            self._root, anchor.file, anchor.symbol, anchor.hash, since=pinned_at if pinned_at <= start else 0
        )
        self._seconds_left -= (took := time.time() - start)
        if found:
            self._cache.put_move(path, found)
        elif took > _QUICK_SEARCH_SECONDS:  # the longer it has been gone, the less often we look
            self._cache.put_miss(path, anchor.hash, since, start + max(_REST_PER_SECOND_SEARCHED * took, start - since))
        return found
