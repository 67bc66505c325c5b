"""Find the texts that contradict or reword each other, without comparing every pair."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

from keepfs.claims.reading import Claim, read_claim
from keepfs.claims.slots import LONGEST_VALUE
from keepfs.claims.verdict import Verdict, judge
from keepfs.text.terms import Analyzer

LONGEST_TEXT = 600
_NEIGHBOURS = 16


def find_pairs(texts: Sequence[str]) -> list[tuple[int, int, Verdict]]:
    """Sorted `(i, j, verdict)` with `i < j`. A verdict depends on its two texts alone.

    Where very many texts differ in the same place, each is paired only with the 16 before it, which keeps
    the work and the result linear. Texts longer than `LONGEST_TEXT` make more than one claim and are skipped.
    """
    with closing(Analyzer()) as analyzer:
        claims = {i: read_claim(text, analyzer) for i, text in enumerate(texts) if len(text) <= LONGEST_TEXT}
    by_frame: defaultdict[int, list[int]] = defaultdict(list)
    pairs = []
    for j, claim in claims.items():
        candidates: set[int] = set()
        for frame in _frames(claim):
            candidates.update(by_frame[frame][-_NEIGHBOURS:])
            by_frame[frame].append(j)
        pairs += [(i, j, verdict) for i in candidates if (verdict := judge(claims[i], claim))]
    return sorted(pairs)


def verdict_on(one: str, other: str) -> Verdict | None:
    return next((verdict for _, _, verdict in find_pairs([one, other])), None)


def _frames(claim: Claim) -> set[int]:
    """Hashes of the claim's main terms: all of them, and all but each run that could be a value."""
    tokens = {token.term: token for token in claim.tokens if token.term in claim.main}
    hashes = [hash(term) for term in tokens]
    labels = [token.kind == "label" for token in tokens.values()]
    whole = sum(hashes)
    return {whole} | {
        whole - sum(hashes[start : start + length])
        for start in range(len(hashes))
        for length in range(1, LONGEST_VALUE + 1)
        if not any(labels[start : start + length])
    }
