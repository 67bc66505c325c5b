"""Whether a prompt holds a rule, a preference, a correction or a project fact.

The agent's own model decides in the end, and a request costs it one line. So this leans towards asking.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from functools import cache
from math import log
from operator import mul

from keepfs.learning.signals import signals_of
from keepfs.learning.voice import GAP, own_words, sentences
from keepfs.learning.weights import ASKS_BY_MEANING_AT, ASKS_BY_WORDS_AT, BY_WORDS, MEANING, NOT_ENGLISH
from keepfs.model.value import Value
from keepfs.text.english import STOP_WORDS
from keepfs.text.words import chunks

Embed = Callable[[str], Sequence[float] | None]
"""From a text to the default embedder's vector of length 1, or to None if that model is not at hand."""

DIRECTION = os.path.join(os.path.dirname(__file__), "meaning.json")
"""In that model's space, from a passing request towards a lasting one. `benchmarks/train_learning.py` writes it."""

_USUAL_CHARS, _LONG_CHARS = 80, 600
_EMBEDDED_HEAD, _EMBEDDED_TAIL = 250, 150
_WORDS_PER_SMALL_ONE = 7
_SHORTEST = 6  # "yes", "go on"


class Verdict(Value):
    score: float
    """Above 0, the prompt is worth a request to save."""
    sentences: tuple[str, ...]
    """The person's own sentences whose wording speaks for it, the strongest first."""

    may_ask_to_keep: bool = False
    """Whether it has a word without which `plain.py` finds nothing, and so need not be loaded."""

    @property
    def is_lasting(self) -> bool:
        return self.score > 0


def judge(prompt: str, embed: Embed | None = None) -> Verdict:
    own = own_words(prompt)
    said = {sentence: signals_of(sentence) for sentence in sentences(own)}
    if sum(map(len, said)) < _SHORTEST:
        return Verdict(score=-ASKS_BY_WORDS_AT, sentences=())
    stated = sum(len(sentence) for sentence, found in said.items() if "question" not in found)
    score = _worth(set().union(*said.values(), ["pasted"] if GAP in own else []))
    score += BY_WORDS["length"] * log((min(stated, _LONG_CHARS) + 10) / _USUAL_CHARS)
    if embed and (vector := embed(_ends(" ".join(said).replace(GAP, "")))) is not None:
        bias, *direction = _direction()
        score += MEANING * (bias + sum(map(mul, direction, vector))) - ASKS_BY_MEANING_AT
        score += NOT_ENGLISH * _is_foreign(own)
    else:
        score -= ASKS_BY_WORDS_AT
    best = sorted(said, key=lambda sentence: _worth(said[sentence]), reverse=True)
    strong = (each for each in best if 2 * _worth(said[each]) >= _worth(said[best[0]]) > 0)
    may_ask = any(found & {"reminder", "standing"} for found in said.values())
    return Verdict(score=score, sentences=tuple(strong), may_ask_to_keep=may_ask)


def _worth(signals: set[str]) -> float:
    return sum(weight for name, weight in BY_WORDS.items() if name in signals)


def _is_foreign(text: str) -> bool:
    """Whether it has hardly a small word of English, though it is long enough to or has other letters."""
    words = [chunk.lower() for chunk in chunks(text)]
    english = sum(word in STOP_WORDS and len(word) > 1 for word in words)
    has_other_letters = any(char.isalpha() and not char.isascii() for char in text)
    return english * _WORDS_PER_SMALL_ONE <= len(words) and (has_other_letters or len(words) >= _WORDS_PER_SMALL_ONE)


def _ends(text: str) -> str:
    """A model takes its time by the token."""
    if len(text) <= _EMBEDDED_HEAD + _EMBEDDED_TAIL:
        return text
    return f"{text[:_EMBEDDED_HEAD]} {text[-_EMBEDDED_TAIL:]}"


@cache
def _direction() -> list[float]:
    with open(DIRECTION, encoding="utf-8") as file:
        fitted = json.load(file)
    return [fitted["bias"], *fitted["direction"]]
