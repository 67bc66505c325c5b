"""Where in the project a caller stands: what its patterns mean, and which parts' rules hold for it."""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain

from keepfs.errors import InvalidInputError
from keepfs.index.catalog import Catalog
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, patterns
from keepfs.model.fields import line
from keepfs.model.filters import Scope

_WORD = r"""[^\s"'`<>,;:!?*{}#|]+"""
_MOST_PATHS = 32
_MOST_STEMS = 2000
_PACKAGE_DEPTH = 2  # `web`, or `packages/web`


def from_here(runtime: Runtime, given: Iterable[str]) -> list[str]:
    """Patterns that were written in the current folder, as read from the project's root."""
    root, here = runtime.store.code_root, folder_from_root(runtime, ".")

    def resolved(pattern: str) -> str:
        if pattern.startswith("!"):
            return f"!{resolved(pattern[1:])}"
        if os.path.isabs(pattern) and runtime.has_code:
            if (inside := _inside(root, pattern)) is not None:
                return _literally(inside)
            if not _starts_in(root, pattern) and _starts_in("/", pattern):
                raise InvalidInputError(f"applies_to is outside the project. Give a folder or a pattern in {root}.")
        if not here or pattern.startswith("/") or _is_from_root(root, here, pattern):
            return pattern
        # As with anchors, a service's current folder counts only where the root makes no sense.
        is_only_here = pattern.partition("/")[0] in (".", "..") or (
            _starts_in(os.path.join(root, here), pattern) and not _starts_in(root, pattern)
        )
        if not (runtime.here or is_only_here):
            return pattern
        return _literally(posixpath.join(here, f"**/{pattern}" if patterns.is_floating(pattern) else pattern))

    return list(map(resolved, given))


def _literally(path: str) -> str:
    """A path from the root as a pattern, in which a lone `*.md` must not come to match at any depth."""
    path = posixpath.normpath(path)
    return f"/{path}" if patterns.is_floating(path) else path


def missing(runtime: Runtime, applies_to: Iterable[str]) -> list[str]:
    """The folders and files that the patterns start from, and that the project does not have."""
    stems = sorted(patterns.stems(tuple(applies_to))) if runtime.has_code else ()
    return [stem for stem in stems if not os.path.lexists(os.path.join(runtime.store.code_root, stem))]


def as_meant(runtime: Runtime, given: str, anchored: str) -> str:
    """A `file` filter's path for matching rules. A folder, or a file that is yet to be made, is read from here."""
    if not runtime.here or os.path.isfile(os.path.join(runtime.store.code_root, anchored)):
        return anchored
    return _named(runtime, folder_from_root(runtime, "."), given) or anchored


def for_paths(runtime: Runtime, catalog: Catalog, paths: Iterable[str]) -> tuple[str, ...]:
    """The values of `applies_to` in the index that hold for any of these files and folders."""
    found: set[str] = set()
    for path in paths:
        is_folder = not path or (runtime.has_code and os.path.isdir(os.path.join(runtime.store.code_root, path)))
        holds: Callable[[list[str], str], bool] = patterns.hold_in if is_folder else patterns.covers
        found.update(each for each in catalog.parts_near(path, below=is_folder) if holds(each.split("\n"), path))
    return tuple(sorted(found))


def at_work(runtime: Runtime, catalog: Catalog, scope: Scope, here: str | None, task: str) -> Scope:
    """The scope without the rules for other parts than the folder `here` and those that the task names."""
    if here is None or scope.files or not catalog.stems(1):
        return scope
    words = list(dict.fromkeys(word.strip("()").rstrip(".") for word in re.findall(_WORD, task.replace("\\", "/"))))
    paths = [word for word in words if "/" in word or "." in word][:_MOST_PATHS]
    named = [path for word in paths if (path := _named(runtime, here, word))]
    if words and not here and not any("/" in path and _starts_in(runtime.store.code_root, path) for path in named):
        named += _packages_called(catalog, {word.casefold() for word in words})
    return scope.replace(only_parts=for_paths(runtime, catalog, [here, *named]))


def _named(runtime: Runtime, here: str, word: str) -> str | None:
    """The path from the root that a word of a task stands for."""
    root, word = runtime.store.code_root, word.removeprefix("@")
    if os.path.isabs(word):
        return _inside(root, word) if runtime.has_code else None
    path = posixpath.normpath(word if not here or _is_from_root(root, here, word) else posixpath.join(here, word))
    return None if path == "." or path.startswith("..") else path


def _packages_called(catalog: Catalog, words: set[str]) -> list[str]:
    """The packages with rules that a word such as "web" picks out. A name that several have picks none."""
    packages = {tuple(stem.split("/")[:_PACKAGE_DEPTH]) for stem in catalog.stems(_MOST_STEMS)}
    uses = Counter(chain.from_iterable(packages))
    return [
        "/".join(steps[:depth])
        for steps in packages
        for depth, name in enumerate(steps, 1)
        if uses[name] == 1 and name.casefold() in words
    ]


def folder_from_root(runtime: Runtime, folder: str | os.PathLike[str]) -> str:
    """A folder as a path from the root. One that is outside the project counts as the root, which is ""."""
    folder = line("folder", os.fspath(folder), limits.PATH_CHARS)
    if not runtime.has_code:
        return ""
    root = runtime.store.code_root
    is_from_root = folder != "." and not os.path.isdir(folder)
    return _inside(root, os.path.join(root, folder) if is_from_root else folder) or ""


def _inside(root: str, path: str) -> str | None:
    with suppress(OSError, ValueError):  # the current folder is gone, or on another drive
        relative = os.path.relpath(os.path.realpath(path), os.path.realpath(root)).replace(os.sep, "/")
        if relative.partition("/")[0] != "..":
            return "" if relative == "." else relative
    return None


def _is_from_root(root: str, here: str, path: str) -> bool:
    """Whether a path makes sense only when read from the root, as `packages/api` does in `packages/web`."""
    return _starts_in(root, path) and not _starts_in(os.path.join(root, here), path)


def _starts_in(folder: str, path: str) -> bool:
    return os.path.lexists(os.path.join(folder, path.lstrip("/").partition("/")[0]))
