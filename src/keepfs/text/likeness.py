"""Whether two texts are about the same thing, judged by their terms."""

from __future__ import annotations

from collections.abc import Iterable

from keepfs.text.english import STOP_WORDS

# Whether two texts are about the same thing, judged by their terms.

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


# How far one spelling is from another, as typing goes.

_KEY_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_KEYS = {key: (row, column + row / 2) for row, keys in enumerate(_KEY_ROWS) for column, key in enumerate(keys)}
_SOUND_ALIKE = ("aeiouy", "ck", "cs", "sz")
_UNLIKELY = 1.5


def allowance(word: str) -> float:
    """Short words have many real neighbours (bake, make), so they get less room."""
    return 0 if len(word) < 4 else 1 if len(word) < 6 else _UNLIKELY if len(word) < 8 else 2


def is_typo_of(typed: str, word: str) -> float | None:
    """The distance between them, if it is small enough for `typed` to be a slip of the hand."""
    if len(typed) < 5 and len(word) <= len(typed) and sorted(typed) != sorted(word):
        return None
    if len(typed) < 6 and typed[0] != word[0] and typed[:2] != word[1::-1]:
        return None
    distance = _distance(typed, word, allowance(typed))
    return distance if distance <= allowance(typed) else None


def _distance(a: str, b: str, room: float) -> float:
    """Letters dropped, added, swapped or replaced. Gives up, with any larger number, past `room`."""
    same = 0
    while same < min(len(a), len(b)) and a[same] == b[same]:
        same += 1
    a, b = a[same:], b[same:]
    if not a or not b:
        return len(a) + len(b)
    if room < 1:
        return 1
    slip = _replacing(a[0], b[0])
    edits = [(1.0, a[1:], b), (1.0, a, b[1:]), (slip, a[1:], b[1:])]
    if a[:2] == b[1::-1]:
        edits.append((1.0, a[2:], b[2:]))
    return min(cost + _distance(rest_a, rest_b, room - cost) for cost, rest_a, rest_b in edits)


def _replacing(typed: str, meant: str) -> float:
    if typed.isdigit() or meant.isdigit():
        return 3  # another number is another thing
    if typed not in _KEYS or meant not in _KEYS or any(typed in group and meant in group for group in _SOUND_ALIKE):
        return 1
    (row_a, column_a), (row_b, column_b) = _KEYS[typed], _KEYS[meant]
    return 1 if abs(row_a - row_b) <= 1 and abs(column_a - column_b) <= 1 else _UNLIKELY
