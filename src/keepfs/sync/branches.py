"""Tell what a person changed from what `git checkout` did. An older branch must not delete the team's newer files."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from functools import cached_property

from keepfs.store import git
from keepfs.store.store import Store

_GIT_SECONDS = 30
_LOG = ("log", "--format=", "--raw", "--no-abbrev", "--no-renames", "--no-show-signature", "-z", "--relative")


class Branches:
    def __init__(self, store: Store) -> None:
        self._store = store

    def took_away(self, path: str) -> bool:
        """The file belongs to other commits, and this branch never had it."""
        return path in self._elsewhere and path not in self._here

    def turned_back(self, path: str, now: bytes, agreed: bytes) -> bool:
        """The file is as this branch has it, and the agreed version is that of other commits."""
        if not (elsewhere := self._elsewhere.get(path)) or not _ids(agreed) & elsewhere:
            return False
        here = self._here.get(path, set())
        return bool(_ids(now) & here) and not _ids(agreed) & here

    @cached_property
    def _elsewhere(self) -> dict[str, set[str]]:
        return self._versions("--all", "--reflog", "--not", "HEAD") if git.head(self._store.root) else {}

    @cached_property
    def _here(self) -> dict[str, set[str]]:
        return self._versions("HEAD")

    def _versions(self, *commits: str) -> dict[str, set[str]]:
        """The ids of each path's contents in these commits."""
        import subprocess

        found: dict[str, set[str]] = {}
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", *_LOG, *commits, "--", "."]
            output = subprocess.run(command, cwd=self._store.folder, capture_output=True, timeout=_GIT_SECONDS).stdout
            fields = output.decode(errors="replace").split("\0")
            for about, path in zip(fields[::2], fields[1::2], strict=False):
                found.setdefault(path, set()).update(about.split()[3:4])
        return found


def _ids(data: bytes) -> set[str]:
    blobs = [b"blob %d\0%s" % (len(each), each) for each in {data, data.replace(b"\r\n", b"\n")}]
    return {hashlib.new(name, blob, usedforsecurity=False).hexdigest() for blob in blobs for name in ("sha1", "sha256")}
