"""How much more an agent may store. Its live and held memories count; what it forgets or corrects does not."""

from __future__ import annotations

from keepfs.errors import RefusedError
from keepfs.model.access import POLICY, Access
from keepfs.model.record import Record
from keepfs.model.results import is_in_view
from keepfs.status.judge import Judge


class Allowance:
    def __init__(self, access: Access, judge: Judge) -> None:
        self._access = access
        self._sizes: dict[str, int] = {}
        if has_quota(access):
            rows = judge.catalog.written_by(access.agent)
            judged = judge.entries(doc for doc, _, needs_a_look in rows if needs_a_look)
            retired = {
                doc
                for doc, entry in judged.items()
                if not is_in_view(entry.status, "live") and entry.status.lifecycle != "pending_verification"
            }
            counted = {doc: size for doc, size, _ in rows if doc not in retired}
            self._sizes = dict(zip(judge.catalog.ids(counted), counted.values(), strict=True))
        self._bytes = sum(self._sizes.values())

    def spend(self, record: Record, size: int | None = None, count: int = 1) -> None:
        """Count a new memory, or refuse it. A dry run may ask about `count` memories of `size` bytes in all."""
        access = self._access
        if not has_quota(access):
            return
        if size is None:
            size = len(record.text.encode())
        freed = [] if record.held else [old for old in record.supersedes if old in self._sizes]
        growth = size - sum(self._sizes[old] for old in freed)
        for what, limit, used, more in (
            ("memories", access.max_memories, len(self._sizes), count - len(freed)),
            ("bytes", access.max_bytes, self._bytes, growth),
        ):
            if limit is not None and more > 0 and used + more > limit:
                raise RefusedError(
                    f"Refused: {access.agent} has {used:,} {what}, and this would pass its quota of {limit:,}. "
                    f"Forget some, or raise max_{what} in .keepfs/{POLICY}.",
                    "quota",
                )
        for old in freed:
            del self._sizes[old]
        self._sizes[record.id] = size
        self._bytes += growth


def has_quota(access: Access) -> bool:
    return access.max_memories is not None or access.max_bytes is not None
