"""A hit's relevance: the probability that it answers the query.

A score cannot say that, since the best of several bad matches scores as high as a good one. So a second model reads
clues that mean the same for every query and store.
"""

from __future__ import annotations

from math import log, log1p, tanh

from keepfs.index.catalog import Catalog
from keepfs.recall.candidates import Meaning
from keepfs.recall.matches import Match, rarity_of
from keepfs.recall.query import Query
from keepfs.recall.scores import Candidate, total
from keepfs.recall.weights import Table

# A long prompt is about several things, and no one memory covers them all.
_MOST_TERMS_EXPECTED = 4
_QUESTION_MARKS = ("?", "？", "؟")


class Coverage:
    """How much of a query's information a memory's own words hold.

    Information is counted in words that only one memory has. A word counts for less if it is common, and as a near
    spelling or in a long text, as in BM25.
    """

    def __init__(self, query: Query, matches: list[Match], catalog: Catalog) -> None:
        self.memories = catalog.columns.memories
        self.matches = matches
        unit = rarity_of(1, catalog) if self.memories else 1
        self.asked = [min(1, match.rarity / unit) for match in matches]
        self._found: dict[int, list[float]] = {}
        numbers = {match.term: number for number, match in enumerate(matches)}
        self.sentences = {
            text: sorted({numbers[term] for term in terms if term in numbers}) for text, terms in query.sentences.items()
        }
        self._expected = [(each, self._most(each)) for each in self.sentences.values() if each]
        self.of_query = self._most(list(range(len(matches))))

    def _most(self, numbers: list[int]) -> float:
        return sum(sorted([self.asked[number] for number in numbers])[-_MOST_TERMS_EXPECTED:])

    def found(self, doc: int) -> list[float]:
        """What the memory has of each term."""
        if doc not in self._found:
            self._found[doc] = [
                asked * min(1, match.scores[doc] / match.rarity) ** 0.5 if doc in match.scores else 0
                for match, asked in zip(self.matches, self.asked, strict=True)
            ]
        return self._found[doc]

    def of_request(self, doc: int) -> float:
        """From 0 to 1, for the sentence that the memory covers best. To cover a sentence of one word says little."""
        found = self.found(doc)
        shares = (sum([found[number] for number in numbers]) / (most + 1) for numbers, most in self._expected)
        return min(1, max(shares, default=0))

    def likely_requests(self) -> list[str]:
        """The query's sentences, by how much of the store's vocabulary they use. A question counts double."""

        def promise(text: str) -> float:
            known = [number for number in self.sentences[text] if self.matches[number].scores]
            return (1 + self._most(known)) * (1 + text.endswith(_QUESTION_MARKS))

        return sorted(self.sentences, key=promise, reverse=True)


def clues(shortlist: list[Candidate], coverage: Coverage, meaning: Meaning | None) -> list[dict[str, float]]:
    """For each of the shortlist, which is in order, the inputs of the relevance model."""
    if not shortlist:
        return []
    scores = [log(candidate.score) for candidate in shortlist]
    asked = sum(coverage.asked) or 1
    unknown = sum([each for each, match in zip(coverage.asked, coverage.matches, strict=True) if not match.scores])
    of_query = {
        "bias": 1,
        "store_size": log(coverage.memories),
        "query_size": log1p(asked),
        "sentences": log(len(coverage.sentences) or 1),
        "unknown": unknown / asked,
        "unknown_size": unknown / asked * log(coverage.memories),
    }
    rows = []
    for candidate, score in zip(shortlist, scores, strict=True):
        found = coverage.found(candidate.doc)
        rows.append({
            "behind": scores[0] - score,
            "behind_root": (scores[0] - score) ** .5,
            "ahead": max(0, score - scores[min(4, len(scores) - 1)]),
            "found": log1p(sum(found)),
            "covered": min(1, sum(found) / (coverage.of_query or 1)),
            "share": sum(found) / asked,
            "request": candidate.signals["request"],
            "count": log1p(sum(map(bool, found))),
            "letters": log1p(sum([len(m.word.encode()) for m, f in zip(coverage.matches, found) if f])),
            "common": sum([1 - a for a, f in zip(coverage.asked, found) if f]) ** .5,
            "phrase": min(1, candidate.signals["phrase"]),
            "near": min(1, candidate.signals["near"]),
            "early": min(1, candidate.signals["early"]),
            "thread": candidate.signals.get("thread", 0),
            "speaker": candidate.signals.get("speaker", 0),
            "entity": candidate.signals.get("entity", 0),
            "opening": candidate.signals.get("opening", 0),
            "period": candidate.signals.get("period", 0),
        })
    if meaning:
        docs = [candidate.doc for candidate in shortlist]
        of_query["small_talk"] = meaning.small_talk
        for row, a, b, c in zip(rows, meaning.closeness(docs), meaning.to_request(docs), meaning.contrast(docs)):
            row |= {"closeness": a, "contrast": b, "whole": c}
    for name in ("closeness", "contrast", "request", "covered"):
        of_query[f"best_{name}"] = max(row.get(name, 0) for row in rows)
    return [of_query | row for row in rows]


def probability(clues: Table, table: Table) -> float:
    return round((1 + tanh(total(clues, table) / 2)) / 2, 3)  # the sigmoid, in a form that cannot overflow
