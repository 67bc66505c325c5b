"""What each type of task wants from a briefing: which kinds of memory, and which words."""

from __future__ import annotations

from keepfs.model.value import Value


class Task(Value):
    kinds: dict[str, float]
    """A factor for the score of each kind of memory."""
    words: str
    """A memory that has one of these words scores a little higher."""


TASKS = {
    "general": Task(kinds={}, words=""),
    "coding": Task(
        kinds={"constraint": 1.25, "preference": 1.2, "decision": 1.1},
        words="convention style pattern naming lint format test library",
    ),
    "debug": Task(
        kinds={"note": 1.25, "constraint": 1.15, "episode": 1.1, "summary": 1.1},
        words="error bug fix fail failure crash exception flaky timeout cause workaround incident regression",
    ),
    "refactor": Task(
        kinds={"decision": 1.3, "constraint": 1.15, "goal": 1.1},
        words="architecture design module interface dependency layer structure boundary deprecated",
    ),
    "docs": Task(
        kinds={"reference": 1.3, "summary": 1.15, "preference": 1.1},
        words="docs documentation readme api guide example schema changelog glossary",
    ),
}
