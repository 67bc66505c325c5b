"""Read a project's files, and follow one that moved."""

from __future__ import annotations

import os
import posixpath
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

from keepfs.code.hashes import MAX_PARSED_BYTES, SYNTAX_PREFIX, hash_code
from keepfs.code.languages import is_supported
from keepfs.code.languages.nodes import symbol_path
from keepfs.code.paths import PRIVATE_FOLDERS, resolve_inside
from keepfs.model.times import FILE_TICK_SECONDS
from keepfs.system.mounts import keepfs_mounts

# The limits of one search for a moved file. They count work, not time, so that a slow machine finds the same file.
MAX_LISTED_ENTRIES = 100_000
MAX_READ_FILES = 10_000
MAX_READ_BYTES = 64 * 1024 * 1024
MAX_SEARCH_PARSED_BYTES = 600 * 1024

_SKIPPED_FOLDERS = frozenset(
    {"node_modules", "bower_components", "vendor", "third_party", "site-packages", "venv", "Pods", "__pycache__"}
)
# These names are given to folders of sources too, so they are searched if git does not ignore what is in them.
_OUTPUT_FOLDERS = frozenset({"target", "build", "dist", "out"})
_GENERATED_FOLDER_MARKS = frozenset({"pyvenv.cfg", "CACHEDIR.TAG"})


def read_inside(root: str, file: str) -> bytes | None:
    """The bytes of a regular file that an anchor may point at, or None."""
    path = resolve_inside(root, file)
    try:
        if path is None or not os.path.isfile(path) or os.path.getsize(path) > MAX_READ_BYTES:
            return None
        with open(path, "rb") as source:
            return source.read(MAX_READ_BYTES)
    except OSError:
        return None


def find_moved(
    root: str,
    file: str,
    symbol: str | None,
    wanted_hash: str,
    *,
    since: float = 0,
    in_git: frozenset[str] = frozenset(),
) -> str | None:
    """The project-relative file that now holds what `file` held, if it is found within the limits above.

    Only contents are compared, so this finds what git cannot: a file that was never committed, or a symbol that left
    with a part of its file. A file that was already in its place before the time `since` is passed over: it has the
    same code, but was not moved there. `in_git` are the folders whose files git does not ignore.
    """
    name = "".join(symbol_path(symbol or "")[-1:]).encode()
    is_parsed = wanted_hash.startswith(SYNTAX_PREFIX)
    read_left = MAX_READ_BYTES
    parse_left = MAX_SEARCH_PARSED_BYTES
    for path, entry in islice(_candidates(root, file, is_parsed, in_git), MAX_READ_FILES):
        data = _read(entry, MAX_PARSED_BYTES if is_parsed else read_left)
        if data is None:
            continue
        read_left -= len(data)
        if name in data:
            if (
                hash_code(path, data, symbol, like=wanted_hash) == wanted_hash
                and _arrived_at(root, path, file) >= since - FILE_TICK_SECONDS
            ):
                return path
            parse_left -= len(data) if is_parsed else 0
        if read_left <= 0 or parse_left <= 0:
            break
    return None


def _arrived_at(root: str, path: str, old: str) -> float:
    """The latest time at which the file can have come to `path`.

    A move changes the ctime of the file, or of a folder above it that the `old` path does not go through.
    """
    if os.name == "nt":  # on Windows, ctime is the time of creation
        return float("inf")
    steps = path.split("/")
    places = ("/".join(steps[: depth + 1]) for depth in range(len(steps)))
    try:
        return max(os.lstat(os.path.join(root, place)).st_ctime for place in places if not old.startswith(f"{place}/"))
    except (OSError, ValueError):
        return 0


def _candidates(
    root: str, file: str, is_parsed: bool, in_git: frozenset[str]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The files to try, the likeliest first: the same name, the same with another suffix, the same suffix, the rest."""
    file = posixpath.normpath(file)
    name = posixpath.basename(file)
    stem, suffix = posixpath.splitext(name)
    tiers: list[dict[str, os.DirEntry[str]]] = [{}, {}, {}, {}]
    for path, entry in _files(root, file, in_git):
        alike = (entry.name == name, entry.name.rpartition(".")[0] == stem, entry.name.endswith(suffix), True)
        tiers[alike.index(True)][path] = entry
    for tier in tiers:
        paths = [
            path for path in tier if path != file and (path.endswith(suffix) or is_supported(path) or not is_parsed)
        ]
        # A moved file is usually near its old place or was changed lately, so the two orders take turns.
        nearest = sorted(paths, key=lambda path: (-_common_start(path, file), path))
        newest = sorted(nearest, key=lambda path: -_changed_at(tier[path]))
        for path in dict.fromkeys(chain.from_iterable(zip(nearest, newest, strict=True))):
            yield path, tier[path]


def _common_start(path: str, other: str) -> int:
    """How many characters two paths start with alike. A shared start of the file's name counts too."""
    for count, (ours, theirs) in enumerate(zip(path, other, strict=False)):
        if ours != theirs:
            return count
    return min(len(path), len(other))


def _files(root: str, file: str, in_git: frozenset[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The project's regular files, shallow ones first.

    Hidden, ignored and generated folders are skipped, but a hidden or ignored one is searched if its name is in the
    path of `file`.
    """
    own = set(file.split("/")[:-1]) - PRIVATE_FOLDERS
    ignored = _SKIPPED_FOLDERS | _ignored_folders(root)
    top = os.path.join(os.path.realpath(root), "")
    mounted = {point.removeprefix(top) for point in keepfs_mounts()}
    folders = deque([""])
    left = MAX_LISTED_ENTRIES
    while folders and left > 0:
        folder = folders.popleft()
        entries = _list(os.path.join(root, folder), left)
        left -= len(entries)
        if folder and any(entry.name in _GENERATED_FOLDER_MARKS for entry in entries):
            continue
        for entry in entries:
            path = folder + entry.name
            if path in mounted:
                continue
            if entry.is_file(follow_symlinks=False):
                if entry.name not in PRIVATE_FOLDERS:
                    yield path, entry
            elif entry.is_dir(follow_symlinks=False) and not _is_junction(entry):
                is_skipped = entry.name.startswith(".") or entry.name in ignored or f"/{path}" in ignored
                is_skipped = is_skipped or (entry.name in _OUTPUT_FOLDERS and path not in in_git)
                if entry.name in own or not is_skipped:
                    folders.append(path + "/")


def _ignored_folders(root: str) -> set[str]:
    """The plain names and `/paths` in the top `.gitignore`. A line with wildcards matches nothing."""
    found = [entry for entry in _list(root, MAX_LISTED_ENTRIES) if entry.name == ".gitignore"]
    data = _read(found[0], MAX_PARSED_BYTES) if found and found[0].is_file(follow_symlinks=False) else None
    lines = (
        line.strip().rstrip("/").removeprefix("**/") for line in (data or b"").decode(errors="replace").split("\n")
    )
    return {"/" + line.lstrip("/") if "/" in line else line for line in lines}


def _list(folder: str, limit: int) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, limit))
    except OSError:
        return []


def _is_junction(entry: os.DirEntry[str]) -> bool:
    return os.name == "nt" and bool(getattr(entry.stat(follow_symlinks=False), "st_reparse_tag", 0))


def _changed_at(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat(follow_symlinks=False).st_ctime_ns
    except OSError:
        return 0


def _read(entry: os.DirEntry[str], limit: int) -> bytes | None:
    try:
        if entry.stat(follow_symlinks=False).st_size > limit:
            return None
        with open(entry.path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return None
