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


class Blobs(Protocol):
    """Every method raises OSError if the store fails, with ENOSPC if it is full."""

    def put(self, name: str, parts: Sequence[bytes | memoryview]) -> None:
        """Store the parts as one object, whole or not at all, and durably before returning."""

    def get(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        """Less than `length` if the object ends first. FileNotFoundError if there is none."""

    def delete(self, name: str) -> None:
        """It is no error if there is none."""

    def list(self, kind: str) -> Iterator[tuple[str, float]]:
        """Each object's name, and when it was stored."""

    def kinds(self) -> Iterator[str]:
        """Those of which there may be objects."""


def is_word(text: str) -> bool:
    """Whether it can be a kind or an id."""
    return bool(re.fullmatch(r"[a-z0-9]+", text))


class FolderBlobs:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).absolute()

    def put(self, name: str, parts: Sequence[bytes | memoryview]) -> None:
        path = self._path(name)
        self._make(path.parent)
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
        """With the drafts that a crash left, so that they are collected like any object that nothing names."""
        for folder in (self._folder / kind).iterdir() if (self._folder / kind).exists() else ():
            for path in folder.iterdir() if folder.is_dir() else ():
                if path == self._path(name := f"{kind}/{path.name}"):
                    with suppress(FileNotFoundError):
                        yield name, path.stat().st_mtime

    def kinds(self) -> Iterator[str]:
        folders = self._folder.iterdir() if self._folder.exists() else ()
        return (folder.name for folder in folders if folder.is_dir() and is_word(folder.name))

    def _path(self, name: str) -> Path:
        kind, _, key = name.partition("/")
        return self._folder / kind / key[:2] / key

    def _make(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make(folder.parent)
            folder.mkdir(0o700, exist_ok=True)
            sync_folder(str(folder.parent))
