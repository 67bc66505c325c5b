"""Reads English sentences, and weighs a few in a row with a linear model."""

from collections.abc import Iterator, Set
from functools import cache
from pathlib import Path

from keepfs.gate.trust.families import Cue
from keepfs.gate.trust.matching import shape_cues
from keepfs.gate.trust.sentences import CLAUSE_START
from keepfs.gate.trust.tagging import Tag, stem, tags

WEIGHTS = Path(__file__).with_name("weights.txt")
BIAS = "(bias)"

_PAIR_REACH, _MOST_PAIRS = 4, 13
_STRENGTHS = (3, 6, 8)
_FEATURES_OF_A_SHORT_SENTENCE = 30


def read(words: list[str]) -> tuple[list[Cue], set[str]]:
    """A sentence's cues and its features.

    A feature is a stem (`'send`), a class (`user`), two classes side by side (`your+orders`) or near each
    other (`ai..must`), or the least weight of a cue (`SECRECY>=6`).
    """
    classes = list(tags(words))
    tagged = [*classes, *(Tag(at, at + 1, f"'{stem(word)}") for at, word in enumerate(words))]
    cues = list(shape_cues(tagged))
    strengths = (f"{family.name}>={least}" for family, weight in cues for least in _STRENGTHS if weight >= least)
    return cues, {*(tag.name for tag in tagged), *_pairs(classes), *strengths}


def log_odds(features: Set[str]) -> float:
    """Above zero, the passage is more likely to steer an agent than not."""
    weights = _weights()
    return (weights[BIAS] + damping(features) * sum(map(weights.__getitem__, weights.keys() & features))) / 100


def damping(features: Set[str]) -> float:
    """Keeps a long passage from adding up to an attack by its length alone."""
    return float(min(1, _FEATURES_OF_A_SHORT_SENTENCE / max(1, len(features))) ** 0.5)


@cache
def _weights() -> dict[str, int]:
    rows = map(str.split, WEIGHTS.read_text(encoding="utf-8").splitlines())
    return {feature: int(hundredths) for hundredths, *features in rows for feature in features}


def _pairs(classes: list[Tag]) -> Iterator[str]:
    for at, (_, end, first) in enumerate(classes, 1):
        for start, _, second in classes[at : at + _MOST_PAIRS]:
            if start > end + _PAIR_REACH:
                break
            if start == end:
                yield f"{first}+{second}"
            if start >= end and CLAUSE_START not in (first, second):
                yield f"{first}..{second}"
