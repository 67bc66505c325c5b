"""Find the commit that really changed a piece of code.

A memory keeps only a hash or a few words, so each earlier version of the file is asked whether it still had them. The
commit to name is the latest that lacks them while its parent has them. So a commit that reformats or renames is passed
over, as is one that was reverted, and no commit id is kept that a rebase could outdate. A merge is named only if none
of the commits that it brought made the change.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from keepfs.code.hashes import hash_code
from keepfs.code.project import read_inside
from keepfs.code.repository import OutOfTimeError, Repositories, Repository
from keepfs.model.causes import Cause, Commit, Origin
from keepfs.model.value import Value
from keepfs.system.files import as_text

Reader = Callable[[str, bytes], object]
"""Given a file's name and its bytes, what stands at the place in question. None if nothing does."""

# A change may be older than the memory, if it was made on another branch. This many older versions are tried.
_MOST_OLDER_VERSIONS = 40
_MOST_NESTED_MERGES = 20
_LOG = r"([0-9a-f]{40,}) ([0-9a-f ]*)\n(\d{1,11}) (\d{1,11})\n(.*)\n([^\0]*)\0"
_Version = tuple[str, str]
"""A commit, and the file's path in it."""


def symbol_reader(symbol: str | None, code_hash: str | None) -> tuple[Reader, object]:
    """How to read an anchor, and what that gave when it was pinned. One with no hash can only be there or gone."""
    if code_hash is None:
        return lambda file, data: bool(hash_code(file, data, symbol)) or None, True
    return lambda file, data: hash_code(file, data, symbol, like=code_hash), code_hash


def text_reader(text: str) -> tuple[Reader, object]:
    """The same for a piece of text, which stays the same piece when a formatter changes spaces, quotes or commas."""
    wanted = words_of(text)
    return lambda _, data: wanted in words_of(as_text(data)) or None, True


def words_of(text: str) -> str:
    return " ".join(["", *re.findall(r"\w+(?:\.\d+)*|[^\w\s'\"`,;\\]", text), ""])


def find_cause(
    repositories: Repositories, file: str, read: Reader, was: object, pinned_at: datetime, seconds: float
) -> Cause:
    """Why `read` no longer gives `was` for a file, which may be named by its present path or by an earlier one."""
    if not (held := repositories.holding(file, seconds)):
        return Cause(origin="unknown")
    try:
        return _Search(held[0], read, was, pinned_at.timestamp()).run(held[1])
    except OutOfTimeError:
        return Cause(origin="out_of_time")
    except _NotFetchedError:
        return Cause(origin="shallow")


class _NotFetchedError(Exception):
    """The answer lies in history that this clone does not have."""


class _Step(Value):
    """A commit that touched the file."""

    commit: Commit
    parents: list[str]
    committed_at: int


class _Search:
    def __init__(self, repository: Repository, read: Reader, was: object, pinned_at: float) -> None:
        self._git = repository
        self._read = read
        self._was = was
        self._pinned_at = int(pinned_at)
        self._older_left = _MOST_OLDER_VERSIONS
        self._found: dict[_Version, tuple[bool, object]] = {}
        self._since_pinned: list[Cause] = []
        """The commits that changed the place after the memory was pinned, the latest first."""

    def run(self, path: str) -> Cause:
        git = self._git
        is_there = os.path.lexists(os.path.join(git.top, path))
        if not (head := git.line("rev-parse", "--verify", "--quiet", "HEAD")):
            return Cause(origin="uncommitted" if self._is_dirty(path) else "unknown")
        if not is_there:
            committed = git.last_name(path)
        elif self._look((head, path))[0]:
            committed = path
        else:
            committed = _old_name(git.uncommitted_renames(), path)
        tip = (head, committed)
        if self._state(tip) == self._was:
            return Cause(origin="uncommitted", before=tip)
        if cause := self._descend(tip, ()):
            return cause
        if git.line("rev-parse", "--is-shallow-repository") == "true":
            raise _NotFetchedError
        if self._since_pinned:
            # A rebase renews the time of committing, so the time of writing decides if it can.
            written = [c for c in self._since_pinned if c.commit and c.commit.at.timestamp() >= self._pinned_at]
            return (written[-1] if written else self._since_pinned[0]).replace(origin="likely_commit")
        data = read_inside(git.top, path)
        differs = self._state(tip) != (None if data is None else self._read(path, data))
        is_new = not self._look(tip)[0]
        origin: Origin = "uncommitted" if (differs or is_new) and self._is_dirty(path) else "unknown"
        return Cause(origin=origin, before=tip if origin == "uncommitted" else None)

    def _is_dirty(self, path: str) -> bool:
        return bool(self._git.ask("status", "--porcelain", "--untracked-files=all", "--", path))

    def _descend(self, tip: _Version, known: tuple[str, ...]) -> Cause | None:
        """The change among the ancestors of `tip`, which lacks the code, leaving out the ancestors of `known`."""
        fallback = None
        for step, after, befores in self._steps(tip, known):
            state, states = self._state(after), [self._state(before) for before in befores]
            cause = Cause(origin="commit", commit=step.commit, before=befores[0] if befores else None, after=after)
            if step.committed_at >= self._pinned_at and state not in (states or [None]):
                self._since_pinned.append(cause)
            if states[1:] and (brought := self._in_merged(befores, state, known)):
                return brought
            if states[:1] == [self._was]:
                return cause
            if self._was in states:  # the merge dropped it, unless the first parent once had it too
                fallback = fallback or cause.replace(before=befores[states.index(self._was)])
        if fallback:
            self._refuse_if_cut(tip[0], known)
        return fallback

    def _in_merged(self, parents: list[_Version], state: object, known: tuple[str, ...]) -> Cause | None:
        """The change among the commits that a merge brought. The side whose code it took is tried first."""
        known = (*known, parents[0][0])
        sides = [side for side in parents[1:] if self._state(side) != self._was]
        for side in sorted(sides, key=lambda side: self._state(side) != state):
            if len(known) > _MOST_NESTED_MERGES:
                raise OutOfTimeError
            if cause := self._descend(side, known):
                return cause
            self._refuse_if_cut(side[0], known)
        return None

    def _refuse_if_cut(self, tip: str, known: tuple[str, ...]) -> None:
        """Raise if a shallow clone's history ends among these commits: a merge may then only seem to be the cause."""
        is_shallow = self._git.line("rev-parse", "--is-shallow-repository") == "true"
        if is_shallow and self._git.line("rev-list", "-1", "--max-parents=0", tip, "--not", *known, "--"):
            raise _NotFetchedError

    def _steps(self, tip: _Version, known: tuple[str, ...]) -> Iterator[tuple[_Step, _Version, list[_Version]]]:
        """Along first parents and through renames: each commit that touched the file, its version, and its parents'."""
        start, path = tip
        count = 1  # git reads on until it has that many, and the first is usually the one
        while steps := self._log(start, path, known, count):
            for step in steps:
                self._older_left -= step.committed_at < self._pinned_at
                if self._older_left < 0:
                    return
                after = (step.commit.id, path)
                self._found.setdefault(after, self._look((start, path)))
                befores = [self._in_parent(parent, after) for parent in step.parents]
                yield step, after, befores
                if not befores:
                    return
                start, path = befores[0]
                if path != after[1]:
                    break
            else:
                if len(steps) < count:
                    return
            count *= 4

    def _log(self, start: str, path: str, known: tuple[str, ...], count: int) -> list[_Step]:
        shape = ("-z", "--encoding=UTF-8", "--format=%H %P%n%at %ct%n%aN%n%s")
        log = self._git.ask("log", "--first-parent", f"-{count}", *shape, start, "--not", *known, "--", path)
        return [
            _Step(
                commit=Commit(id=id, author=author, at=datetime.fromtimestamp(int(at), UTC), subject=subject),
                parents=parents.split(),
                committed_at=int(committed_at),
            )
            for id, parents, at, committed_at, author, subject in re.findall(
                _LOG, (log or b"").decode(errors="replace")
            )
        ]

    def _in_parent(self, parent: str, version: _Version) -> _Version:
        commit, path = version
        if self._look((parent, path))[0] or not self._look(version)[0]:
            return parent, path
        return parent, _old_name(self._git.renames(parent, commit), path)

    def _state(self, version: _Version) -> object:
        return self._look(version)[1]

    def _look(self, version: _Version) -> tuple[bool, object]:
        """Whether a commit has the file, and what stands at the place."""
        if version not in self._found:
            data = self._git.content(*version)
            if data is None and self._git.has(*version):  # a partial clone
                raise _NotFetchedError
            self._found[version] = (False, None) if data is None else (True, self._read(version[1], data))
        return self._found[version]


def _old_name(renames: dict[str, str], path: str) -> str:
    return next((old for old, new in renames.items() if new == path), path)
