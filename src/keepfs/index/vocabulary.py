"""The words of the store as they were spelled, for matching typos, abbreviations, inflections and compounds.

Stems would not do, since a typo is close to a word and seldom to its stem.
"""

from __future__ import annotations

import sqlite3

from keepfs.index.database import LONG_WORD
from keepfs.text.terms import Analyzer

_LAST_CHAR = "\U0010ffff"
_REMEMBERED_CHUNKS = 200_000
_MOST_NEAR_WORDS = 400
_MOST_LETTERS = 64


class Vocabulary:
    def __init__(self, db: sqlite3.Connection, analyzer: Analyzer) -> None:
        self._db = db
        self._analyzer = analyzer
        self._added: set[str] = set()

    def add(self, chunks: set[str]) -> None:
        """Store the words in these chunks that start with a letter and have four characters or more."""
        if len(self._added) > _REMEMBERED_CHUNKS:
            self._added.clear()
        new = chunks - self._added
        self._added |= new
        words = (word for chunk in new for word in self._analyzer.words(chunk))
        stems = self._analyzer.stems(word for word in words if len(word) > 3 and word[0].isalpha())
        self._db.executemany(
            "INSERT OR IGNORE INTO words VALUES (?, ?, ?)", [(word, word[::-1], stems[word]) for word in stems]
        )

    def forget_added(self) -> None:
        """Another connection has written, and may have erased words that this one added."""
        self._added.clear()

    def sharing_an_end(self, word: str, end: int, lengths: range, lacking: int) -> list[tuple[str, str]]:
        """The words that begin or finish with the same `end` letters as this one, each with its term.

        They have one of these lengths, and are `lacking` at most so many of its letters.
        """
        letters = list(dict.fromkeys(word))[:_MOST_LETTERS]
        lacks = " + ".join(f"(instr(word, ?{number}) = 0)" for number in range(7, 7 + len(letters)))
        is_alike = f"length(word) BETWEEN ?3 AND ?4 AND {lacks} <= ?6"
        return self._db.execute(
            f"""
            SELECT word, term FROM words WHERE word BETWEEN ?1 AND ?1 || ?5 AND {is_alike}
            UNION ALL
            SELECT word, term FROM words WHERE word IN (
                SELECT word FROM words WHERE backwards BETWEEN ?2 AND ?2 || ?5 AND {is_alike}
            )
            """,
            (word[:end], word[::-1][:end], lengths.start, lengths.stop - 1, _LAST_CHAR, lacking, *letters),
        ).fetchall()

    def terms_of(self, words: list[str]) -> list[str]:
        rows = self._db.execute(f"SELECT term FROM words WHERE word IN ({', '.join('?' * len(words))})", words)
        return [term for (term,) in rows]

    def starting_with(self, start: str, longest: int) -> dict[str, str]:
        """The words up to this length that begin with `start`, each with its term."""
        sql = "SELECT word, term FROM words WHERE word BETWEEN ?1 AND ?1 || ?2 AND length(word) <= ?3 LIMIT ?4"
        return dict(self._db.execute(sql, (start, _LAST_CHAR, longest, _MOST_NEAR_WORDS)))

    def holding(self, part: str, head: int, limit: int) -> list[str]:
        """The terms of the `limit` shortest words that have `part` after at least `head` other letters."""
        rows = self._db.execute(
            f"""
            SELECT term FROM words WHERE instr(word, ?1) > ?3 AND word IN (
                SELECT word FROM words WHERE backwards BETWEEN ?2 AND ?2 || ?4
                UNION ALL
                SELECT word FROM words INDEXED BY long_words WHERE {LONG_WORD} AND length(?1) > 4 AND instr(word, ?1)
            ) ORDER BY length(word) LIMIT {limit}
            """,
            (part, part[::-1], head, _LAST_CHAR),
        )
        return [term for (term,) in rows]

    def longer_or_shorter(self, word: str, shortest: int, limit: int) -> list[str]:
        """The terms of up to `limit` words that start with `word`, and of the words that `word` starts with."""
        starts = [word[:length] for length in range(shortest, len(word))]
        rows = self._db.execute(
            f"""
            SELECT term FROM words WHERE word IN ({", ".join("?" * len(starts))})
            UNION
            SELECT * FROM (SELECT DISTINCT term FROM words WHERE word > ? AND word < ? LIMIT {limit})
            """,
            (*starts, word, word + _LAST_CHAR),
        )
        return [term for (term,) in rows]
