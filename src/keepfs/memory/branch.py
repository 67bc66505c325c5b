"""Which of the stale and changed memories a branch is to blame for.

The project as the branch found it is checked out aside, and judged by the same rules as the working tree.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress

from keepfs.code.repository import OutOfTimeError, Repository
from keepfs.errors import InvalidInputError, StorageError
from keepfs.index.caches import CodeCache, EvidenceCache
from keepfs.memory.code_changes import reasons_of
from keepfs.memory.runtime import Runtime, has_secret
from keepfs.model.fields import line
from keepfs.model.results import Entry
from keepfs.status.drift import Drift
from keepfs.status.judge import Judge
from keepfs.status.verdicts import Verdicts
from keepfs.store import git

_SECONDS = 600
_WORSE = ("none", "changed", "stale")
_FETCH = "In GitHub Actions, give actions/checkout `fetch-depth: 0`."


class Branch:
    """What lies between the working tree and the commit at which it left `base`."""

    def __init__(self, runtime: Runtime, base: str) -> None:
        self._runtime = runtime
        base = line("base", base)
        if not (runtime.has_code and (top := git.top_of(runtime.store.code_root))):
            raise InvalidInputError("base needs a git repository, and the project is in none.").about("base")
        self._git = Repository(top, time.monotonic() + _SECONDS)
        if not (tip := self._git.line("rev-parse", "--verify", "--quiet", "--end-of-options", f"{base}^{{commit}}")):
            raise InvalidInputError(f"base names no commit that this clone has. Fetch it first. {_FETCH}").about("base")
        self._fork = self._git.line("merge-base", tip, "HEAD")
        if not self._fork:
            message = f"base has no commit in common with HEAD in this clone. Fetch more of the history. {_FETCH}"
            raise InvalidInputError(message).about("base")

    def to_blame_for(self, judge: Judge, entries: Sequence[Entry]) -> list[Entry]:
        """Those that the branch wrote, whose code it changed, or that stood better without it."""
        if not entries:
            return []
        try:
            own = set(self._git.line("rev-list", "HEAD", "--not", self._fork, "--").split())
            written = self._git.names("diff", "-z", "--name-only", "-M100%", "--diff-filter=AM", self._fork, "--")
            paths = {os.path.normpath(os.path.join(self._git.top, name)) for name in written}

            def is_own(entry: Entry) -> bool:
                causes = (reason.cause() for reason in reasons_of(judge, entry))
                return os.path.normpath(os.path.join(self._runtime.store.root, entry.path)) in paths or any(
                    cause.commit.id in own if cause.commit else cause.origin == "uncommitted" for cause in causes
                )

            doubtful = [entry for entry in entries if not is_own(entry)]
            innocent = self._no_better_before(judge, doubtful) if doubtful else set()
        except OutOfTimeError:
            raise StorageError(f"Comparing with the base took over {_SECONDS} seconds. Check without one.") from None
        return [entry for entry in entries if entry.path not in innocent]

    def _no_better_before(self, judge: Judge, entries: list[Entry]) -> set[str]:
        runtime = self._runtime
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            top = self._check_out(os.path.realpath(scratch))
            root = os.path.normpath(os.path.join(top, os.path.relpath(runtime.store.code_root, self._git.top)))
            # These caches have no folder, and so keep nothing.
            drift = Drift(root, CodeCache(root), thorough=True)
            searches = runtime.searches_for_evidence
            verdicts = Verdicts(
                root, drift, EvidenceCache(root), pace="thorough", searches=searches, has_secret=has_secret
            )
            earlier = Judge(judge.catalog, runtime.config.get, judge.now, lambda: verdicts, runtime.scope)
            found = set()
            for entry in entries:
                for record in judge.catalog.records(judge.catalog.of_records([entry])).values():
                    verdict = earlier.verdict(record, entry.events)
                    if verdict and _WORSE.index(verdict.drift) >= _WORSE.index(entry.status.drift):
                        found.add(entry.path)
            return found

    def _check_out(self, folder: str) -> str:
        """A repository that borrows the project's objects. A worktree would leave traces in the project's own."""
        aside = Repository(folder, self._git.deadline)
        common = git.common_folder(git.own_folder(self._git.top))
        aside.ask("init", "--template=", f"--object-format={self._git.line('rev-parse', '--show-object-format')}")
        with suppress(OSError):
            with open(f"{folder}/.git/objects/info/alternates", "wb") as alternates:
                alternates.write(os.fsencode(f"{common}/objects\n"))
            shutil.copy(f"{common}/shallow", f"{folder}/.git/shallow")
        done = aside.ask("checkout", "--quiet", "--detach", self._fork, GIT_LFS_SKIP_SMUDGE="1")
        if done is None or aside.ask("ls-files", "--deleted"):
            raise StorageError(
                f"Cannot check out {self._fork[:7]}. It needs room in {folder}, and a clone with no --filter."
            )
        return folder
