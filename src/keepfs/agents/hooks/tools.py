"""What to tell when the agent has used a tool."""

from __future__ import annotations

from contextlib import suppress

from keepfs import Entry
from keepfs.agents.hooks.briefing import catch_up
from keepfs.agents.hooks.call import MOST_ANCHORED, Call, is_stale, places
from keepfs.agents.hooks.history import (
    FILE,
    LOADED,
    PROMPT,
)
from keepfs.agents.hooks.need import after_tool
from keepfs.agents.hooks.payload import touched_files
from keepfs.agents.hooks.staleness import note_what_was_stale
from keepfs.errors import InvalidInputError
from keepfs.memory.receipts import Told
from keepfs.model.patterns import covers
from keepfs.model.results import is_in_view

# The most memories to tell at once.
_PER_FILE = 5
_RULES_PER_FILE = 10


def on_tool(call: Call) -> None:
    """Tell what was queued, what warns of the tool call or explains its error, and what there is on its files."""
    if not call.payload.host.event_at(call.payload.moment).takes_context:
        after_tool(call)
        return
    queued = call.history.queued  # read first, since a briefing starts the history anew
    shown = catch_up(call)
    if reasons := {told.id: told.reason for told in queued if told.id not in shown}:
        now = call.memory.receipts.entries(reasons)
        call.tell(PROMPT, "Relevant", [now[id] for id in reasons if _is_live(now.get(id))], reasons)
    after_tool(call)
    shown |= call.answer.ids
    if not (files := _touched(call)):
        return
    with call.hooks.without_commits():
        found = call.memory.list(file=[f"{call.hooks.code_root}/{file}" for file in files], limit=MOST_ANCHORED)
    note_what_was_stale(call, found)
    if loaded := {entry.id for entry in found if not is_stale(entry) and call.has_loaded(entry)}:
        found = [entry for entry in found if entry.id not in loaded]
        if loaded - shown:  # so that a later tool, with which the host loads nothing, does not tell them either
            call.record(LOADED, memories=tuple(Told(id=id, reason="") for id in sorted(loaded - shown)))
    anchored = [entry for entry in found if entry.anchors and not _is_rule_for(entry, files)]
    _tell_rules(call, [entry for entry in found if _is_rule_for(entry, files)], shown)
    anchored.sort(key=lambda entry: (is_stale(entry), entry.kind == "constraint", entry.importance), reverse=True)
    seen = call.history.shown_for_files
    unseen = (entry for entry in anchored[:_PER_FILE] if (entry.id, is_stale(entry)) not in seen)
    if new := [entry for entry in unseen if entry.id not in call.answer.ids]:
        heading = "Anchored to the files just used"
        if len(anchored) > _PER_FILE:
            heading += " (more: `keepfs list --file PATH`)"
        reasons = {entry.id: f"anchored to {places(entry)}" for entry in new}
        call.tell(FILE, heading, new, reasons)


def _tell_rules(call: Call, rules: list[Entry], shown: set[str]) -> None:
    """Tell the rules that the agent does not have yet. Those that do not fit come with the next file."""
    seen = call.history.shown_for_files
    new = [rule for rule in rules if rule.id not in shown or (is_stale(rule) and (rule.id, True) not in seen)]
    new.sort(key=lambda rule: (rule.kind == "constraint", rule.importance), reverse=True)
    if new:
        reasons = {rule.id: f"applies to {', '.join(rule.applies_to)}"[:200] for rule in new}
        call.tell(FILE, "Rules for the files just used", new[:_RULES_PER_FILE], reasons)


def _touched(call: Call) -> list[str]:
    """The project's files that the tool call names."""
    inside = []
    for path in touched_files(call.payload.tool_input, call.folder):
        with suppress(InvalidInputError):
            inside.append(call.hooks.project_path(path))
    return inside


def _is_rule_for(entry: Entry, files: list[str]) -> bool:
    return bool(entry.applies_to) and any(covers(entry.applies_to, file) for file in files)


def _is_live(entry: Entry | None) -> bool:
    return bool(entry and is_in_view(entry.status, "live"))
