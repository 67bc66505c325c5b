"""One run of `keepfs learn`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from keepfs import Memory, providers
from keepfs.errors import InvalidInputError, KeepfsError, ProviderError
from keepfs.gate.secrets import redacted
from keepfs.model.value import Value
from keepfs.sources import transcript
from keepfs.sources.distilling import asking, headless, sessions
from keepfs.sources.distilling.moments import Moment, moments_of
from keepfs.sources.distilling.proposals import Proposals
from keepfs.sources.distilling.rules import by_rules
from keepfs.sources.local import Local
from keepfs.sources.readers.transcripts import sessions_in
from keepfs.sources.units import as_list
from keepfs.system.files import explained
from keepfs.text.tokens import count_tokens

_SENT = "_learn-sent.jsonl"

Progress = Callable[[str, int, int | None], None]


class Cost(Value):
    model: str
    excerpts: int
    calls: int
    tokens: int
    """An estimate of those that are sent."""


class Learned(Value):
    sessions: int
    proposed: tuple[dict[str, Any], ...]
    known: int
    """Lessons that a memory or an earlier proposal says already."""
    left: int
    """Lessons, or excerpts for a model, that are over this run's limit."""
    problems: tuple[str, ...]
    dry_run: bool
    cost: Cost | None = None
    error: str | None = None
    """Why the model's calls stopped early. What is listed here is stored."""


class Distiller:
    """Reads the sessions at `paths`, or else those of this project, newest first."""

    def __init__(self, memory: Memory, paths: Sequence[str], *, dry_run: bool, progress: Progress) -> None:
        self._memory = memory
        self._dry_run = dry_run
        self._progress = progress
        self._proposals = Proposals(memory, dry_run=dry_run)
        self._problems: list[str] = []
        self._sessions = 0
        files = [file for path in paths for file in _files_at(path)] or sessions.of_project(str(memory.code_root))
        moments: dict[str, Moment] = {}
        for done, file in enumerate(sorted(files, key=os.path.getmtime, reverse=True)):
            progress("Reading sessions", done, len(files))
            session = transcript.read(file)
            self._sessions += bool(session.host)
            if session.host and session.problems:
                line, error = session.problems[0]
                self._problems.append(f"{redacted(file)}:{line or 1}: {error}")
            elif not session.host and file in paths:
                raise InvalidInputError(f"{file} is no session of Claude Code, Codex, Gemini CLI, Copilot or Cursor.")
            for moment in moments_of(session):
                moments.setdefault(moment.id, moment)
        self._moments = [moment for moment in moments.values() if not self._proposals.has_one_from(moment)]

    def by_rules(self, limit: int) -> Learned:
        """Propose the likeliest lessons, up to `limit`."""
        lessons = sorted(filter(None, map(by_rules, self._moments)), key=lambda lesson: lesson.score)
        while lessons and len(self._proposals.made) < limit:
            self._proposals.make([lessons.pop()])
        return self._result(left=len(lessons))

    def by_model(self, name: str, most_calls: int, consent: Callable[[Cost, list[asking.Call]], None]) -> Learned:
        """Ask `llm` or a host about what no model has seen. `consent` raises unless the person agrees to the cost."""
        model = _configured(self._memory) if name == "llm" else headless.host_model(name)
        local = Local(str(self._memory.root))
        sent = {str(id) for line in local.read(_SENT) for id in as_list(line.get("moments"))}
        hide_personal = self._memory.config.get("gate.personal_data") != "allow"
        unseen = (moment for moment in self._moments if moment.id not in sent)
        calls = asking.calls_for(unseen, self._proposals.texts, hide_personal=hide_personal)
        calls, left = calls[:most_calls], sum(len(call.moments) for call in calls[most_calls:])
        tokens = sum(count_tokens(asking.INSTRUCTIONS + call.data) + model.own_tokens for call in calls)
        cost = Cost(model=model.name, excerpts=sum(len(c.moments) for c in calls), calls=len(calls), tokens=tokens)
        if calls:
            consent(cost, calls)
        for done, call in enumerate([] if self._dry_run else calls):
            self._progress("Asking", done, len(calls))
            try:
                found = asking.lessons_in(model.answer(asking.INSTRUCTIONS, call.data), call, name)
            except KeepfsError as error:
                return self._result(left=left, cost=cost, error=str(error))
            for lessons in found:
                self._proposals.make(lessons)
            local.append(_SENT, {"moments": [moment.id for moment in call.moments]})
        return self._result(left=left, cost=cost)

    def _result(self, **more: Any) -> Learned:
        proposals = self._proposals
        return Learned(
            sessions=self._sessions,
            proposed=tuple(proposals.made),
            known=proposals.known,
            problems=(*self._problems, *proposals.refused),
            dry_run=self._dry_run,
            **more,
        )


def _files_at(path: str) -> list[str]:
    with explained("read", path):
        os.stat(path)
    if not (found := [file for file in sessions_in(path) if os.path.isfile(file)]):
        raise InvalidInputError(f"{path} holds no transcript. Name a session's .jsonl file, or a folder of them.")
    return found


def _configured(memory: Memory) -> asking.Model:
    settings = memory.config.all().items()
    options = {key.removeprefix("learner."): value for key, value in settings if key.startswith("learner.")}
    if not (provider := options.pop("provider", None)):
        raise InvalidInputError(
            "No LLM is set. Choose one: `keepfs config set --user learner.provider openai`, and then learner.model."
        )
    learner = providers.load_learner(provider, options)

    def answer(instructions: str, data: str) -> str:
        try:
            return str(learner.answer(instructions, data))
        except KeepfsError:
            raise
        except Exception as error:  # a plug-in may raise anything
            raise ProviderError(f"The learner failed ({type(error).__name__}). Check its settings.") from error

    return asking.Model(name=str(learner.name), answer=answer)
