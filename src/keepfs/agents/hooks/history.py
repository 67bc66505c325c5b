"""What a session's receipts say about it. They are all the state that hooks have."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import cached_property

from keepfs import Entry
from keepfs.memory.receipts import EDITED, WAS_STALE, Receipt, Told

# The events of receipts. These tell something:
_BRIEFINGS = START, RESUMED, COMPACTED, SUBAGENT = "start", "resumed", "compacted", "subagent"
PROMPT, FILE, STALE = "prompt", "file", "stale"
# and these only mark the way:
COMPACTING, QUEUED, OPENED, CAPTURED, END = "compacting", "queued", "opened", "captured", "end"

_REPEAT_SECONDS = 10


class History:
    def __init__(self, receipts: list[Receipt], subagent: str) -> None:
        self._all = receipts
        self._sitting = _since(receipts, START, END)
        """Since the session started, or was resumed after its end."""
        own = [receipt for receipt in receipts if receipt.subagent == subagent]
        self._context = _since(own, *_BRIEFINGS, COMPACTING)
        """What this agent, or this subagent, still has in its context window."""

    @property
    def began(self) -> datetime | None:
        return next((receipt.at for receipt in self._sitting if receipt.event != END), None)

    @property
    def is_open(self) -> bool:
        return any(receipt.event == OPENED for receipt in _since(self._all, END))

    @property
    def lacks_briefing(self) -> bool:
        return bool(self._context) and self._context[0].event == COMPACTING

    @property
    def shown(self) -> set[str]:
        told = (receipt for receipt in self._context if receipt.event in (*_BRIEFINGS, PROMPT, FILE))
        return {memory.id for receipt in told for memory in receipt.memories}

    @property
    def shown_for_files(self) -> set[tuple[str, bool]]:
        """Each with whether it was stale then."""
        return {
            (told.id, told.stale) for receipt in self._context if receipt.event == FILE for told in receipt.memories
        }

    @property
    def queued(self) -> tuple[Told, ...]:
        latest = _since(self._context, QUEUED, PROMPT)[:1]
        return latest[0].memories if latest and latest[0].event == QUEUED else ()

    def marked(self, event: str) -> set[str]:
        """The memories whose staleness was last noted by this event."""
        return {id for id, receipt in self._marks.items() if receipt.event == event}

    def is_known_stale(self, entry: Entry) -> bool:
        """Reported already, or stale before this session changed anything, and not verified since."""
        mark = self._marks.get(entry.id)
        if not mark or mark.event == EDITED:
            return False
        return not any(event.anchors is not None and event.at > mark.at for event in entry.events)

    @cached_property
    def _marks(self) -> dict[str, Receipt]:
        notes = (receipt for receipt in self._sitting if receipt.event in (STALE, WAS_STALE, EDITED))
        latest = {told.id: (receipt, told.stale) for receipt in notes for told in receipt.memories}
        return {id: receipt for id, (receipt, is_stale) in latest.items() if is_stale}

    @property
    def captured_turns(self) -> int:
        return max((receipt.turns for receipt in self._all), default=0)

    def just_answered(self, key: str, *events: str) -> bool:
        """Whether this is the second run of a hook that two configs name."""
        latest = [receipt for receipt in self._context if receipt.event not in (OPENED, CAPTURED)][-1:]
        return any(receipt.event in events and receipt.key == key and _is_fresh(receipt) for receipt in latest)

    def twin_answered(self, key: str) -> bool:
        """Copilot has two events for a subagent's start, with no id in common. So they are paired by count."""
        keys = [receipt.key for receipt in self._all if receipt.event == SUBAGENT and _is_fresh(receipt)]
        return 2 * keys.count(key) < len(keys)


def _is_fresh(receipt: Receipt) -> bool:
    return 0 <= (datetime.now(UTC) - receipt.at).total_seconds() < _REPEAT_SECONDS


def _since(receipts: list[Receipt], *events: str) -> list[Receipt]:
    """From the last of these events on, or all if there is none."""
    return receipts[max((at for at, receipt in enumerate(receipts) if receipt.event in events), default=0) :]
