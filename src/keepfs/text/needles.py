"""Find a text, or any sizeable part of it, inside others: in any case or spacing, quoted, or as a JSON string."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from keepfs.text.passages import passages, sentences

MARK = "[purged]"
_SHORTEST_PART = 32  # a shorter sentence, such as "See the runbook.", gives nothing away
_LONGEST_PART = 400
_GAP = r"(?:\s|>|\\[nrt])+"


class Needles:
    def __init__(self, texts: Iterable[str]) -> None:
        parts: set[str] = set()
        for text in texts:
            pieces = [piece for sentence in sentences(text) for piece in passages(sentence, _LONGEST_PART)]
            long = [piece for piece in pieces if len(piece) >= _SHORTEST_PART]
            parts.update(long, passages(text, _LONGEST_PART) if len(text) <= _LONGEST_PART or not long else ())
        parts = {_flat(part).rstrip(".") for part in parts} - {""}
        # A part's inner words stand whole wherever it occurs, so only a text with the rarest needs searching for it.
        counts = Counter(word for part in parts for word in part.split())
        self._by_word: dict[str, list[str]] = {}
        for part in parts:
            self._by_word.setdefault(min(part.split()[1:-1], key=counts.__getitem__, default=""), []).append(part)

    def are_in(self, text: str) -> bool:
        return bool(self._found(text))

    def erased(self, value: Any) -> Any:
        """A text, or the strings in a JSON value, with each find replaced by a mark."""
        if isinstance(value, dict):
            return {key: self.erased(item) if key in _FREE_TEXT else item for key, item in value.items()}
        if isinstance(value, list):
            return [self.erased(item) for item in value]
        for pattern in self._found(value) if isinstance(value, str) else ():
            value = pattern.sub(MARK, value)
        return value

    def _found(self, text: str) -> list[re.Pattern[str]]:
        flat = _flat(text)
        parts = [part for word in self._by_word.keys() & {"", *flat.split()} for part in self._by_word[word]]
        patterns = (_pattern(part) for part in sorted(parts, key=lambda part: (-len(part), part)) if part in flat)
        return [pattern for pattern in patterns if pattern.search(text)]


_FREE_TEXT = ("text", "reason", "task", "label", "results")


def _flat(text: str) -> str:
    return " ".join(re.sub(r"\\[nrt]", " ", text).replace(">", " ").lower().split())


def _pattern(part: str) -> re.Pattern[str]:
    """Whole words only, in scripts that have spaces, so that purging "port 80" spares "port 8080"."""
    start, end = (char.isascii() and char.isalnum() for char in (part[0], part[-1]))
    body = _GAP.join(map(re.escape, part.split()))
    return re.compile(rf"{'(?<![a-z0-9])' * start}{body}{'(?![a-z0-9])' * end}", re.I)
