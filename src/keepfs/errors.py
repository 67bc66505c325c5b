"""Everything keepfs raises on purpose. A message names the cause and the fix.

KeepfsError           exit status 1
  NotFoundError       no store, or no such memory
  StorageError        the disk refused: full, read-only, locked too long
  NewerFormatError    written by a later keepfs
  ProviderError       a model or a remote service failed
  InvalidInputError   2: a wrong argument, or one past a limit
  RefusedError        3: the gate or the policy said no
  ConflictError       4: someone else changed it first
"""


class KeepfsError(Exception):
    """Base of all keepfs errors."""

    exit_status = 1


class NotFoundError(KeepfsError, LookupError):
    """There is no such store or memory, or none that this agent may see."""


class StorageError(KeepfsError):
    """A file could not be read or written. Nothing that was stored before is lost."""


class NewerFormatError(KeepfsError):
    """The data was written by a later keepfs, and is left untouched."""


class ProviderError(KeepfsError):
    """An embedder, reranker or extractor is missing, misconfigured or failing."""


class InvalidInputError(KeepfsError, ValueError):
    """An argument is malformed or past a limit. Unlike a refusal, its meaning was never judged."""

    exit_status = 2


class RefusedError(KeepfsError):
    """The gate or the policy refused a well-formed request. The message never quotes a secret."""

    exit_status = 3

    def __init__(self, message: str, cause: str = "gate") -> None:
        super().__init__(message)
        self.cause = cause
        """`gate`, `policy` or `quota`."""


class ConflictError(KeepfsError):
    """What was to be changed is no longer what the caller read."""

    exit_status = 4


class KeepfsWarning(UserWarning):
    """Something was skipped or degraded, and the call went on: a broken file, a failing model."""
