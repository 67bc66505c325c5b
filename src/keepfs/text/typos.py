"""How far one spelling is from another, counted in slips of the hand."""

from __future__ import annotations

_KEY_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_KEYS = {key: (row, column + row / 2) for row, keys in enumerate(_KEY_ROWS) for column, key in enumerate(keys)}
_SOUND_ALIKE = ("aeiouy", "ck", "cs", "sz")
# The distance of a letter that is replaced by one that neither sounds alike nor is beside it on the keyboard.
_UNLIKELY = 1.5


def allowance(word: str) -> float:
    """The largest distance at which `word` may still be a typo. Short words have many real neighbours (bake, make)."""
    if len(word) < 4:
        return 0
    if len(word) < 6:
        return 1
    return _UNLIKELY if len(word) < 8 else 2


def typo_distance(typed: str, word: str) -> float | None:
    """The distance between the two spellings, or None if it is too large for `typed` to be a typo of `word`."""
    # In a word of four letters, only a missing letter or a swap counts as a typo.
    if len(typed) < 5 and len(word) <= len(typed) and sorted(typed) != sorted(word):
        return None
    # A short word keeps its first letter, unless the first two are swapped.
    if len(typed) < 6 and typed[0] != word[0] and typed[:2] != word[1::-1]:
        return None
    distance = _distance(typed, word, allowance(typed))
    return distance if distance <= allowance(typed) else None


def _distance(a: str, b: str, room: float) -> float:
    """Count the letters dropped, added, swapped or replaced. Past `room`, give up and return some larger number."""
    same = 0
    while same < min(len(a), len(b)) and a[same] == b[same]:
        same += 1
    a, b = a[same:], b[same:]
    if not a or not b:
        return len(a) + len(b)
    if room < 1:
        return 1
    slip = _replacement_cost(a[0], b[0])
    edits = [(1.0, a[1:], b), (1.0, a, b[1:]), (slip, a[1:], b[1:])]
    if a[:2] == b[1::-1]:
        edits.append((1.0, a[2:], b[2:]))
    return min(cost + _distance(rest_a, rest_b, room - cost) for cost, rest_a, rest_b in edits)


def _replacement_cost(typed: str, meant: str) -> float:
    if typed.isdigit() or meant.isdigit():
        return 3  # another number is another thing
    if typed not in _KEYS or meant not in _KEYS or any(typed in group and meant in group for group in _SOUND_ALIKE):
        return 1
    (row_a, column_a), (row_b, column_b) = _KEYS[typed], _KEYS[meant]
    return 1 if abs(row_a - row_b) <= 1 and abs(column_a - column_b) <= 1 else _UNLIKELY
