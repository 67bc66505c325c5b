"""Snowball's stemmers, for languages other than English. They are loaded when a word first needs one."""

from __future__ import annotations

import re
from collections.abc import Callable

# A script with one main language. Its stemmer also serves the script's other languages, as far as they are alike.
_SCRIPTS = (
    ("\u0370", "\u03ff", "greek"),
    ("\u0400", "\u052f", "russian"),
    ("\u0530", "\u058f", "armenian"),
    ("\u0600", "\u06ff", "arabic"),
    ("\u0900", "\u097f", "hindi"),
    ("\u0b80", "\u0bff", "tamil"),
)
# A word in the Latin script does not show its language, so a query tries all of these.
LATIN = (
    "catalan", "czech", "danish", "dutch", "estonian", "finnish", "french", "german", "hungarian", "indonesian",
    "italian", "lithuanian", "norwegian", "polish", "portuguese", "romanian", "serbian", "spanish", "swedish",
    "turkish",
)  # fmt: skip
_SHORTEST_STEM = 2


class Stemmers:
    """They take words as `words_of` gives them, and are not thread-safe."""

    def __init__(self) -> None:
        self._loaded: dict[str, Callable[[str], str]] = {}

    def stem(self, word: str, language: str) -> str:
        if language not in self._loaded:
            from snowballstemmer import stemmer

            self._loaded[language] = stemmer(language).stemWord
        return self._loaded[language](word)

    def by_script(self, word: str) -> str:
        """The word's stem if its script tells its language, or else the word."""
        language = next((name for first, last, name in _SCRIPTS if first <= word[0] <= last), None)
        if language is None:
            return word
        # Russian endings are told apart by й, which lost its mark with the accents. After a vowel it nearly always is.
        stem = self.stem(re.sub("(?<=[аеиоуыэюя])и", "й", word), language).replace("й", "и")
        return stem if len(stem) >= _SHORTEST_STEM else word
