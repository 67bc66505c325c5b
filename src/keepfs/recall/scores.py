"""From a candidate's signals to its score, and back to the parts that `--explain` shows."""

from __future__ import annotations

from math import exp, prod

from keepfs.recall.weights import Table

CIRCUMSTANCES = ("speaker", "period", "opening", "when", "asks", "entity", "lengthy")
"""The signals that show as factors. All others are evidence of a match, and never weigh below 0."""
# Signals that differ only in how they measure one thing show under one name.
_SHOWN_AS = {
    **dict.fromkeys(("rare", "early", "request"), "words"),
    **dict.fromkeys(("near", "minor"), "phrase"),
    **dict.fromkeys(("topic", "reply", "answered", "continues"), "thread"),
    **dict.fromkeys(("meaning_topic", "meaning_earlier", "meaning_before", "meaning_after"), "thread"),
    **dict.fromkeys(("closeness", "meaning_request"), "meaning"),
}
_SHOWN_ALONE_AS = _SHOWN_AS | {"topic": "words", "meaning_topic": "meaning"}  # with no thread, it is its own topic
# A score is this root of the model's odds. So half the score, as for a stale memory, is a sixteenth of the odds.
_ROOT = 4


class Candidate:
    """A memory on the shortlist. Its score is `match` times each of `factors`."""

    __slots__ = ("doc", "factors", "match", "signals")

    def __init__(self, doc: int, signals: dict[str, float], match: float = 0.0) -> None:
        self.doc = doc
        self.signals = signals
        self.match = match
        self.factors: dict[str, float] = {}

    @property
    def score(self) -> float:
        return self.match * prod(self.factors.values())


def total(signals: Table, table: Table) -> float:
    return sum([weight * signals.get(name, 0) for name, weight in table.items()])


def weigh(shortlist: list[Candidate], table: Table) -> None:
    """Score the candidates anew from their signals. The one with most evidence gets a `match` of 1."""
    of_evidence = {name: weight for name, weight in table.items() if name not in CIRCUMSTANCES}
    evidence = [total(candidate.signals, of_evidence) for candidate in shortlist]
    most = max(evidence, default=0)
    for candidate, own in zip(shortlist, evidence, strict=True):
        candidate.match = exp((own - most) / _ROOT)
        candidate.factors = {n: factor(table, n) ** value for n in CIRCUMSTANCES if (value := candidate.signals.get(n))}


def factor(table: Table, circumstance: str) -> float:
    return exp(table.get(circumstance, 0) / _ROOT)


def ranked(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.score, reverse=True)


def shares(candidate: Candidate, table: Table, *, is_alone: bool) -> dict[str, float]:
    """The candidate's `match`, divided among its signals by what each added."""
    added: dict[str, float] = {}
    for name, value in candidate.signals.items():
        if name not in CIRCUMSTANCES and (part := table.get(name, 0) * value) > 1e-9:
            shown = (_SHOWN_ALONE_AS if is_alone else _SHOWN_AS).get(name, name)
            added[shown] = added.get(shown, 0) + part
    if not added:  # it is a hit for another reason than a match
        return {"dated": candidate.match}
    return {name: candidate.match * value / sum(added.values()) for name, value in added.items()}
