"""Let a reranker read the shortlist beside the query. Its verdict joins the other signals, and replaces none."""

from __future__ import annotations

from collections.abc import Sequence
from math import log

from keepfs.recall.candidates import Candidate


def add_verdicts(candidates: list[Candidate], verdicts: Sequence[float], weight: float) -> None:
    # Most verdicts are nearly 0, and only their logarithms tell them apart.
    odds = [log((verdict + 1e-6) / (1 - verdict + 1e-6)) for verdict in verdicts]
    lowest, spread = min(odds), max(max(odds) - min(odds), 1.0)
    most = weight * max(sum(candidate.terms.values()) for candidate in candidates)
    for candidate, value in zip(candidates, odds, strict=True):
        candidate.terms["reranker"] = most * (value - lowest) / spread
