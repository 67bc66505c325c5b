"""Pull before a session's briefing. A hook never pushes, and briefs all the same if the server does not answer."""

from __future__ import annotations

import threading
from contextlib import suppress

from keepfs import KeepfsError, Memory, ProviderError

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
        from keepfs.agents.hooks.background import start

        with suppress(OSError):
            start(memory, "sync", "pull")
    return list(messages)
