"""Evidence as it is stored: one short line for each thing that a memory names, and where that stood.

The first line has the version and a checksum of the text, so that evidence never outlives the words that it was found
for. A line holds only words of that text, a path, and a name from the code.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from keepfs.model import names
from keepfs.model.record import EPISODE, OUTSIDE, Record

PATH = "path"  # a file or folder is there
NAME = "name"  # an identifier is in the project, beside `key` if there is one
WORD = "word"  # the same in any case: a dependency or a tool
HERE = "here"  # a name is in this very file or symbol
DEFINED = "defined"  # a name is defined in this very file
UNIQUE = "unique"  # no other file defines an anchored symbol, so one that does later has taken it over
VALUE = "value"  # `key` has this value

_VERSION = "v1"
_NOT_THE_PROJECTS = (names.USERS, names.STORES, names.MESSAGES)
_PARTIAL = " partial"
_LINE = r"(\w+) (\S+)(?: by (\S+))?(?: line (\w+))? in ([^#]+)(?:#(.+))?"


class Item(NamedTuple):
    kind: str
    term: str
    file: str
    symbol: str = ""
    key: str = ""
    shape: str = ""
    """A checksum of a value's line without the value, by which the line is found again."""

    def __str__(self) -> str:
        parts = (("", self.term), ("by ", self.key), ("line ", self.shape), ("in ", self.place))
        return " ".join([self.kind, *(label + part for label, part in parts if part)])

    @property
    def place(self) -> str:
        return f"{self.file}#{self.symbol}" if self.symbol else self.file


def may_have(record: Record) -> bool:
    """An episode tells of its own moment, and a personal memory is for every project."""
    return record.kind != EPISODE and not names.is_personal(record.namespace)


def reach(record: Record, *, has_anchors: bool, searches: bool) -> Literal["project", "anchors"] | None:
    """Where a memory's evidence is looked for.

    Goals and summaries are not about the present, and what users, senders and outsiders say is not about the project,
    so for those only an anchor ties them to code. The same goes for what a file of the project itself says.
    """
    if not may_have(record):
        return None
    is_own = record.channel not in OUTSIDE and record.namespace.partition("/")[0] not in _NOT_THE_PROJECTS
    if searches and is_own and not record.is_derived and record.kind not in ("goal", "summary"):
        return "project"
    return "anchors" if has_anchors else None


def written(text: str, items: Iterable[Item], *, is_partial: bool = False) -> tuple[str, ...]:
    """The lines to store. `is_partial` says that the project was too large to search while the writer waited."""
    return (_heading(text) + _PARTIAL * is_partial, *map(str, items))


def is_for(text: str, lines: Sequence[str]) -> bool:
    """Whether the lines were found for this text, and are in a version that this keepfs reads."""
    return bool(lines) and lines[0].removesuffix(_PARTIAL) == _heading(text)


def is_partial(lines: Sequence[str]) -> bool:
    return lines[0].endswith(_PARTIAL)


def read(lines: Sequence[str]) -> list[Item]:
    """The items in stored lines. A line that makes no sense is passed over."""
    matches = (match.groups("") for line in lines if (match := re.fullmatch(_LINE, line)))
    return [Item(kind, term, file, symbol, key, shape) for kind, term, key, shape, file, symbol in matches]


def files_of(lines: Sequence[str]) -> set[str]:
    return {file for line in lines if (file := line.partition(" in ")[2].partition("#")[0])}


def _heading(text: str) -> str:
    return f"{_VERSION} for text {zlib.crc32(text.encode()):08x}"
