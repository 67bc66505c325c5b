"""Memory for AI agents, kept as plain files.

memory = Memory.init(".")
memory.remember("Use D1 for tenant metadata.", kind="decision")
memory.recall("where is tenant data kept?")
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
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
    from keepfs.memory.asynchronous import AsyncMemory
    from keepfs.memory.facade import Memory
    from keepfs.memory.remote.asynchronous import AsyncRemoteMemory
    from keepfs.memory.remote.client import RemoteMemory
    from keepfs.model.results import Added, Briefing, Entry, Hit, Saved, Status
else:

    def __getattr__(name: str) -> object:
        if name == "errors":
            return __import__("keepfs.errors", fromlist=["KeepfsError"])
        # Each loads when first used: asyncio alone takes longer to import than a whole recall takes to run.
        if name not in __all__:
            raise AttributeError(f"module 'keepfs' has no attribute {name!r}")
        others = "errors" if name.endswith(("Error", "Warning")) else "model.results"
        module = {
            "Memory": "memory.facade",
            "AsyncMemory": "memory.asynchronous",
            "RemoteMemory": "memory.remote.client",
            "AsyncRemoteMemory": "memory.remote.asynchronous",
        }.get(name, others)
        return getattr(__import__(f"keepfs.{module}", fromlist=[name]), name)


__version__ = "0.1.0"
__all__ = [
    "Added",
    "AsyncMemory",
    "AsyncRemoteMemory",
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
    "RemoteMemory",
    "Saved",
    "Status",
    "StorageError",
]
