"""Exact texts under any path of labels, kept as named notes in one namespace."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from keepfs.frameworks import _exact, _places
from keepfs.memory.facade import Memory
from keepfs.model import limits
from keepfs.model.results import Entry

Labels = tuple[str, ...]


class Note(NamedTuple):
    path: Labels
    versions: list[Entry]
    """Oldest first. There are several after a merge, or when other surfaces write the same note."""

    @property
    def entry(self) -> Entry:
        return self.versions[-1]

    @property
    def text(self) -> str:
        return _exact.unpack(self.entry)


class Shelf:
    def __init__(self, memory: Memory, home: str) -> None:
        self._memory = memory
        self._home = home
        self._depth = limits.NESTING - len(home.split("/"))

    def get(self, path: Labels) -> Note | None:
        versions = self._memory.notes.read(self._locate(path)[0])
        return Note(path, versions) if versions else None

    def put(self, path: Labels, text: str, *, valid_until: datetime | None = None, **details: Any) -> None:
        limits.check_size("The text", text, limits.TEXT_BYTES, "Split it into smaller ones.")
        place, stand_ins = self._locate(path)
        body, extra = _exact.pack(text, names=stand_ins, **details)
        self._memory.notes.write(
            place, body, replace_others=True, extra=extra, valid_until=valid_until, channel="agent"
        )

    def remove(self, notes: Iterable[Note]) -> None:
        if ids := [version.id for note in notes for version in note.versions]:
            self._memory.forget(*ids)

    def under(self, prefix: Labels) -> list[Note]:
        """The notes in a folder, at any depth."""
        versions: dict[str, list[Entry]] = {}
        for entry in reversed(self._memory.list(namespace=self.namespace(prefix))):
            versions.setdefault(entry.note_path, []).append(entry)
        notes = (Note(self._path_of(found[-1]), found) for found in versions.values())
        return [note for note in notes if note.path[:-1][: len(prefix)] == prefix]

    def namespace(self, folders: Labels) -> str:
        """The innermost namespace that holds all of a folder."""
        return "/".join([self._home, *map(_places.folder_for, folders[: self._depth])])

    def _locate(self, path: Labels) -> tuple[str, dict[str, list[str]]]:
        """The note's path, and the labels behind each stand-in. Folders past the store's depth go into its name."""
        folders = path[:-1][: self._depth]
        rest = list(path[len(folders) :])
        steps = [*((_places.folder_for(label), [label]) for label in folders), (_places.note_for(rest), rest)]
        place = "/".join([self._home, *(name for name, _ in steps)])
        return place, {name: labels for name, labels in steps if labels != [name]}

    def _path_of(self, entry: Entry) -> Labels:
        stated = _exact.details_of(entry).get("names")
        stand_ins = stated if isinstance(stated, dict) else {}
        steps = entry.note_path[len(self._home) + 1 :].split("/")
        return tuple(str(label) for name in steps for label in stand_ins.get(name) or [name])
