"""Whether a later text corrects an earlier one: the one judge for writes, `consolidate` and the order of places.

A small network weighs the `signals` of a pair. It has two sets of weights, for words alone and for words together with
the default embedder's vectors. `benchmarks/train_rivals.py` fits both.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from functools import cache
from math import inf
from operator import mul
from typing import Any

from keepfs.claims import lexicon, verdict
from keepfs.claims.alignment import Side, difference
from keepfs.claims.signals import Reading, cues, signals
from keepfs.text.terms import Analyzer
from keepfs.text.traits import normalised, without_stop, wording

Vector = Sequence[float]
HOPELESS = -3.0
"""A pair that scores less by its words is not worth embedding."""
WEIGHTS = os.path.join(os.path.dirname(__file__), "rivalry.json")


class Rivalry:
    """Judges pairs of texts, and reads each text once."""

    def __init__(self, analyzer: Analyzer, vectors: Mapping[str, Vector] | None = None) -> None:
        self._analyzer = analyzer
        self.vectors = dict(vectors or {})
        """Of length 1, by text, from the default embedder. A pair that lacks one is judged by its words."""
        self._readings: dict[str, Reading] = {}

    def score(self, old: str, new: str) -> float:
        """Above zero if `new` is likely to correct `old`."""
        if normalised(without_stop(old)) == normalised(without_stop(new)):  # only the case of code can differ
            return -inf if wording(old) == wording(new) else inf
        found, words, shift = self.evidence(old, new)
        weights = _weights()["meaning" if shift else "words"]
        rows = [[value * weight for weight in weights["signals"].get(name, ())] for name, value in found.items()]
        direct, *hidden = map(sum, zip(*filter(None, rows), strict=True))
        total = direct + sum(weight * max(0, unit) for weight, unit in zip(weights["hidden"], hidden, strict=True))
        total += sum(weights["cues"].get(word, 0) for word in words)
        return float(total + sum(map(mul, shift, weights["shift"])))

    def evidence(self, old: str, new: str) -> tuple[dict[str, float], set[str], list[float]]:
        """The pair's signals, its cues, and the step from the old vector to the new one if both are known."""
        pair = self._read(old), self._read(new)
        found = {name: float(value) for name, value in signals(*pair).items() if value} | {"bias": 1.0}
        before, after = self.vectors.get(old, ()), self.vectors.get(new, ())
        if not before or not after:
            return found, cues(*pair), []
        found["closeness"] = 8 * (sum(map(mul, before, after)) - 0.7)  # about -1 for unrelated texts, and 2 at most
        return found, cues(*pair), [b - a for a, b in zip(before, after, strict=True)]

    def is_certain(self, old: str, new: str) -> bool:
        """Whether `new` is all of `old` over again, and itself says that the one thing which differs has changed.

        That is so for "is now 60 s" after "is 30 s", for "Y instead of X" after "X", and for "no longer".
        """
        before, after = self._read(old), self._read(new)
        if len(before.claim.clauses) > 1 or len(after.claim.clauses) > 1 or before.denied:
            return False
        # A claim leaves out reasons and asides, which may limit it, and would be lost with the old text.
        if len(set(before.words) - set(after.words)) > 2 or len(set(after.words) - set(before.words)) > 4:
            return False
        a, b = Side(before.claim, after.claim), Side(after.claim, before.claim)
        kind = difference(a, b)
        rest = [side.tokens[at] for side in (a, b) for at in side.own if at not in side.value]
        if any(token.term not in lexicon.CHANGES for token in rest) or a.clause.past or b.clause.past:
            return False
        # "Until Friday", "sometimes", "also" and "a plan of 5 GB" all leave room for both.
        if (before.grammar ^ after.grammar) - _MAY_DIFFER or after.grammar & _LEAVES_ROOM or new.rstrip().endswith("?"):
            return False
        if not self.lines_up(old, new):
            return False
        says_now = "now" in after.grammar - before.grammar
        if kind == "measure":
            is_a_setting = all(side.tokens[side.value[0]].lead & {"is", "are"} for side in (a, b))
            return says_now and is_a_setting and len(a.value) == len(b.value) == 1
        if kind == "negation":
            return says_now and after.words.count("longer") == 1
        return kind == "rejection" and after.claim.rejected == {a.term(at) for at in a.value}

    def lines_up(self, old: str, new: str) -> bool:
        """Whether the two contradict each other word for word, which is seldom wrong."""
        return verdict.judge(self._read(old).claim, self._read(new).claim) == "contradiction"

    def _read(self, text: str) -> Reading:
        if text not in self._readings:
            self._readings[text] = Reading(text, self._analyzer)
        return self._readings[text]


_MAY_DIFFER = {"now", "the", "we", "to"}
_LEAVES_ROOM = lexicon.ADDITIONS | {"a", "an", "can", "may", "will", "would", "or"}


@cache
def _weights() -> Any:
    with open(WEIGHTS, encoding="utf-8") as file:
        return json.load(file)
