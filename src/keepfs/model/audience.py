"""Whom a briefing is for."""

from __future__ import annotations

from collections.abc import Callable

from keepfs.model.value import Value


class Audience(Value):
    """An agent in a host, or with the defaults anyone."""

    has: Callable[[str, str | None], bool] | None = None
    """Whether the host has already loaded a text, given where that came from. None if it has loaded no rules."""
    is_unasked: bool = False
    """Whether a hook sends the briefing. It is then short, and guesses the task from the branch and the folder."""
    session: str = ""
    """The reader's own session, whose hand-over says what its task is."""
    takes_handover: bool = True
