"""Other forms of a query's word, in languages other than English: its inflections, and compounds that hold it.

Neither a short query nor a short memory shows its language. So every stemmer is asked about the store's own words, and
what they find counts only where neither the query nor the memory is plainly English.
"""

from __future__ import annotations

from collections.abc import Iterator

from keepfs.index.catalog import Catalog
from keepfs.text.stemmers import LATIN
from keepfs.text.traits import ENGLISH
from keepfs.text.words import is_unspaced

# What a form is worth, where the word itself is worth 1.
_INFLECTION = 0.8
_COMPOUND = 0.5

_SHORTEST_PART = 4
_LONG_STEM = 6
_LONGEST_ENDING = 7
_MOST_FORMS = 12
_MOSTLY = 0.8
_SAMPLE = 20


def other_forms(word: str, own_term: str, catalog: Catalog) -> Iterator[tuple[str, float, dict[int, int]]]:
    """For each form: its term, what it is worth, and how often it occurs in each memory where it counts."""
    if len(word) < _SHORTEST_PART - 1 or not word.isalpha() or is_unspaced(word[0]):
        return
    forms = dict.fromkeys(_compounds(word, catalog), _COMPOUND)
    traits = catalog.columns.traits
    latest = catalog.latest_with(own_term, _SAMPLE)
    # No stemmer is loaded for a word that the store uses in English.
    if word.isascii() and sum(not traits[doc] & ENGLISH for doc in latest) >= _MOSTLY * len(latest):
        forms |= dict.fromkeys(_inflections(word, own_term, catalog), _INFLECTION)
    forms.pop(own_term, None)
    for term, worth in forms.items():
        everywhere = catalog.occurrences(term)
        counts = {doc: count for doc, count in everywhere.items() if not traits[doc] & ENGLISH}
        if len(counts) > _MOSTLY * len(everywhere):  # or else it is an English word, also in a terse memory
            yield term, worth, counts


def _inflections(word: str, own_term: str, catalog: Catalog) -> list[str]:
    """The terms of the words that have the same stem in some language, those on which most languages agree first."""
    start = word[: max(_SHORTEST_PART, len(word) - _LONGEST_ENDING)]
    near = catalog.vocabulary.starting_with(start, len(word) + _LONGEST_ENDING)
    if set(near.values()) <= {own_term}:
        return []
    stem = catalog.analyzer.stemmers.stem
    votes: dict[str, int] = {}
    for language in LATIN:
        if len(own := stem(word, language)) >= _SHORTEST_PART:
            root = own[: max(_SHORTEST_PART - 1, len(own) - 2)]  # most words are ruled out without stemming them
            for other, term in near.items():
                if other.startswith(root) and _agree(own, stem(other, language)):
                    votes[term] = votes.get(term, 0) + 1
    return sorted(votes, key=votes.__getitem__, reverse=True)[:_MOST_FORMS]


def _agree(one: str, other: str) -> bool:
    """Whether two stems are the same. A long one may keep a little of an ending that its stemmer does not know."""
    shorter, longer = sorted((one, other), key=len)
    return one == other or (len(shorter) >= _LONG_STEM and shorter in (longer[:-1], longer[:-2]))


def _compounds(word: str, catalog: Catalog) -> list[str]:
    """The terms of the compounds that have the word after their first part, and of the word's own last parts.

    A first part is found as an abbreviation is.
    """
    # Hebrew and Arabic write "the", "and" and "in" as a letter before the word, and leave out vowels.
    is_abjad = "\u0590" <= word[0] <= "\u06ff"
    head, part = (1, _SHORTEST_PART - 1) if is_abjad else (_SHORTEST_PART - 1, _SHORTEST_PART)
    if len(word) < part:
        return []
    ends = catalog.vocabulary.terms_of([word[cut:] for cut in range(head, len(word) - part + 1)])
    return ends + catalog.vocabulary.holding(word, head, _MOST_FORMS)
