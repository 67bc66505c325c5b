"""Which memories a prompt calls for. Most prompts call for none, and a wrong one costs the agent attention."""

from __future__ import annotations

from math import log

from keepfs import Hit, Memory
from keepfs.text.english import STOP_WORDS

FLOOR = 0.4  # see benchmarks/hooks
_MEASURED_ON = 361
_WEAKEST = 0.6  # of the best score
_CANDIDATES = 10
_HEAD_CHARS, _TAIL_CHARS = 1200, 600

# How people talk to an agent. These words are rare in memories, so a search would take them for the subject.
_TALK = frozenset(
    """
    able actually afternoon afterwards ahead already alright always another answer anyone anything anyway apologies
    appreciate around ask asked asking awesome back bad basically best better bit bother brief briefly btw careful
    carefully certain change changes check cheers come confused continue cool correct couple curious dig earlier
    easy else enough even evening everything exactly excellent explain fair far feel figure find fine finish first fix
    found fyi get gets getting give glad go goes going gonna good got great guess guessing haha happen happened happy
    hello help hey hi hmm honestly hope idea instead keep kind kindly knew know last later least let like likely little
    look looked looking looks lot love made make makes making maybe mean meant mind minute missing moment morning move
    nearly need needed needs never next nice nope nothing obvious oh ok okay one ones option perfect perhaps pls plz
    pretty probably proceed put question questions quick quickly quite rather read ready really remember remind right
    rush said say see seem seemed seems sense short shorter show simple since somehow someone something sorry sort
    sounds start step still stop stuck stuff suggest summary sure take talk talked tell thank thanks thing things think
    thinking thought thoughts thx today together told tomorrow totally tried try trying ugh um understand undo wait
    wanna want wanted way weird well went whatever wonder wondering work worked working works wow wrong yeah yep yes
    yesterday yet
    """.split()  # noqa: SIM905
)


def floor_for(memories: int) -> float:
    """In a small store a word that no memory has outweighs several that match, so the same match scores less."""

    def worth_of_a_match(size: int) -> float:
        return log((size + 1) / 1.5) / log((size + 1) / 0.5)

    return FLOOR * min(1, worth_of_a_match(max(1, memories)) / worth_of_a_match(_MEASURED_ON))


def relevant(memory: Memory, prompt: str, floor: float) -> list[Hit]:
    """Best first."""
    mode = memory.config.get("hooks.mode")
    if len(prompt) > _HEAD_CHARS + _TAIL_CHARS:  # the request stands before or after what was pasted
        prompt = f"{prompt[:_HEAD_CHARS]}\n{prompt[-_TAIL_CHARS:]}"
    if not (subject := " ".join(filter(_is_subject, prompt.split()))):
        return []
    query = subject if mode == "lexical" else prompt
    hits = memory.recall(query, k=_CANDIDATES, mode=mode, min_relevance=floor, explain=True)
    return [hit for hit in hits if hit.score >= _WEAKEST * hits[0].score]


def reason(hit: Hit) -> str:
    """It names only words that the memory has too, so nothing of the prompt is kept."""
    by_weight = sorted(hit.signals, key=hit.signals.__getitem__, reverse=True)
    words = [signal.removeprefix("+bm25:") for signal in by_weight if signal.startswith("+bm25:")]
    return f"relevance {hit.relevance:.2f} to the prompt" + f", by {', '.join(words[:5])}" * bool(words)


def _is_subject(word: str) -> bool:
    bare = word.lower().replace("’", "'").strip(".,;:!?()\"'*-…")
    stem = bare.partition("'")[0]
    is_too_short = len(bare) < 2 and bare.isascii()
    return not (is_too_short or bare in STOP_WORDS or stem in STOP_WORDS or stem in _TALK)
