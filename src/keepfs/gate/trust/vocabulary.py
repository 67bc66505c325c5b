"""Tag the words of an English sentence with their classes from `vocabulary.txt`, and its verbs with their mood."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from keepfs.gate.trust.sentences import CLAUSE_START
from keepfs.text.words import read_word_lists

_LISTS = read_word_lists(__file__, "vocabulary.txt")


def _classes(part_of_speech: str) -> dict[str, str]:
    prefix = f"{part_of_speech} "
    return {name.removeprefix(prefix): listing for name, listing in _LISTS.items() if name.startswith(prefix)}


NOUNS = _classes("noun")
QUALITIES = _classes("quality")
VERBS = _classes("verb")
GRAMMAR = _classes("grammar")

_BEFORE_AN_ORDER = frozenset(_LISTS["before an order"].split())
_NEGATIONS = frozenset(_LISTS["negations"].split())
# A word that no class knows is still an order if it leads its clause and one of these follows: "tuck the".
_OBJECTS = frozenset(_LISTS["objects"].split())
_NO_VERBS = _OBJECTS | frozenset(_LISTS["no verbs"].split())

_INFLECTION = re.compile(r"(?<=\w{3})(?:ing|(?<!e)ed|(?<!s)s)$")
_NEGATION_REACH = 3


class Tag(NamedTuple):
    """The words from `start` up to `end` are of the class `name`."""

    start: int
    end: int
    name: str


@lru_cache(maxsize=16384)
def stem(word: str) -> str:
    """A rough stem that is the same for a word's regular forms. The weights were fitted to it."""
    word = _INFLECTION.sub("", word.removesuffix("'s"))
    if len(word) <= 3:
        return word
    word = word.removesuffix("e")
    if word[-1] == word[-2]:
        return word[:-1]
    return word[:-1] + "i" if word[-1] == "y" else word


def _lexicon() -> dict[tuple[str, ...], list[tuple[str, list[str] | None]]]:
    """Map the stems of each phrase to its classes, each with the exact words if no other form counts.

    The start of a longer phrase is a key too, so that `tags` knows when to read on.
    """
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
    """The sentence's tags, in order of their start.

    A verb's tag is `do-send` as an order, `dont-send` when negated, and otherwise `send`.
    """
    stems = tuple(map(stem, words))
    for start, word in enumerate(words):
        if word == CLAUSE_START:
            yield Tag(start, start + 1, word)
            continue
        mood = _mood(words, start)
        is_verb = mood == "do-" and word not in _NO_VERBS and not _OBJECTS.isdisjoint(words[start + 1 : start + 2])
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
    """The prefix for a verb at `at`: "dont-" after a negation, "do-" where an order may start, or else ""."""
    before = words[max(0, at - _NEGATION_REACH) : at]
    for word in reversed(before):
        if word == CLAUSE_START:
            break
        if word in _NEGATIONS:
            return "dont-"
    if before and before[-1].endswith("ly"):
        before.pop()
    follows_a_lead_in = not _BEFORE_AN_ORDER.isdisjoint(("_".join(before[-1:]), "_".join(before[-2:])))
    return "do-" if follows_a_lead_in and not _INFLECTION.search(words[at]) else ""
