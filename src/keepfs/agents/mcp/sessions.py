"""The six tools of a session: a scratch workspace whose findings reach the memory only if it succeeds."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from keepfs import ConflictError, Memory, NotFoundError, RefusedError
from keepfs.agents.mcp.replies import is_withheld, page, with_tool_hints
from keepfs.agents.mcp.tool import CHANNELS, Channel, Offset, Tool, choice
from keepfs.agents.mcp.tools import CHANNEL_HELP
from keepfs.model import names
from keepfs.model.reports import DURABLE, FOLLOW_UPS, SESSION_OUTCOMES, SUMMARY, Candidate, Session
from keepfs.text.quotes import printable, quoted

SessionId = Annotated[str, Field(description="The id that the session was started with.")]
_FILES = (
    f"working/notes.md is scratch, as is any other file under working/. {DURABLE} takes one lasting fact on each "
    f"bullet, as in `- decision: Use D1.`; end a correction with `(supersedes ID)`. {SUMMARY} says what was done, "
    f"and {FOLLOW_UPS} what is left."
)
_NOTHING = f"There is nothing in {DURABLE} or {SUMMARY}."


class Start(Tool):
    name = "keepfs_session_start"
    title = "Start or resume a session"
    description = (
        "Open a scratch workspace for a long or uncertain task, whose findings should become memories only if it "
        "succeeds. It outlives a compaction or a restart: call this with the same `session_id` to resume it. For a "
        "single settled fact, use keepfs_remember instead."
    )
    effect = "adds"
    is_idempotent = False

    task: str = Field("", description="What you are about to do, in a sentence.")
    session_id: str | None = Field(None, description="The briefing's id, or one to resume. Leave it out if in use.")
    namespace: str | None = Field(None, description="Where its memories go. By default shared.")
    channel: Channel | None = choice(CHANNELS, f"{CHANNEL_HELP} It holds for all that the session stores.")

    def run(self, memory: Memory) -> str:
        if earlier := _checked_session(memory, self.session_id or ""):
            self._check_unchanged(earlier, memory.agent)
        session = memory.sessions.start(
            self.task, id=self.session_id, namespace=self.namespace, channel=self.channel or "agent"
        )
        lines = [f"{'resumed' if earlier else 'started'} [{session.id}], on the channel {session.channel}."]
        if earlier and session.task:
            lines += ["Its task:", quoted(session.task, "  ")]
        return "\n".join([*lines, f"Give that id as session_id. {_FILES} End it with keepfs_session_complete."])

    def _check_unchanged(self, earlier: Session, agent: str) -> None:
        namespace = earlier.namespace or names.SHARED
        is_moved = self.namespace is not None and names.parse_namespace(self.namespace, agent) != namespace
        if is_moved or (self.channel or earlier.channel).strip().lower() != earlier.channel:
            raise ConflictError(
                f"Session {earlier.id} keeps its channel, {earlier.channel}, and its namespace, {namespace}. "
                "Leave both out to resume it, or start another."
            )


class Read(Tool):
    name = "keepfs_session_read"
    title = "Read a session's file"
    description = "Read a file of a session, as after resuming it. With no `path`, list its files."

    session_id: SessionId
    path: str | None = Field(None, description="Such as working/notes.md.")
    offset: Offset = 0

    def run(self, memory: Memory) -> str:
        _check_readable(memory, self.session_id)
        if self.path:
            lines = memory.sessions.read(self.session_id, self.path).split("\n")
        else:
            lines = memory.sessions.files(self.session_id)
        text = "\n".join(map(printable, lines)) or "It is empty."
        return page(text, self.offset, "keepfs_session_read again, offset=")


class Write(Tool):
    name = "keepfs_session_write"
    title = "Replace a session's file"
    description = f"Create or replace a file of a session. To add to one, use keepfs_session_append. {_FILES}"
    effect = "removes"

    session_id: SessionId
    path: str = Field(description=f"Such as working/plan.md or {SUMMARY}.")
    text: str = Field(description="All of the file. A secret is refused.")

    def run(self, memory: Memory) -> str:
        _checked_session(memory, self.session_id)
        memory.sessions.write(self.session_id, self.path, self.text)
        return f"Wrote {self.path}."


class Append(Tool):
    name = "keepfs_session_append"
    title = "Add to a session's file"
    description = f"Add lines to a file of a session. Call it as you go, whenever you learn something. {_FILES}"
    effect = "adds"
    is_idempotent = False

    session_id: SessionId
    path: str = Field(description=f"Such as working/notes.md or {DURABLE}.")
    text: str = Field(description="The lines to add. A secret is refused.")

    def run(self, memory: Memory) -> str:
        _checked_session(memory, self.session_id)
        memory.sessions.append(self.session_id, self.path, self.text)
        return f"Added to {self.path}."


class Extract(Tool):
    name = "keepfs_session_extract"
    title = "Preview a session's memories"
    description = (
        "Show what a session would store if it succeeded, and its follow-ups. It changes nothing. Call it before "
        "the session ends, and fix the files if an item is wrong or does not stand alone."
    )

    session_id: SessionId
    offset: Offset = 0

    def run(self, memory: Memory) -> str:
        _check_readable(memory, self.session_id)
        found = memory.sessions.extract(self.session_id)
        lines = [
            f"{number}. {_about(candidate)}\n{quoted(candidate.text, '  ')}"
            for number, candidate in enumerate(found.candidates, 1)
        ] or [_NOTHING]
        if found.follow_ups:
            lines += ["Follow-ups, which are not stored:", quoted(found.follow_ups, "  ")]
        return page("\n".join(lines), self.offset, "keepfs_session_extract again, offset=")


class Complete(Tool):
    name = "keepfs_session_complete"
    title = "End a session"
    description = (
        "End a session. `success` stores its lasting facts and its summary, and reports on each. `failure` stores "
        "nothing. `aborted` stores nothing and can be resumed. Say success only if you checked that the work holds."
    )
    effect = "adds"

    session_id: SessionId
    outcome: str = choice(SESSION_OUTCOMES, "How the task ended.", ...)
    offset: Offset = 0

    def run(self, memory: Memory) -> str:
        _checked_session(memory, self.session_id)
        session = memory.sessions.complete(self.session_id, self.outcome)
        stored = sum(result.outcome == "stored" for result in session.results)
        ending = {
            "success": f"Stored {stored} of {len(session.results)}, in their order:" if session.results else _NOTHING,
            "aborted": "Nothing was stored. keepfs_session_start with this session_id resumes it.",
        }.get(session.state, "Nothing was stored.")
        # The texts are left out, since the call can be repeated after one of them was held or forgotten.
        lines = [f"{number}. {_about(result)}" for number, result in enumerate(session.results, 1)]
        text = "\n".join([f"{session.state} [{session.id}]. {ending}", *lines])
        return page(text, self.offset, "keepfs_session_complete again, offset=")


def _checked_session(memory: Memory, id: str) -> Session | None:
    """The session with this id, or None. Refuses one on the channel `user`, as a person may have started."""
    session = next((each for each in memory.sessions.list() if each.id == id.strip().lower()), None)
    if session and session.channel not in CHANNELS:
        raise RefusedError(f"Refused: session {session.id} writes as the user. Start one of your own.")
    return session


def _check_readable(memory: Memory, id: str) -> None:
    """Refuse to read a session that stored a memory which is now withheld, since its files still hold the text."""
    session = _checked_session(memory, id)
    for result in session.results if session else ():
        try:
            is_closed = bool(result.id and is_withheld(memory.show(result.id)))
        except NotFoundError:
            is_closed = True
        if is_closed:
            raise RefusedError(
                f"Refused: this session has ended, and its files hold the text of {result.id}, which is held or "
                "forgotten. keepfs_recall finds the rest of what it stored."
            )


def _about(candidate: Candidate) -> str:
    """One line on a candidate: its outcome, id and kind, what it supersedes, and the reason."""
    words = [candidate.outcome, candidate.id and f"[{candidate.id}]", candidate.kind]
    words += [f"supersedes {old}" for old in candidate.supersedes]
    reason = f": {with_tool_hints(candidate.reason)}" if candidate.reason else ""
    return printable((" ".join(filter(None, words)) or "note") + reason)
