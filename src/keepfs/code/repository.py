"""Ask git about a project's history, within a limit of time, and without changing the repository."""

from __future__ import annotations

import os
import posixpath
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress

from keepfs.code.paths import resolve_inside

# Inside one of git's hooks, the first four name the hook's own worktree and index.
_IGNORED_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"),
    *("GIT_GLOB_PATHSPECS", "GIT_ICASE_PATHSPECS"),
)
_VARIABLES = {"GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
_SETTINGS = (
    "core.fsmonitor=false",
    f"core.hooksPath={os.devnull}",
    "core.splitIndex=false",
    "diff.renameLimit=5000",
    "log.follow=false",
    "log.showRoot=true",
    "log.showSignature=false",
)
_RENAMES = ("-z", "-M", "--name-status", "--diff-filter=R", "--ignore-submodules")
_MOST_RENAMES_IN_A_ROW = 50
_MOST_UNTRACKED_FILES = 5000


class OutOfTimeError(Exception):
    """Git did not answer before the deadline."""


class Repository:
    """One working tree. Paths are from its top. `deadline` is a time of `time.monotonic`."""

    def __init__(self, top: str, deadline: float) -> None:
        self.top = top
        self.deadline = deadline
        self._renames: dict[tuple[str, str], dict[str, str]] = {}
        self._uncommitted: dict[str, str] | None = None

    def ask(self, *arguments: str, given: bytes = b"", **variables: str) -> bytes | None:
        """What a git command prints. None if it fails, or git is not installed."""
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise OutOfTimeError
        settings = (word for setting in _SETTINGS for word in ("-c", setting))
        inherited = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
        try:
            done = subprocess.run(
                ["git", "--literal-pathspecs", *settings, *arguments],
                cwd=self.top,
                env=inherited | _VARIABLES | variables,
                input=given,
                capture_output=True,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise OutOfTimeError from None
        except (OSError, ValueError):
            return None
        return None if done.returncode else done.stdout

    def line(self, *arguments: str) -> str:
        return os.fsdecode(self.ask(*arguments) or b"").strip()

    def names(self, *arguments: str) -> list[str]:
        """What a command prints, given `-z`."""
        return _split(self.ask(*arguments))

    def has(self, commit: str, path: str) -> bool:
        return bool(self.ask("ls-tree", commit, "--", path))

    def ignores(self, path: str) -> bool:
        return bool(self.ask("ls-files", "--others", "--ignored", "--exclude-standard", "--", path))

    def content(self, commit: str, path: str) -> bytes | None:
        return self.ask("cat-file", "blob", f"{commit}:{path}")

    def renames(self, before: str, after: str) -> dict[str, str]:
        """Each file's new name by its old one, between two commits."""
        if (before, after) not in self._renames:
            self._renames[before, after] = _pairs(self.ask("diff-tree", "-r", *_RENAMES, before, after, "--"))
        return self._renames[before, after]

    def uncommitted_renames(self) -> dict[str, str]:
        """The renames that git would see if the whole working tree were committed now."""
        if self._uncommitted is None:
            self._uncommitted = {}
            with suppress(OSError), tempfile.TemporaryDirectory() as scratch:
                variables = self._with_untracked_files(scratch)
                self._uncommitted = _pairs(self.ask("diff-index", *_RENAMES, "HEAD", "--", given=b"", **variables))
        return self._uncommitted

    def _with_untracked_files(self, scratch: str) -> dict[str, str]:
        """The variables that give git a copy of its index, in which the untracked files are about to be added."""
        # A name that ends in a slash is another repository.
        untracked = [name for name in self.names("ls-files", "-z", "-o", "--exclude-standard") if name[-1] != "/"]
        if not untracked:
            return {}
        if len(untracked) > _MOST_UNTRACKED_FILES:
            missing = {os.path.basename(name) for name in self.names("ls-files", "-z", "--deleted")}
            untracked.sort(key=lambda name: (os.path.basename(name) not in missing, name.count("/")))
        index = os.path.join(self.top, self.line("rev-parse", "--git-path", "index"))
        copy = shutil.copy2(index, os.path.join(scratch, "index"))
        listing = b"\0".join(map(os.fsencode, untracked[:_MOST_UNTRACKED_FILES]))
        add = ("add", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul")
        objects = os.path.join(self.top, self.line("rev-parse", "--git-path", "objects"))
        own = {"GIT_OBJECT_DIRECTORY": scratch, "GIT_ALTERNATE_OBJECT_DIRECTORIES": objects}
        self.ask(*add, given=listing, GIT_INDEX_FILE=copy, **own)
        return {"GIT_INDEX_FILE": copy}

    def last_name(self, path: str) -> str:
        """The name that commits last gave the file that once had this path. It may have been deleted since."""
        later: tuple[str, ...] = ("HEAD",)
        for _ in range(_MOST_RENAMES_IN_A_ROW):
            if self.has("HEAD", path):
                break
            search = ("log", "-1", "--format=%H", "--no-patch", "--no-renames", "--diff-filter=D")
            # The second search finds a merge that removed the file itself.
            removal = self.line(*search, "--full-history", "--no-merges", *later, "--", path) or self.line(
                *search, "--first-parent", "-m", *later, "--", path
            )
            if not (removal and (renamed := self.renames(f"{removal}^", removal).get(path))):
                break
            path, later = renamed, ("HEAD", f"^{removal}")
        return path


class Repositories:
    """The repositories that hold a project's files: the one around it, and any inside it, such as submodules."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._by_top: dict[str, Repository] = {}

    def holding(self, file: str, seconds: float) -> tuple[Repository, str] | None:
        """The repository of a project's file, good for that many seconds from now, and the file's path in it."""
        # Anyone on the team may have written the path, and git would follow it out of the project.
        if not (real := resolve_inside(self.root, file)):
            return None
        top = os.path.dirname(real)
        while not os.path.lexists(os.path.join(top, ".git")):
            if top == os.path.dirname(top):
                return None
            top = os.path.dirname(top)
        repository = self._by_top.setdefault(top, Repository(top, 0))
        repository.deadline = time.monotonic() + seconds
        return repository, os.path.relpath(real, top).replace(os.sep, "/")

    def in_project(self, repository: Repository, path: str) -> str | None:
        """A repository's path as anchors spell it. None if they may not point there."""
        file = os.path.relpath(os.path.join(repository.top, path), os.path.realpath(self.root)).replace(os.sep, "/")
        return file if resolve_inside(self.root, file) else None

    def renamed(self, file: str, seconds: float) -> tuple[str | None, bool]:
        """Where a missing file is now, if git sees it as renamed, and whether that stands until the next commit."""
        if not (held := self.holding(file, seconds)):
            return None, True
        repository, path = held
        try:
            present: str | None = (committed := repository.last_name(path))
            is_missing = not os.path.lexists(os.path.join(repository.top, committed))
            if is_uncommitted := is_missing and repository.has("HEAD", committed):
                present = repository.uncommitted_renames().get(committed)
            elif is_missing:
                present = None
        except OutOfTimeError:
            return None, False
        return self.in_project(repository, present) if present and present != path else None, not is_uncommitted

    def folders(self, file: str, seconds: float) -> frozenset[str]:
        """The project's folders that have files which git does not ignore, in the repository of `file`."""
        found: set[str] = set()
        if held := self.holding(file, seconds):
            start = os.path.relpath(held[0].top, os.path.realpath(self.root))
            with suppress(OutOfTimeError):
                listed = held[0].names("ls-files", "-z", "--cached", "--others", "--exclude-standard")
                for folder in {posixpath.dirname(name) for name in listed}:
                    steps = os.path.relpath(os.path.join(self.root, start, folder), self.root).split(os.sep)
                    found.update("/".join(steps[: depth + 1]) for depth in range(len(steps)))
        return frozenset(found)


def _split(printed: bytes | None) -> list[str]:
    return [os.fsdecode(name) for name in (printed or b"").split(b"\0") if name]


def _pairs(printed: bytes | None) -> dict[str, str]:
    fields = _split(printed)
    return dict(zip(fields[1::3], fields[2::3], strict=False))
