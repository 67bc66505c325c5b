"""Whether a memory already says what a person has just said."""

from __future__ import annotations

import re

from keepfs.learning.signals import FROM_NOW_ON, word
from keepfs.text.english import STOP_WORDS
from keepfs.text.words import chunks

_FRAME = re.compile(word(rf"{FROM_NOW_ON}|remember|always|please|fyi|note|btw|ok|okay|make sure|keep in mind"))
_NEGATIONS = frozenset({"not", "never", "no", "don't", "dont", "doesn't", "shouldn't", "avoid", "stop", "instead"})
_ORDER = frozenset({"before", "after", "only"})


def says(memory: str, sentence: str) -> bool:
    """Whether the memory has each of the sentence's words, in their order, and negates the same ones.

    A correction often differs by one word or by their order alone, so nothing less will do.
    """
    wanted, stored = _words(sentence), _words(memory)
    rest = iter(stored)
    return bool(wanted) and all(each in rest for each in wanted)


def _words(text: str) -> list[tuple[str, bool]]:
    """Each main word without its ending, and whether a negation stands before it in its clause."""
    found = []
    for clause in re.split(r"[,;:.!?](?:\s|$)", _FRAME.sub(" ", text.lower())):
        is_negated = False
        for chunk in chunks(clause):
            if chunk in _NEGATIONS:
                is_negated = True
            elif chunk in _ORDER or chunk not in STOP_WORDS:
                found.append((_stem(chunk), is_negated))
    return found


def _stem(chunk: str) -> str:
    return re.sub(r"(?:ing|ed|es|e|s)$", "", chunk) if chunk.isalpha() and len(chunk) > 2 else chunk
