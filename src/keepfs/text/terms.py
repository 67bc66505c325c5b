"""Turn text into index terms: its words, stemmed. Memories and queries go through the same steps."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from itertools import chain

from keepfs.text.english import BASE_FORMS
from keepfs.text.stemmers import Stemmers
from keepfs.text.words import chunks, words_of

_CACHE_ENTRIES = 100_000


class Analyzer:
    """Turns texts into terms. It caches every word, since most come again, and is not thread-safe."""

    def __init__(self) -> None:
        self._terms_of_chunk: dict[str, list[str]] = {}
        self._stems: dict[str, str] = {}
        self._latest_words: dict[str, list[str]] = {}
        self.stemmers = Stemmers()
        # SQLite ships a Porter stemmer but only as a tokenizer, so words pass through a scratch table.
        self._porter = sqlite3.connect(":memory:", check_same_thread=False)
        self._porter.executescript(
            "CREATE VIRTUAL TABLE scratch USING fts5(words, content='', columnsize=0, tokenize='porter ascii');"
            "CREATE VIRTUAL TABLE stems USING fts5vocab(scratch, instance);"
        )

    def terms(self, text: str) -> list[str]:
        return self.terms_of_chunks(chunks(text))

    def terms_of_chunks(self, found: list[str]) -> list[str]:
        try:
            return list(chain.from_iterable(map(self._terms_of_chunk.__getitem__, found)))
        except KeyError:
            self.learn(found)
            return self.terms_of_chunks(found)

    def learn(self, found: Iterable[str]) -> None:
        """Analyse chunks ahead of use: one call for many texts is much cheaper than one for each."""
        if len(self._terms_of_chunk) > _CACHE_ENTRIES:
            self._terms_of_chunk.clear()
        new = {chunk: words_of(chunk) for chunk in set(found).difference(self._terms_of_chunk)}
        self._latest_words = new
        if new:
            stems = self.stems(chain.from_iterable(new.values()))
            self._terms_of_chunk.update((chunk, [stems[word] for word in new[chunk]]) for chunk in new)

    def words(self, chunk: str) -> list[str]:
        """As `words_of`, without splitting again a chunk that the last `learn` has just split."""
        return self._latest_words.get(chunk) or words_of(chunk)

    def stems(self, words: Iterable[str]) -> dict[str, str]:
        """The term for each word."""
        if len(self._stems) > _CACHE_ENTRIES:
            self._stems.clear()
        wanted = set(words)
        new = wanted.difference(self._stems)
        self._stems.update((word, self.stemmers.by_script(word)) for word in new if not word.isascii())
        english = [word for word in new if word.isascii() and word.isalpha()]
        if english:
            text = " ".join(BASE_FORMS.get(word, word) for word in english)
            self._porter.execute("INSERT INTO scratch (rowid, words) VALUES (1, ?)", (text,))
            for position, stem in self._porter.execute("SELECT offset, term FROM stems").fetchall():
                self._stems[english[position]] = stem
            self._porter.rollback()
        return {word: self._stems.get(word, word) for word in wanted}

    def close(self) -> None:
        self._porter.close()
