"""Which memories a prompt calls for. Most prompts call for none, and a wrong one costs the agent attention."""

from __future__ import annotations

from math import log

from keepfs import Hit, Memory
from keepfs.text.english import STOP_WORDS, TALK_WORDS

FLOOR = 0.4  # see benchmarks/hooks
_MEASURED_ON = 361  # the number of memories in that benchmark
_WEAKEST = 0.6  # a hit needs this share of the best score
_CANDIDATES = 10
_HEAD_CHARS, _TAIL_CHARS = 1200, 600


def floor_for(memories: int) -> float:
    """The least relevance that a hit needs in a store of this many memories.

    In a small store, a word that no memory has outweighs several that match. The same match scores less there, so the
    floor is lower.
    """

    def worth_of_a_match(size: int) -> float:
        return log((size + 1) / 1.5) / log((size + 1) / 0.5)

    return FLOOR * min(1, worth_of_a_match(max(1, memories)) / worth_of_a_match(_MEASURED_ON))


def relevant(memory: Memory, prompt: str, floor: float, folder: str) -> list[Hit]:
    """The memories to offer for a prompt, best first."""
    mode = memory.config.get("hooks.mode")
    if len(prompt) > _HEAD_CHARS + _TAIL_CHARS:  # the request stands before or after what was pasted
        prompt = f"{prompt[:_HEAD_CHARS]}\n{prompt[-_TAIL_CHARS:]}"
    if not (subject := " ".join(filter(_is_subject, prompt.split()))):
        return []
    query = subject if mode == "lexical" else prompt
    hits = memory.recall(query, k=_CANDIDATES, mode=mode, min_relevance=floor, explain=True, folder=folder)
    return [hit for hit in hits if hit.score >= _WEAKEST * hits[0].score]


def reason(hit: Hit) -> str:
    """Why a hit was chosen, for its receipt. It names only words that the memory has too, so it reveals no others."""
    by_weight = sorted(hit.signals, key=hit.signals.__getitem__, reverse=True)
    words = [signal.removeprefix("+bm25:") for signal in by_weight if signal.startswith("+bm25:")]
    text = f"relevance {hit.relevance:.2f} to the prompt"
    if words:
        text += f", by {', '.join(words[:5])}"
    return text


def _is_subject(word: str) -> bool:
    """Whether a word can say what a prompt is about, unlike "the" or "thanks"."""
    bare = word.lower().replace("’", "'").strip(".,;:!?()\"'*-…")
    stem = bare.partition("'")[0]
    is_too_short = len(bare) < 2 and bare.isascii()
    return not (is_too_short or bare in STOP_WORDS or stem in STOP_WORDS or stem in TALK_WORDS)
