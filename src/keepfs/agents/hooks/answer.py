"""A hook's answer: its text, within every host's size limit, and the JSON shape that the calling host reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from keepfs import Entry
from keepfs.agents.hooks.payload import Payload
from keepfs.model.results import must_wait
from keepfs.text.passages import beginning
from keepfs.text.quotes import opening, quote

# Claude Code cuts at 10,000 characters, Codex at about 2,500 tokens, and Copilot at 10 KB.
_MOST_BYTES = 8000
_MOST_TOKENS = 2480
_QUOTED_CHARS = 1400  # recall gives a longer memory as an excerpt, and the line that answers may be its last
_ESCAPES = "Above, < and > stand for the less-than and greater-than signs. Write the signs themselves."


class Answer:
    """The text that a hook answers with."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self.context = ""
        """Text for the model."""
        self.notice = ""
        """Text for the person."""
        self.halt = ""
        """Why the tool must not run unasked."""
        self.ids: set[str] = set()
        """Of the memories that `add` has quoted."""

    def add(self, heading: str, entries: Sequence[Entry]) -> tuple[list[Entry], int]:
        """Quote as many of the memories as fit, under a heading. Returns those, and their cost in tokens."""
        taken: list[Entry] = []
        before = self.context
        start = f"{before or opening()}\n\n## {self.signed(heading)}"
        for entry in entries:
            if must_wait(entry, [each.path for each in entries], [each.path for each in taken]):
                continue
            if len(entry.text) > _QUOTED_CHARS:
                cut = f"Cut short: `keepfs show {entry.id}` has the rest."
                entry = entry.replace(text=beginning(entry.text, _QUOTED_CHARS), banners=(*entry.banners, cut))
            longer = f"{self.context if taken else start}\n{self.signed(quote(entry))}"
            if fits(longer, tokens(longer)):
                self.context = longer
                taken.append(entry)
                self.ids.add(entry.id)
        cost = tokens(self.context[len(before) :]) if taken else 0
        return taken, cost

    def signed(self, text: str) -> str:
        """Add --agent to each command that the text suggests. Without it, the agent would act as the person."""
        if "`keepfs " not in text:
            return text
        name = self._agent
        if not name.isalnum():
            from shlex import quote as shell_word

            name = shell_word(name)
        lines = text.split("\n")
        for at, line in enumerate(lines):
            if "`keepfs " in line and not line.lstrip().startswith(">"):
                spans = line.split("`")
                lines[at] = "`".join(f"{span} --agent={name}" if span.startswith("keepfs ") else span for span in spans)
        return "\n".join(lines)

    def explain_escapes(self) -> None:
        """For a host that escapes < and >. Without this, the agent may copy `2&gt;&1` from a memory into a command."""
        lines = self.context.replace(opening().partition("\n")[2], "").split("\n")
        if any("<" in line or ">" in line.lstrip().removeprefix(">") for line in lines):
            self.context += f"\n\n{_ESCAPES}"

    def shaped(self, payload: Payload) -> dict[str, Any]:
        """The JSON object that the calling host expects."""
        host = payload.host
        output = host.halt(self.halt) if self.halt else {}
        nested = output.get("hookSpecificOutput", {})
        if self.context and host.nests_context:
            nested["additionalContext"] = self.context
        if nested:
            output["hookSpecificOutput"] = {"hookEventName": host.event_at(payload.moment).name, **nested}
        if self.context and host.context_key:
            output[host.context_key] = self.context
        if self.notice and host.notice_key:
            output[host.notice_key] = self.notice
        return output


def fits(text: str, cost: int) -> bool:
    return len(text.encode(errors="replace")) <= _MOST_BYTES and cost <= _MOST_TOKENS


def tokens(text: str) -> int:
    from keepfs.text.tokens import count_tokens

    return count_tokens(text)
