"""Receipts on disk: one JSONL file for each session of an agent. They stay on this machine, and hold no text."""

from __future__ import annotations

import json
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime

from keepfs.errors import KeepfsError, StorageError
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import FORMAT
from keepfs.model.times import parse_time
from keepfs.model.value import Value
from keepfs.store.store import RECEIPTS, Store
from keepfs.system import files
from keepfs.system.lock import locked

KEPT_DAYS, KEPT_SESSIONS, KEPT_BYTES = 30, 200, 256 * 1024
_SUFFIX = ".jsonl"
_TEXT_FIELDS = ("agent", "host", "session", "event", "subagent", "key")


class Told(Value):
    """A memory that a receipt names, and why it was chosen."""

    id: str
    reason: str
    stale: bool = False


class Receipt(Value):
    """The record of one thing that a hook did."""

    at: datetime
    agent: str
    host: str
    session: str
    event: str
    memories: tuple[Told, ...] = ()
    tokens: int = 0
    """The size of the text that the agent was given."""
    core: bool = False
    """Whether that text included core.md."""
    handovers: tuple[str, ...] = ()
    """The sessions whose hand-overs it included."""
    subagent: str = ""
    key: str = ""
    """A checksum of the occasion, to recognise a hook that fires twice."""
    turns: int = 0
    """How many turns of the transcript have been captured."""
    run: str = ""
    """Set when the resident process was asked. If it dies before it answers, the hook takes these receipts back."""
    trace: str = ""
    """Checksums by which hooks follow a command that fails."""


class ReceiptFile:
    """One session's file. It is written without the store's lock, and never fsynced.

    Losing a receipt does little harm: the agent is shown a memory a second time.
    """

    def __init__(self, store: Store, agent: str, session: str) -> None:
        self._store = store
        self._stem = stem_of(agent, session)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Let one hook of the session run at a time. In a store that cannot be written, hooks run without the lock."""
        with ExitStack() as stack:
            with suppress(StorageError, OSError):
                if not os.path.islink(path := self._store.path_to_write(f"{self._stem}.lock")):
                    stack.enter_context(locked(path))
            yield

    def read(self) -> list[Receipt]:
        return read(self._store, self._stem + _SUFFIX)

    def append(self, receipt: Receipt) -> None:
        """Add a line. A file over its limit is cut to its newer half, and a new file prunes the old ones."""
        name = self._stem + _SUFFIX
        line = _line(receipt)
        with files.explained("write", self._store.shown(name)):
            path = self._store.path_to_write(name)
            flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | files.BINARY | files.NO_FOLLOW
            with open(os.open(path, flags, 0o600), "rb+", buffering=0) as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(0, size - KEPT_BYTES // 2))
                tail = file.read()
                if tail and not tail.endswith(b"\n"):  # an earlier write was cut short
                    line = b"\n" + line
                file.write(line)
            if size > KEPT_BYTES:
                files.replace_file(path, tail.partition(b"\n")[2] + line)
        if not size:
            _prune(self._store)

    def replace(self, receipts: list[Receipt]) -> None:
        name = self._stem + _SUFFIX
        with files.explained("write", self._store.shown(name)):
            files.replace_file(self._store.path_to_write(name), b"".join(map(_line, receipts)))


def stem_of(agent: str, session: str) -> str:
    """The name of a session's files, without their suffix."""
    return f"{RECEIPTS}/{session}.{zlib.crc32(ascii(agent).encode()):08x}"


def _line(receipt: Receipt) -> bytes:
    return json.dumps({VERSION_KEY: FORMAT, **receipt.as_dict()}).encode() + b"\n"


def claim(store: Store, what: str) -> bool:
    """Create a marker with this name. Returns True only to the caller that created it."""
    store.make_folder(RECEIPTS)
    with suppress(FileExistsError):
        os.close(os.open(store.path(f"{RECEIPTS}/{what}.claim"), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        return True
    return False


def every_file(store: Store) -> list[tuple[float, str]]:
    """The time of the last receipt and the name of each file, newest first."""
    found = []
    for name in store.walk(RECEIPTS):
        with suppress(OSError):
            if name.endswith(_SUFFIX):
                found.append((os.lstat(store.path(name)).st_mtime, name))
    return sorted(found, reverse=True)


def read(store: Store, name: str) -> list[Receipt]:
    """The receipts in a file, oldest first. Lines that are damaged or of a later format are skipped."""
    with suppress(StorageError):
        lines = (store.read(name, 4 * KEPT_BYTES) or b"").splitlines()
        return [receipt for receipt in map(_parsed, lines) if receipt]
    return []


def _parsed(line: bytes) -> Receipt | None:
    with suppress(KeepfsError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        fields = json.loads(line)
        check_version("A receipt", fields[VERSION_KEY])
        return Receipt(
            **{name: str(fields[name]) for name in _TEXT_FIELDS},
            at=parse_time("at", fields["at"]),
            memories=tuple(
                Told(id=str(told["id"]), reason=str(told["reason"]), stale=bool(told["stale"]))
                for told in fields["memories"]
            ),
            tokens=int(fields["tokens"]),
            core=bool(fields["core"]),
            handovers=tuple(map(str, fields.get("handovers", ()))),
            turns=int(fields["turns"]),
            run=str(fields.get("run", "")),
            trace=str(fields.get("trace", "")),
        )
    return None


def _prune(store: Store) -> None:
    """Delete the files of sessions that are too old or too many, and leftover locks and markers."""
    oldest = time.time() - KEPT_DAYS * 86400
    recent = {name.removesuffix(_SUFFIX) for at, name in every_file(store)[:KEPT_SESSIONS] if at > oldest}
    for name in store.walk(RECEIPTS):
        with suppress(OSError):
            stem = name.rpartition(".")[0]
            path = store.path(name)
            # A young lock may belong to a session that is about to write its first receipt.
            if stem not in recent and (name.endswith(_SUFFIX) or os.lstat(path).st_mtime < time.time() - 60):
                os.remove(path)
