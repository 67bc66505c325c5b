"""A project's files, as they are on disk or as they were in a commit. What git ignores is no part of either."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice

from keepfs.code.paths import resolve_inside
from keepfs.evidence.source import MANIFEST, Source, is_aside, is_prose, may_hold_secrets
from keepfs.store import git
from keepfs.system.files import as_text
from keepfs.system.mounts import keepfs_mounts, leads_into

_FILE_BYTES = 1024 * 1024
# A project within these limits is read whole. They count work, not time, so that a slow machine finds the same.
_SMALL_FILES = 1500
_SMALL_BYTES = 12 * 1024 * 1024
_SMALL_COMMIT_BYTES = 32 * 1024 * 1024
_MOST_LIKELY = 40  # of a larger project, the files that are read for each word in their path
_MOST_HOLDERS = 400
_NOT_THE_STORE = ("--", ".", ":(exclude).keepfs")


class Tree:
    """`is_partial` turns true once a search has left out a part of the project."""

    is_partial = False

    def __init__(self, root: str) -> None:
        self.root = root
        self._sources: dict[str, Source | None] = {}

    @property
    def listing(self) -> str:
        """Every path, each between two line feeds. A string is searched much faster than a list."""
        raise NotImplementedError

    def data(self, path: str) -> bytes | None:
        """A listed file's contents."""
        raise NotImplementedError

    def _holders(self, needles: Sequence[str], hints: Iterable[str]) -> Iterable[str]:
        raise NotImplementedError

    @property
    def is_small(self) -> bool:
        return self.listing.count("\n") <= _SMALL_FILES + 1

    def has(self, path: str) -> bool:
        return f"\n{path}\n" in self.listing

    def ending(self, name: str) -> list[str]:
        """The files and folders whose paths end in these steps, the shallowest first."""
        pattern = re.compile(rf"{re.escape(name)}(?<=[\n/]{re.escape(name)})(?=[\n/])")
        listing = self.listing
        found = (listing[listing.rfind("\n", 0, m.start()) + 1 : m.end()] for m in pattern.finditer(listing))
        return sorted(set(islice(found, _MOST_HOLDERS)), key=_by_depth)

    def manifests(self, *, nested: bool) -> list[str]:
        """The files that list dependencies: those at the top and, if these tell of a workspace, its packages' too."""
        top = self.top()
        found = [path for path in top if MANIFEST.search(path)]
        has_packages = any("work" in path for path in top) or any(
            mark in (self.data(path) or b"") for path in found for mark in (b"workspace", b"<module>")
        )
        if (nested or has_packages) and self.is_small:
            deeper = (path for path in self.listing.split("\n") if "/" in path and MANIFEST.search(path))
            found += sorted((path for path in deeper if not is_aside(path)), key=_by_depth)[:_MOST_LIKELY]
        return found

    def top(self) -> list[str]:
        return re.findall(r"\n([^\n/]+)(?=\n)", self.listing)

    def source(self, path: str) -> Source | None:
        if path not in self._sources:
            data = self.data(path) if not may_hold_secrets(path) and self.has(path) else None
            text = None if data is None else as_text(data).replace("\r\n", "\n")
            self._sources[path] = None if text is None or "\0" in text else Source(path, text)
        return self._sources[path]

    def holding(self, needles: Sequence[str], hints: Iterable[str] = ()) -> Iterator[Source]:
        """The files, apart from prose, that have all the needles in any case. The project's own code comes first."""
        paths = (path for path in self._holders([n.lower() for n in needles], hints) if not is_prose(path))
        ordered = sorted(paths, key=lambda path: (is_aside(path), path.count("/"), path))
        return filter(None, map(self.source, ordered[:_MOST_HOLDERS]))

    def lines_with(self, value: str, beside: re.Pattern[str], hints: Iterable[str]) -> Iterator[Source]:
        """The project's own files in which a value may share a line, or the one before it, with a word."""
        escaped = re.escape(value.encode())
        as_version = rb"|(?<=\bv%b)" % escaped if "." in value else b""
        spelled = re.compile(rb"%b(?:(?<![\w.]%b)%b)(?!\d)" % (escaped, escaped, as_version))
        # A number of one or two digits is in nearly every file, so a large project is not searched for it.
        paths = self._holders([value], hints) if len(value) > 2 or self.is_small else self.top()
        own = sorted((path for path in paths if not (is_prose(path) or is_aside(path))), key=_by_depth)
        for path in own[:_SMALL_FILES]:
            data = self.data(path) or b""
            around = (data[max(0, m.start() - 120) : m.end() + 40] for m in islice(spelled.finditer(data), 200))
            if beside.search(b"\n".join(around).decode(errors="replace")) and (source := self.source(path)):
                yield source

    def _grep(self, needles: Sequence[str], *where: str) -> list[str] | None:
        """None if git could not search."""
        patterns = [part for needle in needles for part in ("-e", needle)]
        found = git.attempt(self.root, "grep", "-lzIiF", "--all-match", *patterns, *where, *_NOT_THE_STORE, ok=(0, 1))
        return None if found is None else os.fsdecode(found).split("\0")[:-1]


class WorkingTree(Tree):
    """With `is_hurried`, a large project is searched only where the paths suggest.

    With `reads_unlisted`, a file is read without listing the project first, so ask `may_quote` before quoting it.
    """

    def __init__(
        self,
        root: str,
        *,
        is_hurried: bool = False,
        reads_unlisted: bool = False,
        instead: Mapping[str, bytes] | None = None,
    ) -> None:
        super().__init__(root)
        self._reads_unlisted = reads_unlisted
        self.seconds_left = float("inf")
        """For searching a large project. Once they are spent, no search of it is complete."""
        self._is_hurried = is_hurried
        self._data: dict[str, bytes | None] = dict(instead or {})

    @cached_property
    def listing(self) -> str:
        if leads_into(keepfs_mounts(), self.root):
            return "\n"
        tracked = git.attempt(self.root, "ls-files", "-z", *_NOT_THE_STORE) if git.top_of(self.root) else None
        if tracked is None:
            return "\n".join(["", *self._walk(), ""])
        if self._is_hurried and tracked.count(b"\0") > _SMALL_FILES:
            self.is_partial = True
        else:
            # Git must not enter a mount, since this very process may be the one that serves it.
            top = git.top_of(self.root) or ""
            mounts = (re.sub(r"[][*?\\]", r"\\\g<0>", point) for point in _mounts_in(top))
            skipped = ("--exclude=.keepfs", *(f"--exclude=/{point}" for point in mounts))
            tracked += git.run(self.root, "ls-files", "-zo", "--exclude-standard", *skipped)
        return "\n" + os.fsdecode(tracked).replace("\n", "?").replace("\0", "\n")

    def has(self, path: str) -> bool:
        return self._reads_unlisted or super().has(path)

    def may_quote(self, path: str) -> bool:
        if git.top_of(self.root):
            return git.attempt(self.root, "check-ignore", "-q", "--", path, ok=(1,)) is not None
        return super().has(path)

    def include(self, paths: Iterable[str]) -> None:
        """Add files that the writer named, which in a large project may be too new to be listed."""
        unlisted = [path for path in paths if not self.has(path) and resolve_inside(self.root, path)]
        if unlisted and self.is_partial and git.top_of(self.root):
            others = ("--literal-pathspecs", "ls-files", "-zo", "--exclude-standard", "--")
            self.listing += "".join(f"{path}\n" for path in git.listed(self.root, *others, *unlisted))

    def top(self) -> list[str]:
        with suppress(OSError), os.scandir(self.root) as entries:
            return sorted(entry.name for entry in islice(entries, _SMALL_FILES) if entry.is_file(follow_symlinks=False))
        return []

    def ending(self, name: str) -> list[str]:
        return [path for path in super().ending(name) if os.path.lexists(f"{self.root}/{path}")]

    def data(self, path: str) -> bytes | None:
        if path not in self._data:
            self._data[path] = None
            # A link may lead out of the project, and a pipe would never end.
            flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
            with suppress(OSError, ValueError), open(os.open(f"{self.root}/{path}", flags), "rb", 0) as file:
                if 0 < (size := os.fstat(file.fileno()).st_size) <= _FILE_BYTES:
                    self._data[path] = file.read(size)
        return self._data[path]

    def source(self, path: str) -> Source | None:
        return super().source(path) if path in self._sources or resolve_inside(self.root, path) else None

    @cached_property
    def _small(self) -> dict[str, bytes] | None:
        """Each file's contents in lower case, if the project is small."""
        if not self.is_small:
            return None
        contents, left = {}, _SMALL_BYTES
        for path in self.listing.split("\n"):
            if path and not is_prose(path) and (data := self.data(path)) and b"\0" not in data[:1000]:
                contents[path] = data.lower()
                if (left := left - len(data)) < 0:
                    return None
        return contents

    def _holders(self, needles: Sequence[str], hints: Iterable[str]) -> Iterable[str]:
        if self._small is not None:
            return _having(needles, self._small)
        if not self._is_hurried and self.seconds_left > 0:
            start = time.monotonic()
            found = self._grep(needles, *(() if _mounts_in(self.root) else ("--untracked",)))
            self.seconds_left -= time.monotonic() - start
            if found is not None:
                return found
        self.is_partial = True
        likely = [*self.top()[:_MOST_LIKELY], *(path for hint in hints for path in self._paths_with(hint))]
        return _having(needles, {path: data.lower() for path in likely if (data := self.data(path))})

    @cached_property
    def _lower_listing(self) -> str:
        return self.listing.lower() if self.listing.isascii() else self.listing

    def _paths_with(self, word: str) -> Iterator[str]:
        listing, end = self._lower_listing, 0
        for _ in range(_MOST_LIKELY):
            if (at := listing.find(word, end)) < 0:
                return
            end = listing.find("\n", at)
            yield self.listing[listing.rfind("\n", 0, at) + 1 : end]

    def _walk(self) -> Iterator[str]:
        """Outside git: the first files that are not hidden or generated, shallow ones first."""
        mounted = _mounts_in(self.root)
        folders, left = deque([""]), _SMALL_FILES
        while folders and left > 0:
            folder = folders.popleft()
            with suppress(OSError), os.scandir(f"{self.root}/{folder}") as listed:
                entries = list(islice(listed, left))
                left -= len(entries)
                if folder and any(entry.name in ("pyvenv.cfg", "CACHEDIR.TAG") for entry in entries):
                    continue
                for entry in entries:
                    path = folder + entry.name
                    if entry.name.startswith(".") or path in mounted or "\n" in path:
                        continue
                    if entry.is_file(follow_symlinks=False):
                        yield path
                    elif entry.is_dir(follow_symlinks=False) and entry.name not in ("node_modules", "__pycache__"):
                        folders.append(f"{path}/")
        self.is_partial |= left <= 0


class Blobs(dict[bytes, bytes]):
    """Files' contents by id. Commits have most of their files in common, so they share one of these."""

    def __init__(self) -> None:
        self.lower: dict[bytes, bytes] = {}

    def trim(self) -> None:
        if sum(map(len, self.values())) > 2 * _SMALL_COMMIT_BYTES:
            self.clear()
            self.lower.clear()


class Commit(Tree):
    def __init__(self, root: str, commit: str, blobs: Blobs, *, is_hurried: bool) -> None:
        super().__init__(root)
        self._commit = commit
        self._blobs = blobs
        blobs.trim()
        self._is_hurried = is_hurried

    @cached_property
    def _entries(self) -> dict[str, tuple[bytes, int]]:
        """The id and size of each regular file."""
        printed = git.run(self.root, "ls-tree", "-rlz", self._commit)
        found = re.findall(rb"100\d+ blob (\w+) +(\d+)\t(?!\.keepfs/)([^\0\n]+)\0", printed)
        return {os.fsdecode(path): (blob, int(size)) for blob, size, path in found}

    @cached_property
    def listing(self) -> str:
        return "\n".join(["", *self._entries, ""])

    def data(self, path: str) -> bytes | None:
        self._load([path])
        return self._blobs.get(self._entries[path][0]) if path in self._entries else None

    def _load(self, paths: Iterable[str]) -> None:
        entries = (self._entries[path] for path in paths if path in self._entries)
        if not (wanted := {blob for blob, size in entries if size <= _FILE_BYTES and blob not in self._blobs}):
            return
        printed, at = git.attempt(self.root, "cat-file", "--batch", given=b"\n".join(wanted)) or b"", 0
        while (end := printed.find(b"\n", at)) > 0:
            blob, _, *size = printed[at:end].split()
            at = end + 1
            if size:
                self._blobs[blob] = printed[at : at + int(size[0])]
                self._blobs.lower[blob] = self._blobs[blob].lower()
                at += int(size[0]) + 1

    @cached_property
    def _small(self) -> dict[str, bytes] | None:
        if self._is_hurried and not self.is_small:
            return None
        sizes = {path: size for path, (_, size) in self._entries.items() if size <= _FILE_BYTES and not is_prose(path)}
        if sum(sizes.values()) > _SMALL_COMMIT_BYTES:
            return None
        self._load(sizes)
        return {path: self._blobs.lower.get(self._entries[path][0], b"") for path in sizes}

    def _holders(self, needles: Sequence[str], hints: Iterable[str]) -> Iterable[str]:
        if self._small is not None:
            return _having(needles, self._small)
        if self._is_hurried or (found := self._grep(needles, self._commit)) is None:
            self.is_partial = True
            return []
        paths = [name.partition(":")[2] for name in found]
        self._load(paths[:_MOST_HOLDERS])
        return paths


def _mounts_in(folder: str) -> list[str]:
    start = os.path.join(os.path.realpath(folder), "")
    return [point.removeprefix(start) for point in keepfs_mounts() if point.startswith(start)]


def _by_depth(path: str) -> tuple[int, str]:
    return path.count("/"), path


def _having(needles: Sequence[str], contents: Mapping[str, bytes]) -> list[str]:
    paths = list(contents)
    for needle in sorted((needle.encode() for needle in needles), key=len, reverse=True):
        paths = [path for path in paths if needle in contents[path]]
    return paths
