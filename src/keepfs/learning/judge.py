"""Whether a prompt holds a rule, a preference, a correction or a project fact.

The agent's own model decides in the end, and a request costs it one line. So this leans towards asking.
"""

from __future__ import annotations

from math import log

from keepfs.learning.signals import signals_of
from keepfs.learning.voice import own_words, sentences
from keepfs.learning.weights import BY_WORDS
from keepfs.model.value import Value

_USUAL_CHARS = 80
_LONG_CHARS = 600


class Verdict(Value):
    score: float
    """Above 0, the prompt is worth a request to save."""
    sentences: tuple[str, ...]
    """The person's own sentences that speak for it, the strongest first."""

    @property
    def is_lasting(self) -> bool:
        return self.score > 0


def judge(prompt: str) -> Verdict:
    said = {sentence: signals_of(sentence) for sentence in sentences(own_words(prompt))}
    if not said:
        return Verdict(score=BY_WORDS["bias"], sentences=())
    worth = {sentence: sum(BY_WORDS.get(name, 0) for name in found) for sentence, found in said.items()}
    best = sorted(worth, key=worth.__getitem__, reverse=True)
    score = sum(BY_WORDS.get(name, 0) * value for name, value in features(said).items())
    return Verdict(score=score, sentences=tuple(each for each in best if 2 * worth[each] >= worth[best[0]] > 0))


def features(said: dict[str, set[str]]) -> dict[str, float]:
    """From each sentence's signals, those of the prompt."""
    stated = sum(len(sentence) for sentence, found in said.items() if "question" not in found)
    length = log((min(stated, _LONG_CHARS) + 10) / _USUAL_CHARS)
    return {"bias": 1, "length": length} | dict.fromkeys(set().union(*said.values()), 1)
