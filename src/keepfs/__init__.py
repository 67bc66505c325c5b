"""Memory for AI agents, kept as plain files.

>>> memory = Memory.init(".")
>>> memory.remember("Use D1 for tenant metadata.", kind="decision")
>>> memory.recall("where is tenant data kept?")
"""

from typing import TYPE_CHECKING

from keepfs.errors import (
    ConflictError,
    InvalidInputError,
    KeepfsError,
    KeepfsWarning,
    NewerFormatError,
    NotFoundError,
    ProviderError,
    RefusedError,
    StorageError,
)
from keepfs.memory.facade import Memory
from keepfs.model.results import Briefing, Entry, Hit, Saved, Status

if TYPE_CHECKING:
    from keepfs.memory.asynchronous import AsyncMemory

__version__ = "0.1.0"
__all__ = [
    "AsyncMemory",
    "Briefing",
    "ConflictError",
    "Entry",
    "Hit",
    "InvalidInputError",
    "KeepfsError",
    "KeepfsWarning",
    "Memory",
    "NewerFormatError",
    "NotFoundError",
    "ProviderError",
    "RefusedError",
    "Saved",
    "Status",
    "StorageError",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # asyncio takes longer to import than a whole recall takes to run.
        if name == "AsyncMemory":
            from keepfs.memory.asynchronous import AsyncMemory

            return AsyncMemory
        raise AttributeError(f"module 'keepfs' has no attribute {name!r}")
