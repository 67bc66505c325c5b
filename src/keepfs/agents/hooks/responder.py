"""Which work each moment of a session calls for."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from typing import Any

from keepfs.agents.hooks import handover
from keepfs.agents.hooks.briefing import brief
from keepfs.agents.hooks.call import Call
from keepfs.agents.hooks.history import (
    CAPTURED,
    COMPACTED,
    COMPACTING,
    END,
    OPENED,
    RESUMED,
    START,
    SUBAGENT,
    History,
)
from keepfs.agents.hooks.learning import judge_prompt, learn
from keepfs.agents.hooks.need import before_tool, precedents_for, warnings_for
from keepfs.agents.hooks.staleness import report_stale
from keepfs.agents.hooks.tools import on_tool
from keepfs.errors import ConflictError, NotFoundError, StorageError

_STARTS = {"compact": COMPACTED, "resume": RESUMED}


def answer(call: Call) -> dict[str, Any]:
    """The JSON object for the host."""
    payload = call.payload
    if payload.moment == "before" and not (warnings_for(call) or precedents_for(call)):
        return {}  # nearly always, so it takes no lock and reads no receipt
    with (
        nullcontext() if call.probe else call.receipts.locked(),
        call.hooks.embedding_once() if payload.moment == "prompt" else nullcontext(),
    ):
        if payload.session and not call.probe:
            call.history = History(call.receipts_of_other_runs(), payload.subagent)
        # Where nothing is stored yet, a read finds no store. There is still something to learn.
        with suppress(NotFoundError) if call.hooks.has_nothing_to_tell() else nullcontext():
            _tell(call)
        learn(call)
    if payload.host.escapes_angles:
        call.answer.explain_escapes()
    return call.answer.shaped(payload)


def answer_late(call: Call) -> dict[str, Any]:
    """For a prompt whose memories were not found in time. Its lesson and its task must not be lost with them.

    The abandoned run has the session's lock.
    """
    payload = call.payload
    if payload.session and not (payload.subagent or call.probe) and call.learns:
        call.history = History(call.receipts.read(), "")
        judge_prompt(call, has_time=False)
        handover.keep(call, waits=False)
    return call.answer.shaped(payload)


def _tell(call: Call) -> None:
    payload = call.payload
    match payload.moment:
        case "start":
            brief(call, _STARTS.get(payload.source, START))
        case "subagent":
            brief(call, SUBAGENT)
        case "prompt":
            from keepfs.agents.hooks.prompt import on_prompt

            on_prompt(call)
        case "before":
            before_tool(call)
        case "tool" | "failure":
            on_tool(call)
        case "compacting":
            call.record(COMPACTING)
        case "stop" | "end":
            report_stale(call)


def tidy(call: Call) -> None:
    """Keep the hand-over, open or close the keepfs session, and capture the transcript.

    These need the store's lock, so they come after the answer, which must never wait for that lock.
    """
    payload = call.payload
    if call.probe or not payload.session:
        return
    with suppress(StorageError):  # where nothing can be written, the receipts have said so
        handover.keep(call)
    if not call.memory.has_store:
        return
    if payload.moment == "prompt" and not call.history.is_open:
        with suppress(ConflictError):  # the agent has completed it
            call.memory.sessions.start(id=payload.session)
        call.record(OPENED)
    if payload.moment == "end":
        call.record(END)
        # Only the agent can call it a success. An aborted session promotes nothing, and can be resumed.
        with suppress(ConflictError, NotFoundError):
            call.memory.sessions.complete(payload.session, "aborted")
    if payload.moment in ("stop", "end") and payload.transcript and call.memory.config.get("hooks.capture") != "off":
        from keepfs.agents.hooks.capture import capture

        for turns in capture(call.memory, payload, after=call.history.captured_turns):
            call.record(CAPTURED, turns=turns)
