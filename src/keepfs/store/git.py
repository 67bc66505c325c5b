"""The little that keepfs reads from git, straight from its files: git itself need not be installed."""

from __future__ import annotations

import os
from collections.abc import Iterator


def upward(folder: str) -> Iterator[str]:
    """A folder, and each one above it."""
    yield folder
    while os.path.dirname(folder) != folder:
        folder = os.path.dirname(folder)
        yield folder


def main_checkout(folder: str) -> str | None:
    """If `folder` is the top of a linked worktree, the top of the checkout that it belongs to."""
    git_folder = _linked_git_folder(folder)
    common = git_folder and _first_line(os.path.join(git_folder, "commondir"))
    return os.path.dirname(os.path.realpath(os.path.join(git_folder, common))) if git_folder and common else None


def head(folder: str) -> str:
    """The branch that is checked out around `folder`, or the commit if there is none. Empty outside git."""
    for top in upward(folder):
        if os.path.lexists(marker := os.path.join(top, ".git")):
            return _first_line(os.path.join(_linked_git_folder(top) or marker, "HEAD"))
    return ""


def _linked_git_folder(folder: str) -> str | None:
    pointer = _first_line(os.path.join(folder, ".git"))
    return os.path.join(folder, pointer.removeprefix("gitdir: ")) if pointer.startswith("gitdir: ") else None


def _first_line(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.readline(4096).strip())
    except OSError:
        return ""
