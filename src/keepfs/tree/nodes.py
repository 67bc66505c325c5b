"""What the tree is made of. A node is cheap to make, and asks the store only when it is asked."""

from __future__ import annotations

import errno
import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError, RefusedError
from keepfs.memory.facade import Memory
from keepfs.model import limits
from keepfs.model.times import Clock
from keepfs.model.value import Value, plain

HELP = "_help.txt"
_LONGEST_SECRET = 2000
Listing = dict[str, bool]
"""Each name in a folder, and whether it is a folder."""


class TooLargeError(InvalidInputError):
    def __init__(self) -> None:
        super().__init__(
            f"The text is over the limit of {limits.TEXT_BYTES // 1024} KiB. Nothing was stored: split it."
        )


class NotEmptyError(ConflictError):
    """A folder cannot go, or be replaced, while it holds something."""


class OutOfBoundsError(NotFoundError):
    """A path that this agent may not know of. It reads the same whether or not anything is there."""


_ERRNOS: dict[type[KeepfsError], int] = {
    TooLargeError: errno.EFBIG,
    NotEmptyError: errno.ENOTEMPTY,
    NotFoundError: errno.ENOENT,
    ConflictError: errno.EEXIST,
    InvalidInputError: errno.EINVAL,
}


def errno_of(error: KeepfsError) -> int:
    if isinstance(error, RefusedError):
        return {"policy": errno.EACCES, "quota": errno.EDQUOT}.get(error.cause, errno.EPERM)
    if isinstance(error.__cause__, OSError) and error.__cause__.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
        return error.__cause__.errno
    return next((number for kind, number in _ERRNOS.items() if isinstance(error, kind)), errno.EIO)


def missing() -> NotFoundError:
    return NotFoundError(f"There is no such file or folder. List its parent, or read the {HELP} there.")


def fixed(what: str) -> RefusedError:
    """The error for changing something that cannot be changed."""
    return RefusedError(f"Refused: {what}. {HELP} in its folder says what can be done there.", "policy")


def as_json(value: Mapping[str, Any]) -> str:
    return json.dumps(plain(value), ensure_ascii=False, indent=2, default=str) + "\n"


class Info(Value):
    is_folder: bool = False
    size: int = 0
    modified: datetime | None = None
    is_writable: bool = False


class Node:
    def info(self) -> Info:
        """What `stat` needs. Raises NotFoundError if nothing is there yet. It runs no search, and changes nothing."""
        raise NotImplementedError

    def remove(self) -> None:
        raise fixed("this cannot be removed")

    def make_folder(self) -> None:
        self.info()
        raise ConflictError("It exists already.")


class File(Node):
    is_live = False
    """Whether its text is stored, so that an open file may be read again or written to in the middle."""

    def info(self) -> Info:
        return Info(size=len(self.peek().encode(errors="replace")))

    def peek(self) -> str:
        """The text for `info` to measure: what `read` gives, but with no search run and no read marker moved."""
        raise NotImplementedError

    def read(self) -> str:
        return self.peek()

    def check(self, text: str, *, append: bool = False, passed: int = 0) -> None:
        """Raise what `write` would for a text that starts like this. Its first `passed` characters were checked."""
        raise fixed("this file is read-only")

    def is_complete(self, text: str) -> bool:
        """Whether to write it now, without waiting for more, so that any refusal reaches the writer."""
        return False

    def write(self, text: str, *, append: bool = False) -> str | None:
        """Store a whole text. Returns what the writer should know, if the outcome was not the plain one."""
        raise fixed("this file is read-only")

    def revision(self) -> str:
        """A value that differs whenever the content that a write would replace does. Empty if it replaces nothing."""
        return ""

    def rescue(self, text: str) -> str | None:
        """Keep a text that was meant for an earlier revision, and leave the file alone. Returns where it is."""
        raise fixed("this file is read-only")


class Sink(File):
    """A file that takes text and shows none."""

    def info(self) -> Info:
        return Info(is_writable=True)

    def peek(self) -> str:
        return ""


class Generated(File):
    """A read-only file whose text a function makes. Give `read` if making it runs a search or moves a read marker."""

    def __init__(self, peek: Callable[[], str] = str, read: Callable[[], str] | None = None) -> None:
        self._peek, self._read = peek, read or peek

    def peek(self) -> str:
        return self._peek()

    def read(self) -> str:
        return self._read()


class Folder(Node):
    help = ""

    def info(self) -> Info:
        return Info(is_folder=True)

    def list(self) -> Listing:
        return {HELP: False}

    def child(self, name: str) -> Node:
        """The node with this name, which need not exist yet if it could be made."""
        if name in (HELP, ":help"):
            return Generated(lambda: self.help)
        raise missing()

    def folder(self, name: str) -> Folder:
        """The child with this name, which must be a folder since the path goes on through it."""
        if not isinstance(child := self.child(name), Folder):
            raise missing()
        return child


def unchecked_part(text: str, passed: int) -> str:
    """The text after its first `passed` characters, with enough before them to find a secret that spans two writes."""
    latest = max(0, passed - _LONGEST_SECRET)
    earliest = max(0, latest - _LONGEST_SECRET)
    line_end = text.rfind("\n", earliest, latest)
    return text[earliest if line_end < 0 else line_end + 1 :]


def stored_size(text: str) -> int:
    if (size := len(text.strip().encode(errors="replace"))) > limits.TEXT_BYTES:
        raise TooLargeError
    return size


class Context(Value):
    """What the nodes of a local tree share."""

    memory: Memory
    clock: Clock
    moves_markers: bool
    """False on a read-only mount, where reading `:delta` or `:inbox` marks nothing as read."""
    before_search: Callable[[], object]


class Parameters:
    """What follows `?` in a name, as in `:search?q=dark+mode&limit=5`."""

    def __init__(self, text: str, *known: str) -> None:
        # An & that starts no parameter belongs to the value, as in `q=R&D`.
        pairs = (part.partition("=") for part in re.split(r"&(?=\w+=)", text) if part)
        self._values = {name: value for name, _, value in pairs}
        if unknown := self._values.keys() - set(known):
            fix = f"Use {', '.join(known)}" if known else "This file takes none"
            raise InvalidInputError(f"The parameter {limits.echo(min(unknown))} is not known. {fix}.")

    def text(self, name: str) -> str | None:
        return unquote(self._values[name]) if self._values.get(name) else None

    def query(self) -> str:
        """A plus between two words is a space, and the ones in `C++` are not."""
        return unquote(re.sub(r"(?<=[^\s+])\+(?=[^\s+])", " ", self._values.get("q", ""))).strip()

    def number(self, name: str, default: int, low: int = 1, high: int = 10**9) -> int:
        given = self.text(name) or str(default)
        number = int(given) if given.isdecimal() and len(given) < 12 else given
        limits.check_count(name, number, low, high)
        return int(number)
