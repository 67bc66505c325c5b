"""Put a user's later word on a subject above their earlier one, though it may share no word with the query.

Turns only record what was said, so none supersedes another. "I moved to Lille" is found from "I live in Lyon".
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from keepfs.claims import lexicon
from keepfs.claims.first_person import Statement, may_replace_value, says_anew, statements_in, subject_of
from keepfs.model.filters import Scope
from keepfs.model.record import OUTSIDE, Record
from keepfs.recall.candidates import Meaning
from keepfs.recall.query import Query
from keepfs.recall.scores import Candidate
from keepfs.status.judge import Judge
from keepfs.text.traits import split_speaker
from keepfs.text.words import chunks

_CHANGES_LOOKED_AT = 60
_MOST_TERMS = 5
# How close to the query a later turn must be, as a share of the earlier one's closeness.
_CLOSE_ENOUGH, _NOT_FAR = 0.7, 0.25


def said_at(turn: Record) -> tuple[datetime, int]:
    return turn.created, turn.position or 0


def may_update(old: Record, new: Record) -> bool:
    """Whether the same speaker said `new` later, with as much trust."""
    return (
        said_at(new) > said_at(old)
        and (new.kind, new.namespace) == (old.kind, old.namespace)
        and (new.channel == old.channel or (old.channel in OUTSIDE and new.channel == "user"))
        and split_speaker(new.text)[0] == split_speaker(old.text)[0]
    )


class Updates:
    def __init__(
        self, query: Query, judge: Judge, scope: Scope, meaning: Meaning | None,
        admit: Callable[[Iterable[int]], Iterator[int]],
    ) -> None:  # fmt: skip
        self._query, self._catalog, self._scope = query, judge.catalog, scope
        self._meaning, self._admit = meaning, admit
        self._statements: dict[int, list[Statement]] = {}

    def lift(
        self, best: Sequence[Candidate], shortlist: list[Candidate], records: Mapping[int, Record]
    ) -> dict[int, int]:
        """Raise the later words of the `best` turns just above them, and add those that the shortlist lacks.

        Returns the doc of each that was raised, with the doc of the turn that it passed.
        """
        if not self._asks_how_things_are():
            return {}
        candidates = {candidate.doc: candidate for candidate in shortlist}
        passed: dict[int, int] = {}
        for earlier in best:
            floor = earlier.score
            for doc in self._later_words(earlier.doc, records):
                if not (later := candidates.get(doc)):
                    later = candidates[doc] = Candidate(doc, dict(earlier.signals), earlier.match)
                    shortlist.append(later)
                if later.score <= floor:
                    later.factors["newer"] = later.factors.get("newer", 1) * 1.001 * floor / later.score
                passed.setdefault(doc, earlier.doc)
                floor = later.score
        return passed

    def _asks_how_things_are(self) -> bool:
        """A query with a date, a past tense or many details is about one occasion, and not about the latest."""
        query = self._query
        is_past = not lexicon.PAST.isdisjoint(map(str.lower, chunks(query.text)))
        return not (query.period or is_past or len(query.words) - len(query.names) > _MOST_TERMS)

    def _later_words(self, doc: int, records: Mapping[int, Record]) -> list[int]:
        """The turns that bring this one up to date in what the query asks, oldest first."""
        old, asked = records[doc], self._query.words.keys() - self._query.names
        matched = asked.intersection(self._catalog.analyzer.terms(split_speaker(old.text)[1]))
        # One sentence must be all that makes the turn a hit. A query that names only its value wants just this turn.
        said = [
            each for each in self._read(doc, old) if matched <= each.terms and not (matched and matched <= each.names)
        ]
        if not said or not (matched or self._meaning):
            return []
        scope = self._scope.replace(namespaces=(old.namespace,), since=old.created)
        terms = lexicon.CHANGES.union(*map(subject_of, said), *(each.names for each in said))
        changes = self._admit(self._catalog.turns_with_any(terms, scope, _CHANGES_LOOKED_AT))
        turns = {**self._catalog.records(changes), **records}
        later = sorted((at for at, new in turns.items() if may_update(old, new)), key=lambda at: said_at(turns[at]))
        own, *closeness = self._meaning.closeness([doc, *later]) if self._meaning else [0] * (len(later) + 1)

        def updates(before: Statement, new: Statement, close: float) -> bool:
            return (
                says_anew(before, new, matched)
                or (close >= _NOT_FAR * own and may_replace_value(before, new))
                or (close > _CLOSE_ENOUGH * own and new.tells_of_change)
            )

        return [
            at
            for at, close in zip(later, closeness, strict=True)
            if any(updates(before, new, close) for new in self._read(at, turns[at]) for before in said)
        ]

    def _read(self, doc: int, turn: Record) -> list[Statement]:
        if doc not in self._statements:
            self._statements[doc] = statements_in(turn.text, self._catalog.analyzer)
        return self._statements[doc]
