"""What to tell the agent at each moment of its session."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from keepfs import Entry, Memory
from keepfs.agents.hooks.payload import Payload
from keepfs.code.paths import project_path
from keepfs.errors import ConflictError, InvalidInputError, NotFoundError
from keepfs.memory.receipts import EDITED, WAS_STALE, Journal, Receipt, Told
from keepfs.model.results import is_in_view
from keepfs.text.quotes import opening, printable, quote

# What a hook says, within every host's cap and in one host's shape.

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


# What a session's receipts say about it. They are all the state that hooks have.

# The events of receipts. These tell something:
_BRIEFINGS = START, RESUMED, COMPACTED, SUBAGENT = "start", "resumed", "compacted", "subagent"
PROMPT, FILE, STALE = "prompt", "file", "stale"
# and these only mark the way:
COMPACTING, QUEUED, OPENED, CAPTURED, END = "compacting", "queued", "opened", "captured", "end"

_REPEAT_SECONDS = 10


class History:
    def __init__(self, receipts: list[Receipt], subagent: str) -> None:
        self._all = receipts
        self._sitting = _since(receipts, START, END)
        """Since the session started, or was resumed after its end."""
        own = [receipt for receipt in receipts if receipt.subagent == subagent]
        self._context = _since(own, *_BRIEFINGS, COMPACTING)
        """What this agent, or this subagent, still has in its context window."""

    @property
    def began(self) -> datetime | None:
        return next((receipt.at for receipt in self._sitting if receipt.event != END), None)

    @property
    def is_open(self) -> bool:
        return any(receipt.event == OPENED for receipt in _since(self._all, END))

    @property
    def lacks_briefing(self) -> bool:
        return bool(self._context) and self._context[0].event == COMPACTING

    @property
    def shown(self) -> set[str]:
        told = (receipt for receipt in self._context if receipt.event in (*_BRIEFINGS, PROMPT, FILE))
        return {memory.id for receipt in told for memory in receipt.memories}

    @property
    def shown_for_files(self) -> set[tuple[str, bool]]:
        """Each with whether it was stale then."""
        return {
            (told.id, told.stale) for receipt in self._context if receipt.event == FILE for told in receipt.memories
        }

    @property
    def queued(self) -> tuple[Told, ...]:
        latest = _since(self._context, QUEUED, PROMPT)[:1]
        return latest[0].memories if latest and latest[0].event == QUEUED else ()

    def marked(self, event: str) -> set[str]:
        """The memories whose staleness was last noted by this event."""
        return {id for id, receipt in self._marks.items() if receipt.event == event}

    def is_known_stale(self, entry: Entry) -> bool:
        """Reported already, or stale before this session changed anything, and not verified since."""
        mark = self._marks.get(entry.id)
        if not mark or mark.event == EDITED:
            return False
        return not any(event.anchors is not None and event.at > mark.at for event in entry.events)

    @cached_property
    def _marks(self) -> dict[str, Receipt]:
        notes = (receipt for receipt in self._sitting if receipt.event in (STALE, WAS_STALE, EDITED))
        latest = {told.id: (receipt, told.stale) for receipt in notes for told in receipt.memories}
        return {id: receipt for id, (receipt, is_stale) in latest.items() if is_stale}

    @property
    def captured_turns(self) -> int:
        return max((receipt.turns for receipt in self._all), default=0)

    def just_answered(self, key: str, *events: str) -> bool:
        """Whether this is the second run of a hook that two configs name."""
        latest = [receipt for receipt in self._context if receipt.event not in (OPENED, CAPTURED)][-1:]
        return any(receipt.event in events and receipt.key == key and _is_fresh(receipt) for receipt in latest)

    def twin_answered(self, key: str) -> bool:
        """Copilot has two events for a subagent's start, with no id in common. So they are paired by count."""
        keys = [receipt.key for receipt in self._all if receipt.event == SUBAGENT and _is_fresh(receipt)]
        return 2 * keys.count(key) < len(keys)


def _is_fresh(receipt: Receipt) -> bool:
    return 0 <= (datetime.now(UTC) - receipt.at).total_seconds() < _REPEAT_SECONDS


def _since(receipts: list[Receipt], *events: str) -> list[Receipt]:
    """From the last of these events on, or all if there is none."""
    return receipts[max((at for at, receipt in enumerate(receipts) if receipt.event in events), default=0) :]


# What to tell the agent at each moment of its session.

_PER_PROMPT, _PER_FILE, _PER_NOTICE = 3, 5, 5
_MOST_ANCHORED = 200
_LARGEST_BUDGET = 2400
_JUST_NOW = timedelta(minutes=5)
_STARTS = {"compact": COMPACTED, "resume": RESUMED}
# The host's MCP server may run under another name than its hooks, and then the id is not that agent's.
_WORKSPACE = (
    "\n\nThis session's id for keepfs's session tools is {}. keepfs_session_start opens it. "
    "If that says it is in use, leave the id out and use the one it returns."
)
_WHY_IN_A_BRIEFING = {
    "constraints": "a constraint",
    "relevant": "among the most important",
    "recent": "recent",
    "urgent messages": "an urgent message",
}


class Responder:
    def __init__(self, memory: Memory, payload: Payload, *, probe: bool) -> None:
        self._memory = memory
        self._payload = payload
        self._probe = probe
        self._journal = Journal(memory, payload.host.name, payload.session or payload.host.name)
        self._history = History([], "")
        self._answer = Answer(memory.agent)

    def answer(self) -> dict[str, Any]:
        payload = self._payload
        with nullcontext() if self._probe else self._journal.turn():
            if payload.session and not self._probe:
                self._history = History(self._journal.read(), payload.subagent)
            {
                "start": lambda: self._brief(_STARTS.get(payload.source, START)),
                "subagent": lambda: self._brief(SUBAGENT),
                "prompt": self._on_prompt,
                "tool": self._on_tool,
                "compacting": lambda: self._record(COMPACTING),
                "stop": self._report_stale,
                "end": self._report_stale,
            }[payload.moment]()
        return self._answer.shaped(payload)

    def tidy(self) -> None:
        """What needs the store's lock. It comes after the answer, which must never wait for that."""
        payload = self._payload
        if self._probe or not payload.session:
            return
        if payload.moment == "prompt" and not self._history.is_open:
            with suppress(ConflictError):  # the agent has completed it
                self._memory.sessions.start(id=payload.session)
            self._record(OPENED)
        if payload.moment == "end":
            self._record(END)
            # Only the agent can call it a success. An aborted session promotes nothing, and can be resumed.
            with suppress(ConflictError, NotFoundError):
                self._memory.sessions.complete(payload.session, "aborted")
        if (
            payload.moment in ("stop", "end")
            and payload.transcript
            and self._memory.config.get("hooks.capture") != "off"
        ):
            from keepfs.agents.hooks.capture import capture

            for turns in capture(self._memory, payload, after=self._history.captured_turns):
                self._record(CAPTURED, turns=turns)

    def _brief(self, event: str) -> None:
        payload = self._payload
        if self._history.just_answered(payload.key, event):
            return
        if event == SUBAGENT and self._history.twin_answered(payload.key):
            self._record(event)
            return
        footer = _WORKSPACE.format(payload.session) if payload.session and event != SUBAGENT else ""
        budget = min(self._memory.config.get("context.budget"), _LARGEST_BUDGET) or None
        while True:
            briefing = self._memory.context(budget=budget, namespace=self._journal.namespaces())
            text = self._answer.signed(briefing.text)
            added = text.count(" --agent=") * tokens(f" --agent={self._memory.agent}") + tokens(footer)
            if fits(text := text + footer, cost := briefing.tokens + added):
                break
            budget = briefing.tokens * 4 // 5
        self._answer.context = text
        told = [
            Told(id=id, reason=_WHY_IN_A_BRIEFING.get(section.name, section.name))
            for section in briefing.sections
            for id in section.ids
        ]
        self._record(event, memories=tuple(told), tokens=cost, core="\n## Core\n" in text)

    def _catch_up(self) -> set[str]:
        """Some hosts take no briefing after a compaction, so it goes with their next hook. Returns what is shown."""
        if self._history.lacks_briefing:
            self._brief(COMPACTED)
            self._history = History(self._journal.read(), self._payload.subagent)
        return self._history.shown

    def _on_prompt(self) -> None:
        from keepfs.agents.hooks import prompt

        payload, can_inject = self._payload, self._payload.host.name != "cursor"
        if self._history.just_answered(payload.key, PROMPT, QUEUED):
            return
        shown = self._catch_up() if can_inject else self._history.shown
        floor = prompt.floor_for(self._journal.store_size())
        hits = prompt.relevant(self._memory, payload.prompt, floor, self._journal.namespaces())
        # The agent has no use for its own words, captured a turn ago.
        hits = [hit for hit in hits if hit.id not in shown and (hit.thread or "-") != payload.session][:_PER_PROMPT]
        urgent = [message for message in self._journal.urgent_messages() if message.id not in shown][:_PER_PROMPT]
        reasons = {m.id: "an urgent message" for m in urgent} | {hit.id: prompt.reason(hit) for hit in hits}
        if can_inject:
            self._tell(PROMPT, "Relevant", [*urgent, *hits], reasons)
        else:
            self._record(QUEUED, memories=tuple(Told(id=id, reason=why) for id, why in reasons.items()))

    def _on_tool(self) -> None:
        queued, shown = self._history.queued, self._catch_up()
        if reasons := {told.id: told.reason for told in queued if told.id not in shown}:
            now = self._memory.receipts.entries(reasons)
            self._tell(PROMPT, "Relevant", [now[id] for id in reasons if _is_live(now.get(id))], reasons)
        if not (files := self._touched()):
            return
        anchored = self._memory.list(file=files, namespace=self._journal.namespaces(), limit=_MOST_ANCHORED)
        self._note_what_was_stale(anchored)
        anchored.sort(key=lambda entry: (_is_stale(entry), entry.kind == "constraint", entry.importance), reverse=True)
        seen = self._history.shown_for_files
        if new := [entry for entry in anchored[:_PER_FILE] if (entry.id, _is_stale(entry)) not in seen]:
            more = " (more: `keepfs list --file PATH`)" * (len(anchored) > _PER_FILE)
            reasons = {entry.id: f"anchored to {_places(entry)}" for entry in new}
            self._tell(FILE, f"Anchored to the files just used{more}", new, reasons)

    def _touched(self) -> list[str]:
        """Those inside the project."""
        from keepfs.agents.hooks.payload import touched_files

        inside = []
        for path in touched_files(self._payload.tool_input, next(iter(self._payload.folders), None) or os.getcwd()):
            with suppress(InvalidInputError):
                inside.append(project_path(path, self._journal.code_root))
        return inside

    def _note_what_was_stale(self, entries: list[Entry]) -> None:
        """An agent reads a file before it edits it, so this is when to learn what is not its doing."""
        from keepfs.agents.hooks.payload import is_editing

        def has_changed(entry: Entry, since: datetime | None) -> bool:
            return bool(since and any(self._journal.has_changed(anchor.file, since) for anchor in entry.anchors))

        history = self._history
        stale = (e for e in entries if _is_stale(e) and not history.is_known_stale(e))
        if older := [e for e in stale if e.id not in history.marked(EDITED) and not has_changed(e, history.began)]:
            # With no hook before this one, the session's first edit is older than its first receipt.
            written = datetime.now(UTC) - _JUST_NOW if is_editing(self._payload.tool_name) else None
            event = EDITED if any(has_changed(entry, written) for entry in older) else WAS_STALE
            self._record(event, memories=tuple(Told(id=entry.id, reason="", stale=True) for entry in older))

    def _report_stale(self) -> None:
        """To the person: context from a stop hook would make the agent go on working."""
        history = self._history
        if not (began := history.began):
            return
        found = {entry.id: entry for entry in self._journal.stale_since(began)}
        if noted := (history.marked(EDITED) | history.marked(STALE)) - found.keys():
            found |= {id: entry for id, entry in self._memory.receipts.entries(noted).items() if _is_stale(entry)}
            if mended := noted - found.keys():  # so that it is news if they go stale again
                self._record(WAS_STALE, memories=tuple(Told(id=id, reason="") for id in sorted(mended)))
        if stale := [entry for entry in found.values() if not history.is_known_stale(entry)]:
            lines = [f"  {e.id} ({_places(e)}): {' '.join(e.text.split())[:100]}" for e in stale[:_PER_NOTICE]]
            count = "1 memory" if len(stale) == 1 else f"{len(stale)} memories"
            self._answer.notice = "\n".join(
                [
                    f"keepfs: this session's edits made {count} stale. `keepfs verify` lists them.",
                    *map(printable, lines),
                ]
            )
            told = (Told(id=e.id, reason=f"{_places(e)} changed in this session", stale=True) for e in stale)
            self._record(STALE, memories=tuple(told)[:_MOST_ANCHORED])

    def _tell(self, event: str, heading: str, entries: Sequence[Entry], reasons: Mapping[str, str]) -> None:
        taken, cost = self._answer.add(heading, entries)
        told = tuple(Told(id=entry.id, reason=reasons[entry.id], stale=_is_stale(entry)) for entry in taken)
        self._record(event, memories=told, tokens=cost)

    def _record(self, event: str, **fields: Any) -> None:
        if not self._probe:
            self._journal.add(event, subagent=self._payload.subagent, key=self._payload.key, **fields)


def _is_stale(entry: Entry) -> bool:
    return entry.status.drift == "stale"


def _is_live(entry: Entry | None) -> bool:
    return bool(entry and is_in_view(entry.status, "live"))


def _places(entry: Entry) -> str:
    return ", ".join(map(str, entry.anchors[:3]))[:200]
