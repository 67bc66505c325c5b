"""Matches word patterns against a sentence, all at once and without backtracking.

A pattern is a row of slots. A slot lists alternatives between `|`: phrases, with `_` for a space, or word
classes in capitals. A number between two slots is how many words may stand there. `^` starts a clause.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from keepfs.gate.trust.families import Cue

_Steps = list[tuple[int, str]]
_Spans = Mapping[str, list[tuple[int, int]]]


class Matcher:
    def __init__(self, classes: Mapping[str, str], patterns: Iterable[tuple[str, Cue]]) -> None:
        self._classes = classes
        self._slots_of_phrase: dict[str, list[str]] = defaultdict(list)
        self._known: set[str] = set()
        self._beginnings: set[str] = set()
        self._by_slot: dict[str, list[tuple[frozenset[str], _Steps, Cue]]] = defaultdict(list)
        for pattern, cue in patterns:
            steps = list(_steps(pattern))
            slots = [slot for _, slot in steps]
            for slot in slots:
                self._learn(slot)
            # Every sentence starts a clause, so such a slot would rule nothing out.
            telling = [slot for slot in slots if slot not in self._slots_of_phrase["^"]]
            self._by_slot[telling[0]].append((frozenset(slots), steps, cue))

    def cues(self, words: list[str]) -> Iterator[Cue]:
        spans = self._spans(words)
        present = set(spans)
        for slot in spans:
            for slots, steps, cue in self._by_slot.get(slot, ()):
                if slots <= present and _follow(steps, spans):
                    yield cue

    def _learn(self, slot: str) -> None:
        if slot in self._known:
            return
        self._known.add(slot)
        for phrase in set(self._phrases(slot.split("|"))):
            self._slots_of_phrase[phrase].append(slot)
            while phrase := phrase.rpartition("_")[0]:
                self._beginnings.add(phrase)

    def _phrases(self, alternatives: list[str]) -> Iterator[str]:
        for alternative in alternatives:
            if alternative.isupper():
                yield from self._phrases(self._classes[alternative].split())
            else:
                yield alternative

    def _spans(self, words: list[str]) -> _Spans:
        spans = defaultdict(list)
        for start, phrase in enumerate(words):
            end = start + 1
            while True:
                for slot in self._slots_of_phrase.get(phrase, ()):
                    spans[slot].append((start, end))
                if end == len(words) or phrase not in self._beginnings:
                    break
                phrase, end = f"{phrase}_{words[end]}", end + 1
        return spans


def _steps(pattern: str) -> Iterator[tuple[int, str]]:
    gap = 0
    for part in pattern.split():
        if part.isdigit():
            gap = int(part)
        else:
            yield gap, part
            gap = 0


def _follow(steps: _Steps, spans: _Spans) -> bool:
    # Bit n is set if the next slot may start at word n.
    starts = -1
    ends: list[int] = []
    for gap, slot in steps:
        if ends:
            starts = 0
            for end in ends:
                starts |= ((2 << gap) - 1) << end
        ends = [end for start, end in spans[slot] if starts >> start & 1]
        if not ends:
            return False
    return True
