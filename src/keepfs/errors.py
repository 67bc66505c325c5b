"""Everything keepfs raises on purpose. A message names the cause and the fix.

KeepfsError           exit status 1
  NotFoundError       no store, or no such memory
  StorageError        the disk refused: full, read-only, locked too long
  NewerFormatError    written by a later keepfs
  ProviderError       a model or a remote service failed
  InvalidInputError   2: a wrong argument, or one past a limit
  RefusedError        3: the gate or the policy said no
  ConflictError       4: someone else changed it first

An error about one argument says which, so that the command line can name the option in its place. An error that is
quoted in another message, as that of a file's field or an imported line is, keeps its own words.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class KeepfsError(Exception):
    """Base of all keepfs errors."""

    exit_status = 1
    argument: str | None = None
    """The name of the argument that was wrong, if it was one."""
    _called = ""

    def about(self, argument: str, *, called: str | None = None) -> Self:
        """Record which argument was wrong, and return this error.

        The message must name it before it quotes any value: by its name, or else by the words `called`.
        With `called=""`, the message does not name it.
        """
        self.argument = argument
        self._called = argument if called is None else called
        return self

    def naming(self, spelling: str) -> str:
        """The message, with the argument spelled another way, such as `--as-of` for `as_of`."""
        if self._called:
            return str(self).replace(self._called, spelling, 1)
        return f"{spelling}: {self}"


class NotFoundError(KeepfsError, LookupError):
    """There is no such store or memory, or none that this agent may see."""

    wanted: str | None = None
    """The id or path that was asked for, if a memory is missing."""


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


@contextmanager
def checking(argument: str) -> Iterator[None]:
    """Blame `argument` for any InvalidInputError in the block. For checks that do not know the argument's name."""
    try:
        yield
    except InvalidInputError as error:
        if error.argument != argument:
            error.about(argument, called="")
        raise
