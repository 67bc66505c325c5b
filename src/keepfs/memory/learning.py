"""A request to save, from the hook that makes it to the memory that answers it."""

from __future__ import annotations

from contextlib import suppress

from keepfs.errors import KeepfsError, NotFoundError, RefusedError, StorageError
from keepfs.memory.receipts import LEARNED
from keepfs.memory.runtime import Runtime
from keepfs.model import names
from keepfs.model.results import Saved
from keepfs.store import requests
from keepfs.store.receipts import Receipt, ReceiptFile, Told
from keepfs.store.requests import Request, Sentence, Trap
from keepfs.store.routes import LOCK
from keepfs.system.lock import is_locked

_MOST_WAITING = 5


class Asking:
    """The request of one session. Call it with the session's receipts locked."""

    def __init__(self, runtime: Runtime, host: str, session: str) -> None:
        self._runtime = runtime
        self._host = host
        self._session = session

    def current(self) -> Request | None:
        return requests.read(self._runtime.store, self._runtime.agent, self._session)

    def open(self, reason: str, *, unsent: str = "", sentence: str | None = None, trap: Trap | None = None) -> bool:
        """Open the request, or add to the open one. False if it cannot be written, so that no answer would be local."""
        runtime, earlier = self._runtime, self.current()
        waiting = (*(earlier.sentences if earlier else ()), *self._screened(sentence))
        request = Request(
            agent=runtime.agent,
            host=self._host,
            session=self._session,
            worktree=runtime.store.code_root,
            reason=reason,
            unsent=unsent,
            sentences=waiting[-_MOST_WAITING:],
            traps=(*(earlier.traps if earlier else ()), *filter(None, [trap]))[-_MOST_WAITING:],
        )
        with suppress(StorageError):
            requests.write(runtime.store, request)
            return True
        return False

    def close(self) -> None:
        with suppress(StorageError):
            requests.remove(self._runtime.store, self._runtime.agent, self._session)

    def would_wait(self) -> bool:
        """Whether another writer has the store's lock just now."""
        return is_locked(self._runtime.store.path(LOCK))

    def keep(self, sentence: Sentence, kind: str) -> Saved:
        """Store the person's sentence as a local memory. Nobody judged it, so it supersedes nothing."""
        from keepfs.memory import drafts, write

        runtime = self._runtime
        source = "the user's own words"
        fields = {"text": sentence.text, "kind": kind, "namespace": names.LOCAL, "source": source}
        fields["session"] = self._session
        with runtime.writing():  # with the lock held, the write loads no model
            return write.write(runtime, fields, drafts.UNAIDED)

    def _screened(self, text: str | None) -> list[Sentence]:
        if not text:
            return []
        from keepfs.gate.screen import screen

        try:
            text = screen({"text": text}, self._runtime.config.get("gate.personal_data"))["text"]
        except RefusedError:
            return []
        return [Sentence(at=self._runtime.now(), text=str(text))]


def has_local_place(runtime: Runtime) -> bool:
    """Whether this agent can keep a local memory here. Outside any store and repository, none can."""
    with suppress(NotFoundError):
        runtime.check_place(names.LOCAL)
        return runtime.access.may_write(names.LOCAL)
    return False


def being_answered(runtime: Runtime) -> Request | None:
    """The open request that a write by this caller answers, if it is a coding agent.

    A host's MCP server and its shell know neither its session nor always its name. So any request of this worktree will
    do, and one to this same agent comes first.
    """
    if not runtime.serves_a_person or runtime.user or runtime.may_approve or not has_local_place(runtime):
        return None
    return min(requests.open_here(runtime.store), key=lambda request: request.agent != runtime.agent, default=None)


def trap_explained(runtime: Runtime, text: object) -> tuple[Request, Trap] | None:
    """The failure that an agent was asked about, if this text names its command or a word of its error."""
    waiting = [(request, trap) for request in requests.open_here(runtime.store) for trap in reversed(request.traps)]
    if not (waiting and isinstance(text, str)):
        return None
    from keepfs.cues.failures import clues_in

    said = clues_in(text)
    request, trap = max(waiting, key=lambda each: len(said.intersection(each[1].clues)))
    return None if said.isdisjoint(trap.clues) else (request, trap)


def close_trap(runtime: Runtime, request: Request, trap: Trap) -> None:
    """Only one memory gets a failure's signature."""
    with suppress(StorageError):
        if now := requests.read(runtime.store, request.agent, request.session):
            requests.write(runtime.store, now.replace(traps=tuple(each for each in now.traps if each != trap)))


def note_answer(runtime: Runtime, request: Request, saved: Saved) -> None:
    """Leave a receipt in the session that asked for this memory. Its next hook tells the person."""
    if saved.id:
        reason = f"the agent was asked about {request.reason}"
        reason += ", and it was stored already" if saved.outcome == "duplicate" else ""
        receipt = Receipt(
            at=runtime.now(),
            agent=request.agent,
            host=request.host,
            session=request.session,
            event=LEARNED,
            memories=(Told(id=saved.id, reason=reason),),
            key=saved.outcome,
        )
        with suppress(KeepfsError):
            ReceiptFile(runtime.store, request.agent, request.session).append(receipt)
