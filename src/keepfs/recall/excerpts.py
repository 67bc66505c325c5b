"""Show a long memory by the part of it that answers the query."""

from __future__ import annotations

import re
from itertools import pairwise

from keepfs.recall.matches import Match
from keepfs.text.passages import PASSAGE_CHARS, cuts
from keepfs.text.terms import Analyzer

LONG_CHARS = 2 * PASSAGE_CHARS
"""A longer memory is shown as an excerpt."""


class Excerpter:
    def __init__(self, matches: list[Match], analyzer: Analyzer) -> None:
        self._matches = matches
        self._analyzer = analyzer

    def best(self, text: str, size: int = PASSAGE_CHARS, otherwise: int = 0) -> str:
        """The passage with most of the query in it, or if none has any, passage number `otherwise`.

        It is widened to whole sentences, and stands below the headings and lead-ins that govern it.
        """
        from keepfs.text.outline import Span, outline_of

        spans = [Span(*ends) for ends in pairwise([0, *cuts(text, size), len(text)]) if text[slice(*ends)].strip()]
        if not spans:
            return text
        worth = [self._worth(text[span.start : span.end]) for span in spans]
        at = worth.index(max(worth)) if any(worth) else min(otherwise, len(spans) - 1)
        headings = re.match(r"(?:#+ .*\n\s*)*", text)
        body = headings.end() if headings else 0
        says_something = (Span(max(span.start, body), span.end) for span in spans[at:] if span.end > body)
        return outline_of(text).excerpt(next(says_something, spans[at]))

    def _worth(self, passage: str) -> float:
        terms = set(self._analyzer.terms(passage)) if self._matches else ()
        return sum([match.rarity for match in self._matches if not match.spellings.isdisjoint(terms)])
