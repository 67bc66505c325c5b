"""`memory.hooks.handovers`: what each session did on its branch, kept for the next session there."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta

from keepfs.errors import StorageError
from keepfs.memory.receipts import checksum
from keepfs.memory.runtime import Part, Runtime
from keepfs.model import names
from keepfs.model.handover import Handover
from keepfs.store import branches, handovers
from keepfs.store.branches import Branch
from keepfs.text.passages import passages, sentences

_SCREENED_CHARS = 8000


class Handovers(Part):
    def list(self, *, everywhere: bool = False) -> builtins.list[Handover]:
        """Those of the branch that is checked out, or of every branch, newest first."""
        runtime = self._runtime
        found = _readable(runtime, None if everywhere else branches.current(runtime.store.top))
        return [screened(runtime, each) for each in found]

    def remove(self, *, everywhere: bool = False) -> int:
        """Delete them, and return how many there were."""
        runtime = self._runtime
        runtime.access.check_write(names.LOCAL)
        found = _readable(runtime, None if everywhere else branches.current(runtime.store.top), any_age=True)
        for each in found:
            handovers.remove(runtime.store, each)
        return len(found)

    def text(self, handover: Handover) -> str:
        """All of a hand-over, quoted."""
        from keepfs.recall.handover import in_full

        return in_full(handover)

    def of_sessions(self, sessions: Iterable[str]) -> dict[str, str]:
        """The `text` of the latest hand-over of each of these sessions, as it is now."""
        runtime, wanted = self._runtime, set(sessions)
        found = reversed(_readable(runtime, None) if wanted else [])
        return {each.session: self.text(screened(runtime, each)) for each in found if each.session in wanted}

    def shortened(self, text: str, chars: int) -> str:
        """A text as a hand-over may hold it: through the gate, and on one line. Empty if the gate would hold it.

        Of a long text it keeps the start and the last sentence, where a request or a question tends to stand.
        """
        from keepfs.gate.echoes import without_recalled

        # Only whole lines are screened, since the gate would not recognise half of a secret.
        whole = text if len(text) <= _SCREENED_CHARS else text[:_SCREENED_CHARS].rpartition("\n")[0]
        said = sentences(_passed(self._unchecked, without_recalled(whole)).strip())
        if len(line := " ".join(" ".join(said).split())) <= chars:
            return line
        end = " ".join(said[-1].split()) if whole is text and len(said[-1]) <= chars // 2 else ""
        return f"{passages(line[: 2 * chars], chars - len(end))[0]} … {end}".rstrip()

    def change(self, session: str, changed: Callable[[Handover], Handover], *, is_new_task: bool) -> None:
        """Change this session's hand-over on the current branch. The caller holds the lock of the session."""
        runtime = self._unchecked
        store, now = runtime.store, runtime.now()
        branch = branches.current(store.top)
        own = handovers.of_session(store, session)
        old = next((each for each in own if _is_of(each, branch)), None)
        start = old or Handover(
            session=session, agent=runtime.agent, branch=branch.name, started=now, at=now, first_commit=branch.tip
        )
        if own and not old and _came_along(own[0], branch, store.top):
            start = old = own[0]
        new = changed(start)
        if new == start and (not old or (old.branch, old.last_commit) == (branch.name, branch.tip)):
            return
        if own and not old and not is_new_task:  # the agent went to another branch in the course of a task
            if not new.has_work:
                return
            new = new.replace(tasks=own[0].tasks[-1:], lessons=own[0].lessons)
        handovers.write(store, new.replace(at=now, branch=branch.name, birth=branch.birth, last_commit=branch.tip))
        if old and old.branch != branch.name:
            handovers.remove(store, old)


def to_tell(runtime: Runtime) -> tuple[Branch, Sequence[Handover]]:
    """The current branch, and its hand-overs for a briefing, newest first. They are not yet `screened`."""
    branch = branches.current(runtime.store.top if runtime.serves_a_person else None)
    return branch, _readable(runtime, branch) if runtime.config.get("hooks.learn") == "on" else ()


def take_back(runtime: Runtime, sessions: Iterable[str]) -> None:
    """Keep the hand-overs of these sessions from telling a lesson that was undone or forgotten.

    The agent may have reworded it, so each request that keepfs asked about goes, and the last message. The work stays.
    """
    with suppress(StorageError):
        for old in (each for session in sessions for each in handovers.of_session(runtime.store, session)):
            tasks = tuple(task for task in old.tasks if checksum(task) not in old.lessons)
            handovers.write(runtime.store, old.replace(tasks=tasks, said=""))


def screened(runtime: Runtime, handover: Handover) -> Handover:
    """Without the texts that the gate refuses. They passed it when they were written, but a file can be replaced."""

    def passed(text: str) -> str:
        return _passed(runtime, text)

    return handover.replace(
        agent=passed(handover.agent),
        tasks=tuple(filter(None, map(passed, handover.tasks))),
        files=tuple(passed("\n".join(handover.files)).splitlines()),
        todos=tuple((id, clean) for id, text in handover.todos if (clean := passed(text))),
        failing=tuple((id, clean) for id, text in handover.failing if (clean := passed(text))),
        said=passed(handover.said),
    )


def _passed(runtime: Runtime, text: str) -> str:
    """The text with secrets and unwanted personal data blanked. Empty if it tries to steer an agent."""
    if not text:
        return ""
    from keepfs.gate.screen import harmless
    from keepfs.gate.secrets import redacted
    from keepfs.gate.trust import why_suspicious

    text = redacted(text) if runtime.config.get("gate.personal_data") == "allow" else harmless(text)
    return "" if why_suspicious(text) else text


def _readable(runtime: Runtime, branch: Branch | None, *, any_age: bool = False) -> list[Handover]:
    if not runtime.serves_a_person or runtime.user or not runtime.access.may_read(names.LOCAL):
        return []
    store, found = runtime.store, []
    with suppress(StorageError):
        if branch is None:
            found = handovers.every(store)
        else:
            named = (each for name in {branch.name, *branch.former_names} for each in handovers.of_branch(store, name))
            found = sorted((each for each in named if _is_of(each, branch)), key=lambda each: each.at, reverse=True)
    oldest = runtime.now() - timedelta(days=handovers.KEPT_DAYS)
    return [each for each in found if any_age or each.at > oldest]


def _is_of(handover: Handover, branch: Branch) -> bool:
    is_same_birth = handover.birth == branch.birth or not (handover.birth and branch.birth)
    return is_same_birth and handover.branch in (branch.name, *branch.former_names)


def _came_along(handover: Handover, branch: Branch, top: str | None) -> bool:
    """Whether the session made this branch for work that it began, and did not commit, on the hand-over's branch."""
    if not top or branch.born < int(handover.started.timestamp()):
        return False
    if not handover.files:
        return True
    left = branches.named(top, handover.branch).tip or handover.last_commit
    return handover.first_commit == left == branch.base
