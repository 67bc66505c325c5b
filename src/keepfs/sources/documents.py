"""Find and read the text files of a source. Nothing here writes to a source."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from keepfs.errors import InvalidInputError
from keepfs.model.times import parse_time
from keepfs.store import git
from keepfs.system import files
from keepfs.system.mounts import keepfs_mounts

MOST_BYTES = 4 * 1024 * 1024
SUFFIXES = (".md", ".markdown", ".mdown", ".mkd", ".mdx", ".txt", ".text", ".rst", ".adoc")
NOT_DOCUMENTS = {"node_modules", "__pycache__", "venv", "site-packages"}


def walk(
    folder: str,
    suffixes: tuple[str, ...],
    *,
    hidden: tuple[str, ...] = (),
    on_error: Callable[[OSError], None] | None = None,
) -> Iterator[str]:
    """The files in a folder whose names end in one of `suffixes`, at any depth and in a fixed order.

    Dependencies are left out, and so are hidden files and folders unless `hidden` names them. Symbolic links are not
    followed, since a cloned repository could aim one anywhere.
    """
    mounts = keepfs_mounts()  # skipped, since their files are memories already
    for parent, folders, found in os.walk(folder, onerror=on_error):
        if os.path.basename(parent) == "logseq" and "config.edn" in found:  # settings, and old copies of pages
            folders.clear()
            continue
        wanted = (f for f in folders if f in hidden or not (f.startswith(".") or f in NOT_DOCUMENTS))
        folders[:] = sorted(f for f in wanted if not mounts or os.path.join(os.path.realpath(parent), f) not in mounts)
        for name in sorted(found):
            is_wanted = name.lower().endswith(suffixes) and (name in hidden or not name.startswith("."))
            if is_wanted and not os.path.islink(path := os.path.join(parent, name)):
                yield path


def read_text(path: str, limit: int = MOST_BYTES) -> str:
    """The text of a file of up to `limit` bytes. Any failure is an InvalidInputError that names the cause and fix."""
    try:
        text = files.decode(files.read_bytes(path, limit))
    except OSError as error:
        raise InvalidInputError(f"It cannot be read: {error.strerror}. Check it and its permissions.") from None
    if "\0" in text:
        raise InvalidInputError("It is not text: it holds a NUL. Save it as UTF-8.")
    return text.rstrip("\x1a")


def date_of(path: str, *stated: object) -> datetime:
    """The first of the `stated` values that is a date, or else the time when the file was last written."""
    for value in filter(None, stated):
        try:
            return parse_time("date", value)
        except InvalidInputError:
            continue
    return datetime.fromtimestamp(int(os.stat(path).st_mtime), UTC)


def wiki_links(text: str) -> list[str]:
    """The notes that wiki links point to: `Note`, for `[[Note#part|shown]]`."""
    return [target.strip() for target in re.findall(r"(?<![!`])\[\[([^\[\]|#\n]{1,200})[^\[\]\n]{0,400}\]\]", text)]


def is_ignored_by_git(path: str) -> bool:
    """Whether git ignores the path. If so, its content must not be committed with the store either."""
    return bool(ignored_by_git(os.path.dirname(path), [path]))


def ignored_by_git(folder: str, paths: list[str]) -> set[str]:
    """Those of the paths, all inside `folder`, that git ignores."""
    by_name = {os.fsencode(f"./{os.path.relpath(path, folder or '.')}"): path for path in paths}
    named = git.attempt(folder or ".", "check-ignore", "-z", "--stdin", given=b"\0".join(by_name), ok=(0, 1))
    return {by_name[name] for name in (named or b"").split(b"\0") if name in by_name}
