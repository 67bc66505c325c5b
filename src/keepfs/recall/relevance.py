"""A hit's relevance: the probability that it answers the query.

A score cannot say that, since the best of several bad matches scores as high as a good one. So two further models read
clues that mean the same for every query and store.
"""

from __future__ import annotations

from math import log, log1p, tanh

from keepfs.index.catalog import Catalog
from keepfs.index.columns import Columns
from keepfs.model.value import Value
from keepfs.recall.candidates import Meaning
from keepfs.recall.matches import Match, rarity_of
from keepfs.recall.query import Query
from keepfs.recall.scores import Candidate, total
from keepfs.recall.weights import Model, Table

# A long prompt is about several things, and no one memory covers them all.
_MOST_TERMS_EXPECTED = 4
_LEADING = 10
_TELLING_SIGNALS = ("request", "phrase", "near", "early", "entity", "thread", "speaker", "period")
_QUESTION_MARKS = ("?", "？", "؟")


class Coverage:
    """How much of a query's information a memory's own words hold.

    Information is counted in words that only one memory has. A word counts for less if it is common, and as a near
    spelling or in a long text, as in BM25.
    """

    def __init__(self, query: Query, matches: list[Match], catalog: Catalog) -> None:
        self.matches = matches
        unit = rarity_of(1, catalog) if catalog.columns.memories else 1
        self.asked = [min(1, match.rarity / unit) for match in matches]
        self._found: dict[int, list[float]] = {}
        numbers = {match.term: number for number, match in enumerate(matches)}
        self.sentences = {
            text: sorted({numbers[term] for term in terms if term in numbers})
            for text, terms in query.sentences.items()
        }
        self._expected = [(each, self._most(each)) for each in self.sentences.values() if each]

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


class Clues(Value):
    """The inputs of the two relevance models."""

    of_query: dict[str, float]
    of_hits: list[dict[str, float]]

    def relevance(self, model: Model) -> list[float]:
        answered = _probability(self.of_query, model.answered)
        return [round(answered * _probability(each, model.answers), 3) for each in self.of_hits]


def find_clues(shortlist: list[Candidate], coverage: Coverage, columns: Columns, meaning: Meaning | None) -> Clues:
    """`shortlist` is in order. Whether it holds an answer is judged mostly by its first."""
    if not shortlist:
        return Clues(of_query={}, of_hits=[])
    best, leading = shortlist[0], shortlist[:_LEADING]
    size = log(columns.memories)
    scores = [log(candidate.score) for candidate in shortlist]
    fifth = scores[:5][-1]
    asked = sum(coverage.asked) or 1
    unknown = sum([each for each, match in zip(coverage.asked, coverage.matches, strict=True) if not match.scores])
    found = coverage.found(best.doc)
    letters = sum([len(match.word.encode()) for match in coverage.matches if best.doc in match.scores])
    of_query = {
        "bias": 1,
        # The more there is to match, the likelier a match by chance.
        "store_size": size,
        "query_size": log1p(asked),
        "sentences": log(len(coverage.sentences) or 1),
        "length": log1p(columns.length[best.doc]),
        "usual_length": log1p(columns.terms / columns.memories),
        # A word that a large store has never seen is a sign of another subject.
        "unknown": unknown / asked * size,
        "ahead": scores[0] - fifth,
        "share": sum(found) / asked,
        "letters": log1p(letters),  # long words are rare in any text, and not just in this store
        "best_request": max(candidate.signals["request"] for candidate in leading),
        **{name: min(1, best.signals.get(name, 0)) for name in _TELLING_SIGNALS},
    }
    if meaning:
        docs = [candidate.doc for candidate in leading]
        for name, values in (("closeness", meaning.closeness(docs)), ("contrast", meaning.to_request(docs))):
            of_query |= {name: values[0], f"best_{name}": max(values)}
    of_hits = [
        {
            "bias": 1,
            "store_size": size,
            "behind": (scores[0] - score) ** 0.5,
            "ahead": max(0, score - fifth),
            "request": candidate.signals["request"],
        }
        for candidate, score in zip(shortlist, scores, strict=True)
    ]
    return Clues(of_query=of_query, of_hits=of_hits)


def _probability(clues: Table, table: Table) -> float:
    return (1 + tanh(total(clues, table) / 2)) / 2  # the sigmoid, in a form that cannot overflow
