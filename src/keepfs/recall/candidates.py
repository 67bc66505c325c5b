"""The first pass: from the memories that match at all, to a shortlist scored with their threads.

This pass reads only term counts and packed columns, so each matching memory costs a few dictionary look-ups.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import log
from typing import TYPE_CHECKING, Protocol, cast

from keepfs.index.columns import Columns
from keepfs.model.times import EPOCH, QUARTER_HOUR, local_date
from keepfs.recall.matches import Match
from keepfs.recall.query import Query
from keepfs.recall.scores import Candidate, factor
from keepfs.recall.weights import Table, Weights
from keepfs.text.traits import ASKS, TELLS_WHEN

if TYPE_CHECKING:
    from keepfs.recall.packed import Packed

Admit = Callable[[Iterable[int]], Iterator[int]]
"""Keeps, in order and lazily, the docs that the caller may see and has asked for."""
Signals = dict[str, list[float]]
"""Each signal's value for each doc of a pool."""

# People tell of an event some days after it happened, so a period in a query reaches this much further.
_GRACE_DAYS = 7


class Meaning(Protocol):
    """How close each memory is to the query by embedding."""

    def closest(self) -> Iterator[int]:
        """The docs that are close enough to be a hit, the closest first."""

    def contrast(self, docs: Sequence[int]) -> list[float]:
        """The closeness once what all the store's memories share is taken away: 0 for an average one, and at most 1."""

    def closeness(self, docs: Sequence[int]) -> list[float]:
        """From 0 for unrelated text to 1 for the same, whatever else the store holds."""

    def to_request(self, docs: Sequence[int]) -> list[float]:
        """As `contrast`, for whichever sentence of the query suits each doc best."""

    def passages(self, docs: Sequence[int]) -> list[int]:
        """How many vectors each doc has."""

    def best_passage(self, doc: int) -> int:
        """The number of the memory's passage that is closest."""


class FirstPass:
    def __init__(
        self, query: Query, matches: list[Match], columns: Columns, weights: Weights, table: Table, admit: Admit
    ) -> None:
        self._query = query
        self._matches = [match for match in matches if match.scores]
        self._columns = columns
        self._weights = weights
        self._table = table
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
        signals = self._by_words(pool) | self._circumstances(pool)
        if meaning:
            signals |= self._by_meaning(pool, meaning)
        weighted = [[weight * value for value in signals[n]] for n, weight in self._table.items() if n in signals]
        sums = dict(zip(pool, map(sum, zip(*weighted, strict=True)), strict=True))
        rows = dict(zip(pool, zip(*signals.values(), strict=True), strict=True))
        candidates = (
            Candidate(doc, dict(zip(signals, rows[doc], strict=True)))
            for doc in self._admit(sorted(pool, key=sums.__getitem__, reverse=True))
        )
        return list(islice(candidates if meaning else filter(matches_without_meaning, candidates), size))

    def _by_words(self, pool: list[int]) -> Signals:
        total = self._totals.get
        own = [total(doc, 0.0) for doc in pool]
        threads = [self._columns.thread[doc] for doc in pool]
        has_threads = any(threads) and not self._query.minor_only
        spread = self._with_threads(pool, threads) if has_threads else own
        self.scale = scale = max(spread) or 1.0
        rare = [sum([match.rarity * match.scores.get(doc, 0) for match in self._matches]) for doc in pool]
        signals = {
            "words": [score / scale for score in own],
            "rare": scaled(rare),
            "topic": scaled(_best_of_thread(spread, threads)),
        }
        if has_threads:
            two_back, back, ahead, _ = self._neighbours(pool)
            traits = self._columns.traits
            signals["thread"] = [(both - alone) / scale for both, alone in zip(spread, own, strict=True)]
            signals["reply"] = [total(doc, 0) / scale if traits[doc] & ASKS else 0 for doc in back]
            signals["answered"] = [total(doc, 0) / scale for doc in ahead]
            signals["continues"] = [
                sum([max(0, m.scores[earlier] - m.scores.get(doc, 0)) for m in self._matches if earlier in m.scores])
                / scale
                for doc, earlier in zip(pool, two_back, strict=True)
            ]
        return signals

    def _by_meaning(self, pool: list[int], meaning: Meaning) -> Signals:
        contrast = meaning.contrast(pool)
        best = max(contrast) or 1.0
        own = [value / best for value in contrast]
        # A memory with many passages has many chances to be close.
        signals = {"meaning": own, "lengthy": [log(count or 1) for count in meaning.passages(pool)]}
        threads = [self._columns.thread[doc] for doc in pool]
        if any(threads):
            in_pool = dict(zip(pool, own, strict=True)).get
            names = ("meaning_earlier", "meaning_before", "meaning_after")
            for name, side in zip(names, self._neighbours(pool), strict=False):
                signals[name] = [max(0, in_pool(other, 0) - value) for other, value in zip(side, own, strict=True)]
        signals["meaning_topic"] = _best_of_thread(own, threads)
        return signals

    def _circumstances(self, pool: list[int]) -> Signals:
        """The signals that do not depend on the words that match."""
        query = self._query
        columns = self._columns
        signals: Signals = {"opening": [not columns.previous[doc] for doc in pool]}
        if query.speakers:
            signals["speaker"] = [columns.speaker[doc] in query.speakers for doc in pool]
        if query.period:
            signals["period"] = list(map(self._is_in_period, pool))
        if query.asks_when:
            signals["when"] = [bool(columns.traits[doc] & TELLS_WHEN) for doc in pool]
        if query.names:
            signals["asks"] = [bool(columns.traits[doc] & ASKS) for doc in pool]
        return signals

    def _by_own_score(self) -> Iterable[int]:
        """The matching docs, best first, by their own words, speaker and date."""
        totals = self._totals
        if not isinstance(totals, dict):
            packed = cast("Packed", totals)
            if not (self._query.speakers or self._query.period):
                return packed.best_first()
            totals = packed.as_dict()
        # Of equal scores the latest indexed comes first, so that a cut through a tie keeps the newer ones.
        ranked = sorted(sorted(totals, reverse=True), key=totals.__getitem__, reverse=True)
        if self._query.speakers or self._query.period:
            speakers = self._query.speakers
            speaker = self._columns.speaker
            spoken, dated = factor(self._table, "speaker"), factor(self._table, "period")
            totals = {doc: total * spoken if speaker[doc] in speakers else total for doc, total in totals.items()}
            if self._query.period:
                totals = {doc: total * dated if self._is_in_period(doc) else total for doc, total in totals.items()}
            ranked.sort(key=totals.__getitem__, reverse=True)
        return ranked

    def _around(self, docs: list[int]) -> list[int]:
        return [doc for side in self._neighbours(docs) for doc in side] if self._columns.threaded else []

    def _neighbours(self, docs: list[int]) -> list[list[int]]:
        """Four lists in the order of `docs`: the memory two back in the thread, one back, one ahead and two ahead."""
        back, ahead = self._columns.previous.__getitem__, self._columns.next.__getitem__
        before, after = list(map(back, docs)), list(map(ahead, docs))
        return [list(map(back, before)), before, after, list(map(ahead, after))]

    def _with_threads(self, pool: list[int], threads: list[int]) -> list[float]:
        """Each doc's lexical score.

        A term counts once, where it is worth most: in the memory, a neighbour, or elsewhere in the thread.
        """
        thread_of = self._columns.thread.__getitem__
        sides = self._neighbours(pool)
        two_back, back, ahead, two_ahead = self._weights.neighbours
        per_term = []
        for match in self._matches:
            score = match.scores.get
            best_in_thread = {0: 0.0}
            for doc in sorted(filter(match.scores.__contains__, pool), key=match.scores.__getitem__):
                if thread := thread_of(doc):
                    best_in_thread[thread] = self._weights.thread * match.scores[doc]
            elsewhere = best_in_thread.get
            per_term.append([
                max(score(doc, 0), two_back * score(a, 0), back * score(b, 0), ahead * score(c, 0),
                    two_ahead * score(d, 0), elsewhere(thread, 0))
                for doc, thread, a, b, c, d in zip(pool, threads, *sides, strict=True)
            ])  # fmt: skip
        return list(map(sum, zip(*per_term, strict=True))) or [0.0] * len(pool)

    def _is_in_period(self, doc: int) -> bool:
        written = self._columns.written[doc]
        if written not in self._in_period:
            day = local_date(EPOCH + written * QUARTER_HOUR).toordinal()
            self._in_period[written] = bool(self._query.period and self._query.period.covers(day, _GRACE_DAYS))
        return self._in_period[written]


def matches_without_meaning(candidate: Candidate) -> bool:
    """Whether a lexical recall could give this memory."""
    return any(candidate.signals.get(name) for name in ("words", "thread", "period"))


def scaled(values: Sequence[float]) -> list[float]:
    """The values as shares of the largest."""
    largest = max(values, default=0) or 1.0
    return [value / largest for value in values]


def _best_of_thread(scores: list[float], threads: list[int]) -> list[float]:
    """For each doc, the best score in its thread, or its own if it stands alone."""
    best = {thread: score for score, thread in sorted(zip(scores, threads, strict=True)) if thread}
    return [best.get(thread, score) for score, thread in zip(scores, threads, strict=True)]


def _totals(matches: list[Match], *, need_all: bool) -> Mapping[int, float]:
    """Each doc's score over all terms. With `need_all`, only for the docs that have every term."""
    largest, *others = sorted((match.scores for match in matches), key=len, reverse=True) or [{}]
    totals: Mapping[int, float]
    if all(isinstance(match.scores, dict) for match in matches):
        totals = sums = dict(largest)
        so_far = sums.get
        for scores in others:
            for doc, score in scores.items():
                sums[doc] = so_far(doc, 0) + score
    else:
        from keepfs.recall.packed import summed

        totals = summed([largest, *others])
    if need_all:
        return {doc: total for doc, total in totals.items() if all(doc in match.scores for match in matches)}
    return totals
