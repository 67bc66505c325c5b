"""Embeddings for hybrid recall: a store's vectors, and how close each memory is to a query."""

from __future__ import annotations

import time
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepfs.errors import ProviderError
from keepfs.index.database import SUPERSEDED
from keepfs.index.freshness import Progress
from keepfs.index.vectors import VectorCache
from keepfs.model.access import Access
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
_COMPARED_AT_FIRST = 1024
_CENTRE_SAMPLE = 2048
# The centre of a few memories says little, so it is taken as if the store also had this many unrelated ones.
_CENTRE_PRIOR = 10
# Models differ in how close they put unrelated texts. A query's closeness to these sentences counts as 0.
_UNRELATED = (
    "The kettle is on the second shelf, behind the flour.",
    "Glaciers carve valleys over thousands of years.",
    "The choir rehearses in the old town hall.",
    "A bishop moves along the diagonals of the board.",
    "Wool shrinks when it is washed too hot.",
    "The ferry was late because of fog in the harbour.",
)
UNRELATED_KEY = fingerprint("".join(_UNRELATED))


def unit_rows(vectors: object, count: int, dimension: int | None) -> Vectors:
    """Check what an embedder returned, and scale it to length 1."""
    rows = np.asarray(vectors, dtype=np.float32)
    if rows.ndim != 2 or len(rows) != count or not rows.size or dimension not in (None, rows.shape[1]):
        raise ProviderError("The embedder returned vectors of the wrong number or size. Check its model.")
    if not np.isfinite(rows).all():
        raise ProviderError("The embedder returned values that are not numbers. Check its model.")
    return _unit(rows)


class View(NamedTuple):
    """A space as a query needs it."""

    rows: NDArray[np.int8]
    docs: NDArray[np.int32]
    """The doc of each row."""
    first: NDArray[np.intp]
    """The first row of each doc."""
    counts: NDArray[np.intp]
    """How many rows each doc has."""
    centre: Vectors
    """The average vector."""
    signs: NDArray[np.uint64]
    """On which side of the centre each row lies, in each dimension. All rows' signs compare in a millisecond."""


class Space:
    """One model's vectors for a store, in a matrix with a row for each passage. `catch_up` keeps it current."""

    def __init__(self, cache: VectorCache, dimension: int, embed: Callable[[Sequence[str]], object]) -> None:
        self.cache = cache
        self.dimension = dimension
        self._embed = embed
        self.waiting: dict[int, int] = {}
        """The docs that have no vector yet, each with its text's fingerprint. The most urgent comes last."""
        self._revision: int | None = None
        self._loaded_for: set[Access] = set()  # at that revision of the index
        self._matrix = np.zeros((0, dimension), np.int8)
        self._docs = np.zeros(0, np.int32)  # the doc of each row, or 0 once its memory has changed
        self._used = 0
        self._content = np.zeros(0, np.int32)  # the hash of each doc's text, when it was last loaded
        self._view: View | None = None
        self._is_view_current = False
        self._centred_at = 0  # how many rows there were when the centre was worked out
        key = UNRELATED_KEY
        self.unrelated = _unit(self._rows(cache.get([key]).get(key) or self._compute({key: list(_UNRELATED)})[key]))

    def view(self) -> View:
        if self._view and self._is_view_current:
            return self._view
        rows, docs = self._matrix[: self._used], self._docs[: self._used]
        # A large store's centre hardly moves, so it stays until the store has grown by an eighth.
        if self._view and self._centred_at > _CENTRE_SAMPLE and len(rows) < self._centred_at * 9 // 8:
            centre, signs = self._view.centre, self._view.signs
        else:
            alive = np.flatnonzero(docs)
            sample = _unit(rows[alive[:: 1 + len(alive) // _CENTRE_SAMPLE]])
            centre = (sample.sum(axis=0) + _CENTRE_PRIOR * self.unrelated.mean(axis=0)) / (len(sample) + _CENTRE_PRIOR)
            signs = _signs(sample[:0])
            self._centred_at = len(rows)
        starts = range(signs.shape[1], len(rows), _CENTRE_SAMPLE)
        signs = np.hstack([signs, *(_signs(_unit(rows[at : at + _CENTRE_SAMPLE]) - centre) for at in starts)])
        signs = np.ascontiguousarray(signs)
        signs[:, docs == 0] = 0
        count = np.bincount(docs, minlength=len(self._content))
        count[:1] = 0
        first = np.zeros_like(count)
        begins = np.flatnonzero(np.diff(docs, prepend=-1))
        first[docs[begins]] = begins
        self._view, self._is_view_current = View(rows, docs, first, count, centre, signs), True
        return self._view

    def catch_up(
        self, judge: Judge, scope: Scope, progress: Progress, seconds: float = inf, first: list[int] | None = None
    ) -> int:
        """Load the vectors of what has changed, and compute missing ones for about `seconds`. Returns how many.

        The docs in `first` come before the rest of `waiting`, which is left alone if the time is too short for all.
        """
        # A user's handle shares these vectors with every other, so it works for all that its agent may read.
        scope = Scope(access=scope.access.replace(user=None))
        if (revision := judge.catalog.revision()) != self._revision:
            self._revision, self._loaded_for = revision, set()
        if scope.access not in self._loaded_for:
            self._load(judge, scope)
            self._loaded_for.add(scope.access)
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
        if left_out := list(keys.keys() - records.keys()):
            self._content[left_out] = 0
            self._loaded_for &= {scope.access}  # whoever may read them looks again
        for doc in keys:
            del self.waiting[doc]
        return len(records)

    def _load(self, judge: Judge, scope: Scope) -> None:
        content = np.array(judge.catalog.columns.content, np.int32)
        if len(content) != len(self._content):
            self._content = np.concatenate([self._content, np.zeros_like(content)])[: len(content)]
            self._drop(self._docs >= len(content))
        changed = np.flatnonzero(content != self._content)
        for doc in [doc for doc in self.waiting if doc >= len(content)] + changed.tolist() if self.waiting else ():
            self.waiting.pop(doc, None)
        if not len(changed):
            return
        replaced = changed[self._content[changed] != 0]
        if len(replaced):
            self._drop(np.isin(self._docs, replaced))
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

    def _drop(self, rows: NDArray[np.bool_]) -> None:
        self._docs[rows] = 0
        self._matrix[rows] = 0  # the text may have been purged
        self._is_view_current = False

    def _take(self, keys: dict[int, int], found: dict[int, bytes], content: NDArray[np.int32]) -> dict[int, int]:
        """Add the vectors that were found, and return the keys of the rest."""
        width = self.dimension
        have = {doc: found[key] for doc, key in keys.items() if found.get(key) and not len(found[key]) % width}
        rows = self._rows(b"".join(have.values()))
        self._reserve(len(rows))
        place = slice(self._used, self._used + len(rows))
        self._matrix[place] = rows
        self._docs[place] = np.repeat(list(have), [len(data) // width for data in have.values()]) if have else 0
        self._used += len(rows)
        self._is_view_current &= not have
        self._content[list(have)] = content[list(have)]
        return {doc: key for doc, key in keys.items() if doc not in have}

    def _reserve(self, more: int) -> None:
        """Make room for `more` rows. Growing the matrix also drops the rows of memories that have changed."""
        if self._used + more <= len(self._docs):
            return
        alive = np.flatnonzero(self._docs[: self._used])
        size = int((len(alive) + more) * 1.25) + 64
        matrix = np.zeros((size, self.dimension), np.int8)
        matrix[: len(alive)] = self._matrix[alive]
        docs = np.zeros(size, np.int32)
        docs[: len(alive)] = self._docs[alive]
        self._matrix = matrix
        self._docs = docs
        self._used = len(alive)
        self._view = None

    def _compute(self, texts: dict[int, list[str]]) -> dict[int, bytes]:
        """Embed the passages under each key, cache their vectors, and return them."""
        flat = [passage for pieces in texts.values() for passage in pieces]
        vectors = unit_rows(self._embed(flat), len(flat), self.dimension)
        rows = np.rint(127 * vectors / np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-12)).astype(np.int8)
        ends = np.cumsum([len(pieces) for pieces in texts.values()])
        computed = {key: part.tobytes() for key, part in zip(texts, np.split(rows, ends[:-1]), strict=True)}
        self.cache.put(computed)
        return computed

    def _rows(self, data: bytes) -> NDArray[np.int8]:
        return np.frombuffer(data, np.int8).reshape(-1, self.dimension)


def _passages(record: Record) -> list[str]:
    """The pieces to embed. A turn of a conversation is embedded without its speaker's name."""
    text = record.text
    if record.thread:
        text = split_speaker(text)[1].strip() or text
    return passages(text, max(PASSAGE_CHARS, 3 * len(text) // _MOST_PASSAGES))


class Closeness:
    """How close memories are to one query. It implements `candidates.Meaning`."""

    def __init__(self, space: Space, queries: Vectors, weights: Weights) -> None:
        """The first of `queries` is the whole, and the others are sentences of it."""
        self._view = space.view()
        self._queries = queries
        self._off_centre = _unit(queries - self._view.centre)
        self._zero = np.mean(space.unrelated @ queries.T, axis=0)
        self._least = weights.least_closeness

    def closest(self) -> Iterator[int]:
        """Signs alone pick the rows to look at, in growing batches. Each batch is then put in its exact order."""
        view = self._view
        differences = np.zeros(view.signs.shape[1], np.uint16)
        for column, signs in zip(view.signs, _signs(self._off_centre[:1]), strict=True):
            differences += np.bitwise_count(column ^ signs)
        within = np.cumsum(np.bincount(differences))
        seen, lowest, wanted = {0}, 0, _COMPARED_AT_FIRST
        while lowest < len(within):
            highest = max(lowest, int(np.searchsorted(within, wanted)))
            batch = np.flatnonzero((differences >= lowest) & (differences <= highest))
            vectors = _unit(view.rows[batch])
            close = np.flatnonzero(self._above_zero(vectors).max(axis=1) >= self._least)
            if len(batch) and not len(close):
                return
            order = np.argsort(-self._contrasts(vectors)[close].max(axis=1), kind="stable")
            for doc in view.docs[batch[close[order]]].tolist():
                if doc not in seen:
                    seen.add(doc)
                    yield doc
            lowest, wanted = highest + 1, wanted + min(4 * wanted, _LOADED_AT_ONCE)

    def contrast(self, docs: Sequence[int]) -> list[float]:
        return self._best(docs, lambda vectors: self._contrasts(vectors)[:, 0])

    def to_request(self, docs: Sequence[int]) -> list[float]:
        return self._best(docs, lambda vectors: self._contrasts(vectors).max(axis=1))

    def closeness(self, docs: Sequence[int]) -> list[float]:
        return self._best(docs, lambda vectors: self._above_zero(vectors).max(axis=1))

    def passages(self, docs: Sequence[int]) -> list[int]:
        counts: list[int] = self._view.counts[list(docs)].tolist()
        return counts

    def best_passage(self, doc: int) -> int:
        vectors, _ = self._passages([doc])
        return int(self._contrasts(vectors)[:, 0].argmax()) if len(vectors) else 0

    def _contrasts(self, vectors: Vectors) -> Vectors:
        """The cosine of each vector with each query, as seen from the store's centre."""
        centre = self._view.centre
        lengths = np.sqrt(np.maximum(1 - 2 * (vectors @ centre) + centre @ centre, 1e-6))
        contrasts: Vectors = (vectors @ self._off_centre.T - self._off_centre @ centre) / lengths[:, None]
        return contrasts

    def _above_zero(self, vectors: Vectors) -> Vectors:
        closeness: Vectors = (vectors @ self._queries.T - self._zero) / np.maximum(1 - self._zero, 1e-6)
        return closeness

    def _best(self, docs: Sequence[int], measure: Callable[[Vectors], Vectors]) -> list[float]:
        """The measure of each doc's best passage, and at least 0."""
        vectors, owners = self._passages(docs)
        best = np.zeros(len(docs), np.float32)
        np.maximum.at(best, owners, measure(vectors))
        values: list[float] = best.tolist()
        return values

    def _passages(self, docs: Sequence[int]) -> tuple[Vectors, NDArray[np.intp]]:
        """The vectors of these docs, and for each the position of its doc."""
        view = self._view
        counts = view.counts[list(docs)]
        owners = np.repeat(np.arange(len(docs)), counts)
        offsets = view.first[list(docs)] - (np.cumsum(counts) - counts)
        return _unit(view.rows[offsets[owners] + np.arange(len(owners))]), owners


def _unit(rows: NDArray[Any]) -> Vectors:
    unit = rows.astype(np.float32)
    unit /= np.maximum(np.sqrt(np.einsum("ij,ij->i", unit, unit)), 1e-12)[:, None]
    return unit


def _signs(rows: Vectors) -> NDArray[np.uint64]:
    """A bit for each number that is positive. Each of the rows becomes a column of 64-bit words."""
    bits = np.packbits(rows > 0, axis=1)
    return np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64).T
