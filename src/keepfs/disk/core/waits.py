"""How the file system waits without holding its lock.

An operation runs under the lock and never touches the network. If it lacks something it raises `Wait`, before it has
changed anything; its caller then does the waiting with no lock, and runs the operation again. So each operation is
atomic, and a slow one holds up no other.
"""

from __future__ import annotations

import os
from collections.abc import Callable

from keepfs.errors import StorageError


class Wait(Exception):
    def __init__(self, action: Callable[[], object], *, completes: bool = False) -> None:
        self.action = action
        """Makes one attempt at what the operation waits for. If it raises UnreachableError, it is called again."""
        self.completes = completes
        """Whether the operation is complete once the action is, and so must not be run again."""


class UnreachableError(StorageError):
    """No server answered, or none could reach its storage. A later attempt may succeed."""


def failure(code: int, cause: str | None = None) -> OSError:
    """The OSError that an operation raises for this errno."""
    return OSError(code, cause or os.strerror(code))
