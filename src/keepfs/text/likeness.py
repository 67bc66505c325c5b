"""Whether two texts are about the same thing, judged by their terms."""

from __future__ import annotations

from collections.abc import Iterable

from keepfs.text.english import STOP_WORDS

ALIKE = 0.48
"""Two texts of at least this `likeness` are taken to be about the same thing."""
_MINOR_WEIGHT = 0.25
_LONGEST_SUBJECT = 8
# Stop words as the stemmer leaves them.
MINOR_TERMS = STOP_WORDS | {"ar", "wa", "ha", "hi", "thi", "doe", "dure", "becaus", "befor", "onli", "veri", "ani"}

Outline = tuple[set[str], set[str]]


def outline(terms: Iterable[str]) -> Outline:
    """Sort the terms into main ones and stop words.

    All numbers count as one term, since a correction often changes only a number.
    """
    distinct = {"0" if term[0].isdigit() else term for term in set(terms)}
    minor = distinct & MINOR_TERMS
    return distinct - minor, minor


def likeness(a: Outline, b: Outline) -> float:
    """From 0 to 1: the cosine between two outlines."""
    main_a, minor_a = a
    main_b, minor_b = b
    shared = len(main_a & main_b)
    if not shared:
        return 0.0
    sizes = (len(main_a) + _MINOR_WEIGHT * len(minor_a)) * (len(main_b) + _MINOR_WEIGHT * len(minor_b))
    return float((shared + _MINOR_WEIGHT * len(minor_a & minor_b)) / sizes**0.5)


def opens_alike(a: list[str], b: list[str]) -> bool:
    """Whether both start with the same subject and "is", as "The queue is RabbitMQ" and "The queue is Kafka" do."""
    if "is" not in a[:_LONGEST_SUBJECT]:
        return False
    verb = a.index("is")
    return a[: verb + 1] == b[: verb + 1] and not MINOR_TERMS.issuperset(a[:verb])
