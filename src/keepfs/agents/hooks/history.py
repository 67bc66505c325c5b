"""What a session's receipts say has happened in it."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import cached_property

from keepfs import Entry
from keepfs.memory.receipts import EDITED, LEARNED, WAS_STALE, Receipt, Told

# The events of receipts. These record what was told:
START, RESUMED, COMPACTED, SUBAGENT = "start", "resumed", "compacted", "subagent"
_BRIEFINGS = (START, RESUMED, COMPACTED, SUBAGENT)
PROMPT, FILE, STALE = "prompt", "file", "stale"
WARNED, EXPLAINED, HALTED = "warned", "explained", "halted"
PRECEDENT = "precedent"  # a revert or a fix, before an edit of its file
# These follow a command that fails: a failure, an edit of code after it, and a success with or without a request:
FAILED, CODED, MENDED, TRAPPED = "failed", "coded", "mended", "trapped"
NEWS = "news"  # on resuming, in place of a second briefing
LOADED = "loaded"  # rules that the host itself gave with a file
# These only record the session's progress:
COMPACTING, QUEUED, OPENED, CAPTURED, END = "compacting", "queued", "opened", "captured", "end"
# A request to save, and that the person was told what was learned:
ASKED, REPORTED = "asked", "reported"

_REPEAT_SECONDS = 10  # the same hook within this time is taken for a second run of it


class History:
    """What a session's receipts say about it. `subagent` is empty for the main agent."""

    def __init__(self, receipts: list[Receipt], subagent: str) -> None:
        self._all = receipts
        self._subagent = subagent
        self._this_run = _since(receipts, START, END)
        """The receipts since the session started, or was resumed after its end."""
        own = [receipt for receipt in receipts if receipt.subagent == subagent]
        self._context = _since(own, *_BRIEFINGS, COMPACTING)
        """The receipts for what this agent, or this subagent, still has in its context window."""

    @property
    def began(self) -> datetime | None:
        return next((receipt.at for receipt in self._this_run if receipt.event != END), None)

    @property
    def is_open(self) -> bool:
        """Whether a hook has opened the keepfs session, and none has ended it since."""
        return any(receipt.event == OPENED for receipt in _since(self._all, END))

    @property
    def lacks_briefing(self) -> bool:
        """Whether the context was compacted, and no briefing has been sent since."""
        return bool(self._context) and self._context[0].event == COMPACTING

    @property
    def briefed_at(self) -> datetime | None:
        """When the briefing that is in the agent's context was sent."""
        return next((receipt.at for receipt in self._context[:1] if receipt.event in _BRIEFINGS), None)

    @property
    def awaits_task(self) -> bool:
        """Whether the agent was briefed, and has had no prompt since."""
        return bool(self.briefed_at) and not any(receipt.event in (PROMPT, QUEUED) for receipt in self._context)

    @property
    def shown(self) -> set[str]:
        """The ids of the memories that are in the agent's context."""
        events = (*_BRIEFINGS, NEWS, LOADED, PROMPT, FILE, WARNED, EXPLAINED, PRECEDENT)
        told = (receipt for receipt in self._context if receipt.event in events)
        return {memory.id for receipt in told for memory in receipt.memories}

    def told_by(self, event: str) -> set[str]:
        """The ids of the memories that this kind of event has put in the agent's context."""
        return {told.id for receipt in self._context if receipt.event == event for told in receipt.memories}

    @cached_property
    def failures(self) -> list[Receipt]:
        """What this agent, or this subagent, has seen of failing commands."""
        events = (FAILED, CODED, MENDED, TRAPPED)
        return [receipt for receipt in self._this_run if receipt.event in events and receipt.subagent == self._subagent]

    def just_did(self, event: str, key: str) -> bool:
        return any(receipt.event == event and receipt.key == key and _is_fresh(receipt) for receipt in self._context)

    @property
    def shown_for_files(self) -> set[tuple[str, bool]]:
        """The id of each memory that was shown for a file, with whether it was stale then."""
        return {
            (told.id, told.stale)
            for receipt in self._context
            if receipt.event in (FILE, WARNED)
            for told in receipt.memories
        }

    @property
    def queued(self) -> tuple[Told, ...]:
        """The memories that were chosen for the last prompt, and wait for a tool result."""
        latest = _since(self._context, QUEUED, PROMPT)[:1]
        return latest[0].memories if latest and latest[0].event == QUEUED else ()

    def marked(self, event: str) -> set[str]:
        """The ids of the memories whose staleness was last noted by this event."""
        return {id for id, receipt in self._marks.items() if receipt.event == event}

    def is_known_stale(self, entry: Entry) -> bool:
        """Whether a memory was reported already or was stale before the session, and has not been verified since."""
        mark = self._marks.get(entry.id)
        if not mark or mark.event == EDITED:
            return False
        return not any(event.anchors is not None and event.at > mark.at for event in entry.events)

    @cached_property
    def _marks(self) -> dict[str, Receipt]:
        """For each memory that was stale when last noted, the receipt that noted it."""
        notes = (receipt for receipt in self._this_run if receipt.event in (STALE, WAS_STALE, EDITED))
        latest = {told.id: (receipt, told.stale) for receipt in notes for told in receipt.memories}
        return {id: receipt for id, (receipt, is_stale) in latest.items() if is_stale}

    @property
    def captured_turns(self) -> int:
        return max((receipt.turns for receipt in self._all), default=0)

    @property
    def is_briefed(self) -> bool:
        return bool(self._context) and self._context[0].event in _BRIEFINGS

    def just_answered(self, key: str, *events: str) -> bool:
        """Whether this is the second run of a hook that two configs name."""
        latest = [
            receipt for receipt in self._context if receipt.event not in (ASKED, LEARNED, REPORTED, OPENED, CAPTURED)
        ][-1:]
        return any(receipt.event in events and receipt.key == key and _is_fresh(receipt) for receipt in latest)

    def just_asked(self, key: str) -> bool:
        return any(receipt.event == ASKED and receipt.key == key and _is_fresh(receipt) for receipt in self._all)

    @property
    def last_learned(self) -> datetime | None:
        return max((receipt.at for receipt in self._all if receipt.event == LEARNED), default=None)

    @property
    def unreported(self) -> list[str]:
        """The ids of the new memories that were learned, and that the person has not been told of."""
        new = (r for r in _since(self._all, REPORTED) if r.event == LEARNED and r.key != "duplicate")
        return list(dict.fromkeys(told.id for receipt in new for told in receipt.memories))

    def is_second_of_pair(self, key: str) -> bool:
        """Whether the other of Copilot's two events for a subagent's start has already been answered.

        The two have no id in common, so they are paired by counting the recent receipts of each.
        """
        keys = [receipt.key for receipt in self._all if receipt.event == SUBAGENT and _is_fresh(receipt)]
        return 2 * keys.count(key) < len(keys)


def _is_fresh(receipt: Receipt) -> bool:
    return 0 <= (datetime.now(UTC) - receipt.at).total_seconds() < _REPEAT_SECONDS


def _since(receipts: list[Receipt], *events: str) -> list[Receipt]:
    """The receipts from the last of these events on, or all of them if there is no such event."""
    return receipts[max((at for at, receipt in enumerate(receipts) if receipt.event in events), default=0) :]
