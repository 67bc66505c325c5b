"""The chunk store: named, immutable objects. A name is `KIND/ID`, of lower-case letters and digits."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from keepfs.system.files import replacing
from keepfs.system.machine import sync_folder

PACKS = "packs"
"""The kind of object that holds the chunks of disks."""
REPLICAS = "replicas"
"""The kind of object that holds the files of teams' projects."""
ACCESS = "access"
"""The kind of object that records a change to teams' keys, invitations or members."""


class Blobs(Protocol):
    """Every method raises OSError if the store fails, with ENOSPC if it is full."""

    def put(self, name: str, parts: Sequence[bytes | memoryview]) -> None:
        """Store the parts as one object, whole or not at all, and durably before returning."""

    def get(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        """Reads an object, or a range of it, which may come short. Raises FileNotFoundError if there is none."""

    def delete(self, name: str) -> None:
        """Deletes an object. It is no error if there is none."""

    def list(self, kind: str) -> Iterator[tuple[str, float]]:
        """Yields the name of each object of this kind, and the time when it was stored."""

    def kinds(self) -> Iterator[str]:
        """Yields every kind of which the store may have objects."""


def is_word(text: str) -> bool:
    """Whether the text is valid as an object's kind or id."""
    return bool(re.fullmatch(r"[a-z0-9]+", text))


class FolderBlobs:
    """A chunk store in a local folder."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).absolute()

    def put(self, name: str, parts: Sequence[bytes | memoryview]) -> None:
        path = self._path(name)
        self._make_folder(path.parent)
        draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
        with replacing(path, mode=0o600, draft=draft) as file:
            file.writelines(parts)

    def get(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        with open(self._path(name), "rb") as file:
            file.seek(start)
            return file.read(length)

    def delete(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def list(self, kind: str) -> Iterator[tuple[str, float]]:
        """Includes the drafts that a crash left, so that they are collected like any object that no row names."""
        for folder in _subfolders(self._folder / kind):
            for path in folder.iterdir():
                name = f"{kind}/{path.name}"
                if path == self._path(name):
                    with suppress(FileNotFoundError):
                        yield name, path.stat().st_mtime

    def kinds(self) -> Iterator[str]:
        return (folder.name for folder in _subfolders(self._folder) if is_word(folder.name))

    def _path(self, name: str) -> Path:
        kind, _, key = name.partition("/")
        return self._folder / kind / key[:2] / key

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(0o700, exist_ok=True)
            sync_folder(str(folder.parent))


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir()] if folder.exists() else []
