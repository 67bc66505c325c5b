"""The agent hosts: which of their events keepfs answers, how each wants its answer, and how each differs otherwise.

Other modules ask a `Host` for a field, and never compare its name. The files that each host reads are listed in
`wiring/layout.py`, which a hook does not load.

Each event is wired to `keepfs hook HOST EVENT`, where EVENT is `Event.name`. A hook always exits 0 and prints one JSON
object. With KEEPFS_HOOK_PROBE=1 in its environment it answers as usual, leaves no receipt and no session, and reports
a failure on stderr in a line that starts with `error:`.

opencode has no command hooks, so its plugin runs the command itself, with a timeout and inside try/catch. On stdin
it writes one JSON object and closes the pipe. Every event has `session_id` and `cwd` (the project's directory).

    session.created      once for each session; also for one that the plugin first meets later
    subagent.created     in its place for a subagent, whose events all have its parent's `session_id`, and `agent_id`
    session.compacted    after compaction
    chat.message         adds `prompt`: the user's text
    tool.execute.before  adds `tool_name` and `tool_input`: the tool's arguments, as they are
    tool.execute.after   adds those, and `tool_response`: {"output": its text, "exit_code": a command's status}
    session.idle         the turn is over. It may add `last_assistant_message`
    session.deleted

The answer is `{}`, or has some of these:

    context   Text for the model. From session.created and session.compacted it is the briefing: keep the latest
              for that session, and append it to the system prompt of each request. From chat.message: add it to
              that message, or else to what is kept, since it is not sent twice. From tool.execute.after: append
              it to the tool's output.
    notice    Text for the person (a toast or the log), never for the model.
    deny      From tool.execute.before: why the tool must not run. Throw an Error with this text.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

from keepfs.model.value import Value

Moment = Literal["start", "subagent", "prompt", "before", "tool", "failure", "compacting", "compacted", "stop", "end"]
"""`before` and `tool` are before and after a tool. Some hosts have `failure` in place of `tool` if it failed."""

PROJECT_VARIABLES = ("CURSOR_PROJECT_DIR", "CLAUDE_PROJECT_DIR")
"""Environment variables in which a host names the project's folder to a hook."""

_CLAUDE_CHANGES = "Edit|MultiEdit|Write|NotebookEdit|Bash|PowerShell"

_BRIEFING = "The briefing: at session start, after compaction and for subagents."
_PROMPT = "On each prompt: the few relevant memories that were not yet shown."
_FILE = "When the agent reads or edits a file: the memories anchored to it."
_NEED = "At a command or an edit that a memory warns of, and at an error that one explains: that memory."
_STALE = "After a turn: you are told which memories its edits made stale."
_SAVING = "Saving: keepfs asks at a prompt that holds a lesson, and the agent's model decides."


class Event(Value):
    name: str
    """As the host's config spells it."""
    moment: Moment
    matcher: str | None = None
    """For the host's `matcher` key, which is left out if this is None."""
    seconds: int = 10
    """How long the host is told to wait for the hook."""
    takes_context: bool = True
    """For `before` and `failure`: whether the model gets text from it. If not, that comes with a tool's result."""


class Host(Value):
    name: str
    title: str
    events: tuple[Event, ...]
    automatic: tuple[str, ...]
    """What works without anyone asking, in the words that `generate` prints."""
    not_automatic: tuple[str, ...]

    # How the host reads a hook's answer.
    nests_context: bool = True
    """Whether it reads text for the model from `hookSpecificOutput.additionalContext`."""
    context_key: str | None = None
    """A top-level key from which it reads text for the model."""
    notice_key: str | None = "systemMessage"
    """The key from which it reads text for the person. None if it shows none."""
    takes_context_on_prompt: bool = True
    """If False, the memories for a prompt are sent with the next tool result."""
    halt: Callable[[str], dict[str, Any]]
    """The answer that keeps a tool from running unasked, given the reason."""
    can_ask: bool = True
    """Whether that answer puts the question to the person. If not, it refuses the tool."""
    escapes_angles: bool = False
    """Whether the model gets each < and > of that text as &lt; and &gt;."""
    resumes_with_briefing: bool = False
    """Whether a resumed conversation still has the briefing that it was given."""

    # How it reports a command's end.
    sends_result_as_json: bool = False
    """Whether a tool's result is JSON inside a string."""
    logs_exit_codes: bool = False
    """Whether a command's exit status is only in the transcript."""

    # How it reads its config.
    timeout_unit: Literal["s", "ms"] = "s"
    wants_plain_json: bool = False
    """Whether it may reject a comment or a trailing comma."""
    first_step: str | None = None
    """What the person must do in the host after `setup`."""
    rules_bytes: int | None = None
    """How much of its rules file it reads, if there is a limit."""

    # Where it uses the config of another host, which these fields name.
    prefers_server_of: str | None = None
    """Its CLI starts that host's MCP server in place of its own."""
    runs_hooks_of: str | None = None
    """It runs that host's hooks as well as its own."""
    sent: Callable[[Mapping[str, Any], str], bool] | None = None
    """With `runs_hooks_of`: whether this host sent a payload, judged by its fields and its transcript's path."""

    def timeout(self, event: Event) -> int:
        """The value for the host's `timeout` key."""
        return event.seconds * (1000 if self.timeout_unit == "ms" else 1)

    def event(self, name: str) -> Event | None:
        """The event with this name, in any letter case and with or without dashes. An exact match wins."""
        alike = [event for event in self.events if _letters(event.name) == _letters(name)]
        return min(alike, key=lambda event: event.name != name, default=None)

    def event_at(self, moment: Moment) -> Event:
        """The host's first event for this moment."""
        return next(event for event in self.events if event.moment == moment)


def caller(named: Host, fields: Mapping[str, Any], transcript: str) -> Host:
    """The host that ran a hook which was wired for `named`. In doubt, that is `named` itself."""
    for host in HOSTS.values():
        if host.runs_hooks_of == named.name and host.sent and host.sent(fields, transcript):
            return host
    return named


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name)).lower()


def _sent_by_cursor(fields: Mapping[str, Any], transcript: str) -> bool:
    return "cursor_version" in fields


def _sent_by_copilot(fields: Mapping[str, Any], transcript: str) -> bool:
    """Copilot's payloads imitate Claude Code's, so this needs a sign of Copilot and no sign of Claude Code."""
    if "timestamp" not in fields or "permission_mode" in fields or ".claude" in transcript:
        return False
    signs = (
        os.environ.get("COPILOT_CLI") or os.environ.get("COPILOT_PROJECT_DIR"),
        ".copilot" in transcript.lower(),  # the CLI's ~/.copilot, and VS Code's GitHub.copilot-chat
        fields.get("source") == "new",
        "sessionId" in fields and "session_id" not in fields,
        "tool_result" in fields and "tool_response" not in fields,
    )
    return any(signs)


def _decision(decision: str, reason: str) -> dict[str, str]:
    return {"permissionDecision": decision, "permissionDecisionReason": reason}


def _like_claude(changing: str, tools: str, *, end_seconds: int) -> tuple[Event, ...]:
    return (
        Event(name="SessionStart", moment="start"),
        Event(name="SubagentStart", moment="subagent"),
        Event(name="UserPromptSubmit", moment="prompt"),
        Event(name="PreToolUse", moment="before", matcher=changing),
        Event(name="PostToolUse", moment="tool", matcher=tools),
        Event(name="Stop", moment="stop"),
        Event(name="SessionEnd", moment="end", seconds=end_seconds),
    )


_ALL = (
    Host(
        name="claude",
        title="Claude Code",
        resumes_with_briefing=True,
        events=(
            *_like_claude(_CLAUDE_CHANGES, f"Read|TodoWrite|TaskCreate|TaskUpdate|{_CLAUDE_CHANGES}", end_seconds=10),
            Event(name="PostToolUseFailure", moment="failure", matcher="Bash|PowerShell"),
        ),
        halt=lambda reason: {"hookSpecificOutput": _decision("ask", reason)},
        wants_plain_json=True,
        first_step="It asks before each keepfs tool, until you allow `mcp__keepfs` with /permissions.",
        automatic=(_BRIEFING, _PROMPT, _FILE, _NEED, _STALE),
        not_automatic=(_SAVING,),
    ),
    Host(
        name="codex",
        title="Codex CLI",
        resumes_with_briefing=True,
        events=_like_claude("Bash|apply_patch", "Bash|apply_patch|update_plan", end_seconds=3),
        halt=lambda reason: {"hookSpecificOutput": _decision("deny", reason)},  # on "ask" it runs the tool
        can_ask=False,
        wants_plain_json=True,
        first_step="Codex skips these hooks until you trust them with /hooks.",
        logs_exit_codes=True,
        rules_bytes=32 * 1024,
        automatic=(_BRIEFING, _PROMPT, _FILE, _NEED, _STALE),
        not_automatic=("Codex skips new or changed hooks until you trust them with /hooks.", _SAVING),
    ),
    Host(
        name="cursor",
        title="Cursor",
        nests_context=False,
        context_key="additional_context",
        notice_key=None,
        sends_result_as_json=True,
        takes_context_on_prompt=False,
        halt=lambda reason: {"permission": "deny", "user_message": reason, "agent_message": reason},
        can_ask=False,
        runs_hooks_of="claude",
        sent=_sent_by_cursor,
        events=(
            Event(name="sessionStart", moment="start"),
            Event(name="beforeSubmitPrompt", moment="prompt"),
            Event(name="preToolUse", moment="before", matcher="Shell|Write|Delete", takes_context=False),
            Event(name="postToolUse", moment="tool"),
            Event(name="postToolUseFailure", moment="failure", matcher="Shell", takes_context=False),
            Event(name="preCompact", moment="compacting"),
            Event(name="stop", moment="stop"),
            Event(name="sessionEnd", moment="end"),
        ),
        automatic=(
            "The briefing: at session start, and with the first tool result after compaction.",
            "The memories relevant to a prompt: with the first tool result after it.",
            _FILE,
            _NEED,
        ),
        not_automatic=(
            "Cursor does not wait for the session-start hook, and may drop its briefing.",
            "Subagents get no briefing, and a turn that calls no tool gets no memories.",
            "Memories that edits made stale are not announced: `keepfs why` lists them.",
            _SAVING,
        ),
    ),
    Host(
        name="gemini",
        title="Gemini CLI",
        escapes_angles=True,
        # On "ask" a headless run waits for ever, and nothing tells a hook that the run is headless.
        halt=lambda reason: {"decision": "deny", "reason": reason, "systemMessage": reason},
        can_ask=False,
        timeout_unit="ms",
        events=(
            Event(name="SessionStart", moment="start"),
            Event(name="BeforeAgent", moment="prompt"),
            Event(
                name="BeforeTool", moment="before", matcher="write_file|replace|run_shell_command", takes_context=False
            ),
            Event(
                name="AfterTool", moment="tool", matcher="read_file|write_file|replace|run_shell_command|write_todos"
            ),
            Event(name="AfterAgent", moment="stop"),
            Event(name="SessionEnd", moment="end"),
        ),
        automatic=("The briefing: at session start.", _PROMPT, _FILE, _NEED, _STALE),
        not_automatic=("No briefing after compaction or for subagents: Gemini has no event for either.", _SAVING),
    ),
    Host(
        name="copilot",
        title="GitHub Copilot",
        context_key="additionalContext",  # one hook file serves the CLI, which reads this, and VS Code, which nests
        halt=lambda reason: {**_decision("ask", reason), "hookSpecificOutput": _decision("ask", reason)},
        prefers_server_of="claude",
        runs_hooks_of="claude",
        sent=_sent_by_copilot,
        events=(
            Event(name="SessionStart", moment="start"),
            Event(name="SubagentStart", moment="subagent"),
            Event(name="subagentStart", moment="subagent"),  # the CLI documents only this spelling
            Event(name="UserPromptSubmit", moment="prompt"),
            Event(name="PreToolUse", moment="before", matcher="Bash|Edit|Write", takes_context=False),
            Event(name="PostToolUse", moment="tool"),
            Event(name="PostToolUseFailure", moment="failure"),
            Event(name="PreCompact", moment="compacting"),
            Event(name="Stop", moment="stop"),
            Event(name="SessionEnd", moment="end"),
        ),
        automatic=(
            "The briefing: at session start, for subagents, and with the first prompt or tool after compaction.",
            _PROMPT,
            _FILE,
            _NEED,
        ),
        not_automatic=(
            "The CLI needs you to trust the folder, and before 1.0.65 it drops what a prompt hook adds.",
            "Memories that edits made stale are announced in VS Code only: `keepfs why` lists them.",
            "VS Code has no event for the end of a session, so its sessions stay open.",
            _SAVING,
        ),
    ),
    Host(
        name="opencode",
        title="opencode",
        nests_context=False,
        context_key="context",
        notice_key="notice",
        halt=lambda reason: {"deny": reason},
        can_ask=False,
        timeout_unit="ms",
        events=(
            Event(name="session.created", moment="start"),
            Event(name="subagent.created", moment="subagent"),
            Event(name="session.compacted", moment="compacted"),
            Event(name="chat.message", moment="prompt"),
            Event(name="tool.execute.before", moment="before", takes_context=False),
            Event(name="tool.execute.after", moment="tool"),
            Event(name="session.idle", moment="stop"),
            Event(name="session.deleted", moment="end"),
        ),
        automatic=(
            "The briefing: in the system prompt of every request, renewed after compaction.",
            _PROMPT,
            _FILE,
            _NEED,
        ),
        not_automatic=(
            "Memories that edits made stale may not be announced: `keepfs why` lists them.",
            "A session stays open until you delete it, and its transcript cannot be captured.",
            _SAVING,
        ),
    ),
)
HOSTS = {host.name: host for host in _ALL}
