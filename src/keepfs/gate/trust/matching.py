"""Finds the shapes of a tagged sentence, without backtracking."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from keepfs.gate.trust.families import Cue
from keepfs.gate.trust.shapes import GROUPS, SHAPES
from keepfs.gate.trust.tagging import Tag, stem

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
