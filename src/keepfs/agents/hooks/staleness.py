"""Tell the person which memories the session made stale."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

from keepfs import Entry
from keepfs.agents.hooks.call import MOST_ANCHORED, Call, is_stale, places
from keepfs.agents.hooks.history import (
    STALE,
)
from keepfs.agents.hooks.payload import is_editing
from keepfs.memory.receipts import EDITED, WAS_STALE, Told
from keepfs.text.quotes import printable

_PER_NOTICE = 5
_JUST_NOW = timedelta(minutes=5)  # a file that changed within this time was changed by the edit that a hook reports


def note_what_was_stale(call: Call, entries: list[Entry]) -> None:
    """Record which memories were stale before this session, so that they are not blamed on it.

    An agent reads a file before it edits it, so the first use of the file is the time to look.
    """

    def has_changed(entry: Entry, since: datetime | None) -> bool:
        return bool(since and any(call.hooks.has_changed(file, since) for file in entry.drifted_files))

    history = call.history
    stale = (e for e in entries if is_stale(e) and not history.is_known_stale(e))
    if older := [e for e in stale if e.id not in history.marked(EDITED) and not has_changed(e, history.began)]:
        # If this is the session's first hook, the edit that it reports is older than any receipt.
        written = datetime.now(UTC) - _JUST_NOW if is_editing(call.payload.tool_name) else None
        event = EDITED if any(has_changed(entry, written) for entry in older) else WAS_STALE
        call.record(event, memories=tuple(Told(id=entry.id, reason="", stale=True) for entry in older))


def report_stale(call: Call) -> None:
    """Tell the person which memories this session made stale. Text for the model would make it go on working."""
    history = call.history
    if not (began := history.began):
        return
    found = {entry.id: entry for entry in call.hooks.stale_since(began)}
    if noted := (history.marked(EDITED) | history.marked(STALE)) - found.keys():
        found |= {id: entry for id, entry in call.memory.receipts.entries(noted).items() if is_stale(entry)}
        if mended := noted - found.keys():  # no longer stale: noted, to report them if they go stale again
            call.record(WAS_STALE, memories=tuple(Told(id=id, reason="") for id in sorted(mended)))
    if stale := [entry for entry in found.values() if not history.is_known_stale(entry)]:
        lines = [f"  {e.id} ({places(e)}): {' '.join(e.text.split())[:100]}" for e in stale[:_PER_NOTICE]]
        count = "1 memory" if len(stale) == 1 else f"{len(stale)} memories"
        call.answer.notice = "\n".join(
            [
                f"keepfs: this session's edits made {count} stale. `keepfs verify` lists them.",
                *map(printable, lines),
            ]
        )
        told = (Told(id=e.id, reason=f"{places(e)} changed in this session", stale=True) for e in stale)
        call.record(STALE, memories=tuple(told)[:MOST_ANCHORED])
