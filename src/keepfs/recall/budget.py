"""Fit memories into a number of tokens."""

from __future__ import annotations

from typing import TypeVar

from keepfs.model.results import Entry, Hit
from keepfs.recall.excerpts import Excerpter
from keepfs.text.quotes import quote
from keepfs.text.tokens import count_tokens
from keepfs.text.words import chunks

E = TypeVar("E", bound=Entry)

SMALLEST_QUOTE_TOKENS = 20
_EXCERPT_SIZES = (700, 350, 170, 80)
# Between ranking by worth alone (0) and by worth per token (1).
_THRIFT = 0.3
_FILLERS = frozenset({"a", "an", "the", "is", "are", "we", "our", "that"})


def cost(text: str) -> int:
    """Of a text and the line break after it."""
    return count_tokens(text) + 1


class Packer:
    """Takes memories while there is room, and never one that says nothing new."""

    def __init__(self, tokens: int, excerpter: Excerpter, size: int = 1 << 60) -> None:
        self.tokens = tokens
        self.size = size
        self._excerpter = excerpter
        self._said: set[object] = set()

    def spend(self, text: str, at_most: int | None = None) -> bool:
        price, size = cost(text), len(text.encode()) + 1
        if price > (self.tokens if at_most is None else min(at_most, self.tokens)) or size > self.size:
            return False
        self.tokens -= price
        self.size -= size
        return True

    def is_repeat(self, entry: Entry) -> bool:
        return _gist(entry) in self._said

    def take(self, entry: E, *, at_most: int | None = None, shorten: bool = False) -> E | None:
        """The entry if it fits, or with `shorten` its best passage that does."""
        if self.tokens < SMALLEST_QUOTE_TOKENS:
            return None
        version = entry
        sizes = [size for size in _EXCERPT_SIZES if size < len(entry.text)] if shorten else []
        while not self.spend(quote(version), at_most):
            if not sizes:
                return None
            version = entry.replace(text=self._excerpter.best(entry.text, sizes.pop(0)))
            if isinstance(version, Hit):
                version = version.replace(excerpt=True)
        self._said.add(_gist(entry))
        return version


def _gist(entry: Entry) -> object:
    """Equal for texts that differ only in punctuation, case and filler. Word order can be the whole meaning."""
    return tuple([word for word in chunks(entry.text.casefold()) if word not in _FILLERS]) or entry.text


def pack(hits: list[Hit], tokens: int, excerpter: Excerpter, most: int) -> list[Hit]:
    """The best hit, then those that give most for their tokens, in rank order."""
    packer, taken = Packer(tokens, excerpter), dict[str, Hit]()
    by_worth = sorted(hits[1:], key=lambda hit: hit.score / cost(quote(hit)) ** _THRIFT, reverse=True)
    for hit in [*hits[:1], *by_worth]:
        if len(taken) < most and not packer.is_repeat(hit) and (version := packer.take(hit, shorten=not taken)):
            taken[hit.path] = version
            for rival in (other for other in hits if other.id in hit.conflicts_with and other.path not in taken):
                if version := packer.take(rival):
                    taken[rival.path] = version
    return [taken[hit.path] for hit in hits if hit.path in taken]
