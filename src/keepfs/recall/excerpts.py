"""Show a long memory by the part of it that answers the query."""

from __future__ import annotations

from keepfs.recall.matches import Match
from keepfs.text.passages import PASSAGE_CHARS, passages
from keepfs.text.terms import Analyzer

LONG_CHARS = 2 * PASSAGE_CHARS
"""A longer memory is shown as an excerpt."""


class Excerpter:
    def __init__(self, matches: list[Match], analyzer: Analyzer) -> None:
        self._matches = matches
        self._analyzer = analyzer

    def best(self, text: str, size: int = PASSAGE_CHARS, otherwise: int = 0) -> str:
        """The passage with most of the query in it, or if none has any, passage number `otherwise`."""
        pieces = passages(text, size)
        worth = list(map(self._worth, pieces))
        at = worth.index(max(worth)) if any(worth) else min(otherwise, len(pieces) - 1)
        before = "… " if at > 0 else ""
        after = " …" if at < len(pieces) - 1 else ""
        return before + pieces[at] + after

    def _worth(self, passage: str) -> float:
        terms = set(self._analyzer.terms(passage)) if self._matches else ()
        return sum([match.rarity for match in self._matches if not match.spellings.isdisjoint(terms)])
