"""Which memories a prompt calls for. Most prompts call for none, and a wrong one costs the agent attention."""

from __future__ import annotations

from collections.abc import Callable

from keepfs import Hit, Memory
from keepfs.agents.hooks.briefing import catch_up
from keepfs.agents.hooks.call import Call
from keepfs.agents.hooks.history import (
    PROMPT,
    QUEUED,
)
from keepfs.memory.receipts import Told
from keepfs.text.words import chunks, words_of

# Relevance is a probability, so these hold in any store and language. benchmarks/train_ranking.py measures them.
_SPEAKS_AT = 0.32
"""The hook is silent unless some memory is this relevant."""
_SPEAKS_BY_WORDS_AT = 0.2
"""Words alone seldom make it that sure, even of a right answer."""
_TELLS_AT = 0.12
"""Once it speaks, the prompt is known to concern the store, and a further memory needs less."""
_PER_PROMPT = 3
_STEERING_WORDS = 3
_CANDIDATES = 10
_HEAD_CHARS, _TAIL_CHARS = 1200, 600


def on_prompt(call: Call) -> None:
    """Tell the urgent messages and relevant memories, or queue them if the host takes no text here."""
    payload = call.payload
    can_inject = payload.host.takes_context_on_prompt
    if call.history.just_answered(payload.key, PROMPT, QUEUED):
        return
    shown = catch_up(call) if can_inject else call.history.shown
    hits = relevant(
        call.memory, payload.prompt, call.memory.config.get("hooks.mode"), call.folder, is_known=call.has_loaded
    )
    # The agent has no use for its own words, captured a turn ago.
    hits = [hit for hit in hits if not (hit.thread and hit.thread == payload.session)]
    hits = [hit for hit in hits if hit.id not in shown][:_PER_PROMPT]
    if call.history.awaits_task:
        hits += _constraints(call, shown | {hit.id for hit in hits})
    corrections = call.hooks.overtaking(shown)[:_PER_PROMPT]
    urgent = [message for message in call.hooks.urgent_messages() if message.id not in shown][:_PER_PROMPT]
    reasons = {m.id: "an urgent message" for m in urgent} | {hit.id: reason(hit) for hit in hits}
    reasons |= {entry.id: "it corrects one that was told earlier" for entry in corrections}
    if can_inject:
        call.tell(PROMPT, "Relevant", [*{e.id: e for e in (*urgent, *corrections, *hits)}.values()], reasons)
    else:
        call.record(QUEUED, memories=tuple(Told(id=id, reason=why) for id, why in reasons.items()))


def _constraints(call: Call, shown: set[str]) -> list[Hit]:
    """The constraints that the first prompt makes matter. The briefing had to choose before the task was known."""
    mode = call.memory.config.get("hooks.mode")
    hits = relevant(call.memory, call.payload.prompt, mode, call.folder, is_known=call.has_loaded, kind="constraint")
    return [hit for hit in hits if hit.id not in shown][:_PER_PROMPT]


def relevant(
    memory: Memory, prompt: str, mode: str, folder: str | None = None, *,
    is_known: Callable[[Hit], bool] = lambda _: False, kind: str | None = None,
) -> list[Hit]:  # fmt: skip
    """The memories to offer for a prompt, best first, but for those that the agent has from its rules files."""
    if len(prompt) > _HEAD_CHARS + _TAIL_CHARS:  # the request stands before or after what was pasted
        prompt = f"{prompt[:_HEAD_CHARS]}\n{prompt[-_TAIL_CHARS:]}"
    for k in (_CANDIDATES, 5 * _CANDIDATES):
        with memory.hooks.without_commits():
            found = memory.recall(
                prompt, k=k, mode=mode, min_relevance=_TELLS_AT, explain=True, folder=folder, kind=kind
            )
        hits = [hit for hit in found if not is_known(hit)]
        if len(found) < k or len(hits) >= _PER_PROMPT:
            break
    floor = _SPEAKS_AT
    if not any("+meaning" in hit.signals for hit in hits):
        floor = _SPEAKS_BY_WORDS_AT
        # So short a prompt mostly steers the agent, and its words match by chance unless several do, or a name.
        if sum(len(words_of(chunk)) for chunk in chunks(prompt)) <= _STEERING_WORDS:
            hits = [hit for hit in hits if hit.signals.keys() & {"xentity", "+phrase"} or len(_words(hit)) > 1]
    # A constraint bears on a task without answering it, so it is seldom that relevant.
    return hits if kind == "constraint" or any(hit.relevance >= floor for hit in hits) else []


def _words(hit: Hit) -> list[str]:
    """The prompt's words that the memory has too, the weightiest first."""
    by_weight = sorted(hit.signals, key=hit.signals.__getitem__, reverse=True)
    return [signal.removeprefix("+bm25:") for signal in by_weight if signal.startswith("+bm25:")]


def reason(hit: Hit) -> str:
    """Why a hit was chosen, for its receipt. It names only words that the memory has too, so it reveals no others."""
    words = _words(hit)
    text = f"relevance {hit.relevance:.2f} to the prompt"
    if words:
        text += f", by {', '.join(words[:5])}"
    return text
