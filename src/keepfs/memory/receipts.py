"""`memory.receipts`: what hooks told an agent, and why."""

from __future__ import annotations

import builtins
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from keepfs.memory.runtime import Part
from keepfs.model import limits
from keepfs.model.results import Entry
from keepfs.status.judge import Judge
from keepfs.store import receipts
from keepfs.store.receipts import Receipt, Told
from keepfs.store.requests import Trap

if TYPE_CHECKING:
    from keepfs.model.reports import Usage

__all__ = ["EDITED", "LEARNED", "WAS_STALE", "Receipt", "Receipts", "Told", "Trap", "checksum", "session_of"]

WAS_STALE, EDITED = "was stale", "edited"
"""The events of receipts that name memories without telling anyone of them."""
LEARNED = "learned"
"""The event of a receipt for a memory that was saved at keepfs's request, or by keepfs. Its `key` is the outcome."""
_SHORTEST_START = 4  # of a session's id that is given without its host


class Receipts(Part):
    """What hooks told an agent, and why."""

    def list(self, *, id: str | None = None, session: str | None = None, limit: int = 10) -> builtins.list[Receipt]:
        """The receipts of hooks that told something, newest first: this agent's, or for a person every agent's.

        `id` keeps those that name this memory, and `session` those of this session. Either may be only the start of an
        id, and `session` may be the host's own id. A memory that the caller may not read has no `reason`.
        """
        limits.check_count("limit", limit, 1, limits.HITS)
        found = [
            receipt
            for receipt in self._every()
            if (receipt.memories or receipt.tokens)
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

    def usage(self, *, limit: int = 20) -> Usage:
        """The memories that hooks told often, and those that they never told, as far back as receipts are kept."""
        from keepfs.memory.usage import usage

        limits.check_count("limit", limit, 1, limits.HITS)
        return usage(self._runtime, self._every(), limit)

    def _every(self) -> Iterator[Receipt]:
        runtime = self._runtime
        every = (
            receipt for _, name in receipts.every_file(runtime.store) for receipt in receipts.read(runtime.store, name)
        )
        return (receipt for receipt in every if runtime.is_person or receipt.agent == runtime.agent)

    def entries(self, ids: Iterable[str]) -> dict[str, Entry]:
        """The memories with these ids that the caller may read, by id, as they are now and whatever their status."""
        runtime, wanted = self._runtime, set(ids)
        if not wanted:
            return {}

        def find(judge: Judge) -> dict[str, Entry]:
            docs = judge.catalog.in_scope(runtime.scope, judge.catalog.with_ids(wanted))
            return {entry.id: entry for entry in judge.entries(docs).values()}

        return runtime.read(find, depth="folders", used=lambda found: [entry.path for entry in found.values()])


def session_of(host: str, given: str) -> str:
    """keepfs's id for a host's session, or "" if the host gave none.

    The id is short, since agents and people type it. It ends in a checksum, since some hosts' ids start with the time.
    """
    if not given:
        return ""
    start = re.sub(r"[^a-z0-9]", "", given[:64].lower())[:8]
    return f"{host}-{start}{checksum(given)}"


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _is_of(receipt: Receipt, session: str) -> bool:
    """Whether `session` names the receipt's session: as the start of keepfs's id, or as the host's own id."""
    starts = [session.lower()]
    if len(session) >= _SHORTEST_START:
        starts.append(f"{receipt.host}-{session.lower()}")
    return receipt.session.startswith(tuple(starts)) or receipt.session == session_of(receipt.host, session)
