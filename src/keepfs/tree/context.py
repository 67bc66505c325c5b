"""What the local nodes share."""

from __future__ import annotations

from collections.abc import Callable

from keepfs.memory.facade import Memory
from keepfs.model.times import Clock
from keepfs.model.value import Value


class Context(Value):
    memory: Memory
    clock: Clock
    moves_markers: bool
    """False on a read-only mount, where reading `:delta` or `:inbox` marks nothing as read."""
    before_search: Callable[[], object]
