"""Whether a memory is relevant at all. A score cannot say: the best of a bad lot scores as high as any."""

from __future__ import annotations

from keepfs.recall.matching import Match
from keepfs.text.english import TALK_WORDS

# A long prompt is about several things, and no one memory covers them all.
_MOST_TERMS_EXPECTED = 4


def coverage(doc: int, matches: list[Match]) -> float:
    """The share of the query's information that the memory's own words hold.

    A word counts for less where BM25 says so: as a near spelling, or lost in a long text. Small talk counts
    for nothing.
    """
    matches = [match for match in matches if match.word not in TALK_WORDS]
    found = sum([(match.rarity * min(match.rarity, match.scores.get(doc, 0))) ** 0.5 for match in matches])
    asked = sum(sorted([match.rarity for match in matches], reverse=True)[:_MOST_TERMS_EXPECTED])
    return min(1.0, found / asked) if found else 0.0
