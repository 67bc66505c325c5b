"""The agent hosts: which of their events keepfs answers, and what that makes automatic.

Each event is wired to `keepfs hook HOST EVENT`, where EVENT is `Event.name`. With KEEPFS_HOOK_PROBE=1 in its
environment a hook answers as usual, leaves no receipt and no session, and reports a failure on stderr in a line
that starts with `error:`. It always exits 0 and prints one JSON object.

opencode has no command hooks, so its plugin runs the command itself, with a timeout and inside try/catch. On stdin
it writes one JSON object and closes the pipe. Every event has `session_id` and `cwd` (the project's directory).

    session.created      once for each session, a subagent's too; also for one that the plugin first meets later
    session.compacted    after compaction
    chat.message         adds `prompt`: the user's text
    tool.execute.after   adds `tool_name` and `tool_input`: the tool's arguments, as they are
    session.idle         the turn is over
    session.deleted

The answer is `{}`, or has one or both of these:

    context   Text for the model. From session.created and session.compacted it is the briefing: keep the latest
              for that session, and push it onto the system prompt of each request. From chat.message: add it to
              what is kept, until the next briefing, since it is not sent twice. From tool.execute.after: append
              it to the tool's output.
    notice    Text for the person (a toast or the log), never for the model.
"""

from __future__ import annotations

from typing import Literal

from keepfs.model.value import Value

Moment = Literal["start", "subagent", "prompt", "tool", "compacting", "compacted", "stop", "end"]


class Event(Value):
    name: str
    """As the host's config spells it."""
    moment: Moment
    matcher: str | None = None
    """For the host's `matcher` key, which is left out if this is None."""
    seconds: int = 10


class Host(Value):
    name: str
    title: str
    events: tuple[Event, ...]
    timeout_unit: Literal["s", "ms"] = "s"
    automatic: tuple[str, ...]
    not_automatic: tuple[str, ...]

    def timeout(self, event: Event) -> int:
        """For the host's `timeout` key."""
        return event.seconds * (1000 if self.timeout_unit == "ms" else 1)

    def event(self, name: str) -> Event | None:
        """By its name in any case, with or without dashes."""
        alike = [event for event in self.events if _letters(event.name) == _letters(name)]
        return min(alike, key=lambda event: event.name != name, default=None)


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name)).lower()


_PROMPT = "On each prompt: the few relevant memories that were not yet shown."
_FILE = "When the agent reads or edits a file: the memories anchored to it."
_STALE = "After a turn: you are told which memories its edits made stale."
_SAVING = "Saving: the agent calls keepfs_remember, as its rules file asks."


def _like_claude(tools: str, end_seconds: int) -> tuple[Event, ...]:
    return (
        Event(name="SessionStart", moment="start"),
        Event(name="SubagentStart", moment="subagent"),
        Event(name="UserPromptSubmit", moment="prompt"),
        Event(name="PostToolUse", moment="tool", matcher=tools),
        Event(name="Stop", moment="stop"),
        Event(name="SessionEnd", moment="end", seconds=end_seconds),
    )


_ALL = (
    Host(
        name="claude",
        title="Claude Code",
        events=_like_claude("Read|Edit|MultiEdit|Write|NotebookEdit|Bash", 10),
        automatic=("The briefing: at session start, after compaction and for subagents.", _PROMPT, _FILE, _STALE),
        not_automatic=(_SAVING,),
    ),
    Host(
        name="codex",
        title="Codex CLI",
        events=_like_claude("Bash|apply_patch", 3),
        automatic=("The briefing: at session start, after compaction and for subagents.", _PROMPT, _FILE, _STALE),
        not_automatic=("Codex skips new or changed hooks until you trust them with /hooks.", _SAVING),
    ),
    Host(
        name="cursor",
        title="Cursor",
        events=(
            Event(name="sessionStart", moment="start"),
            Event(name="beforeSubmitPrompt", moment="prompt"),
            Event(name="postToolUse", moment="tool"),
            Event(name="preCompact", moment="compacting"),
            Event(name="stop", moment="stop"),
            Event(name="sessionEnd", moment="end"),
        ),
        automatic=(
            "The briefing: at session start, and with the first tool result after compaction.",
            "The memories relevant to a prompt: with the first tool result after it.",
            _FILE,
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
        timeout_unit="ms",
        events=(
            Event(name="SessionStart", moment="start"),
            Event(name="BeforeAgent", moment="prompt"),
            Event(name="AfterTool", moment="tool", matcher="read_file|write_file|replace|run_shell_command"),
            Event(name="AfterAgent", moment="stop"),
            Event(name="SessionEnd", moment="end"),
        ),
        automatic=("The briefing: at session start.", _PROMPT, _FILE, _STALE),
        not_automatic=("No briefing after compaction or for subagents: Gemini has no event for either.", _SAVING),
    ),
    Host(
        name="copilot",
        title="GitHub Copilot",
        events=(
            Event(name="SessionStart", moment="start"),
            Event(name="SubagentStart", moment="subagent"),
            Event(name="subagentStart", moment="subagent"),  # the CLI documents only this spelling
            Event(name="UserPromptSubmit", moment="prompt"),
            Event(name="PostToolUse", moment="tool"),
            Event(name="PreCompact", moment="compacting"),
            Event(name="Stop", moment="stop"),
            Event(name="SessionEnd", moment="end"),
        ),
        automatic=(
            "The briefing: at session start, for subagents, and with the first prompt or tool after compaction.",
            _PROMPT,
            _FILE,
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
        timeout_unit="ms",
        events=(
            Event(name="session.created", moment="start"),
            Event(name="session.compacted", moment="compacted"),
            Event(name="chat.message", moment="prompt"),
            Event(name="tool.execute.after", moment="tool"),
            Event(name="session.idle", moment="stop"),
            Event(name="session.deleted", moment="end"),
        ),
        automatic=("The briefing: in the system prompt of every request, renewed after compaction.", _PROMPT, _FILE),
        not_automatic=(
            "Memories that edits made stale may not be announced: `keepfs why` lists them.",
            "A session stays open until you delete it, and its transcript cannot be captured.",
            _SAVING,
        ),
    ),
)
HOSTS = {host.name: host for host in _ALL}
