"""The briefing at the start of a session or a subagent, and after a compaction."""

from __future__ import annotations

from keepfs.agents.hooks.answer import fits, tokens
from keepfs.agents.hooks.call import Call
from keepfs.agents.hooks.history import (
    COMPACTED,
    SUBAGENT,
    History,
)
from keepfs.memory.receipts import Told

_LARGEST_BUDGET = 2400
_SESSION_FOOTER = "\n\nThis session's id is {}."
_WHY_IN_A_BRIEFING = {
    "constraints": "a constraint",
    "relevant": "among the most important",
    "recent": "recent",
    "urgent messages": "an urgent message",
}


def brief(call: Call, event: str) -> None:
    """Answer with a briefing, asking for a smaller one until it fits."""
    payload = call.payload
    if call.history.just_answered(payload.key, event):
        return
    if payload.moment == "subagent" and call.history.is_second_of_pair(payload.key):
        call.record(event)
        return
    has_session = payload.session and event != SUBAGENT and call.memory.has_store
    footer = _SESSION_FOOTER.format(payload.session) if has_session else ""
    budget = min(call.memory.config.get("context.budget"), _LARGEST_BUDGET) or None
    while True:
        briefing = call.memory.context(budget=budget, folder=call.folder)
        text = call.answer.signed(briefing.text)
        signatures = text.count(" --agent=") * tokens(f" --agent={call.memory.agent}")
        cost = briefing.tokens + signatures + tokens(footer)
        text += footer
        if fits(text, cost):
            break
        budget = briefing.tokens * 4 // 5
    call.answer.context = text
    told = [
        Told(id=id, reason=_WHY_IN_A_BRIEFING.get(section.name, section.name))
        for section in briefing.sections
        for id in section.ids
    ]
    call.record(event, memories=tuple(told), tokens=cost, core="\n## Core\n" in text)


def catch_up(call: Call) -> set[str]:
    """Send a briefing that is owed. Returns the ids in the agent's context.

    Some hosts take none after a compaction, and some start a subagent with no event, as Copilot's general-purpose one.
    """
    payload = call.payload
    if call.history.lacks_briefing or (payload.session and payload.subagent and not call.history.is_briefed):
        brief(call, COMPACTED if call.history.lacks_briefing else SUBAGENT)
        call.history = History(call.receipts.read(), call.payload.subagent)
    return call.history.shown
