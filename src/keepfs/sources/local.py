"""What sources note on this machine only, in the store's `local/sources/`. Deleting it loses no memory."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import names
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import FORMAT
from keepfs.store.local_files import SOURCES, LocalFiles
from keepfs.system import files

_MOST_BYTES = 256 * 1024 * 1024


class Local:
    def __init__(self, root: str) -> None:
        self._files = LocalFiles(root)

    def read(self, name: str) -> list[dict[str, Any]]:
        """A file's lines. One that was cut short by a crash is left out."""
        path = self._path(name)
        lines = []
        with suppress(OSError, InvalidInputError):
            for line in files.read_bytes(path, _MOST_BYTES).splitlines():
                with suppress(ValueError, RecursionError):
                    value = json.loads(line)
                    if isinstance(value, dict):
                        lines.append(value)
        for value in lines:
            check_version(path, value.get(VERSION_KEY, FORMAT))
        return lines

    def write(self, name: str, value: dict[str, Any]) -> None:
        with files.explained("write", self._path(name)):
            files.replace_file(self._path(name, make=True), _line(value))

    def append(self, name: str, value: dict[str, Any]) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | files.BINARY | files.NO_FOLLOW
        with (
            files.explained("write", self._path(name)),
            open(os.open(self._path(name, make=True), flags, 0o666), "ab") as file,
        ):
            file.write(b"\n" + _line(value))
            file.flush()
            os.fsync(file.fileno())

    def remove(self, name: str) -> None:
        with files.explained("delete", self._path(name)), suppress(FileNotFoundError):
            os.remove(self._path(name))

    def salt(self, *, keep: bool) -> str:
        """This clone's share in the ids of imported memories, which keeps two clones from making the same id.

        The rest of an id comes from the content, so that a purged memory is recognised and stays out.
        """
        if kept := self.kept_salt():
            return kept
        salt = names.new_id()
        if keep:
            self.write("_salt.json", {"salt": salt})
        return salt

    def kept_salt(self) -> str | None:
        return next((str(kept.get("salt")) for kept in self.read("_salt.json")), None)

    def _path(self, name: str, *, make: bool = False) -> str:
        return self._files.path(f"{SOURCES}/{name}", to_write=make)


def _line(value: dict[str, Any]) -> bytes:
    return json.dumps({VERSION_KEY: FORMAT, **value}).encode() + b"\n"
