"""The folders and patterns in a memory's `applies_to`, and the paths that they cover. No file is looked at here.

They are read from the project's root, much as git reads `.gitignore`. What covers a folder covers all that is in it.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from keepfs.errors import InvalidInputError

Steps = tuple[str, ...]

ANY_DEPTH = "**"
_MOST_ALTERNATIVES = 256
_MOST_STEPS = 64
_BRACES = r"\{([^{}]*,[^{}]*)\}"


def split(text: str) -> Iterator[str]:
    """The patterns of a list such as `*.{ts,tsx}, docs`. A comma inside braces separates nothing."""
    depth = start = 0
    for at, char in enumerate(text):
        depth = max(0, depth + (char == "{") - (char == "}"))
        if char == "," and not depth:
            yield text[start:at]
            start = at + 1
    yield text[start:]


def check(pattern: str) -> None:
    """Refuse a pattern that leaves the project, or is too large to match quickly."""
    for steps in _alternatives(pattern.removeprefix("!")):
        if ".." in steps or (steps and steps[0][1:] == ":"):
            raise InvalidInputError("applies_to leads outside the project. Give a folder or a pattern inside it.")
        if len(steps) > _MOST_STEPS:
            raise InvalidInputError(f"applies_to is more than {_MOST_STEPS} folders deep. Shorten it with **.")


def is_literal(text: str) -> bool:
    return not any(mark in text for mark in "*?[{")


def is_floating(pattern: str) -> bool:
    """Whether it is only a name with a wildcard, such as `*.py`, which matches at any depth."""
    return "/" not in pattern.rstrip("/") and ("*" in pattern or "?" in pattern)


def stems(patterns: Sequence[str]) -> set[str]:
    """The path before the first wildcard of each pattern. All that the patterns cover is at or below one of these."""
    return {"/".join(_stem(steps)) for steps in _compiled(tuple(patterns))[0]}


def covers(patterns: Sequence[str], path: str) -> bool:
    """Whether the patterns cover this file or folder."""
    wanted, excluded = _compiled(tuple(patterns))
    names = _steps(path)
    return any(() in _rests(s, names) for s in wanted) and not any(() in _rests(s, names) for s in excluded)


def hold_in(patterns: Sequence[str], folder: str) -> bool:
    """Whether someone who works in this folder should know: the patterns cover it, or a kind of file all through it.

    Below the root it is enough that they lead into the folder, as `packages/web/src` does into `packages/web`.
    """
    wanted, excluded = _compiled(tuple(patterns))
    names = _steps(folder)

    def holds(steps: Steps) -> bool:
        if names and len(steps) > len(names) and all(map(_leads_into, steps, names)):
            return True
        return any(not rest or (len(rest) == 2 and rest[0] == ANY_DEPTH) for rest in _rests(steps, names))

    return any(map(holds, wanted)) and not any(() in _rests(steps, names) for steps in excluded)


def are_apart(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two memories are each for a part of the project, and those are certainly in different folders."""
    if not (one and other):
        return False
    pairs = ((a, b) for a in _compiled(tuple(one))[0] for b in _compiled(tuple(other))[0])
    return all(any(x != y for x, y in zip(_stem(a), _stem(b), strict=False)) for a, b in pairs)


def are_for_one_part(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether both are for the whole project, or both name the same part. Only then can two rules contradict.

    A rule for a narrower part is an exception to a wider one.
    """
    (wanted, excluded), (other_wanted, other_excluded) = _compiled(tuple(one)), _compiled(tuple(other))
    return not wanted.isdisjoint(other_wanted) and excluded == other_excluded


def are_same(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether they differ only in order and spelling, as `web` and `web/**` do."""
    return one == other or _compiled(tuple(one)) == _compiled(tuple(other))


@lru_cache(4096)
def _compiled(patterns: tuple[str, ...]) -> tuple[frozenset[Steps], frozenset[Steps]]:
    """What is wanted and what is excluded. With nothing wanted, the whole project is."""
    wanted = frozenset(steps for each in patterns if each[0] != "!" for steps in _alternatives(each))
    excluded = frozenset(steps for each in patterns if each[0] == "!" for steps in _alternatives(each[1:]))
    return wanted or frozenset({()}), excluded


def _alternatives(pattern: str) -> set[Steps]:
    waiting, found = [pattern], set()
    for _ in range(2 * _MOST_ALTERNATIVES):
        each = waiting.pop()
        if "{" in each and (braces := re.search(_BRACES, each)):
            waiting += [each[: braces.start()] + choice + each[braces.end() :] for choice in braces[1].split(",")]
            continue
        steps = (ANY_DEPTH, *_steps(each)) if is_floating(each) else _steps(each)
        while steps and steps[-1] in (ANY_DEPTH, "*") and (steps[-1] == ANY_DEPTH or steps[-2:-1] == (ANY_DEPTH,)):
            steps = steps[:-1]  # `web/**` and `web/**/*` are `web`
        found.add(steps)
        if not waiting:
            return found
    raise InvalidInputError(f"applies_to has braces with over {_MOST_ALTERNATIVES} combinations. Use a wildcard.")


def _steps(path: str) -> Steps:
    return tuple([step for step in posixpath.normpath(path).split("/") if step not in ("", ".")])


def _stem(steps: Steps) -> Steps:
    return steps[: next((at for at, step in enumerate(steps) if not is_literal(step)), len(steps))]


def _leads_into(step: str, name: str) -> bool:
    # Brackets are also part of real names, such as the route `[id]`.
    return step == name or (step != ANY_DEPTH and not is_literal(step) and fnmatchcase(name, step))


def _rests(steps: Steps, names: Steps) -> set[Steps]:
    """What can be left of a pattern once it has matched these names. The empty rest means that it covers them."""

    def skipping(places: set[int]) -> set[int]:
        for at, step in enumerate(steps):
            if step == ANY_DEPTH and at in places:
                places.add(at + 1)
        return places

    places = skipping({0})
    for name in names:
        staying = {at for at in places if at == len(steps) or steps[at] == ANY_DEPTH}
        places = skipping(staying | {at + 1 for at in places - staying if _leads_into(steps[at], name)})
    return {steps[at:] for at in places}
