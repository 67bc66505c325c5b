"""One run of a hook. Whatever happens, the host gets one JSON object within seconds."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress
from subprocess import DEVNULL, Popen
from typing import Any

from keepfs import Memory
from keepfs.agents.hooks.payload import Payload, parse, read_stdin
from keepfs.agents.hooks.responder import Responder
from keepfs.agents.hosts import Event, Host
from keepfs.errors import KeepfsError, NotFoundError, ProviderError
from keepfs.memory.receipts import Journal

# Leave to another process what a host will not wait for.


def start(memory: Memory, *arguments: str) -> None:
    # -P: the current folder is the project's, and may hold a keepfs.py.
    command = [sys.executable, "-P", "-m", "keepfs", "--root", str(memory.root), *arguments]
    Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)


# Pull before a session's briefing. A hook never pushes, and briefs all the same if the server does not answer.

_WAIT_SECONDS = 1.5
_MOST_WARNINGS = 5


def pull_briefly(memory: Memory) -> list[str]:
    """Returns what the person should know. A pull that takes longer is finished by another process."""
    messages: list[str] = []

    def pull() -> None:
        try:
            # With locks of its own, so that the briefing never waits for it.
            with Memory.open(memory.root, agent=memory.agent, search=False, on_warning=lambda _: None) as own:
                done = own.sync.pull(quick=True)
            messages.extend(f"warning: {problem}" for problem in (*done.conflicts, *done.skipped)[:_MOST_WARNINGS])
        except ProviderError:
            pass
        except KeepfsError as error:
            messages.append(f"warning: Nothing was pulled. {error}")

    (worker := threading.Thread(target=pull, daemon=True)).start()
    worker.join(_WAIT_SECONDS)
    if worker.is_alive():
        with suppress(OSError):
            start(memory, "sync", "pull")
    return list(messages)


# One run of a hook. Whatever happens, the host gets one JSON object within seconds.

_ANSWER_SECONDS = 3.0
_SPARE_SECONDS = 1.0  # of the host's own timeout, for starting and ending the process
_OPENING_SECONDS = 1.0


class Hook:
    """The work is done in a thread that can be abandoned: it may be stuck on stdin, a lock or a slow disk."""

    def __init__(self, host: Host, event: Event, *, root: str | None, agent: str | None) -> None:
        self._host = host
        self._event = event
        self._root = root
        self._agent = agent or os.environ.get("KEEPFS_AGENT")
        self._probe = os.environ.get("KEEPFS_HOOK_PROBE") == "1"
        self._memory: Memory | None = None
        self._answered = threading.Event()
        self.output: dict[str, Any] = {}
        self.messages: list[str] = []
        """For stderr."""

    def run(self) -> None:
        """The work may still be going on afterwards. End the process: every write is safe against that."""
        seconds = min(_ANSWER_SECONDS, self._event.seconds - _SPARE_SECONDS)
        deadline, worker = time.monotonic() + seconds, threading.Thread(target=self._work, daemon=True)
        worker.start()
        if self._answered.wait(seconds):
            left = deadline - time.monotonic()
            worker.join(min(left, _OPENING_SECONDS) if self._event.moment == "prompt" else left)
        elif self._memory:
            self.messages.append(f"error: No answer within {seconds:g} s: the index is locked, or is being built.")
            with suppress(KeepfsError, OSError):
                self._index_in_the_background(self._memory)
        else:
            self.messages.append(f"error: The hook's input did not arrive within {seconds:g} s.")

    def _work(self) -> None:
        try:
            payload = parse(self._host, self._event, read_stdin())
            if memory := self._open(payload):
                with memory:
                    self._memory = memory
                    if payload.moment == "start" and not self._probe and memory.sync.is_set_up():
                        self.messages += pull_briefly(memory)
                    responder = Responder(memory, payload, probe=self._probe)
                    self.output = responder.answer()
                    self._answered.set()
                    responder.tidy()
        except KeepfsError as error:
            self.messages.append(f"error: {error}")
        except Exception as error:  # even a bug must not get in the agent's way
            self.messages.append(f"error: The hook failed: {type(error).__name__}: {str(error)[:300]}")
        finally:
            self._answered.set()

    def _open(self, payload: Payload) -> Memory | None:
        """A user's own hooks run in every project, so having no store is no error."""
        is_named = bool(self._root or os.environ.get("KEEPFS_ROOT"))
        missing = []
        for folder in [self._root] if is_named else [*_roots_in_use(payload), *payload.folders, None]:
            try:
                return Memory.open(
                    folder,
                    agent=self._agent or payload.host.name,
                    search=not is_named,
                    on_warning=lambda warning: self.messages.append(f"warning: {warning}"),
                )
            except (NotFoundError, FileNotFoundError) as error:
                missing.append(error)
        if self._probe or is_named:
            self.messages.append(f"error: {missing[0]}")
        return None

    def _index_in_the_background(self, memory: Memory) -> None:
        """Any read brings the index up to date, and then ends."""
        if self._probe or not Journal(memory, self._host.name, self._host.name).claim_indexing():
            return

        start(memory, "list", "--limit", "1")


def _roots_in_use(payload: Payload) -> list[str]:
    """Each root of a workspace may have a store, and a file's memories are in that of its own."""
    if payload.moment != "tool" or len(payload.roots) < 2:
        return []
    from keepfs.agents.hooks.payload import touched_files

    files = [*map(os.path.realpath, touched_files(payload.tool_input, payload.folders[0]))]
    roots = sorted(map(os.path.realpath, payload.roots), key=len, reverse=True)
    return [root for file in files for root in roots if file.startswith(os.path.join(root, ""))]
