"""`memory.receipts`: what hooks told an agent, and why."""

from __future__ import annotations

import builtins
import os
import re
import zlib
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any

from keepfs.errors import StorageError
from keepfs.memory.facade import Memory
from keepfs.memory.parts import Part, runtime_of
from keepfs.memory.read import urgent_messages
from keepfs.model import limits, names
from keepfs.model.fields import identifier
from keepfs.model.record import Anchor
from keepfs.model.results import Entry
from keepfs.model.times import FILE_TICK_SECONDS
from keepfs.status.judge import Judge
from keepfs.store import receipts
from keepfs.store.receipts import Receipt, ReceiptFile, Told
from keepfs.store.store import MEMORY
from keepfs.system import machine

# `memory.receipts`: what hooks told an agent, and why.

__all__ = ["EDITED", "WAS_STALE", "Receipt", "Receipts", "Told", "checksum", "session_of"]

WAS_STALE, EDITED = "was stale", "edited"
"""The events of receipts that name memories without telling anyone of them."""


def session_of(host: str, given: str) -> str:
    """keepfs's id for a host's session: short, since agents and people type it. Some hosts' ids start with the time."""
    start = re.sub(r"[^a-z0-9]", "", given[:64].lower())[:8]
    return given and f"{host}-{start}{checksum(given)}"


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _is_of(receipt: Receipt, session: str) -> bool:
    starts = (session.lower(), f"{receipt.host}-{session.lower()}") if len(session) >= 4 else session.lower()
    return receipt.session.startswith(starts) or receipt.session == session_of(receipt.host, session)


class Receipts(Part):
    """What hooks told an agent, and why."""

    def list(self, *, id: str | None = None, session: str | None = None, limit: int = 10) -> builtins.list[Receipt]:
        """Those that told something, newest first: this agent's, or with no agent named everybody's.

        `id` and `session` may be only the start of one, and `session` may be the host's own id for it.
        A memory that the caller may not read has no `reason`.
        """
        runtime = self._runtime
        limits.check_count("limit", limit, 1, limits.HITS)
        found = [
            receipt
            for _, name in receipts.every_file(runtime.store)
            for receipt in receipts.read(runtime.store, name)
            if (runtime.is_person or receipt.agent == runtime.agent)
            and (receipt.memories or receipt.tokens)
            and receipt.event not in (WAS_STALE, EDITED)
            and (not session or _is_of(receipt, session))
            and (not id or any(told.id.startswith(id) for told in receipt.memories))
        ]
        found = sorted(found, key=lambda receipt: receipt.at, reverse=True)[:limit]
        readable = self.entries(told.id for receipt in found for told in receipt.memories)
        return [
            receipt.replace(memories=tuple(t if t.id in readable else t.replace(reason="") for t in receipt.memories))
            for receipt in found
        ]

    def entries(self, ids: Iterable[str]) -> dict[str, Entry]:
        """Those of these memories that the caller may read, as they are now and whatever their status."""
        runtime, wanted = self._runtime, set(ids)

        def find(judge: Judge) -> dict[str, Entry]:
            docs = judge.catalog.in_scope(runtime.scope, judge.catalog.with_ids(wanted))
            return {entry.id: entry for entry in judge.entries(docs).values()}

        return runtime.read(find, depth="folders", used=lambda found: [entry.path for entry in found.values()])


# For keepfs's own hooks. This is not part of the public interface.


class Journal:
    """One session as its hooks see it: its receipts, and quick looks at the store that skip the scan of every file."""

    def __init__(self, memory: Memory, host: str, session: str) -> None:
        self._runtime = runtime = runtime_of(memory)
        session = identifier("A session's id", session)
        self._file = ReceiptFile(runtime.store, runtime.agent, session)
        self._signature: dict[str, Any] = {"agent": runtime.agent, "host": host, "session": session}
        self.code_root = runtime.store.code_root

    def turn(self) -> AbstractContextManager[None]:
        return self._file.turn()

    def read(self) -> list[Receipt]:
        return self._file.read()

    def add(self, event: str, **fields: Any) -> None:
        try:
            self._file.append(Receipt(at=self._runtime.now(), event=event, **self._signature, **fields))
        except StorageError as error:
            self._runtime.warn(f"No receipt was left. {error}")

    def claim_indexing(self) -> bool:
        """True once a minute, so that slow hooks do not each start an indexer."""
        return receipts.claim(self._runtime.store, f"indexing-{int(self._runtime.now().timestamp()) // 60}")

    def namespaces(self) -> list[str] | None:
        """Those that are for a coding agent, which other users' are not. None if there is nothing to leave out."""
        path, users = self._runtime.store.path, set[str]()
        with suppress(FileNotFoundError):
            for top in os.listdir(path(MEMORY)):
                if top.lower() == names.USERS and os.path.isdir(folder := path(f"{MEMORY}/{top}")):
                    users.update(f"{names.USERS}/{name}" for name in os.listdir(folder) if name[0] != ".")
        own = users and users & set(map(names.user_namespace, (names.DEFAULT_USER, machine.login_name())))
        return None if users == own else [names.SHARED, names.PRIVATE, *sorted(own)]

    def store_size(self) -> int:
        return int(self._runtime.read(lambda judge: judge.catalog.columns.memories, depth=None))

    def urgent_messages(self) -> list[Entry]:
        """Those that are unread, as of the last recall."""
        return self._runtime.read(lambda judge: urgent_messages(self._runtime, judge), depth=None)

    def stale_since(self, moment: datetime) -> list[Entry]:
        """The stale memories whose drifted code was changed or removed after that moment."""
        runtime = self._runtime

        def find(judge: Judge) -> list[Entry]:
            def drifted_since(anchor: Anchor) -> bool:
                now = judge.drift.current_hash(anchor.file, anchor.symbol)
                return (now is None or anchor.hash not in (None, now)) and self.has_changed(anchor.file, moment)

            anchored, root = judge.catalog.anchored_files(), self.code_root
            # One that is missing may have moved, and changed where it is now.
            files = tuple(f for f in anchored if self.has_changed(f, moment) or not os.path.exists(f"{root}/{f}"))
            stale = judge.stale(runtime.scoped({}).replace(files=files)) if files else []
            return [entry for entry in stale if any(map(drifted_since, entry.anchors))]

        return runtime.read(find, depth="folders", used=lambda entries: [entry.path for entry in entries])

    def has_changed(self, file: str, since: datetime) -> bool:
        """A file that is gone goes by its folder. One that was moved here keeps its mtime, but not its ctime."""
        while True:
            with suppress(OSError, ValueError):
                found = os.stat(os.path.join(self.code_root, file))
                return max(found.st_mtime, found.st_ctime) >= since.timestamp() - FILE_TICK_SECONDS
            if file == (file := os.path.dirname(file)):
                return False
