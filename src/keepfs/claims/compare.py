"""Find the texts that contradict or reword each other, without comparing every pair."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import chain, combinations

from keepfs.claims import lexicon
from keepfs.claims.reading import Claim, read_claim
from keepfs.claims.verdict import Verdict, judge
from keepfs.text.terms import Analyzer

LONGEST_TEXT = 600
_NEIGHBOURS = 16


def find_pairs(
    texts: Sequence[str], on_progress: Callable[[int], None] = lambda _: None
) -> list[tuple[int, int, Verdict]]:
    """Sorted `(i, j, verdict)` with `i < j`. A verdict depends on its two texts alone.

    Each text is judged against the 16 earlier ones that share most with it, which keeps the work and the
    result linear. Texts longer than `LONGEST_TEXT` make more than one claim and are skipped.
    """
    with closing(Analyzer()) as analyzer:
        claims = {i: read_claim(text, analyzer) for i, text in enumerate(texts) if len(text) <= LONGEST_TEXT}
    topics = {i: (claim.terms | claim.rejected) - lexicon.MINOR for i, claim in claims.items()}
    by_key: defaultdict[int, list[int]] = defaultdict(list)
    pairs = []
    for j, claim in claims.items():
        buckets = [by_key[key] for key in _keys(claim)]
        votes = Counter(chain.from_iterable(bucket[-_NEIGHBOURS:] for bucket in buckets))
        for bucket in buckets:
            bucket.append(j)
        ranked = sorted((_likeness(topics[i], topics[j]), i) for i, _ in votes.most_common(2 * _NEIGHBOURS))
        candidates = [i for likeness, i in ranked[-_NEIGHBOURS:] if likeness >= 0]
        pairs += [(i, j, verdict) for i in candidates if (verdict := judge(claims[i], claim))]
        on_progress(j + 1)
    return sorted(pairs)


def verdict_on(one: str, other: str) -> Verdict | None:
    return next((verdict for _, _, verdict in find_pairs([one, other])), None)


def _keys(claim: Claim) -> list[int]:
    """Hashes of each term, and of each two and three: common words are rare together."""
    tokens = (token.term for clause in claim.clauses for token in clause.tokens)
    terms = list(dict.fromkeys([*sorted(claim.rejected), *tokens]))
    main = [term for term in terms if term not in lexicon.LIGHT]
    return list(map(hash, chain(terms, combinations(sorted(main[:8]), 2), combinations(sorted(main[:5]), 3))))


def _likeness(one: frozenset[str], other: frozenset[str]) -> int:
    """Below zero, the two are not worth aligning."""
    return 2 * len(one & other) - len(one ^ other) + 2
