"""Scores for many memories as arrays. They are the numbers that dictionaries would hold, worked out far sooner.

Importing numpy takes longer than it saves one recall, so this is only for a process that has it loaded anyway.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SORTED_AT_FIRST = 512


class Packed(Mapping[int, float]):
    """A number for each of some docs, which are in rising order."""

    def __init__(self, docs: NDArray[np.intp], numbers: NDArray[Any]) -> None:
        self.docs, self.numbers = docs, numbers
        self._docs, self._numbers = docs.data, numbers.data  # these give Python's own numbers

    def get(self, doc: int, default: Any = None, /) -> Any:
        at = bisect_left(self._docs, doc)
        return self._numbers[at] if at < len(self._docs) and self._docs[at] == doc else default

    def __getitem__(self, doc: int) -> float:
        number: float | None = self.get(doc)
        if number is None:
            raise KeyError(doc)
        return number

    def __contains__(self, doc: Any) -> bool:
        return self.get(doc) is not None

    def __iter__(self) -> Iterator[int]:
        return iter(self._docs)

    def __len__(self) -> int:
        return len(self._docs)

    def as_dict(self) -> dict[int, float]:
        return dict(zip(self._docs, self._numbers, strict=True))

    def scored(self, formula: Callable[[Any, Any], Any], lengths: Sequence[int]) -> Packed:
        """The formula of each doc's number and length."""
        return Packed(self.docs, formula(self.numbers, np.asarray(lengths)[self.docs]))

    def best_first(self) -> Iterator[int]:
        """The docs by falling number, and the latest first among equals. Most callers want only the first few."""
        docs, numbers = self.docs[::-1], self.numbers[::-1]
        cut = max(0, len(docs) - _SORTED_AT_FIRST)
        is_good = numbers >= (np.partition(numbers, cut)[cut] if cut else 0)
        for part in (is_good, ~is_good):
            yield from docs[part][np.argsort(-numbers[part], kind="stable")].tolist()


def counted(listed: str) -> Packed:
    """How often each doc is in a list with commas."""
    return Packed(*np.unique(np.fromstring(listed, np.intp, sep=","), return_counts=True))


def summed(parts: Sequence[Mapping[int, float]]) -> Packed:
    """Each doc's sum, added up in the order of `parts`."""
    sums = np.bincount(*_joined(parts))
    docs = np.flatnonzero(sums > 0)
    return Packed(docs, sums[docs])


def highest(parts: Sequence[Mapping[int, float]]) -> Packed:
    docs, numbers = _joined(parts)
    order = np.argsort(docs, kind="stable")
    starts = np.flatnonzero(np.diff(docs[order], prepend=-1))
    return Packed(docs[order[starts]], np.maximum.reduceat(numbers[order], starts))


def _joined(parts: Sequence[Mapping[int, float]]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    docs = [part.docs if isinstance(part, Packed) else np.fromiter(part, np.intp) for part in parts]
    numbers = [part.numbers if isinstance(part, Packed) else np.fromiter(part.values(), float) for part in parts]
    return np.concatenate(docs), np.concatenate(numbers)
