"""Fit memories into a number of tokens."""

from __future__ import annotations

from functools import lru_cache
from typing import TypeVar

from keepfs.model.results import Entry, Hit, must_wait
from keepfs.recall.excerpts import Excerpter
from keepfs.text.quotes import quote
from keepfs.text.tokens import count_tokens
from keepfs.text.traits import wording
from keepfs.text.words import chunks

E = TypeVar("E", bound=Entry)

SMALLEST_QUOTE_TOKENS = 20
_EXCERPT_SIZES = (700, 350, 170, 80)
# The power of its cost that divides a hit's score: 0 would rank by score alone, and 1 by score per token.
_THRIFT = 0.3
_FILLERS = frozenset({"a", "an", "the", "is", "are", "we", "our", "that"})


def pack(hits: list[Hit], tokens: int, excerpter: Excerpter, most: int) -> list[Hit]:
    """The hits that fit in `tokens`, in rank order.

    The best hit is taken first, then those that give most for their tokens, up to `most`. A hit brings along the hits
    that conflict with it, if they fit, and is left out if a newer one does not.
    """
    packer = Packer(tokens, excerpter)
    taken: dict[str, Hit] = {}
    offered = {hit.path for hit in hits}
    by_worth = sorted(hits[1:], key=lambda hit: hit.score / _cost(quote(hit)) ** _THRIFT, reverse=True)
    chosen = 0
    for hit in [*hits[:1], *by_worth]:
        if chosen >= most:
            break
        before = len(taken)
        sides = [h for h in hits if h is hit or h.id in hit.conflicts_with] if hit.conflicts_with else [hit]
        for side in sides:
            is_left_out = side.path in taken or packer.is_repeat(side) or must_wait(side, offered, taken)
            if not is_left_out and (version := packer.take(side, shorten=not taken)):
                taken[side.path] = version
        chosen += len(taken) > before
    return [taken[hit.path] for hit in hits if hit.path in taken]


class Packer:
    """Keeps count of the tokens and bytes (`size`) that are left, and of the memories that were taken."""

    def __init__(self, tokens: int, excerpter: Excerpter | None, size: int = 1 << 60) -> None:
        self.tokens = tokens
        self.size = size
        self._excerpter = excerpter
        self._said: set[object] = set()

    def spend(self, text: str, at_most: int | None = None) -> bool:
        """Deduct the text's cost and return True, if it fits in what is left and in `at_most` tokens."""
        price = _cost(text)
        size = len(text.encode()) + 1
        if price > (self.tokens if at_most is None else min(at_most, self.tokens)) or size > self.size:
            return False
        self.tokens -= price
        self.size -= size
        return True

    def is_repeat(self, entry: Entry) -> bool:
        """Whether a memory that says the same was already taken."""
        return _gist(entry) in self._said

    def take(self, entry: E, *, at_most: int | None = None, shorten: bool = False) -> E | None:
        """Spend the entry's cost and return it, or with `shorten` its best passage that fits. None if nothing fits."""
        if self.tokens < SMALLEST_QUOTE_TOKENS:
            return None
        version = entry
        sizes = [size for size in _EXCERPT_SIZES if size < len(entry.text)] if shorten else []
        while not self.spend(quote(version), at_most):
            if not (sizes and self._excerpter):
                return None
            version = entry.replace(text=self._excerpter.best(entry.text, sizes.pop(0)))
            if isinstance(version, Hit):
                version = version.replace(excerpt=True)
        self._said.add(_gist(entry))
        return version


@lru_cache(256)  # one briefing quotes much the same as the last
def _cost(text: str) -> int:
    """The tokens of a text and the line break after it."""
    return count_tokens(text) + 1


def _gist(entry: Entry) -> object:
    """A key that is equal for texts that differ only in punctuation, case and filler words.

    Word order is kept, since it can change the meaning.
    """
    words = tuple([word for word in chunks(wording(entry.text)) if word not in _FILLERS])
    return words or entry.text, entry.applies_to
