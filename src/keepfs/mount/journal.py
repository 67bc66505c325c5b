"""Writes that were acknowledged and are not stored yet, so that a mount which is killed loses none.

Each is one file: a line of JSON, then the bytes that have passed the gate. Its mount holds a lock on it, so a file that
is not locked is left over. The journal outlives its process but is not synced, so as on a plain disk, a write is safe
from a power cut only after fsync, which stores it.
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
    """A write that was found in the journal."""

    path: str
    append: bool
    revision: str
    """The file's revision when the write began."""
    data: bytes


class Entry:
    """One write's file in the journal, open and locked."""

    def __init__(self, file: str, descriptor: int, start: int) -> None:
        self._file = file
        self._descriptor = descriptor
        self._start = start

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
        """Unlock the entry and keep it, for a later try by this mount or the next."""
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
        """Yield this agent's left-over writes, oldest first. The caller must `drop` or `leave` each entry."""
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
        """Lock and read an entry. Returns None if it is in use, damaged, removed or another agent's."""
        with suppress(OSError, ValueError, TypeError, LookupError, KeepfsError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            line, _, data = os.read(descriptor, 2 * limits.FILE_BYTES).partition(b"\n")
            header = json.loads(line)
            check_version("An open write", header[VERSION_KEY])
            if header["agent"] == self._agent and os.fstat(descriptor).st_nlink:
                path = str(header["path"])
                revision = str(header.get("revision", ""))
                return LeftOver(path=path, append=bool(header["append"]), revision=revision, data=data)
        return None

    def _files(self) -> list[str]:
        """The journal's files, oldest first."""
        if self._is_behind_a_link():
            return []
        dated = []
        with suppress(OSError):
            for name in os.listdir(self._folder):
                file = os.path.join(self._folder, name)
                with suppress(FileNotFoundError):
                    dated.append((os.lstat(file).st_mtime_ns, file))
        return [file for _, file in sorted(dated)]

    def _is_behind_a_link(self) -> bool:
        """Whether the folder or its parent is a symbolic link, which a cloned repository could aim anywhere."""
        return os.path.islink(self._folder) or os.path.islink(os.path.dirname(self._folder))
