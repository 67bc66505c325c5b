"""The audit trail: one JSON line for everything that was written, repeated, set aside or refused."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from keepfs.model import names
from keepfs.model.fields import VERSION_KEY
from keepfs.model.record import FORMAT
from keepfs.model.times import format_time
from keepfs.store import git
from keepfs.store.store import AUDIT, LOCAL, Store, shown
from keepfs.system import files

_to_json = json.JSONEncoder(ensure_ascii=False).encode
TRANSIENT = b'"action": "transient"'
_ANY_SIZE = 1 << 40
_CLONE = f"{LOCAL}/clone-id"


class AuditTrail:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._clone = ""

    def append(self, lines: Iterable[Mapping[str, Any]], at: datetime, *, private: bool, sync: bool) -> None:
        """Call with the store's lock held. `private` lines stay out of git and out of sync."""
        start = {VERSION_KEY: FORMAT, "at": format_time(at)}
        data = "".join([_to_json({**start, **line}) + "\n" for line in lines]).encode()
        with files.explained("write to", shown(AUDIT)):
            name = f"{LOCAL}/{AUDIT}/{at:%Y-%m}.jsonl" if private else self._shared_file(at)
            flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | files.BINARY | files.NO_FOLLOW
            with open(os.open(self._store.path_to_write(name), flags, 0o666), "rb+") as trail:
                if trail.seek(0, os.SEEK_END):
                    trail.seek(-1, os.SEEK_END)
                    if trail.read(1) != b"\n":  # a writer was killed in mid-line
                        data = b"\n" + data
                trail.write(data)
                if sync:
                    trail.flush()
                    os.fsync(trail.fileno())

    def _shared_file(self, at: datetime) -> str:
        """A file that git has never seen, since a change to one that it has would block a stash, merge or checkout.

        Git cannot take a file in without writing its index, and each state of the index has a file of its own.
        """
        top = self._store.top
        part = f"-{names.derived_id(ascii(git.index_stamp(top) or names.new_id()))}" if top else ""
        return f"{AUDIT}/{self._writer()}/{at:%Y-%m}{part}.jsonl"

    def _writer(self) -> str:
        """One writer is one branch of one clone, so no two histories ever append to the same file."""
        if not self._clone:
            if not self._store.read(_CLONE, 1024):
                files.replace_file(self._store.path_to_write(_CLONE), names.new_id().encode())
            self._clone = repr(self._store.read(_CLONE, 1024))
        return names.derived_id(ascii((self._clone, self._store.root, git.head(self._store.root))))


def joined(ours: bytes, theirs: bytes) -> bytes:
    """A file of lines, followed by those lines of another that it lacks."""
    known = set(lines := ours.splitlines())
    return b"".join(line + b"\n" for line in [*lines, *(line for line in theirs.splitlines() if line not in known)])


def take_transients(store: Store, name: str, committed: bytes) -> None:
    """Move the transient texts in a file of the team's trail to the private trail, except for those in `committed`."""
    was = store.read(name, _ANY_SIZE) or b""
    known = set(committed.splitlines())
    taken = dict.fromkeys(line for line in was.splitlines() if TRANSIENT in line and line not in known)
    if taken:
        private = f"{LOCAL}/{AUDIT}/{name.rpartition('/')[2]}"
        there = store.read(private, _ANY_SIZE)
        store.replace(private, joined(there or b"", b"\n".join(taken)), was=there, limit=_ANY_SIZE)
        rest = b"".join(line for line in was.splitlines(keepends=True) if line.rstrip(b"\r\n") not in taken)
        store.replace(name, rest or None, was=was, limit=_ANY_SIZE)
