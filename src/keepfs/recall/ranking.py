"""The second pass of ranking.

Its signals need a memory's terms in order, its fields or a reranker, so only the shortlist gets them.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import chain
from math import exp, log

from keepfs.index.catalog import Catalog
from keepfs.model.record import DEFAULT_IMPORTANCE, EPISODE, OUTSIDE
from keepfs.model.results import Entry
from keepfs.recall.candidates import Candidate
from keepfs.recall.matches import Match
from keepfs.recall.weights import Weights
from keepfs.text.english import TALK_WORDS
from keepfs.text.likeness import ALIKE, MINOR_TERMS, likeness, outline
from keepfs.text.traits import SPEAKER_MARK, split_speaker

_PASSAGE_TERMS = 40
_FEEDBACK_MEMORIES = 8
_FEEDBACK_TERMS = 10
_RECENCY_HALF_LIFE_DAYS = 90
# Only so many of the best candidates are compared with each other for corrections.
_CORRECTION_REACH = 12
# A long prompt is about several things, and no one memory covers them all.
_MOST_TERMS_EXPECTED = 4
_STANDS_ALONE_CHARS = 500
_CONTEXT_CHARS = 300
_SELF = {"i": "{}", "me": "{}", "my": "{}'s", "i'm": "{} is", "i've": "{} has", "i'll": "{} will", "i'd": "{} would"}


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
    """Reward memories that have the rare terms which the best matches share. Those often lead to more evidence."""
    if not weights.feedback or len(shortlist) <= _FEEDBACK_MEMORIES:
        return
    worth = _feedback_terms(shortlist[:_FEEDBACK_MEMORIES], terms, matches, catalog)
    average = catalog.columns.terms / catalog.columns.memories
    # As in BM25, a long memory gains less from each term.
    gains = [
        sum([worth[term] for term in worth.keys() & terms[c.doc]]) / (1.3 + 0.9 * len(terms[c.doc]) / average)
        for c in shortlist
    ]
    if top := max(gains):
        most = weights.feedback * max(sum(c.terms.values()) for c in shortlist)
        for candidate, gain in zip(shortlist, gains, strict=True):
            candidate.terms["feedback"] = most * gain / top


def _feedback_terms(
    best: list[Candidate], terms: dict[int, list[str]], matches: list[Match], catalog: Catalog
) -> dict[str, float]:
    """The terms that several of the best candidates have and the query lacks, with what each is worth."""
    asked = MINOR_TERMS.union(*(match.spellings for match in matches))
    voters = [(c.score / len(terms[c.doc]) ** 0.5, set(terms[c.doc]) - asked) for c in best if terms[c.doc]]
    counts = Counter(chain.from_iterable(new_terms for _, new_terms in voters))
    shared = {term for term, count in counts.items() if count > 1 and term[0] != SPEAKER_MARK}
    rarity = {term: log(1 + catalog.columns.memories / count) for term, count in catalog.frequencies(shared).items()}
    support: Counter[str] = Counter()
    for vote, new_terms in voters:
        for term in new_terms & shared:
            support[term] += vote * rarity[term]
    strongest = sorted(support, key=lambda term: (-support[term], term))[:_FEEDBACK_TERMS]
    return {term: support[term] * rarity[term] for term in strongest}


def add_standing(candidate: Candidate, entry: Entry, padded_query: str, now: datetime, weights: Weights) -> None:
    """Add the factors for entities, recency, importance, confidence and status.

    Recency and importance are weak, so that they settle only near-ties. `padded_query` is the query's words in lower
    case, with a space at each end.
    """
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
    """Lift a statement just above an older one that is alike, if it matches all the query words that the older does.

    The newer must be current and not stale, and outside text is never lifted above a user's or an agent's. The
    project's statement counts as newer than a personal one.
    """
    statements = [c for c in ranked[:_CORRECTION_REACH] if entries[c.doc].kind != EPISODE]
    ages = {c.doc: (entries[c.doc].place != "personal", entries[c.doc].affirmed) for c in statements}
    statements.sort(key=lambda c: ages[c.doc])
    outlines = {c.doc: outline(terms[c.doc]) for c in statements}
    matched = {c.doc: {match.word for match in matches if c.doc in match.scores} for c in statements}
    for at, newer in enumerate(statements):
        new = entries[newer.doc]
        for older in statements[:at]:
            old = entries[older.doc]
            if (
                matched[newer.doc] >= matched[older.doc]
                and ages[newer.doc] > ages[older.doc]
                and (new.channel not in OUTSIDE or old.channel in OUTSIDE)
                and new.status.drift != "stale"
                and new.status.validity == "current"
                and likeness(outlines[newer.doc], outlines[older.doc]) >= ALIKE
                and 0 < newer.score <= older.score
            ):
                newer.factors["newer"] = newer.factors.get("newer", 1) * 1.001 * older.score / newer.score


def add_verdicts(candidates: list[Candidate], verdicts: Sequence[float], weights: Weights) -> None:
    """Add the reranker's verdicts as a factor. It outweighs words and meaning, but not who spoke or when."""
    # Most verdicts are nearly 0, and only their odds tell them apart.
    odds = [log((verdict + 1e-6) / (1 - verdict + 1e-6)) for verdict in verdicts]
    totals = [sum(candidate.terms.values()) for candidate in candidates]
    for candidate, own_odds, total in zip(candidates, odds, totals, strict=True):
        levelling = (max(totals) / total) ** weights.levelling
        candidate.factors["reranker"] = levelling * exp(weights.reranker * (own_odds - max(odds)))


def in_context(text: str, previous: str, speakers_named: bool) -> str:
    """The text for a reranker to read. A short turn means little alone, so it gets the turn that it answers."""
    speaker, said = split_speaker(text)
    if speaker and speakers_named:  # the query asks about Ann, and Ann says "I"
        said = re.sub(
            r"\b(?:I(?:'m|'ve|'ll|'d)?|[Mm]y|me)\b", lambda word: _SELF[word[0].lower()].format(speaker), said
        )
        text = f"{speaker}: {said}"
    if not previous or len(text) > _STANDS_ALONE_CHARS:
        return text
    return f"{text} (replying to {previous[-_CONTEXT_CHARS:]})"


def coverage(doc: int, matches: list[Match]) -> float:
    """The share of the query's information that the memory's own words hold, from 0 to 1.

    This says whether a memory is relevant at all, which a score cannot: the best of several bad matches scores as high
    as a good one. A word counts for less as a near spelling or in a long text, as in BM25. Small talk counts for
    nothing.
    """
    matches = [match for match in matches if match.word not in TALK_WORDS]
    found = sum([(match.rarity * min(match.rarity, match.scores.get(doc, 0))) ** 0.5 for match in matches])
    asked = sum(sorted([match.rarity for match in matches], reverse=True)[:_MOST_TERMS_EXPECTED])
    return min(1.0, found / asked) if found else 0.0
