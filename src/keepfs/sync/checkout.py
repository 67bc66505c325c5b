"""What git knows about the store's files. Git is asked only once a file is missing or changed, and may be absent."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from keepfs.errors import KeepfsError
from keepfs.store import git
from keepfs.store.store import AUDIT, EVENTS, MEMORY, Store
from keepfs.system import files

_GIT_SECONDS = 30
_MOST_COMMITS = 64
_CHANGES = ("log", "--format=", "--raw", "--root", "-m", "--no-abbrev", "--no-renames", "-z", "--relative")
_INDEX_ENTRY = re.compile(rb"\d+ ([0-9a-f]+) 0\t([^\0]+)\0  ctime: \S+\n  mtime: (\d+):(\d+)\n")

_IGNORE_FILES = tuple(f"{top}/.gitignore" for top in (MEMORY, EVENTS, AUDIT))
_IGNORE_START = b"# Written by `keepfs sync`: the team's files that only another branch has committed.\n/.gitignore\n"
_IGNORE_BYTES = 64 * 1024 * 1024
_FIRST_WORDS = re.compile(r"(?<=/)[a-z0-9-]+(?=-[a-z0-9]{12}\.md$)")


class Staged(NamedTuple):
    """A file in git's index."""

    blob: str
    modified: int
    """The date, in microseconds, that the working file had when git last wrote it or found it to be this version."""


class Committed(NamedTuple):
    data: bytes
    second: int
    """When the commit was authored."""


class Checkout:
    """Make a new one for each pass, since it keeps git's answers."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def is_in_git(self) -> bool:
        return bool(self._store.top)

    @cached_property
    def index(self) -> dict[str, Staged]:
        entries = _INDEX_ENTRY.findall(self._git("ls-files", "--stage", "--debug", "-z"))
        return {
            path.decode(errors="replace"): Staged(blob.decode(), int(second) * 1_000_000 + int(nanos) // 1000)
            for blob, path, second, nanos in entries
        }

    def contents(self, blob: str) -> bytes:
        return self._git("cat-file", "blob", blob)

    def history(self, path: str) -> list[Committed]:
        """The file's versions on this branch, newest first."""
        log = self._git("--literal-pathspecs", "log", f"-{_MOST_COMMITS}", "--format=%H %at", "--", path)
        commits = [line.split() for line in log.decode().splitlines()]
        output = self._git("cat-file", "--batch", stdin="".join(f"{commit}:./{path}\n" for commit, _ in commits))
        versions = []
        for _, second in commits:
            header, _, output = output.partition(b"\n")
            if found := re.fullmatch(rb"[0-9a-f]+ blob (\d+)", header):
                size = int(found[1])
                versions.append(Committed(output[:size], int(second)))
                output = output[size + 1 :]
        return versions

    def is_unmodified(self, path: str, data: bytes | None) -> bool:
        """Whether a file, or with None its absence, is just as git's index has it."""
        staged = self.index.get(path)
        return staged.blob in _blob_ids(data) if staged and data is not None else not staged and data is None

    def is_stashed(self, path: str, data: bytes | None) -> bool:
        """Whether a stash has this version of a file, or with None any version."""
        return _has(self._stashed, path, data)

    def is_on_another_branch(self, path: str, data: bytes | None) -> bool:
        """Whether a local branch has a commit with this version of a file, or with None any, that this one lacks."""
        return _has(self._on_other_branches, path, data)

    def ignores_any(self) -> bool:
        return any(map(self._ignore_file, _IGNORE_FILES))

    def ignore(self, paths: Iterable[str]) -> None:
        """Have git ignore those of these files that only another branch has committed.

        Git refuses to check that branch out over an untracked file, but replaces an ignored one.
        """
        lent = sorted(path for path in paths if path in self._on_other_branches and path not in self.index)
        for name in _IGNORE_FILES:
            top = name.partition("/")[0]
            lines = "".join(_pattern(path.removeprefix(top)) for path in lent if path.startswith(f"{top}/"))
            data = _IGNORE_START + lines.encode() if lines else None
            with suppress(KeepfsError):  # a .gitignore that a person wrote fails the comparison with `was`, and stays
                if data != (was := self._ignore_file(name)):
                    self._store.replace(name, data, was=was, limit=_IGNORE_BYTES)

    def _ignore_file(self, name: str) -> bytes | None:
        with suppress(KeepfsError, OSError):
            data = files.read_bytes(self._store.path(name), _IGNORE_BYTES)
            return data if data.startswith(_IGNORE_START) else None
        return None

    @cached_property
    def _stashed(self) -> dict[str, set[str]]:
        stashes = self._git("rev-list", "--walk-reflogs", "refs/stash", "--").decode().split()
        return self._versions(*stashes, "--not", "--branches", "HEAD") if stashes else {}

    @cached_property
    def _on_other_branches(self) -> dict[str, set[str]]:
        return self._versions("--branches", "--not", "HEAD")

    def _versions(self, *commits: str) -> dict[str, set[str]]:
        """The blobs that these commits gave to each path."""
        found: dict[str, set[str]] = {}
        fields = self._git(*_CHANGES, *commits, "--", ".").decode(errors="replace").split("\0")
        for about, path in zip(fields[::2], fields[1::2], strict=False):
            found.setdefault(path, set()).update(about.split()[3:4])
        return found

    def _git(self, *arguments: str, stdin: str = "") -> bytes:
        """What git prints. Empty if it fails, or there is no git or no repository."""
        if not git.head(self._store.root):
            return b""
        import subprocess

        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(
                ["git", "-c", "log.showSignature=false", "-c", "log.follow=false", *arguments],
                cwd=self._store.folder,
                input=stdin.encode(),
                capture_output=True,
                timeout=_GIT_SECONDS,
                check=True,
            ).stdout
        return b""


def _has(versions: dict[str, set[str]], path: str, data: bytes | None) -> bool:
    return path in versions and (data is None or bool(versions[path] & _blob_ids(data)))


def _blob_ids(data: bytes) -> set[str]:
    """Every id that git could give this content: SHA-1 or SHA-256, with its line ends as they are or as LF."""
    blobs = [b"blob %d\0%s" % (len(each), each) for each in {data, data.replace(b"\r\n", b"\n")}]
    return {hashlib.new(name, blob, usedforsecurity=False).hexdigest() for blob in blobs for name in ("sha1", "sha256")}


def _pattern(path: str) -> str:
    """A line of .gitignore for one file. It leaves out a memory's first words, which a purge would have to erase."""
    return _FIRST_WORDS.sub("*", re.sub(r"[\[\]*?\\]", r"\\\g<0>", path)) + "\n"
