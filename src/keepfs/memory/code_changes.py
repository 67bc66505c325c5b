"""Show what changed under a memory: the commit, and its diff for that place."""

from __future__ import annotations

from collections.abc import Sequence

from keepfs.code import diffs
from keepfs.code.project import read_inside
from keepfs.code.repository import OutOfTimeError, Repositories
from keepfs.evidence.source import may_hold_secrets
from keepfs.gate.secrets import redacted
from keepfs.memory.changes import by_ids
from keepfs.memory.runtime import Runtime
from keepfs.model.causes import Cause, CodeChange, DiffLine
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
    commit = cause.commit and cause.commit.replace(
        author=redacted(cause.commit.author)[:_LABEL_CHARS], subject=redacted(cause.commit.subject)[:_LABEL_CHARS]
    )
    change = CodeChange(
        file=reason.file, symbol=reason.symbol, is_gone=reason.is_gone, origin=cause.origin, commit=commit
    )
    try:
        versions = _versions(repositories, reason.file, cause)
    except OutOfTimeError:
        return change
    places = [diffs.excerpt(name, data, reason.symbol, redacted) for name, data in versions]
    if len(places) == 1:
        lines = () if reason.is_gone else diffs.unchanged(places[0])
        return _with_lines(change.replace(line=places[0].start), lines, ())
    if places[0].is_symbol and places[0].lines != places[1].lines:
        before, after, now = (place if place.is_symbol else diffs.Excerpt() for place in places)
    else:  # the symbol cannot be told apart, or its anchor has the hash of the whole file
        before, after, now = (diffs.excerpt(name, data, None, redacted) for name, data in versions)
    later = diffs.diff(after, now, reason.words)
    if reason.words and not any(word and word in each.text for each in later for word in reason.words):
        later = []
    line = diffs.first_difference(diffs.diff(before, now, reason.words))
    return _with_lines(change.replace(line=line), diffs.diff(before, after, reason.words), later)


def _versions(repositories: Repositories, file: str, cause: Cause) -> list[tuple[str, bytes | None]]:
    """The file's name and contents before the change, after it, and now. Only the last, if git has no other."""
    held = repositories.holding(file, _READ_SECONDS)
    # Anyone on the team may have written the anchor, so it must not bring out what is kept from the team.
    if may_hold_secrets(file) or (held and (may_hold_secrets(held[1]) or held[0].ignores(held[1]))):
        return [(file, None)]
    now = (file, read_inside(repositories.root, file))
    if not (held and cause.before):
        return [now]

    def stored(commit: str, path: str) -> tuple[str, bytes | None]:
        is_open = repositories.in_project(held[0], path) and not may_hold_secrets(path)
        return path, held[0].content(commit, path) if is_open else None

    return [stored(*cause.before), stored(*cause.after) if cause.after else now, now]


def _with_lines(change: CodeChange, lines: Sequence[DiffLine], later: Sequence[DiffLine]) -> CodeChange:
    shown, shown_later = lines[:_MOST_LINES], later[: max(0, _MOST_LINES - len(lines))]
    omitted = len(lines) + len(later) - len(shown) - len(shown_later)
    return change.replace(lines=tuple(shown), later=tuple(shown_later), omitted=omitted)
