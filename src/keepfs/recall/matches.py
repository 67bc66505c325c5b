"""Score each term of a query with BM25. Typos, abbreviations, aliases and other forms may stand in for a term."""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Mapping, Set
from itertools import permutations
from math import log
from typing import TYPE_CHECKING, cast

from keepfs.index.catalog import Catalog
from keepfs.model.value import Value
from keepfs.recall.query import Query
from keepfs.recall.weights import Weights
from keepfs.text.likeness import MINOR_TERMS
from keepfs.text.terms import Analyzer
from keepfs.text.traits import SPEAKER_MARK
from keepfs.text.typos import allowance, typo_distance
from keepfs.text.words import is_unspaced

if TYPE_CHECKING:
    from keepfs.recall.packed import Packed

_PACKED_FROM = 200  # occurrences of a term
_MOST_REMEMBERED = 500_000  # docs over all terms, at 16 bytes each
_MOST_SPELLINGS = 4
_MOST_TYPOS = 8
_MOST_INFLECTED = 12
_SHORTEST_ABBREVIATION = 4
_SHORTEST_STEM = 6
_LONGEST_ENDING = 3
_KINDS_BY_PLURAL = {f"{kind}s": kind for kind in ("decision", "constraint", "goal", "preference")}


class Match(Value):
    """One term of the query, and what it is worth in each memory that has it."""

    word: str
    term: str
    rarity: float
    """BM25's inverse document frequency."""
    spellings: frozenset[str]
    """The terms that count as this one."""
    scores: Mapping[int, float]
    """By doc."""


def match_terms(query: Query, catalog: Catalog, weights: Weights, aliases: list[tuple[str, ...]]) -> list[Match]:
    """Return a match for each term of the query. `aliases` are pairs of names that mean the same thing."""
    matcher = _Matcher(catalog, weights, _synonyms(query, catalog.analyzer, weights, aliases))
    if not query.is_english:
        matcher.inflected = sorted(query.words.values(), key=len)[-_MOST_INFLECTED:]
    matches = [matcher.match(term, word) for term, word in query.words.items() if term not in query.names]
    for name in sorted(query.names):
        matches += matcher.match_name(name, query.words[name], nothing_else_matches=not any(m.scores for m in matches))
    return matches


def rarity_of(memories_with_term: int, catalog: Catalog) -> float:
    """BM25's inverse document frequency."""
    return log(1 + (catalog.columns.memories - memories_with_term + 0.5) / (memories_with_term + 0.5))


def is_named(name: str, asked: Set[str], analyzer: Analyzer) -> bool:
    """Whether the query's terms, `asked`, include every term of `name` that is not a stop word."""
    terms = _main_terms(name, analyzer)
    return bool(terms) and terms <= asked


def _synonyms(
    query: Query, analyzer: Analyzer, weights: Weights, aliases: list[tuple[str, ...]]
) -> dict[str, dict[str, float]]:
    """For each term of a name in the query: the terms of the name's aliases, and what each is worth."""
    synonyms: dict[str, dict[str, float]] = {}
    for pair in aliases:
        for name, alias in permutations(pair, 2):
            if is_named(name, query.words.keys(), analyzer) and (others := _main_terms(alias, analyzer)):
                worth = weights.alias / len(others) ** 0.5
                for term in _main_terms(name, analyzer):
                    synonyms.setdefault(term, {}).update(dict.fromkeys(others, worth))
    return synonyms


def _main_terms(name: str, analyzer: Analyzer) -> set[str]:
    return set(analyzer.terms(name)) - MINOR_TERMS


def _highest(parts: list[Mapping[int, float]]) -> Mapping[int, float]:
    """Each doc's best score."""
    if len(parts) == 1:
        return parts[0]
    if not all(isinstance(part, dict) for part in parts):
        from keepfs.recall.packed import highest

        return highest(parts)
    scores = dict(parts[0])
    for part in parts[1:]:
        scores |= {doc: score for doc, score in part.items() if score > scores.get(doc, -1)}
    return scores


class _Matcher:
    def __init__(self, catalog: Catalog, weights: Weights, synonyms: dict[str, dict[str, float]]) -> None:
        self._synonyms = synonyms
        self._catalog = catalog
        self._weights = weights
        self._columns = catalog.columns
        self._typos_left = _MOST_TYPOS
        self.inflected: list[str] = []
        """The words whose forms in other languages are looked for."""

    def match(self, term: str, word: str) -> Match:
        counts = self._counts(term)
        rarity = self._rarity(len(counts))
        parts = [self._scores(counts, rarity)]
        spellings = {term}
        stand_ins = self._stand_ins(term, word, is_known=bool(counts)) | self._synonyms.get(term, {})
        others = [(other, worth, self._counts(other)) for other, worth in stand_ins.items()]
        if word in self.inflected:
            from keepfs.recall.forms import other_forms

            others += other_forms(word, term, self._catalog)
        for other, worth, other_counts in others:
            if other_counts:
                other_rarity = min(self._rarity(len(other_counts)), rarity)
                if worth:
                    parts.append(self._scores(other_counts, worth * other_rarity))
                spellings.add(other)
        if word in _KINDS_BY_PLURAL and (docs := self._catalog.of_kind(_KINDS_BY_PLURAL[word])):
            worth = self._weights.kind * min(self._rarity(len(docs)), rarity)
            parts.append(dict.fromkeys(docs, worth))
        scores = _highest(parts)
        return Match(
            word=word,
            term=term,
            rarity=rarity if counts else self._rarity(len(scores)),
            spellings=frozenset(spellings),
            scores=scores,
        )

    def match_name(self, term: str, word: str, *, nothing_else_matches: bool) -> list[Match]:
        """Match a speaker's name, or return no match.

        In a conversation a name mostly occurs in greetings. So it counts only in memories outside a thread, unless no
        other term of the query matches anything.
        """
        counts: dict[int, int] = {}
        if nothing_else_matches:
            counts = self._catalog.occurrences(term) + self._catalog.occurrences(SPEAKER_MARK + term)
        elif self._columns.threaded < self._columns.memories:
            thread = self._columns.thread
            counts = {doc: count for doc, count in self._catalog.occurrences(term).items() if not thread[doc]}
        if not counts:
            return []
        as_speaker_too = sum(self._catalog.frequencies([term, SPEAKER_MARK + term]).values())
        rarity = self._rarity(min(as_speaker_too, self._columns.memories))
        return [
            Match(word=word, term=term, rarity=rarity, spellings=frozenset([term]), scores=self._scores(counts, rarity))
        ]

    def _rarity(self, memories_with_term: int) -> float:
        return rarity_of(memories_with_term, self._catalog)

    def _counts(self, term: str) -> Mapping[int, float]:
        """How often the term occurs in each memory that has it."""
        known = self._catalog.memo.occurrences
        if term in known:
            return known[term]
        listed = self._catalog.postings(term)
        if "numpy" not in sys.modules or listed.count(",") < _PACKED_FROM:
            return Counter(json.loads(f"[{listed}]"))
        from keepfs.recall.packed import counted

        if sum(map(len, known.values())) > _MOST_REMEMBERED:
            known.clear()
        return known.setdefault(term, counted(listed))

    def _scores(self, counts: Mapping[int, float], rarity: float) -> Mapping[int, float]:
        """BM25's score for each doc, from how often the term occurs there."""
        k1 = self._weights.saturation
        b = self._weights.length_penalty
        length = self._columns.length
        top = rarity * (k1 + 1)
        fixed = k1 * (1 - b)
        per_term = k1 * b * self._columns.memories / (self._columns.terms or 1)
        if not isinstance(counts, dict):
            return cast("Packed", counts).scored(
                lambda count, size: top * count / (count + fixed + per_term * size), length
            )
        return {doc: top * count / (count + fixed + per_term * length[doc]) for doc, count in counts.items()}

    def _stand_ins(self, term: str, word: str, *, is_known: bool) -> dict[str, float]:
        """The terms that may count as this one, with what each is worth.

        They are its abbreviations and long forms, and if no memory has the term, its nearest spellings.
        """
        if len(word) < _SHORTEST_ABBREVIATION or not word[0].isalpha() or is_unspaced(word[0]):
            return {}
        found: dict[str, float] = {}
        if self._weights.abbreviation and word.isalpha():
            related = self._catalog.vocabulary.longer_or_shorter(word, _SHORTEST_ABBREVIATION, _MOST_SPELLINGS)
            found = dict.fromkeys(related, self._weights.abbreviation)
        if self._weights.typo and not is_known and self._typos_left:
            self._typos_left -= 1
            found |= dict.fromkeys(self._nearest(word, term), self._weights.typo)
        found.pop(term, None)
        return found

    def _nearest(self, typed: str, typed_stem: str) -> list[str]:
        """The terms of the nearest spellings. Stems are compared too, since the store may have only another form."""
        # One slip leaves the start or the end of a word whole.
        end = min(4, (len(typed) - 1) // 2)
        room = int(allowance(typed))
        shortest = len(typed_stem) - room
        longest = len(typed) + max(room, _LONGEST_ENDING)
        by_stem = len(typed_stem) >= _SHORTEST_STEM
        if not by_stem:
            shortest, longest = max(shortest, len(typed) - room), len(typed) + room
        # A slip loses at most one of the letters, and another form of the word may lack one more.
        near = self._catalog.vocabulary.sharing_an_end(typed, end, range(shortest, longest + 1), room + by_stem)
        distances = set()
        for word, term in near:
            distance = typo_distance(typed, word) if abs(len(word) - len(typed)) <= room else None
            if distance:
                distances.add((distance, term))
            elif min(len(term), len(typed_stem)) >= _SHORTEST_STEM and typo_distance(typed_stem, term) == 1:
                distances.add((2, term))
        return [term for distance, term in sorted(distances)[:_MOST_SPELLINGS] if distance == min(distances)[0]]
