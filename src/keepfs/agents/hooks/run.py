"""One run of a hook. Whatever happens, the host gets one JSON object within seconds."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from keepfs import Memory
from keepfs.agents.hooks import need, responder
from keepfs.agents.hooks.call import Call
from keepfs.agents.hooks.payload import Payload, parse, read_stdin, touched_files
from keepfs.agents.hosts import Event, Host
from keepfs.errors import KeepfsError, NotFoundError, ProviderError
from keepfs.model.patience import in_a_hurry

_PULL_SECONDS = 1.5
_MOST_WARNINGS = 5

_ANSWER_SECONDS = 3.0
_BEFORE_A_TOOL_SECONDS = 2.0  # which leaves time to read the marks from the files
_LATE_SECONDS = 1.0  # for a prompt's request to save, after that
_SPARE_SECONDS = 1.0  # of the host's own timeout, for starting and ending the process
_OPENING_SECONDS = 1.0  # how long a prompt may wait, after its answer, for the session to be opened


class Hook:
    """One run of a hook. It works in a thread that can be abandoned if it sticks on stdin, a lock or a slow disk."""

    def __init__(
        self, host: Host, event: Event, *, root: str | None, agent: str | None, run_id: str,
        on_open: Callable[[Memory], None],
    ) -> None:  # fmt: skip
        """If an earlier run had the same `run_id`, its answer never reached the host, and this run replaces it."""
        self._run_id = run_id
        self._on_open = on_open
        self._host = host
        self._event = event
        self._root = root
        self._agent = agent or os.environ.get("KEEPFS_AGENT")
        self._probe = os.environ.get("KEEPFS_HOOK_PROBE") == "1"
        self._memory: Memory | None = None
        self._unanswered: Payload | None = None
        self._call: Call | None = None
        self._answered = threading.Event()
        self.output: dict[str, Any] = {}
        self.messages: list[str] = []
        """Lines for stderr."""

    def run(self) -> None:
        """Fill `output` and `messages`, within the time limit.

        The thread may still be working when this returns. The caller may end the process, which no write is harmed by.
        """
        if os.environ.get("KEEPFS_HOOKS") == "off":
            return
        is_before = self._event.moment == "before"
        seconds = min(_BEFORE_A_TOOL_SECONDS if is_before else _ANSWER_SECONDS, self._event.seconds - _SPARE_SECONDS)
        deadline = time.monotonic() + seconds
        worker = threading.Thread(target=self._work, daemon=True)
        worker.start()
        if self._answered.wait(seconds):
            left = deadline - time.monotonic()
            worker.join(min(left, _OPENING_SECONDS) if self._event.moment == "prompt" else left)
        elif self._memory:
            self.messages.append(f"error: No answer within {seconds:g} s: the index is locked, or is being built.")
            if call := self._call:
                call.is_abandoned = True
                if call.payload.moment == "prompt":
                    late = threading.Thread(target=self._answer_late, args=(call,), daemon=True)
                    late.start()
                    late.join(_LATE_SECONDS)
            with suppress(KeepfsError, OSError):
                self._index_in_the_background(self._memory)
        else:
            self.messages.append(f"error: The hook's input did not arrive within {seconds:g} s.")
        if is_before and (payload := self._unanswered):
            self._keep_to_the_marks(payload)

    def _answer_late(self, abandoned: Call) -> None:
        with suppress(Exception):  # the cause has been reported
            call = Call(abandoned.memory, abandoned.payload, probe=self._probe, run_id=self._run_id)
            self.output = responder.answer_late(call)

    def _keep_to_the_marks(self, payload: Payload) -> None:
        """A constraint that asks first does so even if the index is locked, or a setting is broken."""
        named = self._root or os.environ.get("KEEPFS_ROOT")
        with suppress(KeepfsError, OSError):  # the cause has been reported
            starts = [named] if named else [*_roots_in_use(payload)[:1], *(payload.folders or [payload.folder])]
            self.output = need.halt_by_files(payload, starts, search=not named)

    def _work(self) -> None:
        in_a_hurry.set(True)
        try:
            self._unanswered = payload = parse(self._host, self._event, read_stdin())
            if memory := self._open(payload):
                with memory:
                    self._memory = memory
                    self._on_open(memory)
                    memory.hooks.hurry()
                    if payload.moment == "start" and not self._probe and memory.sync.is_set_up():
                        self.messages += _pull_briefly(memory)
                    self._call = call = Call(memory, payload, probe=self._probe, run_id=self._run_id)
                    output = responder.answer(call)
                    if not call.is_abandoned:
                        self.output, self._unanswered = output, None
                    if not self._probe and memory.hooks.claim_purging():
                        with suppress(OSError):
                            _start_in_background(memory, "list", "--limit", "1")
                    self._answered.set()
                    responder.tidy(call)
            else:
                self._unanswered = None
        except KeepfsError as error:
            self.messages.append(f"error: {error}")
        except Exception as error:  # even a bug must not get in the agent's way
            self.messages.append(f"error: The hook failed: {type(error).__name__}: {str(error)[:300]}")
        finally:
            self._answered.set()

    def _open(self, payload: Payload) -> Memory | None:
        """Open the payload's store, or failing that the person's own memories. None if there is no use in either.

        Having no store is no error: a user's hooks run in every project.
        """
        is_named = bool(self._root or os.environ.get("KEEPFS_ROOT"))
        folders = [self._root] if is_named else [*_roots_in_use(payload), *payload.folders, None]
        missing = []
        without_a_store = []
        for folder in folders:
            try:
                memory = Memory.open(
                    folder,
                    agent=self._agent or payload.host.name,
                    search=not is_named,
                    personal=True,
                    on_warning=lambda warning: self.messages.append(f"warning: {warning}"),
                )
            except (NotFoundError, FileNotFoundError) as error:
                missing.append(str(error))
                continue
            if memory.has_store:
                return memory
            missing.append(memory.hooks.why_no_store())
            without_a_store.append(memory)
        if self._probe or is_named:
            self.messages.append(f"{'error' if is_named else 'warning'}: {missing[0]}")
        useful = (m for m in without_a_store[:1] if not m.hooks.has_nothing_to_tell() or m.hooks.may_learn())
        return next(useful, None)

    def _index_in_the_background(self, memory: Memory) -> None:
        """Start a process that brings the index up to date, as any read does, and then ends."""
        if not self._probe and memory.hooks.claim_indexing():
            _start_in_background(memory, "list", "--limit", "1")


def _start_in_background(memory: Memory, *arguments: str) -> None:
    """Run a keepfs command in a detached process, for work that the host will not wait for."""
    from keepfs.system import background

    background.start("keepfs", "--root", str(memory.root if memory.has_store else memory.code_root), *arguments)


def _pull_briefly(memory: Memory) -> list[str]:
    """Pull from the team's server before a briefing, and return warnings for the person. A hook never pushes.

    If the pull takes too long, another process finishes it.
    """
    messages: list[str] = []

    def pull() -> None:
        try:
            # A second Memory has its own locks, so the briefing never waits for the pull.
            with Memory.open(memory.root, agent=memory.agent, search=False, on_warning=lambda _: None) as own:
                done = own.sync.pull(quick=True)
            messages.extend(f"warning: {problem}" for problem in (*done.conflicts, *done.skipped)[:_MOST_WARNINGS])
        except ProviderError:  # the server is unreachable, and the briefing goes ahead without it
            pass
        except KeepfsError as error:
            messages.append(f"warning: Nothing was pulled. {error}")

    worker = threading.Thread(target=pull, daemon=True)
    worker.start()
    worker.join(_PULL_SECONDS)
    if worker.is_alive():
        with suppress(OSError):
            _start_in_background(memory, "sync", "pull")
    return list(messages)


def _roots_in_use(payload: Payload) -> list[str]:
    """The workspace roots that hold the files of a tool call, innermost first. Each root may have its own store."""
    if not payload.tool_input or len(payload.roots) < 2:
        return []
    files = [os.path.realpath(file) for file in touched_files(payload.tool_input, payload.folders[0])]
    roots = sorted(map(os.path.realpath, payload.roots), key=len, reverse=True)
    return [root for file in files for root in roots if file.startswith(os.path.join(root, ""))]
