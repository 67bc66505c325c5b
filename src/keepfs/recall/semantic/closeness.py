"""How close every memory is to one query."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from keepfs.index.columns import Columns
from keepfs.recall.semantic.space import Space, Vectors
from keepfs.recall.weights import Weights

_SORTED_AT_FIRST = 256


class Closeness:
    def __init__(self, space: Space, query: Vectors, columns: Columns, weights: Weights) -> None:
        matrix, self._docs = space.rows
        self._by_row = matrix @ query
        zero = float(np.mean(space.unrelated @ query))
        best = np.full(len(columns.length), -2, np.float32)
        np.maximum.at(best, self._docs, self._by_row)
        best[0] = -2
        embedded = best > -2
        self._relevance = (best - zero) / max(1 - zero, 1e-6)
        self._floor = weights.meaning_floor
        # In a small store the average says little, so unrelated text stands in for the memories it lacks.
        average = (float(best[embedded].sum()) + 10 * zero) / (int(embedded.sum()) + 10)
        own = np.where(embedded, best - average, 0).astype(np.float32)
        total = own
        if columns.threaded:
            back, ahead = np.array(columns.previous, np.intp), np.array(columns.next, np.intp)
            before, after = own.take(back), own.take(ahead)
            sides = (before.take(back), before, after, after.take(ahead))
            total = own + sum(weight * side for weight, side in zip(weights.meaning_neighbours, sides, strict=True))
        self._scores = np.maximum(total, 0) / max(float(total.max()), 1e-6)

    def closest(self) -> Iterator[int]:
        close = np.flatnonzero(self._relevance >= self._floor)
        if len(close) > _SORTED_AT_FIRST:
            close = close[np.argpartition(-self._scores[close], _SORTED_AT_FIRST)]
        for part in (close[:_SORTED_AT_FIRST], close[_SORTED_AT_FIRST:]):
            yield from part[np.argsort(-self._scores[part], kind="stable")].tolist()

    def scores(self, docs: Sequence[int]) -> list[float]:
        scores: list[float] = self._scores[list(docs)].tolist()
        return scores

    def relevance(self, doc: int) -> float:
        return min(1.0, max(0.0, float(self._relevance[doc])))

    def best_passage(self, doc: int) -> int:
        rows = self._by_row[self._docs == doc]
        return int(rows.argmax()) if len(rows) else 0
