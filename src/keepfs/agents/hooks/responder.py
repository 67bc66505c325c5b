"""What to tell the agent at each moment of its session."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from keepfs import Entry, Memory
from keepfs.agents.hooks import history as events
from keepfs.agents.hooks.answer import Answer, fits, tokens
from keepfs.agents.hooks.history import History
from keepfs.agents.hooks.payload import Payload
from keepfs.code.paths import project_path
from keepfs.errors import ConflictError, InvalidInputError, NotFoundError
from keepfs.memory.journal import Journal
from keepfs.memory.receipts import EDITED, WAS_STALE, Told
from keepfs.model.results import is_in_view
from keepfs.recall.quoting import printable

_PER_PROMPT, _PER_FILE, _PER_NOTICE = 3, 5, 5
_MOST_ANCHORED = 200
_LARGEST_BUDGET = 2400
_JUST_NOW = timedelta(minutes=5)
_STARTS = {"compact": events.COMPACTED, "resume": events.RESUMED}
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
                "start": lambda: self._brief(_STARTS.get(payload.source, events.START)),
                "subagent": lambda: self._brief(events.SUBAGENT),
                "prompt": self._on_prompt,
                "tool": self._on_tool,
                "compacting": lambda: self._record(events.COMPACTING),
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
            self._record(events.OPENED)
        if payload.moment == "end":
            self._record(events.END)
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
                self._record(events.CAPTURED, turns=turns)

    def _brief(self, event: str) -> None:
        payload = self._payload
        if self._history.just_answered(payload.key, event):
            return
        if event == events.SUBAGENT and self._history.twin_answered(payload.key):
            self._record(event)
            return
        footer = _WORKSPACE.format(payload.session) if payload.session and event != events.SUBAGENT else ""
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
            self._brief(events.COMPACTED)
            self._history = History(self._journal.read(), self._payload.subagent)
        return self._history.shown

    def _on_prompt(self) -> None:
        from keepfs.agents.hooks import relevance

        payload, can_inject = self._payload, self._payload.host.name != "cursor"
        if self._history.just_answered(payload.key, events.PROMPT, events.QUEUED):
            return
        shown = self._catch_up() if can_inject else self._history.shown
        floor = relevance.floor_for(self._journal.store_size())
        hits = relevance.relevant(self._memory, payload.prompt, floor, self._journal.namespaces())
        # The agent has no use for its own words, captured a turn ago.
        hits = [hit for hit in hits if hit.id not in shown and (hit.thread or "-") != payload.session][:_PER_PROMPT]
        urgent = [message for message in self._journal.urgent_messages() if message.id not in shown][:_PER_PROMPT]
        reasons = {m.id: "an urgent message" for m in urgent} | {hit.id: relevance.reason(hit) for hit in hits}
        if can_inject:
            self._tell(events.PROMPT, "Relevant", [*urgent, *hits], reasons)
        else:
            self._record(events.QUEUED, memories=tuple(Told(id=id, reason=why) for id, why in reasons.items()))

    def _on_tool(self) -> None:
        queued, shown = self._history.queued, self._catch_up()
        if reasons := {told.id: told.reason for told in queued if told.id not in shown}:
            now = self._memory.receipts.entries(reasons)
            self._tell(events.PROMPT, "Relevant", [now[id] for id in reasons if _is_live(now.get(id))], reasons)
        if not (files := self._touched()):
            return
        anchored = self._memory.list(file=files, namespace=self._journal.namespaces(), limit=_MOST_ANCHORED)
        self._note_what_was_stale(anchored)
        anchored.sort(key=lambda entry: (_is_stale(entry), entry.kind == "constraint", entry.importance), reverse=True)
        seen = self._history.shown_for_files
        if new := [entry for entry in anchored[:_PER_FILE] if (entry.id, _is_stale(entry)) not in seen]:
            more = " (more: `keepfs list --file PATH`)" * (len(anchored) > _PER_FILE)
            reasons = {entry.id: f"anchored to {_places(entry)}" for entry in new}
            self._tell(events.FILE, f"Anchored to the files just used{more}", new, reasons)

    def _touched(self) -> list[str]:
        """Those inside the project."""
        from keepfs.agents.hooks.touched import touched_files

        inside = []
        for path in touched_files(self._payload.tool_input, next(iter(self._payload.folders), None) or os.getcwd()):
            with suppress(InvalidInputError):
                inside.append(project_path(path, self._journal.code_root))
        return inside

    def _note_what_was_stale(self, entries: list[Entry]) -> None:
        """An agent reads a file before it edits it, so this is when to learn what is not its doing."""
        from keepfs.agents.hooks.touched import is_editing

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
        if noted := (history.marked(EDITED) | history.marked(events.STALE)) - found.keys():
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
            self._record(events.STALE, memories=tuple(told)[:_MOST_ANCHORED])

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
