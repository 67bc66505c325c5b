"""Shares of the server, so that one client cannot take all of its connections or memory."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager


class Shares:
    def __init__(self, each: int, total: int) -> None:
        self._each, self._left = each, total
        self._taken = Counter[Hashable]()
        self._changed = threading.Condition()

    def take(self, who: Hashable, amount: int = 1, *, wait: float = 0) -> bool:
        with self._changed:
            if not self._changed.wait_for(lambda: amount <= min(self._left, self._each - self._taken[who]), wait):
                return False
            self._taken[who] += amount
            self._left -= amount
            return True

    def give_back(self, who: Hashable, amount: int = 1) -> None:
        with self._changed:
            self._left += amount
            self._taken[who] -= amount
            if not self._taken[who]:
                del self._taken[who]
            self._changed.notify_all()

    @contextmanager
    def held(self, who: Hashable, amount: int = 1, *, wait: float = 0) -> Iterator[None]:
        if not self.take(who, amount, wait=wait):
            raise ConnectionAbortedError("over its share")
        try:
            yield
        finally:
            self.give_back(who, amount)
