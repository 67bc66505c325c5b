"""`Memory.add`: chat messages become episodes, and those that were sent before are known again.

A turn's id is a digest of its words and of the id of the turn before it. So once the first of some messages is found,
the others are found by their ids, whether the caller sends the whole history, its last few turns, or an edited branch.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.gate.echoes import without_recalled
from keepfs.gate.screen import harmless
from keepfs.gate.secrets import withheld
from keepfs.memory.drafts import TURN, Draft, prepare
from keepfs.memory.runtime import Runtime
from keepfs.memory.write import Writer, auditing_refusals
from keepfs.model import names
from keepfs.model.fields import one_of
from keepfs.model.record import CHANNELS, EPISODE, Record
from keepfs.model.results import Added, Entry, Saved
from keepfs.status.judge import Judge
from keepfs.store.config import FACTS
from keepfs.text.messages import ASSISTANT, PIECE_CHARS, WHOLE_CHARS, Message, read_messages
from keepfs.text.passages import passages

_MOST_STARTS = 50  # the latest turns with the words of the first message, from which a history is looked for


def add(runtime: Runtime, given: object, fields: Mapping[str, Any], *, extract: bool) -> Added:
    """`fields` are those that every turn gets."""
    if not (runtime.user or "user" in fields or "namespace" in fields):
        raise InvalidInputError("Say whose conversation it is: give a user, or a namespace.").about("user", called="")
    messages = list(read_messages(given))
    drafts: list[Draft] = []
    notices: list[str] = []
    prompts = skipped = 0
    with auditing_refusals(runtime):
        for number, message in enumerate(messages, 1):
            text, notice = _fit_to_keep(runtime, message.text) if message else ("", None)
            if not (message and text):
                skipped += 1
                continue
            prompts += message.speaker != ASSISTANT
            notices += [f"Message {number}: {notice}"] if notice else []
            drafts += _drafts(runtime, message.replace(text=text), fields)
    if not drafts:
        return Added(turns=(), thread=fields.get("thread"), skipped=skipped)
    with runtime.writing():
        known, new = runtime.read(
            lambda judge: _Conversation(runtime, judge, drafts).split(is_history=prompts > 1), depth="folders"
        )
        turns = [_as_duplicate(entry) for entry in known]
        job = _enqueue(runtime, new) if extract and runtime.config.provider(FACTS)[0] else None
        for plan in Writer(runtime).write(new) if new else ():
            if isinstance(plan, KeepfsError):
                raise plan
            turns.append(plan.saved)
    thread = new[-1].record.thread if new else next(entry.thread for entry in reversed(known) if entry)
    return Added(turns=tuple(turns), thread=thread, skipped=skipped, notices=tuple(notices), job=job)


def _enqueue(runtime: Runtime, new: Sequence[Draft]) -> str | None:
    """Facts are the user's word, so the assistant's turns alone need no job."""
    if all(draft.record.channel == "agent" for draft in new):
        return None
    from keepfs.memory import jobs

    job = jobs.enqueue(runtime, new[0].record.namespace, [draft.record.id for draft in new])
    jobs.wake(runtime)  # the worker starts by taking the lock, and so finds the turns stored
    return job


def _fit_to_keep(runtime: Runtime, said: str) -> tuple[str, str | None]:
    """A message without what keepfs itself recalled, and with a mark for each thing that the gate would refuse."""
    text, notice = withheld(without_recalled(said).strip())
    if runtime.config.get("gate.personal_data") == "reject" and (without := harmless(text)) != text:
        return without, f"{notice or ''} Personal data was withheld.".lstrip()
    return text, notice


def _drafts(runtime: Runtime, message: Message, fields: Mapping[str, Any]) -> Iterator[Draft]:
    """A message as one episode, or as several if it is very long."""
    own = "agent" if message.speaker == ASSISTANT else "user"
    channel = max(own, one_of("channel", fields.get("channel", own), CHANNELS), key=CHANNELS.index)
    stated = {name: value for name, value in {"ref": message.id, "created": message.at}.items() if value}
    for piece in [message.text] if len(message.text) <= WHOLE_CHARS else passages(message.text, PIECE_CHARS):
        text = withheld(f"{message.name or message.speaker}: {piece}")[0]  # a name may make a word look like a secret
        yield prepare(runtime, {**fields, **stated, "text": text, "kind": EPISODE, "channel": channel}, TURN)


def _as_duplicate(entry: Entry | None) -> Saved:
    if entry is None:
        return Saved(outcome="duplicate", reason="it was purged, and stays out")
    return Saved(outcome="duplicate", id=entry.id, path=entry.path, place=entry.place)


class _Conversation:
    """The turns that were sent, set against those that are stored."""

    def __init__(self, runtime: Runtime, judge: Judge, drafts: Sequence[Draft]) -> None:
        self._judge, self._catalog, self._drafts = judge, judge.catalog, drafts
        self._first = first = drafts[0].record
        self._scope = runtime.scope
        # After a user is purged, the same words are a new conversation.
        purges = self._catalog.events(names.user_key(first.namespace) or "")
        self._root = ascii((first.namespace, first.thread, [event.at.isoformat() for event in purges[-1:]]))

    def split(self, *, is_history: bool) -> tuple[list[Entry | None], list[Draft]]:
        """The turns that are stored already, with None for a purged one, and the drafts of the rest."""
        runs = (run for run in map(self._run_from, self._starts()) if self._was_sent_before(run, is_history))
        run = max(runs, key=len, default={})
        known = list(run.values())
        thread = self._first.thread or next((entry.thread for entry in reversed(known) if entry), None)
        last = self._last(thread) if thread else None
        before = next(reversed(run), last.id if last else self._root)
        position = (last.position or 0) if last else 0
        new = []
        for draft in self._drafts[len(run) :]:
            before = _id_after(before, draft.record)
            while self._is_taken(before):  # the same words, said anew
                before = _id_after(before, draft.record)
            thread, position = thread or f"chat-{before}", position + 1
            created = draft.record.created if "created" in draft.stated else self._judge.now
            record = draft.record.replace(id=before, thread=thread, position=position, created=created)
            new.append(draft.replace(record=record))
        return known, new

    def _starts(self) -> list[str]:
        """The ids that the first message may be stored under, the latest first."""
        first = self._first
        place: dict[str, Any] = {"namespace": first.namespace, "ref": first.ref}
        place |= {"thread": first.thread} if first.thread else {}
        docs = self._catalog.in_scope(self._scope, self._catalog.with_text(first.text, **place))
        turns = [turn for turn in self._catalog.records(docs).values() if turn.kind == EPISODE and turn.thread]
        turns.sort(key=lambda turn: (turn.created, turn.position or 0), reverse=True)
        return [*(turn.id for turn in turns[:_MOST_STARTS]), _id_after(self._root, first)]

    def _run_from(self, start: str) -> dict[str, Entry | None]:
        """By id, the turns that are stored or purged, if the first message is the turn `start`."""

        def ids() -> Iterator[str]:
            yield (id := start)
            for draft in self._drafts[1:]:
                yield (id := _id_after(id, draft.record))

        taken = list(takewhile(self._is_taken, ids()))
        docs = self._catalog.in_scope(self._scope, self._catalog.with_ids(taken))
        return dict.fromkeys(taken) | {entry.id: entry for entry in self._judge.entries(docs).values()}

    def _was_sent_before(self, run: dict[str, Entry | None], is_history: bool) -> bool:
        """A single exchange may also be said again, as "yes" is. It is a repeat only if nothing was said since."""
        stored = [entry for entry in run.values() if entry]
        if all(entry.status.lifecycle == "archived" for entry in stored):
            return False
        if is_history or self._first.ref or "created" in self._drafts[0].stated:
            return True
        is_whole = len(run) == len(self._drafts)
        last = self._last(self._first.thread if is_whole else stored[-1].thread)
        return last is not None and last.id == stored[-1].id

    def _last(self, thread: str | None) -> Record | None:
        """The latest turn of a thread, or of any."""
        scope = self._scope.replace(namespaces=(self._first.namespace,), thread=thread, kinds=(EPISODE,))
        row = next(self._catalog.select(scope, "newest"), None)
        return self._catalog.records([row[0]])[row[0]] if row else None

    def _is_taken(self, id: str) -> bool:
        return bool(self._catalog.with_id(id) or self._catalog.events(id))


def _id_after(before: str, turn: Record) -> str:
    return names.derived_id(ascii((before, turn.ref, turn.text)))
