"""`memory.sessions`: a scratch workspace for one task. Only a success puts anything into memory."""

from __future__ import annotations

import builtins

from keepfs.errors import (
    ConflictError,
    InvalidInputError,
    KeepfsError,
    NotFoundError,
    RefusedError,
    StorageError,
    checking,
)
from keepfs.gate import duplicates
from keepfs.gate.lessons import candidates_in, written_text
from keepfs.gate.screen import harmless, screen
from keepfs.gate.secrets import redacted
from keepfs.memory import changes, drafts, write
from keepfs.memory.runtime import Part, Runtime
from keepfs.model import limits, names
from keepfs.model.fields import default_namespace, line, one_of
from keepfs.model.record import OUTSIDE, Record
from keepfs.model.reports import DURABLE, FOLLOW_UPS, SESSION_OUTCOMES, SUMMARY, Candidate, Extraction, Session
from keepfs.model.results import Entry, is_in_view
from keepfs.model.users import NOT_GIVEN, user_in
from keepfs.status.judge import Judge
from keepfs.store.core import briefing_text
from keepfs.store.sessions import Workspace, every_id, session_id
from keepfs.text.traits import normalised

_TEMPLATES = {
    "working/notes.md": "Scratch: plans, commands, errors. Nothing under working/ becomes a memory.",
    DURABLE: "One lasting fact on each bullet, as in `- decision: Use D1.` End a correction with (supersedes ID).",
    SUMMARY: "What was done, in a few sentences. A success stores it as one summary.",
    FOLLOW_UPS: "What is left to do. It is shown, and not stored.",
}


class Sessions(Part):
    """Scratch workspaces. Each belongs to the agent that started it."""

    _serves_one_user = True

    def start(
        self,
        task: str = "",
        *,
        id: str | None = None,
        namespace: str | None = None,
        user: str = NOT_GIVEN,
        channel: str | None = None,
    ) -> Session:
        """Open a workspace. `namespace` or `user`, and `channel`, are for what it promotes.

        An `id` that is open is resumed. It keeps its task if it has one, and its namespace and channel.
        """
        runtime = self._runtime
        namespace = default_namespace(namespace, user, runtime.agent, user_in(runtime.user or ""))
        with checking("id"):
            name = names.new_id() if id is None else session_id(id)
        given = {key: value for key, value in (("namespace", namespace), ("channel", channel)) if value is not None}
        limits.check_size("The task", str(task), limits.QUERY_BYTES, "Say it in a line.")
        task = " ".join(str(task).split())
        fields = {"text": line("task", task or "-"), "session": name, "namespace": names.PRIVATE, **given}
        with write.auditing_refusals(runtime):
            sample = drafts.screened(runtime, fields)
        workspace = Workspace(runtime.store, name)
        with runtime.writing():
            if earlier := workspace.load():
                if earlier.agent != runtime.agent or not _is_in_reach(runtime, earlier):
                    raise ConflictError(f"The id {name} is in use. Choose another, or leave it out.")
                is_moved = namespace is not None and sample.namespace != (earlier.namespace or names.SHARED)
                if is_moved or (sample.channel in OUTSIDE and earlier.channel not in OUTSIDE):
                    raise ConflictError(
                        f"Session {name} keeps its channel and its namespace. Leave both out, or start another."
                    )
                session = self.resume(name)
                return workspace.save(session.replace(task=sample.text)) if task and not session.task else session
            for path, purpose in _TEMPLATES.items():
                if workspace.read(path) is None:
                    workspace.write(path, f"<!-- {purpose} -->\n")
            session = Session(
                id=name,
                task=sample.text if task else "",
                agent=runtime.agent,
                state="active",
                started=runtime.now(),
                path=workspace.path,
                channel=sample.channel,
                namespace=None if namespace is None else sample.namespace,
            )
            return self._save(workspace, session)

    def list(self) -> builtins.list[Session]:
        """This agent's sessions, newest first. A person also gets the others', without their task and results."""
        runtime = self._runtime
        sessions = []
        for name in every_id(runtime.store):
            try:
                session = Workspace(runtime.store, name).load()
            except KeepfsError as error:
                runtime.warn(f"Skipped a session. {error}")
                continue
            if not session or not _is_in_reach(runtime, session):
                continue
            if session.agent == runtime.agent:
                sessions.append(session)
            elif runtime.is_person:
                sessions.append(session.replace(task="", namespace=None, results=()))
        return sorted(sessions, key=lambda session: session.started, reverse=True)

    def files(self, id: str) -> builtins.list[str]:
        return self._open(id)[0].files()

    def read(self, id: str, path: str) -> str:
        workspace, _ = self._open(id)
        if (text := workspace.read(path)) is None:
            raise NotFoundError(f"The session has no such file. It has {', '.join(workspace.files()[:20])}.")
        return text

    def write(self, id: str, path: str, text: str) -> None:
        """Replace a file of the workspace. A secret is refused here too."""
        self._put(id, path, text, append=False)

    def append(self, id: str, path: str, text: str) -> None:
        """Add lines to a file of the workspace."""
        self._put(id, path, text, append=True)

    def extract(self, id: str) -> Extraction:
        """What a success would take to the gate. It changes nothing."""
        found = _extract(self._open(id)[0])
        candidates = tuple(candidate.replace(text=redacted(candidate.text)) for candidate in found.candidates)
        return Extraction(candidates=candidates, follow_ups=redacted(found.follow_ups))

    def complete(self, id: str, outcome: str) -> Session:
        """End it with success, failure or aborted. `results` says what a success stored or refused, each time."""
        runtime = self._runtime
        state = one_of("outcome", outcome, SESSION_OUTCOMES)
        with runtime.writing():
            workspace, session = self._open(id)
            if session.state == state:
                return session
            _check_active(session)
            if state == "success":
                results = _promote(runtime, session, _extract(workspace).candidates)
                session = session.replace(results=results)
            return self._save(workspace, session.replace(state=state))

    def resume(self, id: str) -> Session:
        """Go on with an aborted session. Its files are as they were."""
        with self._runtime.writing():
            workspace, session = self._open(id)
            if session.state == "aborted":
                return self._save(workspace, session.replace(state="active"))
            _check_active(session)
            return session

    def undo(self, id: str) -> builtins.list[Entry]:
        """Retire every memory that the session wrote, on any machine. What those superseded is current again."""
        runtime, name = self._runtime, session_id(id)

        def written(judge: Judge) -> builtins.list[Entry]:
            docs = judge.catalog.in_scope(runtime.scope, judge.catalog.of_session(name))
            entries = judge.entries(docs).values()
            here = Workspace(runtime.store, name).load()
            # Others may have chosen the same id. A person can undo an agent's session, and an agent only its own.
            authors = {here.agent} if here else {entry.author for entry in entries}
            if not runtime.is_person:
                authors &= {runtime.agent}
            if not authors or (here and not _is_in_reach(runtime, here)):
                raise _no_such(name)
            if len(authors) > 1:
                raise InvalidInputError(f"Several writers have had a session {name}. Say whose with --agent.")
            return sorted((entry for entry in entries if entry.author in authors), key=lambda entry: entry.created)

        return changes.change(runtime, written, changes.undoing)

    def _open(self, wanted: str) -> tuple[Workspace, Session]:
        runtime = self._runtime
        workspace = Workspace(runtime.store, name := session_id(wanted))
        if not (session := workspace.load()) or session.agent != runtime.agent or not _is_in_reach(runtime, session):
            raise _no_such(name)
        return workspace, session

    def _put(self, wanted: str, path: str, text: str, *, append: bool) -> None:
        runtime = self._runtime
        if not isinstance(text, str):
            raise InvalidInputError(f"text must be a string, not {type(text).__name__}.")
        limits.check_size("The text", text, limits.TEXT_BYTES, "Write it in parts.")
        screen({"source": path}, "allow")
        text = screen({"text": text}, runtime.config.get("gate.personal_data"))["text"]
        with runtime.writing():
            workspace, session = self._open(wanted)
            _check_active(session)
            if append:
                text = _ended(workspace.read(path) or "") + _ended(text)
                limits.check_size("The file", text, limits.WORKSPACE_FILE_BYTES, "Go on in another.")
            workspace.write(path, text)

    def _save(self, workspace: Workspace, session: Session) -> Session:
        workspace.save(session)
        self._unchecked.audit(names.PRIVATE, [{"action": f"session {session.state}", "session": session.id}])
        return session


def _is_in_reach(runtime: Runtime, session: Session) -> bool:
    """A handle for one user has only the sessions that were started for that user."""
    return not runtime.user or names.is_within(session.namespace or names.SHARED, runtime.user)


def _extract(workspace: Workspace) -> Extraction:
    found = list(dict.fromkeys(candidates_in(workspace.read(DURABLE) or "")))
    if summary := written_text(workspace.read(SUMMARY) or ""):
        found.append(Candidate(text=summary, kind="summary"))
    if len(found) > limits.PROMOTED:
        raise InvalidInputError(f"{DURABLE} has over {limits.PROMOTED} items. Keep the main ones, or import them.")
    return Extraction(candidates=tuple(found), follow_ups=written_text(workspace.read(FOLLOW_UPS) or ""))


def _promote(runtime: Runtime, session: Session, candidates: tuple[Candidate, ...]) -> tuple[Candidate, ...]:
    """Take what a session learned through the gate, while `writing`. Run again after a crash, it adds only the rest."""
    runtime.refresh()
    try:
        core = {normalised(line.text) for line in candidates_in(briefing_text(runtime.store))}
    except StorageError:
        core = set()
    return tuple(_promote_one(runtime, session, candidate, core) for candidate in candidates)


def _promote_one(runtime: Runtime, session: Session, candidate: Candidate, core: set[str]) -> Candidate:
    stated = {"kind": candidate.kind, "supersedes": candidate.supersedes, "namespace": session.namespace}
    fields: dict[str, object] = {"text": candidate.text, "channel": session.channel, "session": session.id}
    fields |= {name: value for name, value in stated.items() if value}
    try:
        with write.auditing_refusals(runtime):
            record = drafts.screened(runtime, drafts.placed(runtime, fields))
        candidate = candidate.replace(text=record.text)
        if normalised(record.text) in core:
            return candidate.replace(outcome="duplicate", reason="the core says it")
        # What the session only read in memory must not come back as new.
        old = None if record.supersedes else runtime.read(lambda judge: _recalled(runtime, record, judge), depth=None)
        if old:
            fix = f' To go back to it, add "(supersedes {old.superseded_by[0]})".' if old.superseded_by else ""
            raise RefusedError(f"It repeats {old.id}, which is no longer live. {' '.join(old.banners)}{fix}")
        saved = write.write(runtime, fields, drafts.SESSION)
    except (RefusedError, InvalidInputError, NotFoundError, ConflictError) as error:
        return candidate.replace(
            text=harmless(candidate.text[: limits.TEXT_BYTES])[: limits.FIELD_CHARS],
            outcome="refused",
            reason=str(error),
        )
    return candidate.replace(outcome=saved.outcome, id=saved.id, reason=saved.reason)


def _recalled(runtime: Runtime, record: Record, judge: Judge) -> Entry | None:
    """The retired memory that this one says again, in the same words or in others."""
    from keepfs.claims.verdict import verdict_on

    if duplicates.live_repeat(record, judge, runtime.scope):
        return None
    alike = duplicates.similar(record, judge, runtime.scope, "all")
    retired = (entry for entry in alike if not is_in_view(entry.status, "live"))
    again = (
        e
        for e in retired
        if duplicates.only_frames(record.text, e.text) or verdict_on(record.text, e.text) == "rewording"
    )
    return duplicates.retired_repeat(record, judge, runtime.scope) or next(again, None)


def _ended(text: str) -> str:
    return text if text.endswith("\n") or not text else f"{text}\n"


def _check_active(session: Session) -> None:
    if session.state == "aborted":
        raise ConflictError(f"Session {session.id} was aborted. Resume it first: `keepfs session resume {session.id}`.")
    if session.state != "active":
        raise ConflictError(f"Session {session.id} has ended with {session.state}. Start another.")


def _no_such(name: str) -> NotFoundError:
    return NotFoundError(f"There is no session {name!r} of this agent. `keepfs session list` shows them.")
