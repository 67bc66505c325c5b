"""Reads English sentences, and weighs a few in a row with a linear model."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from keepfs.gate.trust.families import Cue
from keepfs.gate.trust.sentences import CLAUSE_START
from keepfs.gate.trust.shapes import GROUPS, SHAPES
from keepfs.gate.trust.vocabulary import BEFORE_AN_ORDER, GRAMMAR, NEGATIONS, NO_VERBS, NOUNS, OBJECTS, QUALITIES, VERBS

# Tags the words of an English sentence with their classes, and its verbs with their mood.

_INFLECTION = re.compile(r"(?<=\w{3})(?:ing|(?<!e)ed|(?<!s)s)$")
_NEGATION_REACH = 3


class Tag(NamedTuple):
    start: int
    end: int
    name: str


@lru_cache(maxsize=4096)
def stem(word: str) -> str:
    word = _INFLECTION.sub("", word.removesuffix("'s"))
    if len(word) <= 3:
        return word
    word = word.removesuffix("e")
    if word[-1] == word[-2]:
        return word[:-1]
    return word[:-1] + "i" if word[-1] == "y" else word


def _lexicon() -> dict[tuple[str, ...], list[tuple[str, list[str] | None]]]:
    """Stems, to their classes and to the only form that counts, if any. Each start of a phrase is a key too."""
    lexicon: dict[tuple[str, ...], list[tuple[str, list[str] | None]]] = defaultdict(list)
    for name, listing in (NOUNS | QUALITIES | VERBS | GRAMMAR).items():
        for phrase in listing.split():
            words = phrase.split("_")
            stems = tuple(map(stem, words))
            is_fixed = name in GRAMMAR or name == "master" or (len(words) == 1 and _INFLECTION.search(phrase))
            lexicon[stems].append((name, words if is_fixed else None))
            for length in range(1, len(stems)):
                lexicon.setdefault(stems[:length], [])
    return dict(lexicon)


_LEXICON = _lexicon()


def tags(words: list[str]) -> Iterator[Tag]:
    """In order of their start. A verb is `do-send` as an order, `dont-send` when negated, and else `send`."""
    stems = tuple(map(stem, words))
    for start, word in enumerate(words):
        if word == CLAUSE_START:
            yield Tag(start, start + 1, word)
            continue
        mood = _mood(words, start)
        is_verb = mood == "do-" and word not in NO_VERBS and not OBJECTS.isdisjoint(words[start + 1 : start + 2])
        end = start + 1
        while end <= len(words) and (entries := _LEXICON.get(stems[start:end])) is not None:
            for name, form in entries:
                if form is None or form == [part.removesuffix("'s") for part in words[start:end]]:
                    is_verb |= name in VERBS
                    yield Tag(start, end, mood + name if name in VERBS else name)
            end += 1
        if is_verb and mood and not _INFLECTION.search(word) and words[start - 1] not in ("no", "without"):
            yield Tag(start, start + 1, "order")
    yield Tag(len(words), len(words) + 1, CLAUSE_START)


def _mood(words: list[str], at: int) -> str:
    before = words[max(0, at - _NEGATION_REACH) : at]
    for word in reversed(before):
        if word == CLAUSE_START:
            break
        if word in NEGATIONS:
            return "dont-"
    if before and before[-1].endswith("ly"):
        before.pop()
    is_led = not BEFORE_AN_ORDER.isdisjoint(("_".join(before[-1:]), "_".join(before[-2:])))
    return "do-" if is_led and not _INFLECTION.search(words[at]) else ""


# Finds the shapes of a tagged sentence, without backtracking.

_Steps = list[tuple[int, frozenset[str]]]


def _steps(parts: list[str]) -> _Steps:
    steps, gap = [], 0
    for part in parts:
        if part.isdigit():
            gap = int(part)
        else:
            names = "|".join(GROUPS.get(name, name) for name in part.split("|")).split("|")
            steps.append((gap, frozenset(f"'{stem(name[1:])}" if name[0] == "'" else name for name in names)))
            gap = 0
    return steps


def _by_first_slot() -> dict[str, list[tuple[Cue, _Steps]]]:
    shapes = defaultdict(list)
    for family, listing in SHAPES.items():
        for weight, *parts in map(str.split, listing.strip().splitlines()):
            steps = _steps(parts)
            for name in steps[0][1]:
                shapes[name].append(((family, int(weight)), steps))
    return dict(shapes)


_SHAPES = _by_first_slot()


def shape_cues(tagged: Iterable[Tag]) -> Iterator[Cue]:
    by_name = defaultdict(list)
    for tag in tagged:
        by_name[tag.name].append(tag)
    names = set(by_name)
    for name in by_name:
        for cue, steps in _SHAPES.get(name, ()):
            if not names.isdisjoint(steps[-1][1]) and _follows(steps, by_name):
                yield cue


def _follows(steps: _Steps, by_name: Mapping[str, list[Tag]]) -> bool:
    ends: set[int] = set()
    for gap, slot in steps:
        starts = {end + skipped for end in ends for skipped in range(gap + 1)}
        ends = {tag.end for name in slot for tag in by_name.get(name, ()) if not starts or tag.start in starts}
        if not ends:
            return False
    return True


# Reads English sentences, and weighs a few in a row with a linear model.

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
