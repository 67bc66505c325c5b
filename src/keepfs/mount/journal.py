"""Writes that were acknowledged and are not stored yet, so that a mount which is killed loses none.

Each is one file: a line of JSON, then the bytes that have passed the gate. Its mount holds a lock on it, and any
that nobody holds is left over. Like a plain disk's cache, it outlives the process, and a power cut only after fsync.
"""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress

from keepfs.errors import KeepfsError, StorageError
from keepfs.model import limits
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import FORMAT
from keepfs.model.value import Value
from keepfs.system.files import NOT_FOLLOWED, explained

_SUFFIX = ".tmp"  # with a leading dot, this is what `purge` erases as a draft


class LeftOver(Value):
    path: str
    append: bool
    revision: str
    """That of the file when the write began."""
    data: bytes


class Entry:
    def __init__(self, file: str, descriptor: int, start: int) -> None:
        self._file, self._descriptor, self._start = file, descriptor, start

    def save(self, data: bytearray, changed_from: int) -> None:
        with explained("write", self._file):
            while changed_from < len(data):
                changed_from += os.pwrite(self._descriptor, data[changed_from:], self._start + changed_from)
            os.ftruncate(self._descriptor, self._start + len(data))

    def drop(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(self._file)
        self.leave()

    def leave(self) -> None:
        """For a later try, by this mount or the next."""
        os.close(self._descriptor)


class Journal:
    def __init__(self, folder: str, agent: str) -> None:
        self._folder = folder
        self._agent = agent

    def begin(self, path: str, *, append: bool, revision: str) -> Entry:
        writer = {VERSION_KEY: FORMAT, "agent": self._agent, "pid": os.getpid()}
        header = json.dumps(writer | {"path": path, "append": append, "revision": revision}).encode()
        file = os.path.join(self._folder, f".{os.urandom(8).hex()}{_SUFFIX}")
        with explained("write", file):
            if self._is_behind_a_link():
                raise StorageError(f"Cannot write to {self._folder}. {NOT_FOLLOWED}")
            if not os.path.isdir(self._folder):
                os.makedirs(self._folder, exist_ok=True)
            descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            entry = Entry(file, descriptor, len(header) + 1)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                os.write(descriptor, header + b"\n")
            except OSError:
                entry.drop()
                raise
        return entry

    def left_over(self) -> Iterator[tuple[Entry, LeftOver]]:
        """This agent's, oldest first. Drop or leave each."""
        for file in self._files():
            try:
                descriptor = os.open(file, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
            except OSError:
                continue
            entry = Entry(file, descriptor, 0)
            if found := self._claim(descriptor):
                yield entry, found
            else:
                entry.leave()

    def _claim(self, descriptor: int) -> LeftOver | None:
        with suppress(OSError, ValueError, TypeError, LookupError, KeepfsError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            line, _, data = os.read(descriptor, 2 * limits.FILE_BYTES).partition(b"\n")
            header = json.loads(line)
            check_version("An open write", header[VERSION_KEY])
            if header["agent"] == self._agent and os.fstat(descriptor).st_nlink:
                path, revision = str(header["path"]), str(header.get("revision", ""))
                return LeftOver(path=path, append=bool(header["append"]), revision=revision, data=data)
        return None

    def _files(self) -> list[str]:
        dated = []
        with suppress(OSError):
            for name in [] if self._is_behind_a_link() else os.listdir(self._folder):
                with suppress(FileNotFoundError):
                    dated.append((os.lstat(file := os.path.join(self._folder, name)).st_mtime_ns, file))
        return [file for _, file in sorted(dated)]

    def _is_behind_a_link(self) -> bool:
        """A cloned repository could aim one anywhere."""
        return os.path.islink(self._folder) or os.path.islink(os.path.dirname(self._folder))
