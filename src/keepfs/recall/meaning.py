"""Embeddings for hybrid recall: a store's vectors, and how close each memory is to a query."""

from __future__ import annotations

import time
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from math import inf

import numpy as np
from numpy.typing import NDArray

from keepfs.errors import ProviderError
from keepfs.index.columns import Columns
from keepfs.index.database import SUPERSEDED
from keepfs.index.freshness import Progress
from keepfs.index.vectors import VectorCache
from keepfs.model.filters import Scope
from keepfs.model.record import Record
from keepfs.recall.weights import Weights
from keepfs.status.judge import Judge
from keepfs.text.passages import PASSAGE_CHARS, passages
from keepfs.text.traits import fingerprint, split_speaker

Vectors = NDArray[np.float32]

_LOADED_AT_ONCE = 4096
_LOOKED_UP_AT_ONCE = 512
_EMBEDDED_AT_ONCE = 64
# About what the default model manages on one core. It sizes a batch to the time that is left.
_TERMS_PER_SECOND, _TERMS_OF_OVERHEAD = 3000, 10
_MOST_PASSAGES = 64
_SORTED_AT_FIRST = 256
_NO_VECTOR = -2  # below any cosine
# Models differ in how close they put unrelated texts. A query's closeness to these sentences counts as relevance 0.
_UNRELATED = (
    "The kettle is on the second shelf, behind the flour.",
    "Glaciers carve valleys over thousands of years.",
    "The choir rehearses in the old town hall.",
    "A bishop moves along the diagonals of the board.",
    "Wool shrinks when it is washed too hot.",
    "The ferry was late because of fog in the harbour.",
)


def unit_rows(vectors: object, count: int, dimension: int | None) -> Vectors:
    """Check what an embedder returned, and scale it to length 1."""
    rows = np.asarray(vectors, dtype=np.float32)
    if rows.ndim != 2 or len(rows) != count or not rows.size or dimension not in (None, rows.shape[1]):
        raise ProviderError("The embedder returned vectors of the wrong number or size. Check its model.")
    if not np.isfinite(rows).all():
        raise ProviderError("The embedder returned values that are not numbers. Check its model.")
    unit: Vectors = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return unit


class Space:
    """One model's vectors for a store, in a matrix with a row for each passage. `catch_up` keeps it current."""

    def __init__(self, cache: VectorCache, dimension: int, embed: Callable[[Sequence[str]], object]) -> None:
        self.cache = cache
        self.dimension = dimension
        self._embed = embed
        self.waiting: dict[int, int] = {}
        """The docs that have no vector yet, each with its text's fingerprint. The most urgent comes last."""
        self._loaded_for: object = None
        self._matrix: Vectors = np.zeros((0, dimension), np.float32)
        self._docs = np.zeros(0, np.int32)  # the doc of each row, or 0 once its memory has changed
        self._used = 0
        self._content = np.zeros(0, np.int32)  # the hash of each doc's text, when it was last loaded
        key = fingerprint("".join(_UNRELATED))
        vectors = cache.get([key]).get(key) or self._compute({key: list(_UNRELATED)})[key]
        self.unrelated = self._rows(vectors)

    @property
    def rows(self) -> tuple[Vectors, NDArray[np.int32]]:
        return self._matrix[: self._used], self._docs[: self._used]

    def catch_up(
        self, judge: Judge, scope: Scope, progress: Progress, seconds: float = inf, first: list[int] | None = None
    ) -> int:
        """Load the vectors of what has changed, and compute missing ones for about `seconds`. Returns how many.

        The docs in `first` come before the rest of `waiting`, which is left alone if the time is too short for all.
        """
        # A user's handle shares these vectors with every other, so it works for all that its agent may read.
        scope = Scope(access=scope.access.replace(user=None))
        if (state := (judge.catalog.revision(), scope.access)) != self._loaded_for:
            self._load(judge, scope)
            self._loaded_for = state
        while self._take_waiting(islice(reversed(self.waiting), _LOOKED_UP_AT_ONCE)):  # another process has been here
            pass
        if not self.waiting or not seconds:
            return 0
        deadline, total, embedded = time.monotonic() + seconds, len(self.waiting), 0
        urgent = [doc for doc in first or () if doc in self.waiting]
        is_hopeless = first is not None and total * _TERMS_OF_OVERHEAD > seconds * _TERMS_PER_SECOND
        left_alone = total - len(urgent) if is_hopeless else 0
        for doc in reversed(urgent):
            self.waiting[doc] = self.waiting.pop(doc)
        length = judge.catalog.columns.length
        while len(self.waiting) > left_alone and (left := deadline - time.monotonic()) > 0:
            batch = list(islice(reversed(self.waiting), min(_EMBEDDED_AT_ONCE, len(self.waiting) - left_alone)))
            terms = accumulate(length[doc] + _TERMS_OF_OVERHEAD for doc in batch)
            batch = batch[: max(1, bisect(list(terms), left * _TERMS_PER_SECOND))]
            embedded += self._embed_waiting(batch, judge, scope)
            if seconds > 1:
                progress("Embedding", total - len(self.waiting), total)
        return embedded

    def _take_waiting(self, docs: Iterable[int]) -> bool:
        """Take the vectors that the cache has for these docs. Returns whether it had any."""
        keys = {doc: self.waiting[doc] for doc in docs}
        found = self.cache.get(keys.values()) if keys else {}
        taken = keys.keys() - self._take(keys, found, self._content).keys() if found else ()
        for doc in taken:
            del self.waiting[doc]
        return bool(taken)

    def _embed_waiting(self, docs: list[int], judge: Judge, scope: Scope) -> int:
        self._take_waiting(docs)
        keys = {doc: self.waiting[doc] for doc in docs if doc in self.waiting}
        # Since it began to wait, a memory may have been forgotten, or another agent may have taken over.
        records = judge.catalog.records(judge.admitted(judge.catalog.in_scope(scope, keys).items(), "history"))
        if records:
            found = self._compute({keys[doc]: _passages(record) for doc, record in records.items()})
            self._take({doc: keys[doc] for doc in records}, found, self._content)
        self._content[list(keys.keys() - records.keys())] = 0
        for doc in keys:
            del self.waiting[doc]
        return len(records)

    def _load(self, judge: Judge, scope: Scope) -> None:
        content = np.array(judge.catalog.columns.content, np.int32)
        if len(content) != len(self._content):
            self._content = np.concatenate([self._content, np.zeros_like(content)])[: len(content)]
            self._docs[self._docs >= len(content)] = 0
        changed = np.flatnonzero(content != self._content)
        for doc in [doc for doc in self.waiting if doc >= len(content)] + changed.tolist() if self.waiting else ():
            self.waiting.pop(doc, None)
        if not len(changed):
            return
        replaced = changed[self._content[changed] != 0]
        if len(replaced):
            self._docs[np.isin(self._docs, replaced)] = 0
        self._content[changed] = 0
        self._reserve(len(changed))
        missing: dict[int, int] = {}
        retired: set[int] = set()
        for start in range(0, len(changed), _LOADED_AT_ONCE):
            batch = changed[start : start + _LOADED_AT_ONCE]
            # Only what this agent may recall ever goes to a model, which may be on another host.
            readable = judge.catalog.in_scope(scope, batch.tolist())
            retired.update(doc for doc, state in readable.items() if state >= SUPERSEDED)
            keys = judge.catalog.fingerprints(judge.admitted(readable.items(), "history"))
            missing |= self._take(keys, self.cache.get(keys.values()), content)
        written = judge.catalog.columns.written
        for doc in sorted(missing, key=lambda doc: (doc not in retired, written[doc], doc)):
            self.waiting[doc] = missing[doc]
        self._content[list(missing)] = content[list(missing)]

    def _take(self, keys: dict[int, int], found: dict[int, bytes], content: NDArray[np.int32]) -> dict[int, int]:
        """Add the vectors that were found, and return the keys of the rest."""
        width = 4 * self.dimension
        have = {doc: found[key] for doc, key in keys.items() if found.get(key) and not len(found[key]) % width}
        rows = self._rows(b"".join(have.values()))
        self._reserve(len(rows))
        place = slice(self._used, self._used + len(rows))
        self._matrix[place] = rows
        self._docs[place] = np.repeat(list(have), [len(data) // width for data in have.values()]) if have else 0
        self._used += len(rows)
        self._content[list(have)] = content[list(have)]
        return {doc: key for doc, key in keys.items() if doc not in have}

    def _reserve(self, more: int) -> None:
        """Make room for `more` rows. Growing the matrix also drops the rows of memories that have changed."""
        if self._used + more <= len(self._docs):
            return
        alive = np.flatnonzero(self._docs[: self._used])
        size = int((len(alive) + more) * 1.25) + 64
        matrix = np.zeros((size, self.dimension), np.float32)
        matrix[: len(alive)] = self._matrix[alive]
        docs = np.zeros(size, np.int32)
        docs[: len(alive)] = self._docs[alive]
        self._matrix = matrix
        self._docs = docs
        self._used = len(alive)

    def _compute(self, texts: dict[int, list[str]]) -> dict[int, bytes]:
        """Embed the passages under each key, cache their vectors, and return them."""
        flat = [passage for pieces in texts.values() for passage in pieces]
        rows = unit_rows(self._embed(flat), len(flat), self.dimension)
        ends = np.cumsum([len(pieces) for pieces in texts.values()])
        computed = {key: part.tobytes() for key, part in zip(texts, np.split(rows, ends[:-1]), strict=True)}
        self.cache.put(computed)
        return computed

    def _rows(self, data: bytes) -> Vectors:
        return np.frombuffer(data, np.float32).reshape(-1, self.dimension)


def _passages(record: Record) -> list[str]:
    """The pieces to embed. A turn of a conversation is embedded without its speaker's name."""
    text = record.text
    if record.thread:
        text = split_speaker(text)[1].strip() or text
    return passages(text, max(PASSAGE_CHARS, 3 * len(text) // _MOST_PASSAGES))


class Closeness:
    """How close every memory is to one query. It implements `candidates.Meaning`."""

    def __init__(self, space: Space, query: Vectors, columns: Columns, weights: Weights) -> None:
        matrix, self._docs = space.rows
        self._by_row = matrix @ query
        zero = float(np.mean(space.unrelated @ query))
        best = np.full(len(columns.length), _NO_VECTOR, np.float32)
        np.maximum.at(best, self._docs, self._by_row)
        best[0] = _NO_VECTOR
        embedded = best > _NO_VECTOR
        self._relevance = (best - zero) / max(1 - zero, 1e-6)
        self._floor = weights.meaning_floor
        # The average of a few memories says little, so it is taken as if the store also had ten unrelated ones.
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
