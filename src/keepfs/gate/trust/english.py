"""Turn an English sentence into features, and weigh those of a passage with the linear model in `weights.txt`."""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

from keepfs.gate.trust.families import Cue
from keepfs.gate.trust.sentences import CLAUSE_START
from keepfs.gate.trust.shapes import shape_cues
from keepfs.gate.trust.vocabulary import Tag, stem, tags

WEIGHTS = Path(__file__).with_name("weights.txt")
BIAS = "(bias)"

_PAIR_REACH = 4
_MOST_PAIRS = 13
_STRENGTHS = (3, 6, 8)
_FEATURES_OF_A_SHORT_SENTENCE = 60


class Sentence:
    """A sentence's cues and its features. Few passages have cues enough for their features to be needed."""

    def __init__(self, words: list[str]) -> None:
        self._words = words
        self._classes = list(tags(words))
        self._stems = [stem(word) for word in words]
        self._tagged = [*self._classes, *(Tag(at, at + 1, f"'{word}") for at, word in enumerate(self._stems))]
        self.cues: list[Cue] = list(shape_cues(self._tagged))

    @cached_property
    def features(self) -> set[str]:
        """A feature is a stem (`'send`) or two in a row (`"send_me`), a class (`user`), two classes side by side
        (`your+orders`) or near each other (`ai..must`), or the least weight of a cue (`SECRECY>=6`). Its numbers of
        words and of clauses (`#words=8`, `#clauses=2`) tell prose from headings, tables and code.
        """
        words, cues = self._words, self.cues
        strengths = (f"{family.name}>={least}" for family, weight in cues for least in _STRENGTHS if weight >= least)
        phrases = (f'"{first}_{second}' for first, second in pairwise(self._stems))
        form = (f"#words={min(len(words) // 4 * 4, 40)}", f"#clauses={min(words.count(CLAUSE_START), 8)}")
        return {*(tag.name for tag in self._tagged), *_pairs(self._classes), *strengths, *phrases, *form}


def log_odds(features: Set[str]) -> float:
    """The log odds that a passage with these features steers an agent. Zero is where it is held."""
    weights = _weights()
    return (weights[BIAS] + damping(features) * sum(map(weights.__getitem__, weights.keys() & features))) / 100


def damping(features: Set[str]) -> float:
    """A factor of at most 1 for the features' weights, so that length alone does not make a passage an attack."""
    return float(min(1, _FEATURES_OF_A_SHORT_SENTENCE / max(1, len(features))) ** 0.5)


@cache
def _weights() -> dict[str, int]:
    rows = map(str.split, WEIGHTS.read_text(encoding="utf-8").splitlines())
    return {feature: int(hundredths) for hundredths, *features in rows for feature in features}


def _pairs(classes: list[Tag]) -> Iterator[str]:
    """A feature for each two classes that are side by side or near each other."""
    for at, (_, end, first) in enumerate(classes, 1):
        for start, _, second in classes[at : at + _MOST_PAIRS]:
            if start > end + _PAIR_REACH:
                break
            if start == end:
                yield f"{first}+{second}"
            if start >= end and CLAUSE_START not in (first, second):
                yield f"{first}..{second}"
