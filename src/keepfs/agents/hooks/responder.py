"""What a hook tells the agent at each moment of its session.

`Responder` decides, from what `_History` reads in the session's receipts. `_Answer` collects the text, keeps it within
every host's size limit, and gives it the JSON shape that the calling host reads.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from keepfs import Entry, Memory
from keepfs.agents.hooks.payload import Payload, is_editing, touched_files
from keepfs.errors import ConflictError, InvalidInputError, NotFoundError
from keepfs.memory.receipts import EDITED, WAS_STALE, Receipt, Told
from keepfs.model.patterns import covers
from keepfs.model.results import is_in_view, must_wait
from keepfs.text.quotes import opening, printable, quote

# Claude Code cuts at 10,000 characters, Codex at about 2,500 tokens, and Copilot at 10 KB.
_MOST_BYTES = 8000
_MOST_TOKENS = 2480
_QUOTED_CHARS = 700

# The events of receipts. These record what was told:
START, RESUMED, COMPACTED, SUBAGENT = "start", "resumed", "compacted", "subagent"
_BRIEFINGS = (START, RESUMED, COMPACTED, SUBAGENT)
PROMPT, FILE, STALE = "prompt", "file", "stale"
# These only record the session's progress:
COMPACTING, QUEUED, OPENED, CAPTURED, END = "compacting", "queued", "opened", "captured", "end"

_REPEAT_SECONDS = 10  # the same hook within this time is taken for a second run of it

# The most memories to tell at once.
_PER_PROMPT = 3
_PER_FILE = 5
_RULES_PER_FILE = 10
_PER_NOTICE = 5

_MOST_ANCHORED = 200
_LARGEST_BUDGET = 2400
_JUST_NOW = timedelta(minutes=5)  # a file that changed within this time was changed by the edit that a hook reports
_STARTS = {"compact": COMPACTED, "resume": RESUMED}
# The host's MCP server may run as a different agent from its hooks. That agent is then told that the id is in use.
_SESSION_FOOTER = (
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
    """Answers one hook, and leaves receipts for what it told. With `probe`, it writes nothing."""

    def __init__(self, memory: Memory, payload: Payload, *, probe: bool, run_id: str) -> None:
        self._run_id = run_id
        self._memory = memory
        self._payload = payload
        self._probe = probe
        self._hooks = memory.hooks
        self._hooks.spare_git()
        self._receipts = self._hooks.receipts_of(payload.host.name, payload.session or payload.host.name)
        self._history = _History([], "")
        self._folder = payload.folders[0] if payload.folders else os.getcwd()
        self._answer = _Answer(memory.agent)

    def answer(self) -> dict[str, Any]:
        """The JSON object for the host."""
        payload = self._payload
        with nullcontext() if self._probe else self._receipts.locked():
            if payload.session and not self._probe:
                self._history = _History(self._receipts_of_other_runs(), payload.subagent)
            match payload.moment:
                case "start":
                    self._brief(_STARTS.get(payload.source, START))
                case "subagent":
                    self._brief(SUBAGENT)
                case "prompt":
                    self._on_prompt()
                case "tool":
                    self._on_tool()
                case "compacting":
                    self._record(COMPACTING)
                case "stop" | "end":
                    self._report_stale()
        return self._answer.shaped(payload)

    def _receipts_of_other_runs(self) -> list[Receipt]:
        """If the resident process died in this very hook, its receipts name memories that the agent never saw."""
        receipts = self._receipts.read()
        if self._run_id and any(receipt.run == self._run_id for receipt in receipts):
            receipts = [receipt for receipt in receipts if receipt.run != self._run_id]
            self._receipts.replace(receipts)
        return receipts

    def tidy(self) -> None:
        """Open or close the keepfs session, and capture the transcript.

        These need the store's lock, so they come after the answer, which must never wait for that lock.
        """
        payload = self._payload
        if self._probe or not payload.session or not self._memory.has_store:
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
        """Answer with a briefing, asking for a smaller one until it fits."""
        payload = self._payload
        if self._history.just_answered(payload.key, event):
            return
        if event == SUBAGENT and self._history.is_second_of_pair(payload.key):
            self._record(event)
            return
        has_session = payload.session and event != SUBAGENT and self._memory.has_store
        footer = _SESSION_FOOTER.format(payload.session) if has_session else ""
        budget = min(self._memory.config.get("context.budget"), _LARGEST_BUDGET) or None
        while True:
            briefing = self._memory.context(budget=budget, folder=self._folder)
            text = self._answer.signed(briefing.text)
            signatures = text.count(" --agent=") * _tokens(f" --agent={self._memory.agent}")
            cost = briefing.tokens + signatures + _tokens(footer)
            text += footer
            if _fits(text, cost):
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
        """Send the briefing that the host could not take after a compaction. Returns the ids in its context."""
        if self._history.lacks_briefing:
            self._brief(COMPACTED)
            self._history = _History(self._receipts.read(), self._payload.subagent)
        return self._history.shown

    def _on_prompt(self) -> None:
        """Tell the urgent messages and relevant memories, or queue them if the host takes no text here."""
        from keepfs.agents.hooks import prompt

        payload = self._payload
        can_inject = payload.host.takes_context_on_prompt
        if self._history.just_answered(payload.key, PROMPT, QUEUED):
            return
        shown = self._catch_up() if can_inject else self._history.shown
        hits = prompt.relevant(self._memory, payload.prompt, self._memory.config.get("hooks.mode"), self._folder)
        # The agent has no use for its own words, captured a turn ago.
        hits = [hit for hit in hits if not (hit.thread and hit.thread == payload.session)]
        hits = [hit for hit in hits if hit.id not in shown][:_PER_PROMPT]
        corrections = self._hooks.overtaking(shown)[:_PER_PROMPT]
        urgent = [message for message in self._hooks.urgent_messages() if message.id not in shown][:_PER_PROMPT]
        reasons = {m.id: "an urgent message" for m in urgent} | {hit.id: prompt.reason(hit) for hit in hits}
        reasons |= {entry.id: "it corrects one that was told earlier" for entry in corrections}
        if can_inject:
            self._tell(PROMPT, "Relevant", [*{e.id: e for e in (*urgent, *corrections, *hits)}.values()], reasons)
        else:
            self._record(QUEUED, memories=tuple(Told(id=id, reason=why) for id, why in reasons.items()))

    def _on_tool(self) -> None:
        """Tell what a prompt queued, and the anchored memories and the rules for the files that the tool used."""
        queued = self._history.queued  # read first, since a briefing starts the history anew
        shown = self._catch_up()
        if reasons := {told.id: told.reason for told in queued if told.id not in shown}:
            now = self._memory.receipts.entries(reasons)
            self._tell(PROMPT, "Relevant", [now[id] for id in reasons if _is_live(now.get(id))], reasons)
        if not (files := self._touched()):
            return
        found = self._memory.list(
            file=[f"{self._memory.hooks.code_root}/{file}" for file in files], limit=_MOST_ANCHORED
        )
        anchored = [entry for entry in found if entry.anchors and not _is_rule_for(entry, files)]
        self._tell_rules([entry for entry in found if _is_rule_for(entry, files)], shown)
        self._note_what_was_stale(found)
        anchored.sort(key=lambda entry: (_is_stale(entry), entry.kind == "constraint", entry.importance), reverse=True)
        seen = self._history.shown_for_files
        if new := [entry for entry in anchored[:_PER_FILE] if (entry.id, _is_stale(entry)) not in seen]:
            heading = "Anchored to the files just used"
            if len(anchored) > _PER_FILE:
                heading += " (more: `keepfs list --file PATH`)"
            reasons = {entry.id: f"anchored to {_places(entry)}" for entry in new}
            self._tell(FILE, heading, new, reasons)

    def _tell_rules(self, rules: list[Entry], shown: set[str]) -> None:
        """Tell the rules that the agent does not have yet. Those that do not fit come with the next file."""
        seen = self._history.shown_for_files
        new = [rule for rule in rules if rule.id not in shown or (_is_stale(rule) and (rule.id, True) not in seen)]
        new.sort(key=lambda rule: (rule.kind == "constraint", rule.importance), reverse=True)
        if new:
            reasons = {rule.id: f"applies to {', '.join(rule.applies_to)}"[:200] for rule in new}
            self._tell(FILE, "Rules for the files just used", new[:_RULES_PER_FILE], reasons)

    def _touched(self) -> list[str]:
        """The project's files that the tool call names."""
        inside = []
        for path in touched_files(self._payload.tool_input, self._folder):
            with suppress(InvalidInputError):
                inside.append(self._hooks.project_path(path))
        return inside

    def _note_what_was_stale(self, entries: list[Entry]) -> None:
        """Record which memories were stale before this session, so that they are not blamed on it.

        An agent reads a file before it edits it, so the first use of the file is the time to look.
        """

        def has_changed(entry: Entry, since: datetime | None) -> bool:
            return bool(since and any(self._hooks.has_changed(file, since) for file in entry.drifted_files))

        history = self._history
        stale = (e for e in entries if _is_stale(e) and not history.is_known_stale(e))
        if older := [e for e in stale if e.id not in history.marked(EDITED) and not has_changed(e, history.began)]:
            # If this is the session's first hook, the edit that it reports is older than any receipt.
            written = datetime.now(UTC) - _JUST_NOW if is_editing(self._payload.tool_name) else None
            event = EDITED if any(has_changed(entry, written) for entry in older) else WAS_STALE
            self._record(event, memories=tuple(Told(id=entry.id, reason="", stale=True) for entry in older))

    def _report_stale(self) -> None:
        """Tell the person which memories this session made stale. Text for the model would make it go on working."""
        history = self._history
        if not (began := history.began):
            return
        found = {entry.id: entry for entry in self._hooks.stale_since(began)}
        if noted := (history.marked(EDITED) | history.marked(STALE)) - found.keys():
            found |= {id: entry for id, entry in self._memory.receipts.entries(noted).items() if _is_stale(entry)}
            if mended := noted - found.keys():  # no longer stale: noted, to report them if they go stale again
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
        """Add the memories that fit to the answer, and leave a receipt for them."""
        taken, cost = self._answer.add(heading, self._hooks.with_newer(entries))
        told = tuple(Told(id=e.id, reason=reasons.get(e.id, "a newer rival"), stale=_is_stale(e)) for e in taken)
        self._record(event, memories=told, tokens=cost)

    def _record(self, event: str, **fields: Any) -> None:
        if not self._probe:
            run = "" if event in (OPENED, CAPTURED, END) else self._run_id  # what these record has really happened
            self._receipts.add(event, subagent=self._payload.subagent, key=self._payload.key, run=run, **fields)


class _History:
    """What a session's receipts say about it. `subagent` is empty for the main agent."""

    def __init__(self, receipts: list[Receipt], subagent: str) -> None:
        self._all = receipts
        self._this_run = _since(receipts, START, END)
        """The receipts since the session started, or was resumed after its end."""
        own = [receipt for receipt in receipts if receipt.subagent == subagent]
        self._context = _since(own, *_BRIEFINGS, COMPACTING)
        """The receipts for what this agent, or this subagent, still has in its context window."""

    @property
    def began(self) -> datetime | None:
        return next((receipt.at for receipt in self._this_run if receipt.event != END), None)

    @property
    def is_open(self) -> bool:
        """Whether a hook has opened the keepfs session, and none has ended it since."""
        return any(receipt.event == OPENED for receipt in _since(self._all, END))

    @property
    def lacks_briefing(self) -> bool:
        """Whether the context was compacted, and no briefing has been sent since."""
        return bool(self._context) and self._context[0].event == COMPACTING

    @property
    def shown(self) -> set[str]:
        """The ids of the memories that are in the agent's context."""
        told = (receipt for receipt in self._context if receipt.event in (*_BRIEFINGS, PROMPT, FILE))
        return {memory.id for receipt in told for memory in receipt.memories}

    @property
    def shown_for_files(self) -> set[tuple[str, bool]]:
        """The id of each memory that was shown for a file, with whether it was stale then."""
        return {
            (told.id, told.stale) for receipt in self._context if receipt.event == FILE for told in receipt.memories
        }

    @property
    def queued(self) -> tuple[Told, ...]:
        """The memories that were chosen for the last prompt, and wait for a tool result."""
        latest = _since(self._context, QUEUED, PROMPT)[:1]
        return latest[0].memories if latest and latest[0].event == QUEUED else ()

    def marked(self, event: str) -> set[str]:
        """The ids of the memories whose staleness was last noted by this event."""
        return {id for id, receipt in self._marks.items() if receipt.event == event}

    def is_known_stale(self, entry: Entry) -> bool:
        """Whether a memory was reported already or was stale before the session, and has not been verified since."""
        mark = self._marks.get(entry.id)
        if not mark or mark.event == EDITED:
            return False
        return not any(event.anchors is not None and event.at > mark.at for event in entry.events)

    @cached_property
    def _marks(self) -> dict[str, Receipt]:
        """For each memory that was stale when last noted, the receipt that noted it."""
        notes = (receipt for receipt in self._this_run if receipt.event in (STALE, WAS_STALE, EDITED))
        latest = {told.id: (receipt, told.stale) for receipt in notes for told in receipt.memories}
        return {id: receipt for id, (receipt, is_stale) in latest.items() if is_stale}

    @property
    def captured_turns(self) -> int:
        return max((receipt.turns for receipt in self._all), default=0)

    def just_answered(self, key: str, *events: str) -> bool:
        """Whether this is the second run of a hook that two configs name."""
        latest = [receipt for receipt in self._context if receipt.event not in (OPENED, CAPTURED)][-1:]
        return any(receipt.event in events and receipt.key == key and _is_fresh(receipt) for receipt in latest)

    def is_second_of_pair(self, key: str) -> bool:
        """Whether the other of Copilot's two events for a subagent's start has already been answered.

        The two have no id in common, so they are paired by counting the recent receipts of each.
        """
        keys = [receipt.key for receipt in self._all if receipt.event == SUBAGENT and _is_fresh(receipt)]
        return 2 * keys.count(key) < len(keys)


class _Answer:
    """The text that a hook answers with."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self.context = ""
        """Text for the model."""
        self.notice = ""
        """Text for the person."""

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
                entry = entry.replace(text=entry.text[:_QUOTED_CHARS], banners=(*entry.banners, cut))
            longer = f"{self.context if taken else start}\n{self.signed(quote(entry))}"
            if _fits(longer, _tokens(longer)):
                self.context = longer
                taken.append(entry)
        cost = _tokens(self.context[len(before) :]) if taken else 0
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

    def shaped(self, payload: Payload) -> dict[str, Any]:
        """The JSON object that the calling host expects."""
        host = payload.host
        output: dict[str, Any] = {}
        if self.context and host.nests_context:
            event = host.event_at(payload.moment)
            output["hookSpecificOutput"] = {"hookEventName": event.name, "additionalContext": self.context}
        if self.context and host.context_key:
            output[host.context_key] = self.context
        if self.notice and host.notice_key:
            output[host.notice_key] = self.notice
        return output


def _fits(text: str, cost: int) -> bool:
    return len(text.encode(errors="replace")) <= _MOST_BYTES and cost <= _MOST_TOKENS


def _tokens(text: str) -> int:
    from keepfs.text.tokens import count_tokens

    return count_tokens(text)


def _is_fresh(receipt: Receipt) -> bool:
    return 0 <= (datetime.now(UTC) - receipt.at).total_seconds() < _REPEAT_SECONDS


def _since(receipts: list[Receipt], *events: str) -> list[Receipt]:
    """The receipts from the last of these events on, or all of them if there is no such event."""
    return receipts[max((at for at, receipt in enumerate(receipts) if receipt.event in events), default=0) :]


def _is_stale(entry: Entry) -> bool:
    return entry.status.drift == "stale"


def _is_rule_for(entry: Entry, files: list[str]) -> bool:
    return bool(entry.applies_to) and any(covers(entry.applies_to, file) for file in files)


def _is_live(entry: Entry | None) -> bool:
    return bool(entry and is_in_view(entry.status, "live"))


def _places(entry: Entry) -> str:
    """The memory's first anchors, or else the files that made it stale, for a message."""
    return ", ".join(map(str, (entry.anchors or entry.drifted_files)[:3]))[:200]
