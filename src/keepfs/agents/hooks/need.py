"""Speak at the moment of need: at a command or an edit that a memory warns of, and at an error that one explains."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from keepfs import Entry
from keepfs.agents.hooks.answer import Answer
from keepfs.agents.hooks.call import Call
from keepfs.agents.hooks.history import EXPLAINED, HALTED, PRECEDENT, QUEUED, WARNED
from keepfs.agents.hooks.outcome import commands_of, outcome_of
from keepfs.agents.hooks.payload import Payload, is_editing, touched_files, working_folder
from keepfs.agents.hosts import Host
from keepfs.cues.shell import Command
from keepfs.memory.receipts import Told
from keepfs.text.quotes import printable

Found = list[tuple[Entry, str]]
"""Memories, each with why it was chosen."""

_PER_WARNING = 3
_PER_ERROR = 2
_PRECEDENTS_IN_A_CONTEXT = 3
_PRECEDENT_CHARS = 250
_QUOTED_CHARS = 600
_CANNOT_ASK = (
    "This host cannot ask, so the tool was not run. Tell the user, who can do it themselves. Try no other way."
)


def warnings_for(call: Call) -> Found:
    """The memories that warn of this tool call, those that ask first before the others. It reads no receipts."""
    return call.hooks.warning_of(*_deed(call.payload))


def _deed(payload: Payload) -> tuple[list[Command], list[str], str]:
    """The commands that a tool call runs, the files that it edits, and its folder."""
    folder = working_folder(payload.tool_input, payload.folder)
    if is_editing(payload.tool_name):  # some editing tools have an argument named `command`
        return [], touched_files(payload.tool_input, payload.folder), folder
    return commands_of(payload), [], folder


def halt_by_files(payload: Payload, starts: Sequence[str], *, search: bool) -> dict[str, Any]:
    """The answer before a tool when the usual one is late or has failed. It only stops what a person marked."""
    from keepfs.memory.asking_first import stopping_by_files

    answer = Answer(payload.host.name)
    marked: dict[str, str] = {}
    for start in starts:
        marked |= stopping_by_files(start, *_deed(payload), search=search)
    answer.halt = _why_halted(payload.host, marked) if marked else ""
    return answer.shaped(payload)


def precedents_for(call: Call) -> Found:
    """The reverts and fixes in the files that this tool call edits. It reads no receipts."""
    payload = call.payload
    return (
        call.hooks.precedents(touched_files(payload.tool_input, call.folder)) if is_editing(payload.tool_name) else []
    )


def before_tool(call: Call) -> None:
    """Have the host ask first if a person wants that, and tell the warnings if the host takes text here."""
    host = call.payload.host
    found = warnings_for(call)
    if marked := [(entry, why) for entry, why in found if entry.asks_first][:_PER_WARNING]:
        call.answer.halt = _why_halted(host, {entry.id: entry.text for entry, _ in marked})
        if not call.history.just_did(HALTED, call.payload.key if call.payload.tool_use else ""):
            call.record(HALTED, memories=tuple(Told(id=entry.id, reason=why) for entry, why in marked))
    if host.event_at("before").takes_context and (host.can_ask or not marked):
        _warn(call, found)


def after_tool(call: Call) -> None:
    """Tell the warnings that could not be told before, and what explains an error. Look out for a trap."""
    payload = call.payload
    takes_context = payload.host.event_at(payload.moment).takes_context
    commands = [] if is_editing(payload.tool_name) else commands_of(payload)
    outcome = outcome_of(payload, commands) if commands else None
    failure, explaining = None, []
    if outcome and outcome.has_failed:
        from keepfs.cues.failures import failure_of

        failure = failure_of(outcome.output, _suspects(commands), lambda line: _cleaned(call, line))
        explaining = call.hooks.explaining(failure, working_folder(payload.tool_input, call.folder))[:_PER_ERROR]
    if takes_context:
        _tell(call, EXPLAINED, "Known about this error", explaining)
        _warn(call, warnings_for(call))
    elif found := [*explaining, *warnings_for(call)[:_PER_WARNING]]:
        waiting = (Told(id=entry.id, reason=why) for entry, why in found)
        call.record(QUEUED, memories=(*call.history.queued, *waiting))
    if payload.session and (failure or call.history.failures):
        from keepfs.agents.hooks import traps

        traps.follow(call, _suspects(commands) if outcome else [], failure, is_explained=bool(explaining))


def _suspects(commands: list[Command]) -> list[Command]:
    """The commands of a line that its outcome is about."""
    running = [command for command in commands if not command.wraps]
    return [command for command in running if not command.only_looks] or running


def _cleaned(call: Call, line: str) -> str:
    from keepfs.gate.secrets import redacted

    return redacted(line.replace(call.hooks.code_root, "."))


def _warn(call: Call, found: Found) -> None:
    _tell(call, WARNED, "Warnings about this command or edit", found[:_PER_WARNING])
    _tell_precedent(call)


def _tell_precedent(call: Call) -> None:
    """One revert or fix for an edit, and only a few in a context."""
    if len(call.history.told_by(PRECEDENT)) >= _PRECEDENTS_IN_A_CONTEXT or not (found := precedents_for(call)):
        return
    known = call.history.shown
    new = [(_shortened(entry), why) for entry, why in found if entry.id not in known]
    _tell(call, PRECEDENT, "From the history of the file being changed", new[:1])


def _shortened(commit: Entry) -> Entry:
    """Its first paragraphs. None is cut, or parted from a heading or a lead-in."""
    paragraphs = commit.text.split("\n\n")
    count = 1
    while count < len(paragraphs) and (
        sum(map(len, paragraphs[:count])) < _PRECEDENT_CHARS or paragraphs[count - 1].endswith(":")
    ):
        count += 2 if paragraphs[count].startswith("#") else 1
    if count >= len(paragraphs):
        return commit
    rest = f"Cut short: `keepfs show {commit.id}` has the rest."
    return commit.replace(text="\n\n".join(paragraphs[:count]), banners=(*commit.banners, rest))


def _tell(call: Call, event: str, heading: str, found: Found) -> None:
    """Each is told once in a context. That it was in the briefing, long ago and among many, does not count."""
    told = call.history.told_by(event)
    if new := [(entry, why) for entry, why in found if entry.id not in told and entry.id not in call.answer.ids]:
        call.tell(event, heading, [entry for entry, _ in new], {entry.id: why for entry, why in new})


def _why_halted(host: Host, marked: Mapping[str, str]) -> str:
    lines = [f'keepfs: a person marked this rule "ask first": {_in_a_line(*each)}' for each in marked.items()]
    return "\n".join([*lines[:_PER_WARNING], *([] if host.can_ask else [_CANNOT_ASK])])


def _in_a_line(id: str, text: str) -> str:
    text = printable(" ".join(text.split()))
    more = f"… (`keepfs show {id}` has the rest)" if len(text) > _QUOTED_CHARS or not text else ""
    return f"[{id}] {text[:_QUOTED_CHARS]}{more}"
