"""Evidence for a memory whose file has none: one from an earlier keepfs, from an import, or written by hand.

It is found in the project as that was when the memory was written. For a committed memory, only the shared history
decides which state that is, so every teammate finds the same.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import islice

from keepfs.code.hashes import hash_code
from keepfs.evidence.finding import find
from keepfs.evidence.source import literals
from keepfs.evidence.terms import Terms
from keepfs.evidence.trees import Blobs, Commit, Tree, WorkingTree
from keepfs.model.evidence import DEFINED, HERE, NAME, WORD, Item
from keepfs.model.record import Anchor, Record
from keepfs.store import git

_MOST_COMMITS = 20_000
_MOST_GUESSES = 40
_LOG_BYTES = 4 * 1024 * 1024


class Past:
    def __init__(self, now: WorkingTree, has_secret: Callable[[str], bool], *, thorough: bool) -> None:
        self._root = now.root
        self._now = now
        self._has_secret = has_secret
        self._thorough = thorough
        self._top = git.top_of(now.root)
        blobs = Blobs()
        self._tree = lru_cache(maxsize=8)(lambda commit: Commit(now.root, commit, blobs, is_hurried=not thorough))

    def evidence(
        self, record: Record, anchors: Sequence[Anchor], pinned_at: datetime, *, only_anchors: bool
    ) -> tuple[list[Item], bool] | None:
        """The evidence, and whether a later commit can change it no more. None if the project is too large for now."""
        committed = self._committed(record.path) if self._top and pinned_at == record.created else []
        second = int(pinned_at.timestamp())
        if committed:
            # The commit that brought the memory may also have changed what it tells of.
            states = [*map(self._tree, dict.fromkeys([*committed[:2], *self._dated(second)]))]
        else:
            commits = (self._checked_out(second) or self._dated(second)) if self._top else []
            states = [*map(self._tree, commits)]
        trees: list[Tree] = [*states] if committed else [*states, self._now]
        latest = trees[0] if committed else self._now
        if anchors:
            trees = [tree for tree in trees if _has(tree, anchors)] or [*self._rewound(record.text, anchors)] or trees
        found = {
            tree: find(record, anchors, tree, only_anchors=only_anchors, has_secret=self._has_secret) for tree in trees
        }
        if not self._thorough and any(tree.is_partial for tree in trees) and self._top:
            return None
        # A text that names something newer is about the change itself, and not about what came before.
        possible = [items for items in found.values() if _names(items) >= _names(found.get(latest, []))]
        return max(possible, key=_weight), bool(committed) and not git.is_shallow(self._root)

    def _committed(self, path: str) -> list[str]:
        """The last commit that wrote a memory's file, and its parents."""
        if os.path.isabs(path):
            return []
        if self._thorough:
            return self._writers.get(path, [])
        return git.run(self._root, "--literal-pathspecs", "log", "-1", "--format=%H %P", "--", path).decode().split()

    @cached_property
    def _writers(self) -> dict[str, list[str]]:
        printed = ("-z", "--format=%x01%H %P", "--name-only", "--relative", "--no-renames", "--diff-filter=AM")
        writers: dict[str, list[str]] = {}
        commits: list[str] = []
        for part in git.listed(self._root, "log", *printed, "--", ".keepfs/memory"):
            if part.startswith("\x01"):
                commits = part[1:].split()
            else:
                writers.setdefault(part.lstrip("\n"), commits)
        return writers

    def _checked_out(self, second: int) -> list[str]:
        """What this checkout had in that second, the latest first."""
        before = [commit for at, commit in self._reflog if at < second][-1:]
        within = [commit for at, commit in self._reflog if at == second][-3:]
        return list(dict.fromkeys(reversed([*before, *within])))

    @cached_property
    def _reflog(self) -> list[tuple[int, str]]:
        assert self._top
        with suppress(OSError), open(os.path.join(git.own_folder(self._top), "logs", "HEAD"), "rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_BYTES))
            moves = re.findall(rb"(?m)^[0-9a-f]{40,} ([0-9a-f]{40,}) [^\t\n]*> (\d+) [+-]", log.read())
            return [(int(at), commit.decode()) for commit, at in moves]
        return []

    def _dated(self, second: int) -> list[str]:
        return list(islice((commit for at, commit in self._timeline if at <= second), 1))

    @cached_property
    def _timeline(self) -> list[tuple[int, str]]:
        printed = git.run(self._root, "log", "--first-parent", f"-{_MOST_COMMITS}", "--format=%ct %H")
        return [(int(at), commit) for at, commit in re.findall(r"(?m)^(\d+) (\w+)$", printed.decode(errors="replace"))]

    def _rewound(self, text: str, anchors: Sequence[Anchor]) -> Iterator[Tree]:
        """With no history, the anchor's hash can still prove that one number in the code used to be the text's."""
        forms = [form for number in Terms(text).numbers for form in number.forms]
        for anchor in anchors:
            if not (forms and anchor.hash and (source := self._now.source(anchor.file))):
                continue
            scope = (source.block(anchor.symbol) if anchor.symbol else None) or range(len(source.lines))
            guesses = (
                (n, each, form) for n in scope for each in literals(source.lines[n], numbers=True) for form in forms
            )
            for number, literal, form in islice(guesses, _MOST_GUESSES):
                lines = source.raw.split("\n")
                lines[number] = lines[number][: literal.start] + form + lines[number][literal.end :]
                data = "\n".join(lines).encode()
                if hash_code(anchor.file, data, anchor.symbol, like=anchor.hash) == anchor.hash:
                    yield WorkingTree(self._root, is_hurried=not self._thorough, instead={anchor.file: data})
                    return


def _has(tree: Tree, anchors: Sequence[Anchor]) -> bool:
    """Whether the anchored code is as it was pinned."""
    pinned = ((anchor, tree.has(anchor.file) and tree.data(anchor.file)) for anchor in anchors if anchor.hash)
    return all(data and hash_code(a.file, data, a.symbol, like=a.hash) == a.hash for a, data in pinned)


def _names(items: list[Item]) -> set[str]:
    return {item.term for item in items if item.kind in (NAME, HERE, DEFINED)}


def _weight(items: list[Item]) -> tuple[int, int]:
    return sum(item.kind != WORD for item in items), len(items)
