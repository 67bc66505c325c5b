"""The briefing at the start of a session or a subagent, and after a compaction."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from keepfs import Briefing, Entry
from keepfs.agents.hooks.answer import fits, tokens
from keepfs.agents.hooks.call import Call, is_stale
from keepfs.agents.hooks.history import COMPACTED, NEWS, RESUMED, START, SUBAGENT, History
from keepfs.memory.receipts import Told
from keepfs.model.audience import Audience

# With the everyday tools and the rules block, a session starts on under 2,000 tokens. benchmarks/cost measures that.
_USUAL_BUDGET = 850
_SUBAGENT_BUDGET = 500
_LARGEST_BUDGET = 2400
_SESSION_FOOTER = "\n\nThis session's id is {}."
_WHY_IN_A_BRIEFING = {
    "constraints": "a constraint",
    "relevant": "among the most important",
    "recent": "recent",
    "urgent messages": "an urgent message",
}


def brief(call: Call, event: str) -> None:
    payload = call.payload
    if call.history.just_answered(payload.key, event, NEWS):
        return
    if payload.moment == "subagent" and call.history.is_second_of_pair(payload.key):
        call.record(event)
        return
    briefing, text, cost = _fitted(call, event)
    reasons = {id: _WHY_IN_A_BRIEFING.get(each.name, each.name) for each in briefing.sections for id in each.ids}
    if event == RESUMED and payload.host.resumes_with_briefing and (briefed := call.history.briefed_at):
        call.tell(NEWS, "New since the briefing", _news(call, reasons, briefed), reasons)
    else:
        call.answer.context = text
        told = tuple(Told(id=id, reason=reason) for id, reason in reasons.items())
        call.record(event, memories=told, tokens=cost, core="\n## Core\n" in text, handovers=briefing.handovers)


def _news(call: Call, ids: Iterable[str], since: datetime) -> list[Entry]:
    """Those of the memories that were written or went stale since then, and that the agent does not know of."""

    def is_news(entry: Entry) -> bool:
        if is_stale(entry) and any(call.hooks.has_changed(file, since) for file in entry.drifted_files):
            return entry.id not in call.history.told_by(NEWS)
        return entry.created >= since and entry.id not in call.history.shown

    return list(filter(is_news, call.memory.receipts.entries(ids).values()))


def _fitted(call: Call, event: str) -> tuple[Briefing, str, int]:
    """A briefing, its text for the agent, and the tokens of that. It asks for a smaller one until it fits."""
    payload = call.payload
    has_session = payload.session and event != SUBAGENT and call.memory.has_store
    footer = _SESSION_FOOTER.format(payload.session) if has_session else ""
    most = min(call.memory.config.get("context.budget") or _USUAL_BUDGET, _LARGEST_BUDGET)
    most = min(most, _SUBAGENT_BUDGET) if event == SUBAGENT else most
    has = call.loaded.has if call.loaded.texts else None
    call.hooks.address(Audience(has=has, is_unasked=True, session=payload.session, takes_handover=event == START))
    budget = max(most - tokens(footer), most // 2, 1)
    while True:
        briefing = call.memory.context(budget=budget, mode="lexical", folder=call.folder)
        text = call.answer.signed(briefing.text)
        signatures = text.count(" --agent=") * tokens(f" --agent={call.memory.agent}")
        cost = briefing.tokens + signatures + tokens(footer)
        text += footer
        if budget == 1 or (fits(text, cost) and cost <= most):
            return briefing, text, cost
        budget = max(1, briefing.tokens - (cost - most) if fits(text, cost) else briefing.tokens * 4 // 5)


def catch_up(call: Call) -> set[str]:
    """Send a briefing that is owed. Returns the ids in the agent's context.

    Some hosts take none after a compaction, and some start a subagent with no event, as Copilot's general-purpose one.
    """
    payload = call.payload
    if call.history.lacks_briefing or (payload.session and payload.subagent and not call.history.is_briefed):
        brief(call, COMPACTED if call.history.lacks_briefing else SUBAGENT)
        call.history = History(call.receipts.read(), call.payload.subagent)
    return call.history.shown
