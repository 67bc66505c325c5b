"""A token bucket for each key, in bounded memory."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable

_MOST_KEYS = 10_000


class RateLimiter:
    def __init__(self, per_minute: float, clock: Callable[[], float] = time.monotonic) -> None:
        """A key may spend a whole minute's worth at once."""
        self._step = 60 / per_minute
        self._clock = clock
        self._lock = threading.Lock()
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()

    def take(self, key: Hashable) -> float:
        """0 if the key may go on, or else the seconds until it may."""
        with self._lock:
            now = self._clock()
            debt = max(self._full_at.pop(key, now) - now, 0)
            wait = max(round(debt + self._step - 60, 6), 0)
            self._full_at[key] = now + debt + (0 if wait else self._step)
            if len(self._full_at) > _MOST_KEYS:
                self._full_at.popitem(last=False)
            return wait
