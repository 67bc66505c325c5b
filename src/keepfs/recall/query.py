"""What a query asks for: its terms, a speaker and a time. A query is plain text, never search syntax."""

from __future__ import annotations

import re
from datetime import date

from keepfs.index.catalog import Catalog
from keepfs.model.value import Value
from keepfs.text.dates import Period, find_period
from keepfs.text.english import FIRST_PERSON, STOP_WORDS, TIME_WORDS
from keepfs.text.passages import sentences
from keepfs.text.traits import is_english
from keepfs.text.words import chunks, words_of

_MOST_TERMS = 64
_MOST_SENTENCES = 24
_THE_USER = ("user", "human")


class Query(Value):
    text: str
    words: dict[str, str]
    """Each search term, in order, with the word that it came from."""
    sentences: dict[str, list[str]]
    """The first and last sentences, each with all its terms in order. A prompt's request is often just one of them."""
    minor_only: bool
    """The query has nothing but stop words, so all of them must match."""
    is_english: bool
    speakers: frozenset[int]
    """The index's numbers for the speakers whom the query asks about."""
    names: frozenset[str]
    """The terms that name those speakers."""
    period: Period | None
    asks_when: bool
    """It starts with "when" or "how long"."""

    @property
    def is_about_a_time(self) -> bool:
        """Whether the query has at most one word besides its date and names, as "what happened last week?" has."""
        others = sum(word not in TIME_WORDS and not word[0].isdigit() for word in self.words.values())
        return others - len(self.names) <= 1

    def without_names(self, text: str) -> str:
        """The query's text, or a part of it, as it is embedded.

        A speaker's name is left out, since it would be close to everything that the speaker said.
        """
        if len(self.names) in (0, len(self.words)):
            return text
        names = "|".join(re.escape(self.words[term]) for term in self.names)
        return re.sub(rf"(?i)\b(?:{names})\b(?:['’]s)?", "", text)


def parse_query(text: str, catalog: Catalog, today: date) -> Query:
    words = [word for chunk in chunks(text) for word in words_of(chunk)]
    stems = catalog.analyzer.stems(words)
    main = [word for word in words if word not in STOP_WORDS]
    terms = {stems[word]: word for word in main or words}
    if len(terms) > _MOST_TERMS:  # longer words are rarer, as a rule
        kept = set(sorted(terms, key=len, reverse=True)[:_MOST_TERMS])
        terms = {term: word for term, word in terms.items() if term in kept}
    speakers, names = set(), set()
    for number, name in catalog.speakers():
        if name in _THE_USER:
            if not FIRST_PERSON.isdisjoint(words):
                speakers.add(number)
        elif name and (first := name.partition(" ")[0]) in terms:
            speakers.add(number)
            names.add(first)
    parts = sentences(text)
    del parts[_MOST_SENTENCES // 2 : -_MOST_SENTENCES // 2]
    return Query(
        text=text,
        words=terms,
        sentences={part: catalog.analyzer.terms(part) for part in parts},
        minor_only=not main,
        is_english=is_english(words),
        speakers=frozenset(speakers),
        names=frozenset(names),
        period=find_period(text, today),
        asks_when=words[:1] == ["when"] or words[:2] == ["how", "long"],
    )
