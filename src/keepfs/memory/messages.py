"""`memory.messages`: messages between agents. Each is an episode in the recipient's folder, out of recall."""

from __future__ import annotations

from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.memory.runtime import Part, Runtime
from keepfs.model import limits, names
from keepfs.model.fields import line, one_of
from keepfs.model.record import EPISODE
from keepfs.model.reports import IMPORTANCE_BY_PRIORITY, Message
from keepfs.model.results import Entry, Saved
from keepfs.model.times import When, deadline
from keepfs.status.judge import Judge
from keepfs.store.marks import Mark

_INBOX = ":inbox"


class Messages(Part):
    def tell(self, to: str, text: str, *, priority: str = "normal", expires: When | None = None) -> Saved:
        """Send to one agent, or to `@all`. Until it is read, an urgent message heads the recipient's briefings."""
        from keepfs.memory import drafts, write

        runtime = self._runtime
        fields: dict[str, Any] = {"text": text, "kind": EPISODE}
        to = line("The recipient", to, limits.LABEL_CHARS)
        fields["namespace"] = names.inbox_namespace(to if to == names.EVERYONE else to.removeprefix("@"))
        fields["importance"] = IMPORTANCE_BY_PRIORITY[one_of("priority", priority, tuple(IMPORTANCE_BY_PRIORITY))]
        if expires is not None:
            fields["valid_until"] = deadline("expires", expires, runtime.now())
            if fields["valid_until"] <= runtime.now():
                raise InvalidInputError("The message would have expired already. Give a later time.").about(
                    "expires", called=""
                )
        return write.write(runtime, fields, drafts.DURABLE)

    def inbox(self, *, mark_read: bool = False) -> list[Message]:
        """This agent's live messages: unread first, then by priority, then newest first.

        `mark_read` marks them as read for this agent alone, even a broadcast.
        """
        runtime = self._runtime
        mark = Mark(runtime.store, runtime.agent, _INBOX)
        entries = runtime.read(lambda judge: _received(runtime, judge))
        seen = mark.read()
        ids = {entry.id for entry in entries}
        if mark_read and not seen.issuperset(ids):
            mark.write(ids)
        messages = [_message(runtime, entry, entry.id in seen) for entry in entries]
        return sorted(messages, key=lambda message: (message.is_read, -IMPORTANCE_BY_PRIORITY[message.priority]))


def urgent(runtime: Runtime, judge: Judge) -> list[Entry]:
    """This agent's unread urgent messages, newest first."""
    found = [entry for entry in _received(runtime, judge) if _priority(entry) == "urgent"]
    seen = Mark(runtime.store, runtime.agent, _INBOX).read() if found else set()
    return [entry for entry in found if entry.id not in seen]


def _received(runtime: Runtime, judge: Judge) -> list[Entry]:
    """The live messages to this agent and the other agents' broadcasts, newest first."""
    boxes = (names.inbox_namespace(runtime.agent), names.BROADCASTS)
    entries = judge.entries(doc for box in boxes for doc in judge.in_folder(runtime.scope, box)).values()
    others = (entry for entry in entries if (entry.namespace, entry.author) != (names.BROADCASTS, runtime.agent))
    return sorted(others, key=lambda entry: entry.created, reverse=True)


def _priority(entry: Entry) -> Any:
    """The priority whose importance is nearest to the message's."""
    return min(IMPORTANCE_BY_PRIORITY, key=lambda priority: abs(IMPORTANCE_BY_PRIORITY[priority] - entry.importance))


def _message(runtime: Runtime, entry: Entry, is_read: bool) -> Message:
    return Message(
        id=entry.id,
        text=entry.text,
        sender=entry.author or "",
        to=names.EVERYONE if entry.namespace == names.BROADCASTS else runtime.agent,
        priority=_priority(entry),
        sent=entry.created,
        expires=entry.valid_until,
        is_read=is_read,
    )
