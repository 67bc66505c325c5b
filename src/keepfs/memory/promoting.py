"""Take what a session learned through the gate. What it only read in memory does not come back as new."""

from __future__ import annotations

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, RefusedError, StorageError
from keepfs.gate import duplicates, extraction
from keepfs.gate.screening import harmless
from keepfs.memory import remembering, storing
from keepfs.memory.runtime import Runtime
from keepfs.model import limits
from keepfs.model.record import Record
from keepfs.model.reports import Candidate, Extraction, Session
from keepfs.model.results import Entry, is_in_view
from keepfs.status.judge import Judge
from keepfs.store.core import briefing_text
from keepfs.store.workspaces import Workspace
from keepfs.text.traits import normalised

DURABLE, SUMMARY, FOLLOW_UPS = "output/durable-memory.md", "output/summary.md", "output/follow-ups.md"


def extract(workspace: Workspace) -> Extraction:
    found = list(dict.fromkeys(extraction.candidates(workspace.read(DURABLE) or "")))
    if summary := extraction.written_text(workspace.read(SUMMARY) or ""):
        found.append(Candidate(text=summary, kind="summary"))
    if len(found) > limits.PROMOTED:
        raise InvalidInputError(f"{DURABLE} has over {limits.PROMOTED} items. Keep the main ones, or import them.")
    return Extraction(candidates=tuple(found), follow_ups=extraction.written_text(workspace.read(FOLLOW_UPS) or ""))


def promote(runtime: Runtime, session: Session, candidates: tuple[Candidate, ...]) -> tuple[Candidate, ...]:
    """Call while `writing`. After a crash it can be run again, and stores only what is missing."""
    runtime.read(lambda _: None)  # sees edits by hand, which each write's quicker look would miss
    try:
        core = {normalised(line.text) for line in extraction.candidates(briefing_text(runtime.store))}
    except StorageError:
        core = set()
    return tuple(_promote_one(runtime, session, candidate, core) for candidate in candidates)


def _promote_one(runtime: Runtime, session: Session, candidate: Candidate, core: set[str]) -> Candidate:
    stated = {"kind": candidate.kind, "supersedes": candidate.supersedes, "namespace": session.namespace}
    fields: dict[str, object] = {"text": candidate.text, "channel": session.channel, "session": session.id}
    fields |= {name: value for name, value in stated.items() if value}
    try:
        record = storing.screened(runtime, fields)
        candidate = candidate.replace(text=record.text)
        if normalised(record.text) in core:
            return candidate.replace(outcome="duplicate", reason="the core says it")
        if (
            old := None
            if record.supersedes
            else runtime.read(lambda judge: _recalled(runtime, record, judge), depth=None)
        ):
            fix = f' To go back to it, add "(supersedes {old.superseded_by[0]})".' if old.superseded_by else ""
            raise RefusedError(f"It repeats {old.id}, which is no longer live. {' '.join(old.banners)}{fix}")
        saved = remembering.remember(runtime, fields, durable=False, may_affirm=False)
    except (RefusedError, InvalidInputError, NotFoundError, ConflictError) as error:
        return candidate.replace(
            text=harmless(candidate.text[: limits.TEXT_BYTES])[: limits.FIELD_CHARS],
            outcome="refused",
            reason=str(error),
        )
    return candidate.replace(outcome=saved.outcome, id=saved.id, reason=saved.reason)


def _recalled(runtime: Runtime, record: Record, judge: Judge) -> Entry | None:
    """The retired memory that this one says again, in the same words or in others."""
    from keepfs.claims.compare import verdict_on

    if duplicates.live_repeat(record, judge, runtime.scope):
        return None
    alike = duplicates.similar(record, judge, runtime.scope, "all")
    retired = (entry for entry in alike if not is_in_view(entry.status, "live"))
    again = (
        e
        for e in retired
        if duplicates.only_frames(record.text, e.text) or verdict_on(record.text, e.text) == "rewording"
    )
    return duplicates.retired_repeat(record, judge, runtime.scope) or next(again, None)
