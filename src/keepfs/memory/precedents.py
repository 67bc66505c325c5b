"""Which commit is worth a line before a file is changed: a revert or a fix that is still recent there."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from keepfs.code.paths import project_path
from keepfs.errors import InvalidInputError
from keepfs.memory.runtime import Runtime
from keepfs.model.record import FIX, REVERT, Record
from keepfs.model.results import Entry
from keepfs.status.judge import Judge

# Among how many of a file's latest commits it must be, and how many files it may have changed. One that changed more
# says little about any of them. benchmarks/history measures how often that lets the hook speak.
_REVERT_AMONG, _REVERT_FILES = 5, 10
_FIX_AMONG, _FIX_FILES = 1, 3
_MOST_FILES = 10


def precedents(runtime: Runtime, edited: Sequence[str]) -> list[tuple[Entry, str]]:
    """At most one for each file, with why. Reverts come first."""
    files = []
    for path in edited[:_MOST_FILES]:
        with suppress(InvalidInputError, ValueError):
            files.append(project_path(path, runtime.store.code_root))

    def find(judge: Judge) -> list[tuple[Entry, str]]:
        reasons = {}
        for file in files:
            docs = judge.catalog.latest_commits(file, runtime.scope, judge.now, _REVERT_AMONG)
            records = judge.catalog.records(docs)
            if reverts := [doc for doc in docs if _is(records[doc], REVERT, _REVERT_FILES)]:
                reasons[reverts[0]] = f"a change to {file} was reverted"[:200]
            elif fixes := [doc for doc in docs[:_FIX_AMONG] if _is(records[doc], FIX, _FIX_FILES)]:
                reasons.setdefault(fixes[0], f"it is the latest fix of {file}"[:200])
        live = judge.admitted(judge.catalog.states(reasons).items(), "live")
        found = [(entry, reasons[doc]) for doc, entry in judge.entries(live).items()]
        return sorted(found, key=lambda each: REVERT not in each[0].tags)

    return runtime.read(find, depth="folders", used=lambda found: [entry.path for entry, _ in found]) if files else []


def _is(commit: Record, tag: str, most_files: int) -> bool:
    """A subject alone does not say what to look out for."""
    return tag in commit.tags and len(commit.anchors) <= most_files and "\n" in commit.text
