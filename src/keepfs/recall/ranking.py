"""The second pass of ranking.

Its signals need a memory's terms in order, its fields or a reranker, so only the shortlist gets them.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import chain, pairwise
from math import exp, fsum, log

from keepfs.index.catalog import Catalog
from keepfs.model.record import DEFAULT_IMPORTANCE, EPISODE, OUTSIDE
from keepfs.model.results import Entry
from keepfs.recall.candidates import scaled
from keepfs.recall.matches import Match, rarity_of
from keepfs.recall.query import Query
from keepfs.recall.scores import Candidate
from keepfs.recall.weights import Weights
from keepfs.text.likeness import ALIKE, MINOR_TERMS, likeness, outline
from keepfs.text.traits import SPEAKER_MARK, split_speaker

_PASSAGE_TERMS = 40
_NEAR_TERMS = 4
_FEEDBACK_MEMORIES = 8
_FEEDBACK_TERMS = 10
_RECENCY_HALF_LIFE_DAYS = 90
# Only so many of the best candidates are compared with each other for corrections.
_CORRECTION_REACH = 12
_STANDS_ALONE_CHARS = 500
_CONTEXT_CHARS = 300
_SELF = {"i": "{}", "me": "{}", "my": "{}'s", "i'm": "{} is", "i've": "{} has", "i'll": "{} will", "i'd": "{} would"}


def add_wording(
    shortlist: list[Candidate], terms: dict[int, list[str]], query: Query, matches: list[Match], catalog: Catalog,
    scale: float,
) -> None:  # fmt: skip
    """Add the signals of where the query's terms stand in each memory, and in what order."""
    numbers = {spelling: number for number, match in enumerate(matches) for spelling in match.spellings}
    rarity = [match.rarity / scale for match in matches]
    pairs = {pair for sentence in query.sentences.values() for pair in pairwise(sentence)}
    asked = {term for sentence in query.sentences.values() for term in sentence}
    # A phrase may have stop words, whose rarity is not known yet.
    worth = {
        term: rarity_of(count, catalog) / scale for term, count in catalog.frequencies(asked - numbers.keys()).items()
    }
    minor = worth.keys() & MINOR_TERMS
    worth |= {term: rarity[number] for term, number in numbers.items()}
    for candidate in shortlist:
        present = [(at, term) for at, term in enumerate(terms[candidate.doc]) if term in worth]
        found = [(at, numbers[term]) for at, term in present if term in numbers]
        first_at = {number: at for at, number in reversed(found)}
        near = {(min(a, b), max(a, b)) for (i, a), (j, b) in pairwise(found) if a != b and j - i <= _NEAR_TERMS}
        phrases = pairs.intersection([(a, b) for (i, a), (j, b) in pairwise(present) if j - i == 1])
        candidate.signals |= {
            "early": sum([rarity[number] / (1 + at / _PASSAGE_TERMS) for number, at in first_at.items()]),
            "near": fsum([min(rarity[a], rarity[b]) for a, b in near]),
            "phrase": fsum([min(worth[a], worth[b]) for a, b in phrases]),
            "minor": fsum([worth[term] for term in minor.intersection([term for _, term in present])]),
            "passage": _best_passage(found, rarity) if len(terms[candidate.doc]) > 2 * _PASSAGE_TERMS else 0,
        }


def _best_passage(found: list[tuple[int, int]], rarity: list[float]) -> float:
    """The worth of the query's terms in one passage of a long memory, which BM25 marks down for its length."""
    # Passages overlap: each is two neighbouring halves.
    halves: dict[int, set[int]] = {}
    for at, number in found:
        halves.setdefault(2 * at // _PASSAGE_TERMS, set()).add(number)
    passages = (here | halves.get(half + 1, here) for half, here in halves.items())
    return max((sum([rarity[number] for number in passage]) for passage in passages), default=0)


def add_feedback(
    shortlist: list[Candidate], terms: dict[int, list[str]], matches: list[Match], catalog: Catalog
) -> None:
    """Reward memories that have the rare terms which the best matches share. Those often lead to more evidence."""
    if len(shortlist) <= _FEEDBACK_MEMORIES:
        return
    worth = _feedback_terms(shortlist[:_FEEDBACK_MEMORIES], terms, matches, catalog)
    average = catalog.columns.terms / catalog.columns.memories or 1
    # As in BM25, a long memory gains less from each term.
    gains = [
        fsum([worth[term] for term in worth.keys() & terms[c.doc]]) / (1.3 + 0.9 * len(terms[c.doc]) / average)
        for c in shortlist
    ]
    add(shortlist, "feedback", scaled(gains))


def add(shortlist: list[Candidate], name: str, values: Sequence[float]) -> None:
    for candidate, value in zip(shortlist, values, strict=True):
        candidate.signals[name] = value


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


def add_standing(candidate: Candidate, entry: Entry, now: datetime, weights: Weights) -> None:
    """Add the factors for recency, importance, confidence and status.

    Recency and importance are weak, so that they settle only near-ties.
    """
    factors = candidate.factors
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
    project's statement counts as newer than a personal one. Likeness is only a guess, so to pass a more important
    statement, the newer must contradict it.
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
                and (new.importance >= old.importance or _contradicts(new, old))
            ):
                newer.factors["newer"] = newer.factors.get("newer", 1) * 1.001 * older.score / newer.score


def _contradicts(new: Entry, old: Entry) -> bool:
    from keepfs.claims.verdict import verdict_on

    return verdict_on(old.text, new.text) == "contradiction"


def add_verdicts(candidates: list[Candidate], verdicts: Sequence[float], weights: Weights) -> None:
    """Add the reranker's verdicts as a factor. It outweighs words and meaning, but not who spoke or when."""
    # Most verdicts are nearly 0, and only their odds tell them apart.
    odds = [log((verdict + 1e-6) / (1 - verdict + 1e-6)) for verdict in verdicts]
    totals = [candidate.match for candidate in candidates]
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
