"""What a hook says, within every host's cap and in one host's shape."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from keepfs import Entry
from keepfs.agents.hooks.payload import Payload
from keepfs.recall.quoting import opening, quote

# Claude Code cuts at 10,000 characters, Codex at about 2,500 tokens, and Copilot at 10 KB.
MOST_BYTES, MOST_TOKENS = 8000, 2480
_QUOTED_CHARS = 700
_NESTED_NAMES = {
    "start": "SessionStart", "subagent": "SubagentStart", "prompt": "UserPromptSubmit", "tool": "PostToolUse",
}  # fmt: skip


class Answer:
    def __init__(self, agent: str) -> None:
        self._agent = agent
        self.context = ""
        """For the model."""
        self.notice = ""
        """For the person."""

    def add(self, heading: str, entries: Iterable[Entry]) -> tuple[list[Entry], int]:
        """Quote those that fit. Returns them, and what they cost in tokens."""
        taken, before = list[Entry](), self.context
        start = f"{before or opening()}\n\n## {self.signed(heading)}"
        for entry in entries:
            if len(entry.text) > _QUOTED_CHARS:
                cut = f"Cut short: `keepfs show {entry.id}` has the rest."
                entry = entry.replace(text=entry.text[:_QUOTED_CHARS], banners=(*entry.banners, cut))
            longer = f"{self.context if taken else start}\n{self.signed(quote(entry))}"
            if fits(longer, tokens(longer)):
                self.context = longer
                taken.append(entry)
        return taken, tokens(self.context[len(before) :]) if taken else 0

    def signed(self, text: str) -> str:
        """With --agent in each command that it suggests, or the agent would read and write as the person."""
        if "`keepfs " not in text:
            return text
        name, lines = self._agent, text.split("\n")
        if not name.isalnum():
            from shlex import quote as shell_word

            name = shell_word(name)
        for at, line in enumerate(lines):
            if "`keepfs " in line and not line.lstrip().startswith(">"):
                spans = line.split("`")
                lines[at] = "`".join(f"{span} --agent={name}" if span.startswith("keepfs ") else span for span in spans)
        return "\n".join(lines)

    def shaped(self, payload: Payload) -> dict[str, Any]:
        host = payload.host.name
        if host == "opencode":
            return {key: text for key, text in (("context", self.context), ("notice", self.notice)) if text}
        if host == "cursor":
            return {"additional_context": self.context} if self.context else {}
        if not self.context:
            return {"systemMessage": self.notice} if self.notice else {}
        names = _NESTED_NAMES | ({"prompt": "BeforeAgent", "tool": "AfterTool"} if host == "gemini" else {})
        nested = {"hookSpecificOutput": {"hookEventName": names[payload.moment], "additionalContext": self.context}}
        # One file serves both of Copilot's hosts: VS Code reads the nested key, and the CLI the flat one.
        return nested | {"additionalContext": self.context} if host == "copilot" else nested


def fits(text: str, cost: int) -> bool:
    return len(text.encode(errors="replace")) <= MOST_BYTES and cost <= MOST_TOKENS


def tokens(text: str) -> int:
    from keepfs.text.tokens import count_tokens

    return count_tokens(text)
