"""The server's prompts, which a host offers its user as commands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from mcp import types

from keepfs import InvalidInputError, Memory
from keepfs.agents.mcp.replies import HEADING, as_many_as_fit, preview
from keepfs.agents.mcp.tools import Context

_REVIEW_BYTES = 600


@dataclass(frozen=True)
class Prompt:
    name: str
    description: str
    compose: Callable[..., str]
    """Makes the prompt's text from a `Memory` and the arguments."""
    arguments: Mapping[str, str] = field(default_factory=dict)
    needs_writing: bool = True
    """Whether it asks the agent to write, so that a read-only server does not offer it."""

    def listed(self) -> types.Prompt:
        arguments = [
            types.PromptArgument(name=name, description=about, required=False) for name, about in self.arguments.items()
        ]
        return types.Prompt(name=self.name, description=self.description, arguments=arguments)

    def text(self, memory: Memory, given: Mapping[str, str]) -> str:
        if given.keys() - self.arguments.keys():
            raise InvalidInputError(f"The prompt {self.name} takes {', '.join(self.arguments) or 'no arguments'}.")
        return self.compose(memory, **given)


def _brief(memory: Memory, task: str = "") -> str:
    briefing = Context.parse({"query": task}).run(memory)
    return f"This is what the project's memory holds. Take it into account in what we do next.\n\n{briefing}"


def _save(_: Memory) -> str:
    return (
        "Go over our conversation for what a later session would need: decisions with their reasons, rules and "
        "preferences that I stated, and lessons that the code does not show. For each, search with keepfs_recall. If "
        "it is new, store it with keepfs_remember, one fact to a call. If it changes a memory, give that id in "
        "`supersedes`. Leave out progress, guesses and secrets. Then tell me what you stored."
    )


def _review(memory: Memory) -> str:
    queue = memory.review.list(all_users=False)
    aged = memory.check(all_users=False)
    sides = (entry for group in queue.conflicts for entry in group)
    entries = list({entry.path: entry for entry in (*sides, *aged.stale, *aged.unverified, *aged.changed)}.values())
    held = f"\n\nHeld memories: {len(queue.held)}. Remind me to run `keepfs review`." if queue.held else ""
    if queue.files:
        held += f"\n\nSync left a conflict in {queue.files[0].path}. Remind me to run `keepfs review`."
    if not entries:
        return f"No memory is in conflict, stale, changed or unverified. Tell me so.{held}"
    blocks = as_many_as_fit(preview(entry, _REVIEW_BYTES) for entry in entries)
    if rest := len(entries) - len(blocks):
        blocks.append(f"\n{rest} more wait. Tell me to use this prompt again when these are done.")
    task = (
        "Check each memory below against the code. If it holds, call keepfs_verify. If it has changed, call "
        "keepfs_remember with `supersedes`. Settle a conflict with keepfs_verify. If a memory no longer applies, call "
        f"keepfs_forget. Ask me where the code cannot tell.{held}\n"
    )
    return "\n".join([task, HEADING, *blocks])


PROMPTS = (
    Prompt(
        "brief",
        "Load what the project's memory holds.",
        _brief,
        arguments={"task": "What you are about to do."},
        needs_writing=False,
    ),
    Prompt("save", "Store what this conversation taught.", _save),
    Prompt("review", "Check the memories that are stale, unverified or in conflict.", _review),
)
