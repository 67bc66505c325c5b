"""The first pass: from the memories that match at all, to a shortlist scored with their threads.

This pass reads only term counts and packed columns, so each matching memory costs a few dictionary look-ups.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, repeat
from math import prod
from typing import Protocol

from keepfs.index.columns import Columns
from keepfs.model.times import EPOCH, QUARTER_HOUR, local_date
from keepfs.recall.matches import Match
from keepfs.recall.query import Query
from keepfs.recall.weights import Weights
from keepfs.text.traits import ASKS, TELLS_WHEN

Admit = Callable[[Iterable[int]], Iterator[int]]
"""Keeps, in order and lazily, the docs that the caller may see and has asked for."""

# People tell of an event some days after it happened, so a period in a query reaches this much further.
_GRACE_DAYS = 7
_PRIOR_NAMES = ("speaker", "period", "opening", "when", "asks")


class Meaning(Protocol):
    """How close each memory is to the query by embedding."""

    def closest(self) -> Iterator[int]:
        """The docs that reach the relevance floor, the closest first."""

    def scores(self, docs: Sequence[int]) -> list[float]:
        """From 0 for an average memory to 1 for the closest."""

    def relevance(self, doc: int) -> float:
        """From 0 for unrelated text to 1 for the same, whatever else the store holds."""

    def best_passage(self, doc: int) -> int:
        """The number of the memory's passage that is closest."""


class Candidate:
    """A memory on the shortlist. Its score is the sum of `terms` times each of `factors`."""

    __slots__ = ("doc", "factors", "terms")

    def __init__(self, doc: int, terms: dict[str, float], factors: dict[str, float]) -> None:
        self.doc = doc
        self.terms = terms
        self.factors = factors

    @property
    def score(self) -> float:
        score = sum(self.terms.values())
        for factor in self.factors.values():
            score *= factor
        return score


class FirstPass:
    def __init__(self, query: Query, matches: list[Match], columns: Columns, weights: Weights, admit: Admit) -> None:
        self._query = query
        self._matches = [match for match in matches if match.scores]
        self._columns = columns
        self._weights = weights
        self._admit = admit
        self._totals = _totals(matches, need_all=query.minor_only)
        self._in_period: dict[int, bool] = {}
        self.scale = 1.0
        """The best lexical score, by which all are divided."""

    def shortlist(self, size: int, meaning: Meaning | None, from_period: Sequence[int]) -> list[Candidate]:
        """The best `size` of the top matches by words and by meaning, their neighbours, and the docs `from_period`."""
        seeds = list(islice(self._admit(self._by_own_score()), size))
        if meaning:
            seeds += islice(self._admit(meaning.closest()), size)
        # Sorted, so that ties always come out in the same order. Doc 0 stands for a missing neighbour.
        pool = sorted({*seeds, *from_period, *self._around(seeds)} - {0}, reverse=True)
        if not pool:
            return []
        lexical = self._with_threads(pool)
        self.scale = max(lexical) or 1.0
        closeness = meaning.scores(pool) if meaning else repeat(0.0)
        weights = self._weights
        scores, parts = {}, {}
        threaded = self._columns.threaded / self._columns.memories
        worth = threaded * weights.meaning + (1 - threaded) * weights.meaning_alone
        for doc, total, close in zip(pool, lexical, closeness, strict=False):
            dated = weights.period_match if self._query.period and self._is_in_period(doc) else 0.0
            parts[doc] = (total, worth * close, dated)
            scores[doc] = (total / self.scale + worth * close + dated) * prod(self._priors(doc))
        ranked = sorted((doc for doc in pool if scores[doc] > 0), key=scores.__getitem__, reverse=True)
        return [self._candidate(doc, *parts[doc]) for doc in islice(self._admit(ranked), size)]

    def _candidate(self, doc: int, lexical: float, meaning: float, dated: float) -> Candidate:
        own = self._totals.get(doc, 0.0)
        terms = {"words": own / self.scale, "thread": (lexical - own) / self.scale, "meaning": meaning, "dated": dated}
        return Candidate(doc, terms, dict(zip(_PRIOR_NAMES, self._priors(doc), strict=True)))

    def _by_own_score(self) -> list[int]:
        """The matching docs, best first, by their own words, speaker and date."""
        totals = self._totals
        weights = self._weights
        # Of equal scores the latest indexed comes first, so that a cut through a tie keeps the newer ones.
        ranked = sorted(sorted(totals, reverse=True), key=totals.__getitem__, reverse=True)
        if self._query.speakers or self._query.period:
            speakers = self._query.speakers
            speaker = self._columns.speaker
            totals = {
                doc: total * weights.speaker if speaker[doc] in speakers else total for doc, total in totals.items()
            }
            if self._query.period:
                totals = {doc: t * weights.period if self._is_in_period(doc) else t for doc, t in totals.items()}
            ranked.sort(key=totals.__getitem__, reverse=True)
        return ranked

    def _around(self, docs: list[int]) -> list[int]:
        return [doc for side in self._neighbours(docs) for doc in side] if self._columns.threaded else []

    def _neighbours(self, docs: list[int]) -> list[list[int]]:
        """Four lists in the order of `docs`: the memory two back in the thread, one back, one ahead and two ahead."""
        back, ahead = self._columns.previous.__getitem__, self._columns.next.__getitem__
        before, after = list(map(back, docs)), list(map(ahead, docs))
        return [list(map(back, before)), before, after, list(map(ahead, after))]

    def _with_threads(self, pool: list[int]) -> list[float]:
        """Each doc's lexical score.

        A term counts once, where it is worth most: in the memory, a neighbour, or elsewhere in the thread.
        """
        thread_of = self._columns.thread.__getitem__
        threads = list(map(thread_of, pool))
        if not any(threads) or self._query.minor_only:
            return [self._totals.get(doc, 0.0) for doc in pool]
        sides = self._neighbours(pool)
        two_back, back, ahead, two_ahead = self._weights.neighbours
        per_term = []
        for match in self._matches:
            score = match.scores.get
            best_in_thread = {0: 0.0}
            for doc in sorted(match.scores.keys() & pool, key=match.scores.__getitem__):
                if thread := thread_of(doc):
                    best_in_thread[thread] = self._weights.thread * match.scores[doc]
            elsewhere = best_in_thread.get
            per_term.append([
                max(score(doc, 0), two_back * score(a, 0), back * score(b, 0), ahead * score(c, 0),
                    two_ahead * score(d, 0), elsewhere(thread, 0))
                for doc, thread, a, b, c, d in zip(pool, threads, *sides, strict=True)
            ])  # fmt: skip
        return list(map(sum, zip(*per_term, strict=True))) or [0.0] * len(pool)

    def _priors(self, doc: int) -> tuple[float, float, float, float, float]:
        """The factors of `_PRIOR_NAMES`, which do not depend on the words that match."""
        query = self._query
        weights = self._weights
        columns = self._columns
        return (
            weights.speaker if columns.speaker[doc] in query.speakers else 1,
            weights.period if query.period and self._is_in_period(doc) else 1,
            1 if columns.previous[doc] else weights.opening,
            weights.tells_when if query.asks_when and columns.traits[doc] & TELLS_WHEN else 1,
            weights.asks if query.names and columns.traits[doc] & ASKS else 1,
        )

    def _is_in_period(self, doc: int) -> bool:
        written = self._columns.written[doc]
        if written not in self._in_period:
            day = local_date(EPOCH + written * QUARTER_HOUR).toordinal()
            self._in_period[written] = bool(self._query.period and self._query.period.covers(day, _GRACE_DAYS))
        return self._in_period[written]


def _totals(matches: list[Match], *, need_all: bool) -> dict[int, float]:
    """Each doc's score over all terms. With `need_all`, only for the docs that have every term."""
    largest, *others = sorted((match.scores for match in matches), key=len, reverse=True) or [{}]
    totals = dict(largest)
    so_far = totals.get
    for scores in others:
        for doc, score in scores.items():
            totals[doc] = so_far(doc, 0) + score
    if need_all:
        return {doc: total for doc, total in totals.items() if all(doc in match.scores for match in matches)}
    return totals
