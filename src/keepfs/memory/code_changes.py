"""Show what changed under a memory: the commit, and its diff for that place."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from keepfs.code import diffs
from keepfs.code.hashes import FILE_PREFIX, hash_code
from keepfs.code.project import read_inside
from keepfs.code.repository import OutOfTimeError, Repositories
from keepfs.evidence.source import may_hold_secrets
from keepfs.gate.secrets import redacted
from keepfs.memory.changes import by_ids
from keepfs.memory.runtime import Runtime
from keepfs.model.causes import Cause, CodeChange
from keepfs.model.results import Entry
from keepfs.status.judge import Judge
from keepfs.status.verdicts import Reason

_SEARCH_SECONDS = 10
_READ_SECONDS = 2
_MOST_LINES = 200
_LABEL_CHARS = 200


def reasons_of(judge: Judge, entry: Entry) -> Sequence[Reason]:
    if entry.status.drift == "none":
        return ()
    records = judge.catalog.records(judge.catalog.of_records([entry])).values()
    verdict = judge.verdict(next(iter(records), entry), entry.events)
    return verdict.reasons if verdict else ()


def code_changes(runtime: Runtime, ids: Sequence[str]) -> dict[str, tuple[CodeChange, ...]]:
    def find(judge: Judge) -> dict[str, list[tuple[Reason, Cause]]]:
        if judge.verdicts:
            judge.verdicts.drift.causes.limit(_SEARCH_SECONDS)
        entries = by_ids(runtime, ids)(judge)
        return {e.id: [(each, each.cause()) for each in reasons_of(judge, e)] for e in entries}

    repositories = Repositories(runtime.store.code_root)
    found = runtime.read(find, thorough=True) if ids else {}
    return {id: tuple(dict.fromkeys(_change(repositories, *each) for each in causes)) for id, causes in found.items()}


def _change(repositories: Repositories, reason: Reason, cause: Cause) -> CodeChange:
    file, symbol = reason.file, reason.symbol
    data = read_inside(repositories.root, file)
    commit = cause.commit and cause.commit.replace(
        author=redacted(cause.commit.author)[:_LABEL_CHARS], subject=redacted(cause.commit.subject)[:_LABEL_CHARS]
    )
    change = CodeChange(file=file, symbol=symbol, is_gone=reason.is_gone, origin=cause.origin, commit=commit)
    held = repositories.holding(file, _READ_SECONDS)

    def place(name: str, data: bytes | None) -> diffs.Excerpt:
        is_there = (
            data and not may_hold_secrets(name) and (not symbol or hash_code(name, data, symbol, like=FILE_PREFIX))
        )
        return diffs.excerpt(name, data, symbol, redacted) if is_there else diffs.Excerpt()

    def stored(version: tuple[str, str] | None) -> diffs.Excerpt:
        is_ours = held and version and repositories.in_project(held[0], version[1])
        return place(version[1], held[0].content(*version)) if held and version and is_ours else diffs.Excerpt()

    with suppress(OutOfTimeError):
        # Anyone on the team may have written the anchor, so it must not bring out what is kept from the team.
        if held and held[0].ignores(held[1]):
            return change
        now = place(file, data)
        if not cause.before:
            lines, later, line = [] if reason.is_gone else diffs.unchanged(now), [], now.start if now.lines else None
        else:
            before, after = stored(cause.before), stored(cause.after) if cause.after else now
            lines = diffs.diff(before, after, reason.words)
            later = diffs.diff(after, now, reason.words)
            if reason.words and not any(word and word in each.text for each in later for word in reason.words):
                later = []
            line = diffs.first_difference(diffs.diff(before, now, reason.words))
        shown, shown_later = lines[:_MOST_LINES], later[: max(0, _MOST_LINES - len(lines))]
        omitted = len(lines) + len(later) - len(shown) - len(shown_later)
        return change.replace(line=line, lines=tuple(shown), later=tuple(shown_later), omitted=omitted)
    return change
