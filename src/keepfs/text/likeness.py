"""Whether two texts are about the same thing, judged by their terms."""

from __future__ import annotations

from collections.abc import Iterable

from keepfs.text.english import STOP_WORDS

ALIKE = 0.48
_MINOR_WEIGHT = 0.25
_LONGEST_SUBJECT = 8
# Stop words as the stemmer leaves them.
MINOR_TERMS = STOP_WORDS | {"ar", "wa", "ha", "hi", "thi", "doe", "dure", "becaus", "befor", "onli", "veri", "ani"}

Outline = tuple[set[str], set[str]]


def outline(terms: Iterable[str]) -> Outline:
    """Main and minor terms. All numbers count as one, since a correction often changes only a number."""
    distinct = {"0" if term[0].isdigit() else term for term in set(terms)}
    minor = distinct & MINOR_TERMS
    return distinct - minor, minor


def likeness(a: Outline, b: Outline) -> float:
    """From 0 to 1: the cosine between two outlines."""
    shared = len(a[0] & b[0])
    if not shared:
        return 0.0
    sizes = (len(a[0]) + _MINOR_WEIGHT * len(a[1])) * (len(b[0]) + _MINOR_WEIGHT * len(b[1]))
    return float((shared + _MINOR_WEIGHT * len(a[1] & b[1])) / sizes**0.5)


def opens_alike(a: list[str], b: list[str]) -> bool:
    """Whether both say what one thing is, as "The queue is RabbitMQ" and "The queue is Kafka" do."""
    at = a.index("is") if "is" in a[:_LONGEST_SUBJECT] else 0
    return a[: at + 1] == b[: at + 1] and not MINOR_TERMS.issuperset(a[:at])
