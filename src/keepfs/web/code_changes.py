"""The change that made a memory stale. A memory keeps only a hash of its code, so git is asked for the text."""

from __future__ import annotations

import difflib
import os
import re
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from keepfs import Entry
from keepfs.code.hashes import MAX_PARSED_BYTES, hash_code
from keepfs.code.languages import language_of
from keepfs.code.languages.nodes import symbol_path
from keepfs.code.paths import resolve_inside
from keepfs.code.project import read_inside
from keepfs.gate.secrets import redacted
from keepfs.model.record import Anchor
from keepfs.system.files import as_text

_SECONDS_PER_PAGE = 10
_MOST_COMMITS = 50
_MOST_COMPARED_LINES = 4000
_MOST_SHOWN_LINES = 200
_LINE_CHARS = 400


@dataclass(frozen=True)
class Commit:
    id: str
    author: str
    at: datetime
    subject: str
    file: str
    """The file's path in that commit, from the top of the repository."""


@dataclass(frozen=True)
class Line:
    change: Literal["same", "added", "removed", "gap"]
    number: int
    text: str


@dataclass(frozen=True)
class CodeChange:
    anchor: Anchor
    is_gone: bool
    is_diff: bool = False
    """Whether `lines` are a diff. If git does not have the code as it was, they are the code as it is now."""
    commit: Commit | None = None
    """The commit that changed the code, or None if the change is not committed."""
    lines: list[Line] = field(default_factory=list)
    omitted: int = 0


class CodeHistory:
    """Finds the changes for one page. Once its time is up it stops asking git, and shows the code as it is now."""

    def __init__(self, root: str | None) -> None:
        self._root = root
        self._deadline = time.monotonic() + _SECONDS_PER_PAGE

    def changes(self, entry: Entry) -> list[CodeChange]:
        if not self._root or entry.status.drift == "none":
            return []
        return [change for anchor in entry.anchors if (change := self._change(self._root, anchor))]

    def _change(self, root: str, anchor: Anchor) -> CodeChange | None:
        now = read_inside(root, anchor.file)
        code_hash = None if now is None else hash_code(anchor.file, now, anchor.symbol, like=anchor.hash)
        if code_hash and anchor.hash in (None, code_hash):
            return None
        # Anyone on the team may have written the anchor, and git would follow it out of the project.
        then, commit = self._as_it_was(anchor) if anchor.hash and resolve_inside(root, anchor.file) else (None, None)
        start, new = _excerpt(anchor, now) if now and code_hash else (1, [])
        if then is None:
            lines = [Line("same", start + at, text) for at, text in enumerate(new)]
        else:
            lines = list(_diff(*_excerpt(anchor, then), start, new))
        shown = [Line(line.change, line.number, line.text[:_LINE_CHARS]) for line in lines[:_MOST_SHOWN_LINES]]
        return CodeChange(
            anchor,
            is_gone=not code_hash,
            is_diff=then is not None,
            commit=commit,
            lines=shown,
            omitted=len(lines) - len(shown),
        )

    def _as_it_was(self, anchor: Anchor) -> tuple[bytes | None, Commit | None]:
        """The latest version of the file that matches the anchor's hash, and the commit after it."""
        later = None
        for commit in self._commits(anchor.file):
            data = self._git("cat-file", "blob", f"{commit.id}:{commit.file}")
            if data and hash_code(anchor.file, data, anchor.symbol, like=anchor.hash) == anchor.hash:
                return data, later
            later = commit
        return None, None

    def _commits(self, file: str) -> Iterator[Commit]:
        """The commits that touched the file, newest first."""
        shape = ("--no-show-signature", "--no-relative", "--name-only", "-z", "--format=%H%n%at%n%an%n%s")
        log = self._git("log", f"-{_MOST_COMMITS}", "--follow", *shape, "--", file).decode(errors="replace")
        for id, at, author, subject, name in re.findall(
            r"([0-9a-f]{40,})\n(\d{1,11})\n(.*)\n([^\0]*)\0\n([^\0]*)", log
        ):
            yield Commit(id, author, datetime.fromtimestamp(int(at), UTC), redacted(subject), name)

    def _git(self, *arguments: str) -> bytes:
        if (seconds := self._deadline - time.monotonic()) <= 0:
            return b""
        try:
            return subprocess.run(
                ["git", "--literal-pathspecs", *arguments],
                cwd=self._root,
                env={**os.environ, "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=seconds,
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            return b""


def _excerpt(anchor: Anchor, data: bytes) -> tuple[int, list[str]]:
    """The number of the first line of the anchored code, and its lines without their secrets."""
    if b"\0" in data[:8000] or len(data) > MAX_PARSED_BYTES:
        return 1, []
    source = as_text(data).replace("\r\n", "\n").encode()
    start, end = 0, len(source)
    if anchor.symbol and (language := language_of(anchor.file)):
        from keepfs.code import syntax

        found = syntax.lookup(language, source, symbol_path(anchor.symbol))
        if nodes := [part for each in found for part in each.parts if not isinstance(part, bytes)]:
            start = source.rfind(b"\n", 0, min(node.start_byte for node in nodes)) + 1
            end = (source + b"\n").find(b"\n", max(node.end_byte for node in nodes) - 1)
    lines = redacted(source[start:end].decode()).rstrip("\n").split("\n")
    return source.count(b"\n", 0, start) + 1, lines[:_MOST_COMPARED_LINES]


def _diff(old_start: int, old: list[str], new_start: int, new: list[str]) -> Iterator[Line]:
    for number, group in enumerate(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes()):
        if number:
            yield Line("gap", 0, "")
        for tag, old_from, old_to, new_from, new_to in group:
            if tag != "equal":
                yield from (Line("removed", old_start + at, old[at]) for at in range(old_from, old_to))
            for at in range(new_from, new_to):
                yield Line("same" if tag == "equal" else "added", new_start + at, new[at])
