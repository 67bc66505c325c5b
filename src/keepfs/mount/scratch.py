"""Files that exist only in this mount: editors' temporary ones, and notes that have no text yet."""

from __future__ import annotations

import errno
import posixpath
from typing import NamedTuple

from keepfs.model.times import system_clock
from keepfs.mount.drafts import put, resize
from keepfs.tree.nodes import Info
from keepfs.tree.notes import Note

_MOST_BYTES = 32 * 1024 * 1024
_MOST_FILES = 10_000


class Scratch:
    def __init__(self, data: bytes = b"", *, is_placeholder: bool = False) -> None:
        self.data = bytearray(data)
        self.modified = system_clock()
        self.is_placeholder = is_placeholder
        """Whether this stands in for a new note that has no text yet."""

    def info(self) -> Info:
        return Info(size=len(self.data), modified=self.modified, is_writable=True)


class _Aside(NamedTuple):
    """A note that was renamed to a scratch name."""

    copy: Scratch
    note: Note
    versions: list[str]
    """The ids of the note's versions when it was set aside."""


class Scratches:
    """A mount's scratch files, and the notes that are set aside.

    Renaming a note to a scratch name, as vim does before it saves, only hides the note in this mount. So the text
    written in its place continues its history, and a crash in between loses nothing.
    """

    def __init__(self) -> None:
        self.files: dict[str, Scratch] = {}
        self._aside: dict[str, _Aside] = {}

    def add(self, path: str, scratch: Scratch) -> Scratch:
        self._check_room(len(scratch.data), 1)
        self.files[path] = scratch
        return scratch

    def temporary(self, path: str) -> Scratch | None:
        """The scratch file at a path, unless it only stands for a note."""
        scratch = self.files.get(path)
        return None if not scratch or scratch.is_placeholder else scratch

    def write(self, scratch: Scratch, data: bytes, offset: int) -> None:
        self._check_room(offset + len(data) - len(scratch.data))
        put(scratch.data, data, offset)
        scratch.modified = system_clock()

    def truncate(self, scratch: Scratch, size: int) -> None:
        self._check_room(size - len(scratch.data))
        resize(scratch.data, size)

    def with_text(self) -> list[str]:
        """The paths of the scratch files that are not empty, which an unmount would lose."""
        return [path for path, scratch in self.files.copy().items() if scratch.data]

    def names_in(self, folder: str) -> list[str]:
        return [posixpath.basename(path) for path in self.files if posixpath.dirname(path) == folder]

    def set_aside(self, path: str, note: Note, copy: Scratch) -> None:
        self._aside[path] = _Aside(copy, note, [version.id for version in note.versions()])

    def is_aside(self, path: str) -> bool:
        """Whether the note at a path is set aside. A version that anyone has written since brings it back."""
        aside = self._aside.get(path)
        if aside and aside.versions != [version.id for version in aside.note.versions()]:
            del self._aside[path]
        return path in self._aside

    def aside_in(self, folder: str) -> list[str]:
        paths = [path for path in self._aside if posixpath.dirname(path) == folder]
        return [posixpath.basename(path) for path in paths if self.is_aside(path)]

    def original(self, copy: Scratch) -> tuple[str, Note] | None:
        """The note that was renamed to this file, if nothing has taken its place."""
        for path, aside in self._aside.items():
            if aside.copy is copy:
                return (path, aside.note) if self.is_aside(path) else None
        return None

    def settle(self, path: str) -> None:
        """Forget any placeholder or set-aside note at a path, so that it shows what the store has."""
        self._aside.pop(path, None)
        self.drop_placeholder(path)

    def drop_placeholder(self, path: str) -> None:
        if (scratch := self.files.get(path)) and scratch.is_placeholder:
            del self.files[path]

    def move_folder(self, old: str, new: str) -> None:
        for path in [path for path in self.files if path.startswith(f"{old}/")]:
            self.files[new + path.removeprefix(old)] = self.files.pop(path)

    def _check_room(self, growth: int, files: int = 0) -> None:
        used = sum(len(scratch.data) for scratch in self.files.values()) if growth > 0 else 0
        if used + growth > _MOST_BYTES or len(self.files) + files > _MOST_FILES:
            limit = f"{_MOST_BYTES // 1024**2} MiB and {_MOST_FILES:,} files"
            raise OSError(errno.ENOSPC, f"Temporary and empty files may take {limit} in all. Remove some.")
