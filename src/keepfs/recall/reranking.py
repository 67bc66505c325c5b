"""Let a reranker read the shortlist beside the query. It outweighs words and meaning, but not who spoke or when."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import exp, log

from keepfs.recall.candidates import Candidate
from keepfs.recall.weights import Weights
from keepfs.text.traits import split_speaker

_STANDS_ALONE_CHARS = 500
_CONTEXT_CHARS = 300
_SELF = {"i": "{}", "me": "{}", "my": "{}'s", "i'm": "{} is", "i've": "{} has", "i'll": "{} will", "i'd": "{} would"}


def in_context(text: str, previous: str, speakers_named: bool) -> str:
    """A short turn of a conversation means little without the one that it answers."""
    speaker, said = split_speaker(text)
    if speaker and speakers_named:  # the query asks about Ann, and Ann says "I"
        said = re.sub(
            r"\b(?:I(?:'m|'ve|'ll|'d)?|[Mm]y|me)\b", lambda word: _SELF[word[0].lower()].format(speaker), said
        )
        text = f"{speaker}: {said}"
    if not previous or len(text) > _STANDS_ALONE_CHARS:
        return text
    return f"{text} (replying to {previous[-_CONTEXT_CHARS:]})"


def add_verdicts(candidates: list[Candidate], verdicts: Sequence[float], weights: Weights) -> None:
    # Most verdicts are nearly 0, and only their odds tell them apart.
    odds = [log((verdict + 1e-6) / (1 - verdict + 1e-6)) for verdict in verdicts]
    matches = [sum(candidate.terms.values()) for candidate in candidates]
    for candidate, its_odds, match in zip(candidates, odds, matches, strict=True):
        levelling = (max(matches) / match) ** weights.levelling
        candidate.factors["reranker"] = levelling * exp(weights.reranker * (its_odds - max(odds)))
