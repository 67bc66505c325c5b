"""Whether a path is the project's own, and what became of one that is missing."""

from __future__ import annotations

import os
from collections.abc import Iterator

from keepfs.code.repository import Repositories
from keepfs.sources import documents
from keepfs.sources.rule_places import RULE_FILES
from keepfs.sources.units import is_inside
from keepfs.store import git
from keepfs.system.mounts import keepfs_mounts

_SECONDS_FOR_GIT = 5


def is_own(root: str, path: str) -> bool:
    """Whether everyone who has the project has this path. A cloned definition could name any other."""
    real = os.path.realpath(os.path.join(root, os.path.expanduser(path)))
    if not is_inside(real, root) or is_internal(root, real):
        return False
    is_ignored = real != root and git.top_of(root) and git.attempt(root, "check-ignore", "-q", "--", real) is not None
    return not is_ignored


def is_internal(root: str, real: str) -> bool:
    """Whether a path is git's or keepfs's own. Those hold tokens and other agents' private memories."""
    return not {".git", ".keepfs"}.isdisjoint(os.path.relpath(real, root).casefold().split(os.sep))


def ignored_in(folder: str) -> tuple[str, ...]:
    """The files in a folder that git ignores, and the folders, which end in a slash."""
    options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return tuple(git.listed(folder, "ls-files", *options)) if git.top_of(folder) else ()


def was_committed(root: str, path: str) -> bool:
    """Whether some branch has or had a path. If so, and it is missing, it is not merely unmounted."""
    return bool(git.top_of(root) and git.run(root, "--literal-pathspecs", "rev-list", "--all", "-1", "--", path))


def is_in_sight(path: str) -> bool:
    """Whether the nearest folder above a path can be listed, so that it is certain whether the path is there."""
    nearest = next(folder for folder in git.upward(os.path.dirname(path)) if os.path.lexists(folder))
    return not os.path.isdir(nearest) or os.access(nearest, os.R_OK | os.X_OK)


def renamed(root: str, path: str) -> str | None:
    """Where a missing file or folder is now, if git sees it as renamed."""
    if not git.top_of(root):
        return None
    listing = ("--literal-pathspecs", "log", "-1", "-z", "--format=", "--name-only", "--relative", "--no-renames")
    for file in git.listed(root, *listing, "--", path)[:3]:  # a folder is known by its files
        present, _ = Repositories(root).renamed(file, _SECONDS_FOR_GIT)
        if present and present.endswith(inner := file.removeprefix(path)):
            return present.removesuffix(inner)
    return None


def successors(root: str, path: str, *, is_rules: bool) -> list[str]:
    """What takes a missing path's place: its new name, or for a file of rules the others beside it."""
    if present := renamed(root, path):
        return [present]
    folder, name = os.path.split(path)
    whole = os.path.join(root, folder)
    if not (is_rules and name.lower() in RULE_FILES and os.access(whole, os.R_OK) and os.path.isdir(whole)):
        return []
    return [f"{folder}/{each}".lstrip("/") for each in sorted(os.listdir(whole)) if each.lower() in RULE_FILES]


def folders_in(folder: str) -> Iterator[str]:
    """A folder, and those inside it in which documents are looked for."""
    mounts = keepfs_mounts()
    for parent, folders, _ in os.walk(folder):
        wanted = (name for name in folders if not (name.startswith(".") or name in documents.NOT_DOCUMENTS))
        folders[:] = [name for name in wanted if os.path.join(parent, name) not in mounts]
        yield parent
        yield from (path for name in folders if not os.access(path := os.path.join(parent, name), os.R_OK))
