"""A few lines on who one user is: what is stored about them, and then what they have said of themselves.

It is worked out for each briefing and never stored, so a correction or a purge shows at once.
"""

from __future__ import annotations

from itertools import islice

from keepfs.claims.first_person import Statement, describes, statements_in, surely_replaces
from keepfs.learning.plain import with_their_sense
from keepfs.learning.signals import signals_of
from keepfs.model.filters import Scope
from keepfs.model.record import EPISODE, OUTSIDE
from keepfs.model.results import Entry
from keepfs.status.judge import Judge
from keepfs.text.traits import split_speaker

_KINDS = ("preference", "reference", "note", "goal")
_LINES = 12
_OWN_WORDS = 4  # lines that are kept for turns, which may be newer than every fact
_TURNS_READ = 600
_LINE_CHARS = 300


def profile(judge: Judge, scope: Scope) -> list[Entry]:
    """`scope` has one user's memories alone. A turn is cut down to what it says of them."""
    kinds = tuple(kind for kind in _KINDS if kind in (scope.kinds or _KINDS))
    docs = islice(judge.select(scope.replace(kinds=kinds), "important"), 4 * _LINES) if kinds else ()
    stored = [e for e in judge.entries(docs).values() if e.channel not in OUTSIDE and len(e.text) <= _LINE_CHARS]
    said = _own_words(judge, scope) if EPISODE in (scope.kinds or (EPISODE,)) else []
    stored = stored[: _LINES - len(said[:_OWN_WORDS])]
    return [*stored, *said[: _LINES - len(stored)]]


def _own_words(judge: Judge, scope: Scope) -> list[Entry]:
    """The turns in which the user describes themselves, the plainest first, unless a fact was made of them."""
    catalog = judge.catalog
    docs = list(islice(judge.select(scope.replace(kinds=(EPISODE,)), "newest"), _TURNS_READ))
    records = catalog.records(docs)
    later: list[tuple[str, Statement]] = []
    found: list[tuple[int, int, str]] = []
    for doc in (doc for doc in docs if records[doc].channel == "user"):
        speaker, said = split_speaker(records[doc].text)
        own = [each for each in statements_in(records[doc].text, catalog.analyzer) if _is_lasting(each)]
        holding = [old for old in own if not any(by == speaker and surely_replaces(old, new) for by, new in later)]
        later += ((speaker, each) for each in own)
        if holding and (text := _cut(said, holding, is_whole=len(holding) == len(own))):
            found.append((max(map(describes, holding)), doc, f"{speaker}: {text}" if speaker else text))
    facts = catalog.records(catalog.citing(records[doc].id for _, doc, _ in found))
    cited = {turn for fact in facts.values() if not fact.held for turn in fact.cites}
    best = sorted((each for each in found if records[each[1]].id not in cited), key=lambda each: -each[0])[:_LINES]
    entries = judge.entries(doc for _, doc, _ in best)
    return [entries[doc].replace(text=text) for _, doc, text in best]


def _is_lasting(statement: Statement) -> bool:
    if statement.changed:  # "I moved today" lasts
        return True
    return bool(describes(statement)) and signals_of(statement.text).isdisjoint(("trouble", "passing", "wish"))


def _cut(said: str, statements: list[Statement], *, is_whole: bool) -> str | None:
    """The turn, or these sentences of it with those that limit them."""
    if is_whole and len(said) <= _LINE_CHARS:
        return said
    parts = dict.fromkeys(filter(None, (with_their_sense(said, (each.sentence,)) for each in statements)))
    return " [...] ".join(list(parts)[:3])
