"""What readers and connectors produce: units with a stable key, each made of one or more memories."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from keepfs.errors import KeepfsError, RefusedError
from keepfs.model import limits
from keepfs.model.offers import Place, Settled
from keepfs.model.value import Value

Fields = dict[str, Any]
"""A memory's fields, as in a line of JSON that `import` reads. A field that is None counts as left out."""


class Unit(Value):
    """One record, file or item of a source. A later run compares it with what was stored under its key."""

    key: str
    """The same in every run, even if the text changes. It is stored as `ref`."""
    parts: tuple[Fields | Settled, ...]
    updated: datetime | str | None = None
    """The date to give a part that replaces an earlier version."""
    past: tuple[Fields, ...] = ()
    """For a unit of one part: the earlier versions of that part, oldest first."""
    replaces: tuple[str, ...] = ()
    """The keys of earlier units that it supersedes."""
    owner: str | None = None
    """The agent that must store it, since nobody else may read it."""
    readers: tuple[str, ...] = ()
    is_retired: bool = False
    is_loose: bool = False
    """Whether the parts are separate facts, which can be recognised only by their words."""


class Turn(Value):
    """Something that was said. It never changes, so no earlier version is looked for."""

    key: str
    fields: Fields
    former_keys: tuple[str, ...] = ()
    """Other keys under which it may be stored already."""
    is_withdrawn: bool = False
    """Its speaker took it back, so it is retired if it is stored."""


Found = tuple[Place, Unit | Turn | Settled | KeepfsError | Mapping[str, Any]]
"""What a reader yields: a place in the source, and what is there."""


class ImportContext(Value):
    """What a reader needs to know about the import that it is part of."""

    root: str
    namespace: str | None
    """The namespace that the user asked for, if any."""
    agent: str
    stream: str | None = None
    """The temporary file that holds what was piped in."""
    text_column: str | None = None

    @property
    def private_unless_asked(self) -> str:
        return self.namespace or "private"

    def label(self, path: str) -> str:
        """How memories name a file: relative to the project's root or else to the home folder, if it is in either."""
        if path == self.stream:
            return "input"
        folder, name = os.path.split(os.path.abspath(path))
        path = os.path.join(os.path.realpath(folder), name)
        for base, prefix in ((self.root, ""), (os.path.realpath(os.path.expanduser("~")), "~/")):
            if is_inside(path, base):
                return (prefix + os.path.relpath(path, base)).replace(os.sep, "/")
        return path.replace(os.sep, "/")


def is_inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def unreadable(reason: str) -> Settled:
    return Settled(outcome="unreadable", reason=reason)


def failed(error: KeepfsError) -> Settled:
    return Settled(outcome="refused" if isinstance(error, RefusedError) else "unreadable", reason=str(error))


def labels_of(*given: object) -> list[str]:
    """Collect tags or names from lists and comma-separated strings. An invalid one is dropped, not an error."""
    items: list[object] = []
    for value in given:
        if isinstance(value, str):
            items += value.split(",")
        elif isinstance(value, (list, tuple)):
            items += value
        else:
            items.append(value)
    words = (" ".join(str(item).split()) for item in items if isinstance(item, (str, int)))
    fit = (word for word in words if 0 < len(word) <= limits.LABEL_CHARS and word.isprintable())
    return list(dict.fromkeys(fit))[: limits.LIST_ITEMS]


def stated(fields: Mapping[str, Any], without: Iterable[str] = ()) -> Fields:
    """The fields that are not empty, except those named in `without`."""
    left_out = set(without)
    return {name: v for name, v in fields.items() if v not in (None, "", [], (), {}) and name not in left_out}


def as_map(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
