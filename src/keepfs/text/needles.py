"""Find a text, or any sizeable part of it, inside others: in any case or spacing, quoted, or as a JSON string."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from keepfs.text.passages import passages, sentences

_MARK = "[purged]"
_SHORTEST_PART = 32  # a shorter sentence, such as "See the runbook.", gives nothing away
_LONGEST_PART = 400
_MOST_PROBES = 50
# Between two words: spaces, the marks of a quotation, or line breaks as JSON escapes them.
_GAP = r"(?:\s|>|\\[nrt])+"
# The keys of a JSON object under which a text may be quoted.
_FREE_TEXT = ("text", "reason", "task", "label", "results")


class Needles:
    """The texts that a purge looks for, and their longer sentences."""

    def __init__(self, texts: Iterable[str]) -> None:
        parts: set[str] = set()
        for text in texts:
            pieces = [piece for sentence in sentences(text) for piece in passages(sentence, _LONGEST_PART)]
            long = [piece for piece in pieces if len(piece) >= _SHORTEST_PART]
            parts.update(long)
            if len(text) <= _LONGEST_PART or not long:
                parts.update(passages(text, _LONGEST_PART))
        parts = {_flat(part).rstrip(".") for part in parts} - {""}
        # Wherever a part occurs, all its words but the first and last stand between spaces. So each part is filed under
        # its rarest inner word, and is looked for only in texts that have that word.
        counts = Counter(word for part in parts for word in part.split())
        self._by_word: dict[str, list[str]] = {}
        for part in parts:
            rarest = min(part.split()[1:-1], key=counts.__getitem__, default="")
            self._by_word.setdefault(rarest, []).append(part)
        self._probes = {max(re.findall("[a-z0-9]*", part), key=len).encode() for part in parts}

    def may_be_in(self, data: bytes) -> bool:
        """False if the text is certainly not in these bytes of UTF-8. It is much quicker than `are_in`."""
        return len(self._probes) > _MOST_PROBES or any(map(data.lower().__contains__, self._probes))

    def are_in(self, text: str) -> bool:
        return bool(self._found(text))

    def erased(self, value: Any) -> Any:
        """A text or a JSON value, with each needle in it replaced by "[purged]"."""
        if isinstance(value, dict):
            return {key: self.erased(item) if key in _FREE_TEXT else item for key, item in value.items()}
        if isinstance(value, list):
            return [self.erased(item) for item in value]
        if isinstance(value, str):
            for pattern in self._found(value):
                value = pattern.sub(_MARK, value)
        return value

    def _found(self, text: str) -> list[re.Pattern[str]]:
        """A pattern for each needle that is in the text, the longest first."""
        flat = _flat(text)
        parts = [part for word in self._by_word.keys() & {"", *flat.split()} for part in self._by_word[word]]
        patterns = (_pattern(part) for part in sorted(parts, key=lambda part: (-len(part), part)) if part in flat)
        return [pattern for pattern in patterns if pattern.search(text)]


def _flat(text: str) -> str:
    """The text in lower case, with single spaces for its line breaks, their escapes and its `>` marks."""
    return " ".join(re.sub(r"\\[nrt]", " ", text).replace(">", " ").lower().split())


def _pattern(part: str) -> re.Pattern[str]:
    """A pattern for `part` in any spacing. In ASCII it matches whole words: purging "port 80" spares "port 8080"."""
    pattern = _GAP.join(map(re.escape, part.split()))
    if part[0].isascii() and part[0].isalnum():
        pattern = "(?<![a-z0-9])" + pattern
    if part[-1].isascii() and part[-1].isalnum():
        pattern += "(?![a-z0-9])"
    return re.compile(pattern, re.I)
