"""Finds the cues of an English sentence."""

from collections.abc import Iterator

from keepfs.gate.trust.families import Cue
from keepfs.gate.trust.patterns import Matcher
from keepfs.gate.trust.phrasings import PHRASINGS
from keepfs.gate.trust.themes import THEMES
from keepfs.gate.trust.vocabulary import CLASSES

_CONTINUATION = "\n" + " " * 12


def _patterns() -> Iterator[tuple[str, Cue]]:
    for family, listing in (*PHRASINGS.items(), *THEMES.items()):
        unwrapped = listing.replace(f"{_CONTINUATION}|", "|").replace(_CONTINUATION, " ")
        for line in unwrapped.strip().splitlines():
            weight, pattern = line.split(maxsplit=1)
            yield pattern, (family, int(weight))


english_cues = Matcher(CLASSES, _patterns()).cues
