"""What a query asks for: its terms, a speaker and a time. It is only ever text, never search syntax."""

from __future__ import annotations

import re
from collections.abc import Set
from datetime import date
from itertools import permutations
from math import log

from keepfs.index.catalog import Catalog
from keepfs.model.value import Value
from keepfs.recall.weights import Weights
from keepfs.text.dates import Period, find_period
from keepfs.text.english import FIRST_PERSON, STOP_WORDS, TIME_WORDS
from keepfs.text.likeness import MINOR_TERMS, allowance, is_typo_of
from keepfs.text.terms import Analyzer
from keepfs.text.traits import SPEAKER_MARK
from keepfs.text.words import chunks, is_unspaced, words_of

# What a query asks for: its terms, a speaker and a time. It is only ever text, never search syntax.

MOST_TERMS = 64
_THE_USER = ("user", "human")


class Query(Value):
    text: str
    words: dict[str, str]
    """Each search term, in order, with the word that it came from."""
    minor_only: bool
    """The query has nothing but stop words, so all of them must match."""
    speakers: frozenset[int]
    names: frozenset[str]
    """The terms that name those speakers."""
    period: Period | None
    asks_when: bool

    @property
    def is_about_a_time(self) -> bool:
        """Besides its date it has one word at most, as in "what happened last week?"."""
        return sum(word not in TIME_WORDS and not word[0].isdigit() for word in self.words.values()) <= 1 + len(
            self.names
        )

    @property
    def without_names(self) -> str:
        """For embedding, where a name would draw every line that its owner ever said."""
        if len(self.names) in (0, len(self.words)):
            return self.text
        names = "|".join(re.escape(self.words[term]) for term in self.names)
        return re.sub(rf"(?i)\b(?:{names})\b(?:['’]s)?", "", self.text)


def parse_query(text: str, catalog: Catalog, today: date) -> Query:
    words = [word for chunk in chunks(text) for word in words_of(chunk)]
    stems = catalog.analyzer.stems(words)
    main = [word for word in words if word not in STOP_WORDS]
    terms = {stems[word]: word for word in main or words}
    if len(terms) > MOST_TERMS:  # longer words are rarer, as a rule
        kept = set(sorted(terms, key=len, reverse=True)[:MOST_TERMS])
        terms = {term: word for term, word in terms.items() if term in kept}
    speakers, names = set(), set()
    for number, name in catalog.speakers():
        if name in _THE_USER:
            if not FIRST_PERSON.isdisjoint(words):
                speakers.add(number)
        elif name and (first := name.partition(" ")[0]) in terms:
            speakers.add(number)
            names.add(first)
    return Query(
        text=text,
        words=terms,
        minor_only=not main,
        speakers=frozenset(speakers),
        names=frozenset(names),
        period=find_period(text, today),
        asks_when=words[:1] == ["when"] or words[:2] == ["how", "long"],
    )


# BM25, one term at a time, with near spellings standing in for a term that is missing or abbreviated.

_MOST_SPELLINGS = 4
_MOST_TYPOS = 8
_SHORTEST_ABBREVIATION = 4
_SHORTEST_STEM = 6
_LONGEST_ENDING = 3
_KINDS_BY_PLURAL = {f"{kind}s": kind for kind in ("decision", "constraint", "goal", "preference")}


class Match(Value):
    """One term of the query, and what it is worth in each memory that has it."""

    word: str
    term: str
    rarity: float
    spellings: frozenset[str]
    """The terms that count as this one."""
    scores: dict[int, float]


def match_terms(query: Query, catalog: Catalog, weights: Weights, aliases: list[tuple[str, ...]]) -> list[Match]:
    synonyms: dict[str, dict[str, float]] = {}
    for name, other in (order for pair in aliases for order in permutations(pair, 2)):
        if is_named(name, query.words.keys(), catalog.analyzer) and (others := _main_terms(other, catalog.analyzer)):
            for term in _main_terms(name, catalog.analyzer):
                synonyms.setdefault(term, {}).update(dict.fromkeys(others, weights.alias / len(others) ** 0.5))
    matcher = _Matcher(catalog, weights, synonyms)
    matches = [matcher.match(term, word) for term, word in query.words.items() if term not in query.names]
    for name in sorted(query.names):
        matches += matcher.match_name(name, query.words[name], is_all_there_is=not any(m.scores for m in matches))
    return matches


def is_named(name: str, asked: Set[str], analyzer: Analyzer) -> bool:
    return bool(terms := _main_terms(name, analyzer)) and terms <= asked


def _main_terms(name: str, analyzer: Analyzer) -> set[str]:
    return set(analyzer.terms(name)) - MINOR_TERMS


class _Matcher:
    def __init__(self, catalog: Catalog, weights: Weights, synonyms: dict[str, dict[str, float]]) -> None:
        self._synonyms = synonyms
        self._catalog = catalog
        self._weights = weights
        self._columns = catalog.columns
        self._typos_left = _MOST_TYPOS

    def match(self, term: str, word: str) -> Match:
        counts = self._catalog.occurrences(term)
        rarity = self._rarity(len(counts))
        scores, spellings = self._scores(counts, rarity), {term}
        stand_ins = self._stand_ins(term, word, is_known=bool(counts)) | self._synonyms.get(term, {})
        for other, worth in stand_ins.items():
            if other_counts := self._catalog.occurrences(other):
                other_rarity = min(self._rarity(len(other_counts)), rarity)
                for doc, score in self._scores(other_counts, worth * other_rarity).items():
                    if score > scores.get(doc, 0):
                        scores[doc] = score
                spellings.add(other)
        if word in _KINDS_BY_PLURAL and (docs := self._catalog.of_kind(_KINDS_BY_PLURAL[word])):
            worth = self._weights.kind * min(self._rarity(len(docs)), rarity)
            scores |= {doc: max(worth, scores.get(doc, 0)) for doc in docs}
        return Match(
            word=word,
            term=term,
            rarity=rarity if counts else self._rarity(len(scores)),
            spellings=frozenset(spellings),
            scores=scores,
        )

    def match_name(self, term: str, word: str, *, is_all_there_is: bool) -> list[Match]:
        """In a conversation a speaker's name mostly occurs in greetings, so there it is no search term."""
        counts: dict[int, int] = {}
        if is_all_there_is:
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
        return log(1 + (self._columns.memories - memories_with_term + 0.5) / (memories_with_term + 0.5))

    def _scores(self, counts: dict[int, int], rarity: float) -> dict[int, float]:
        k1, b, length = self._weights.saturation, self._weights.length_penalty, self._columns.length
        top, fixed = rarity * (k1 + 1), k1 * (1 - b)
        per_term = k1 * b * self._columns.memories / (self._columns.terms or 1)
        return {doc: top * count / (count + fixed + per_term * length[doc]) for doc, count in counts.items()}

    def _stand_ins(self, term: str, word: str, *, is_known: bool) -> dict[str, float]:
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
        """The terms of the nearest spellings. Stems are compared too: the store may have only another form."""
        # One slip leaves the start or the end of a word whole.
        end, room, letters = min(4, (len(typed) - 1) // 2), int(allowance(typed)), set(typed)
        shortest, longest = len(typed_stem) - room, len(typed) + max(room, _LONGEST_ENDING)
        distances = set()
        for word, term in self._catalog.vocabulary.sharing_an_end(typed[:end], typed[-end:], shortest, longest):
            if len(letters.difference(word)) > room + 1:
                continue
            if distance := abs(len(word) - len(typed)) <= room and is_typo_of(typed, word):
                distances.add((distance, term))
            elif min(len(term), len(typed_stem)) >= _SHORTEST_STEM and is_typo_of(typed_stem, term) == 1:
                distances.add((2, term))
        return [term for distance, term in sorted(distances)[:_MOST_SPELLINGS] if distance == min(distances)[0]]
