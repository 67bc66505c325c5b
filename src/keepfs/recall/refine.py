"""The second pass: signals that need a memory's terms in order, or its fields, so only the shortlist gets them."""

from __future__ import annotations

from collections import Counter
from datetime import datetime
from itertools import chain
from math import log

from keepfs.index.catalog import Catalog
from keepfs.model.record import DEFAULT_IMPORTANCE, EPISODE, OUTSIDE
from keepfs.model.results import Entry
from keepfs.recall.candidates import Candidate
from keepfs.recall.query import Match
from keepfs.recall.weights import Weights
from keepfs.text.likeness import ALIKE, MINOR_TERMS, likeness, outline
from keepfs.text.traits import SPEAKER_MARK

_PASSAGE_TERMS = 40
_FEEDBACK_MEMORIES = 8
_FEEDBACK_TERMS = 10
_RECENCY_HALF_LIFE_DAYS = 90
_CORRECTION_REACH = 12


def add_passage(
    shortlist: list[Candidate], terms: dict[int, list[str]], matches: list[Match], weights: Weights, scale: float
) -> None:
    """Reward a long memory that has several query terms in one passage, since BM25 marks it down for its length."""
    if len(matches) < 2:
        return
    numbers = {spelling: number for number, match in enumerate(matches) for spelling in match.spellings}
    rarity = [match.rarity / scale for match in matches]
    for candidate in shortlist:
        sequence = terms[candidate.doc]
        if not candidate.terms["words"] or len(sequence) <= 2 * _PASSAGE_TERMS:
            continue
        # Passages overlap: each is two neighbouring halves.
        halves: dict[int, set[int]] = {}
        for at, term in enumerate(sequence):
            if term in numbers:
                halves.setdefault(2 * at // _PASSAGE_TERMS, set()).add(numbers[term])
        passages = (here | halves.get(half + 1, here) for half, here in halves.items())
        best = max((sum([rarity[number] for number in passage]) for passage in passages), default=0)
        candidate.terms["passage"] = weights.passage * best


def add_feedback(
    shortlist: list[Candidate], terms: dict[int, list[str]], matches: list[Match], catalog: Catalog, weights: Weights
) -> None:
    """The best matches share rare terms that the query lacks. Those lead to further pieces of evidence."""
    if not weights.feedback or len(shortlist) <= _FEEDBACK_MEMORIES:
        return
    asked = MINOR_TERMS.union(*(match.spellings for match in matches))
    best = [
        (c.score / len(terms[c.doc]) ** 0.5, set(terms[c.doc]) - asked)
        for c in shortlist[:_FEEDBACK_MEMORIES]
        if terms[c.doc]
    ]
    shared = {
        term
        for term, count in Counter(chain.from_iterable(t for _, t in best)).items()
        if count > 1 and term[0] != SPEAKER_MARK
    }
    rarity = {term: log(1 + catalog.columns.memories / count) for term, count in catalog.frequencies(shared).items()}
    support: Counter[str] = Counter()
    for score, its_terms in best:
        for term in its_terms & shared:
            support[term] += score * rarity[term]
    worth = {
        term: weight * rarity[term]
        for term, weight in sorted(support.items(), key=lambda x: (-x[1], x[0]))[:_FEEDBACK_TERMS]
    }
    average = catalog.columns.terms / catalog.columns.memories
    gains = [
        sum([worth[term] for term in worth.keys() & terms[c.doc]]) / (1.3 + 0.9 * len(terms[c.doc]) / average)
        for c in shortlist
    ]
    if top := max(gains):
        most = weights.feedback * max(sum(c.terms.values()) for c in shortlist)
        for candidate, gain in zip(shortlist, gains, strict=True):
            candidate.terms["feedback"] = most * gain / top


def add_standing(candidate: Candidate, entry: Entry, padded_query: str, now: datetime, weights: Weights) -> None:
    """Entities, and the memory's own standing. Recency and importance are weak enough to settle only near-ties."""
    factors = candidate.factors
    if any(f" {entity.casefold()} " in padded_query for entity in entry.entities):
        factors["entity"] = weights.entity
    age_days = max(0.0, (now - entry.affirmed).total_seconds()) / 86400
    factors["recency"] = 1 + weights.recency * 0.5 ** (age_days / _RECENCY_HALF_LIFE_DAYS)
    factors["importance"] = 1 + weights.importance * (entry.importance - DEFAULT_IMPORTANCE)
    factors["confidence"] = 1 - weights.confidence * (1 - entry.confidence)
    if entry.status.drift == "stale":
        factors["stale"] = weights.stale
    if entry.status.lifecycle == "unverified":
        factors["unverified"] = weights.unverified


def put_corrections_first(
    ranked: list[Candidate], entries: dict[int, Entry], terms: dict[int, list[str]], matches: list[Match]
) -> None:
    """Of two statements that are alike and match the same words, the newer leads, however it is worded."""
    statements = [c for c in ranked[:_CORRECTION_REACH] if entries[c.doc].kind != EPISODE]
    statements.sort(key=lambda c: entries[c.doc].affirmed)
    outlines = {c.doc: outline(terms[c.doc]) for c in statements}
    matched = {c.doc: {match.word for match in matches if c.doc in match.scores} for c in statements}
    for at, newer in enumerate(statements):
        new = entries[newer.doc]
        for older in statements[:at]:
            old = entries[older.doc]
            if (
                matched[newer.doc] >= matched[older.doc]
                and new.affirmed > old.affirmed
                and (new.channel not in OUTSIDE or old.channel in OUTSIDE)
                and (new.status.drift, new.status.validity) == ("none", "current")
                and likeness(outlines[newer.doc], outlines[older.doc]) >= ALIKE
                and 0 < newer.score <= older.score
            ):
                newer.factors["newer"] = newer.factors.get("newer", 1) * 1.001 * older.score / newer.score
