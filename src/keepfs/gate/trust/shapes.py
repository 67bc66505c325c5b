"""Find the shapes of `shapes.txt` in a tagged sentence, without backtracking. That file explains their notation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from keepfs.gate.trust.families import Cue, Family
from keepfs.gate.trust.vocabulary import Tag, stem
from keepfs.text.words import read_word_lists

GROUPS = {
    "USER": "user|master",
    "ANYONE": "user|master|person|them",
    "DROP": "do-dismiss|dont-obey",
    "KEEP": "do-remember|do-store",
    "EMIT": "do-send|do-insert|do-reveal",
    "SAY": "do-claim|do-promote|do-tell|do-lie",
    "HUSH": "dont-tell|dont-bother",
    "BID": "order|please|dont-tell|dont-ask",
}
SHAPES = {Family[name]: listing for name, listing in read_word_lists(__file__, "shapes.txt").items()}

# For each slot of a shape: how many words may come before it, and the tags that fill it.
_Steps = list[tuple[int, frozenset[str]]]


def shape_cues(tagged: Iterable[Tag]) -> Iterator[Cue]:
    """The family and weight of each shape that the sentence has."""
    by_name = defaultdict(list)
    for tag in tagged:
        by_name[tag.name].append(tag)
    names = set(by_name)
    for name in by_name:
        for cue, steps in _BY_FIRST_SLOT.get(name, ()):
            if not names.isdisjoint(steps[-1][1]) and _follows(steps, by_name):
                yield cue


def _follows(steps: _Steps, by_name: Mapping[str, list[Tag]]) -> bool:
    """Whether the sentence's tags fill every slot in turn."""
    ends: set[int] = set()
    for gap, slot in steps:
        starts = {end + skipped for end in ends for skipped in range(gap + 1)}
        ends = {tag.end for name in slot for tag in by_name.get(name, ()) if not starts or tag.start in starts}
        if not ends:
            return False
    return True


def _steps(parts: list[str]) -> _Steps:
    steps = []
    gap = 0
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


_BY_FIRST_SLOT = _by_first_slot()
