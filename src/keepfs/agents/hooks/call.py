"""One run of a hook: what the code for each moment reads, and how it tells and records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from keepfs import Entry, Memory
from keepfs.agents.hooks.answer import Answer
from keepfs.agents.hooks.history import (
    CAPTURED,
    END,
    OPENED,
    REPORTED,
    History,
)
from keepfs.agents.hooks.payload import Payload
from keepfs.memory.receipts import Receipt, Told

if TYPE_CHECKING:
    from keepfs.agents.loaded import Loaded

MOST_ANCHORED = 200


class Call:
    """With `probe`, it writes nothing."""

    def __init__(self, memory: Memory, payload: Payload, *, probe: bool, run_id: str) -> None:
        self._run_id = run_id
        self.memory = memory
        self.payload = payload
        self.probe = probe
        self.hooks = memory.hooks
        self.hooks.spare_git()
        self.receipts = self.hooks.receipts_of(payload.host.name, payload.session or payload.host.name)
        self.asking = self.hooks.asking(payload.host.name, payload.session or payload.host.name)
        self.history = History([], "")
        self.folder = payload.folder
        self.answer = Answer(memory.agent)
        self.is_abandoned = False
        """Set once the hook has answered without it. What it tells after that reaches nobody."""

    @property
    def learns(self) -> bool:
        """Whether this hook may ask for a lesson, or keep anything of the session."""
        return self.hooks.may_learn()

    @cached_property
    def loaded(self) -> Loaded:
        """The rules that the host has given this agent itself."""
        from keepfs.agents.loaded import loaded_in

        return loaded_in(self.payload, self.folder, self.hooks.code_root)

    def has_loaded(self, entry: Entry) -> bool:
        return self.loaded.has(entry.text, entry.source)

    def receipts_of_other_runs(self) -> list[Receipt]:
        """If the resident process died in this very hook, its receipts name memories that the agent never saw."""
        receipts = self.receipts.read()
        if self._run_id and any(receipt.run == self._run_id for receipt in receipts):
            receipts = [receipt for receipt in receipts if receipt.run != self._run_id]
            self.receipts.replace(receipts)
        return receipts

    def tell(self, event: str, heading: str, entries: Sequence[Entry], reasons: Mapping[str, str]) -> None:
        """Add the memories that fit to the answer, and leave a receipt for them."""
        taken, cost = self.answer.add(heading, self.hooks.with_newer(entries))
        told = tuple(Told(id=e.id, reason=reasons.get(e.id, "a newer rival"), stale=is_stale(e)) for e in taken)
        self.record(event, memories=told, tokens=cost)

    def record(self, event: str, **fields: Any) -> None:
        if not self.probe and not (self.is_abandoned and ("tokens" in fields or event == REPORTED)):
            run = "" if event in (OPENED, CAPTURED, END) else self._run_id  # what these record has really happened
            self.receipts.add(event, subagent=self.payload.subagent, key=self.payload.key, run=run, **fields)


def is_stale(entry: Entry) -> bool:
    return entry.status.drift == "stale"


def places(entry: Entry) -> str:
    """The memory's first anchors, or else the files that made it stale, for a message."""
    return ", ".join(map(str, (entry.anchors or entry.drifted_files)[:3]))[:200]
