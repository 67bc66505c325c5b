"""A hit's signals in words."""

from __future__ import annotations

from dataclasses import dataclass

from keepfs import Hit

_MEANINGS = {
    "bm25": "It has this word. A rare word counts for more.",
    "fuzzy": "It has a near spelling, an abbreviation or an alias of this word.",
    "thread": "Nearby turns of its conversation have the query's words.",
    "phrase": "The query's words stand side by side.",
    "passage": "The query's words are together in one passage.",
    "feedback": "It shares rare words with the best matches.",
    "meaning": "It is close to the query in meaning.",
    "dated": "It is from the time asked about.",
    "conflict": "It contradicts another result, and takes that one's score.",
    "speaker": "The person asked about said it.",
    "period": "It is from the time asked about.",
    "when": "It names a time, and the query asks for one.",
    "opening": "It stands alone or opens a conversation, so it states its subject.",
    "asks": "It is a question, and so mostly about someone else.",
    "entity": "The query names one of its entities.",
    "recency": "It was written or verified lately.",
    "importance": "How important its writer said it is.",
    "confidence": "How far its origin is trusted.",
    "newer": "It is the later of two statements that are alike.",
    "stale": "The code that it is about has changed.",
    "unverified": "Nobody has confirmed it for a long time.",
    "reranker": "The reranker's verdict, having read it beside the query.",
}
_NOTABLE = 0.25


@dataclass(frozen=True)
class Signal:
    name: str
    word: str
    value: float
    meaning: str


@dataclass(frozen=True)
class Explanation:
    added: list[Signal]
    factors: list[Signal]
    share: float
    """Of the best score."""

    @property
    def words(self) -> set[str]:
        return {signal.word.casefold() for signal in self.added if signal.word}

    @property
    def notable(self) -> list[Signal]:
        return [factor for factor in self.factors if abs(factor.value - 1) >= _NOTABLE]


def explain(hit: Hit, best: float) -> Explanation:
    signals: dict[str, list[Signal]] = {"+": [], "x": []}
    for key, value in hit.signals.items():
        name, _, word = key[1:].partition(":")
        signals[key[0]].append(Signal(name, word, value, _MEANINGS.get(name, "")))
    added = sorted(signals["+"], key=lambda signal: -signal.value)
    return Explanation(added, signals["x"], hit.score / best if best else 0)
