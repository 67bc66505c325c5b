"""The commands that a tool call runs, and how they ended. Each host says that in its own way, and some do not."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from typing import Any

from keepfs.agents.hooks.payload import Payload
from keepfs.cues import shell
from keepfs.cues.shell import Command
from keepfs.model.value import Value

_CODE_KEYS = ("exit_code", "exitCode", "exit")
_TEXT_KEYS = ("stdout", "stderr", "output", "llmContent", "text_result_for_llm", "textResultForLlm")
# A line that the host puts before or after the output.
_STATUS = (
    r"(?im)^<?(?:(?:shellId: \S+ completed|(?:Process |Command )?exited) with )?(?:exit )?code:? (-?\d+)>?[ \t\r]*$"
)
_FRAME = r"\A(?:<untrusted_context.*\n)?Output: |^(?:</untrusted_context>|Process Group PGID:|Background PIDs:).*"
_EDGE_CHARS = 200
_TRANSCRIPT_BYTES = 2 * 1024 * 1024


class Outcome(Value):
    output: str
    has_failed: bool


def command_line(payload: Payload) -> str:
    """Empty if the tool runs no command."""
    given = payload.tool_input.get("command") or payload.tool_input.get("cmd")
    if isinstance(given, list):
        from shlex import join

        given = join(map(str, given))
    is_patch = isinstance(given, str) and given.startswith("*** Begin Patch")
    return given if isinstance(given, str) and not is_patch else ""


def commands_of(payload: Payload) -> list[Command]:
    line = command_line(payload)
    return shell.parse(line, powershell=payload.tool_name.lower() == "powershell" or None) if line else []


def outcome_of(payload: Payload, commands: list[Command]) -> Outcome | None:
    """None if the command was stopped, or is still running."""
    from keepfs.cues.failures import has_verdict

    response = payload.tool_response
    if isinstance(response, str) and response.startswith("{") and payload.host.sends_result_as_json:
        with suppress(ValueError, RecursionError):
            response = json.loads(response)
    fields: dict[str, Any] = response if isinstance(response, dict) else {"output": response}
    is_unfinished = any(map(fields.get, ("interrupted", "backgroundTaskId"))) or payload.tool_input.get("is_background")
    if response is None or is_unfinished:
        return None
    output = "\n".join(text for text in map(fields.get, _TEXT_KEYS) if isinstance(text, str))
    code = next((value for value in map(fields.get, _CODE_KEYS) if type(value) is int), None)
    if code is None and payload.tool_use and payload.host.logs_exit_codes:
        code = _logged_code(payload.transcript, payload.tool_use)
    if code is None and "stdout" not in fields:
        stated = re.findall(_STATUS, f"{output[:_EDGE_CHARS]}\n{output[-_EDGE_CHARS:]}")
        code = int(stated[-1]) if stated else None
    output = re.sub(f"{_STATUS}|{_FRAME}", "", output)
    if payload.moment == "failure" or code:
        return Outcome(output=output, has_failed=True)
    # In `make | tail` and `make || true` the status is another program's, so only the output can tell.
    is_told = code is not None or "stdout" in fields or "llmContent" in fields
    is_hidden = not is_told or (len(commands) > 1 and commands[-1].only_looks)
    has_failed = is_hidden and not all(command.only_looks for command in commands) and has_verdict(output)
    return Outcome(output=output, has_failed=has_failed)


def _logged_code(transcript: str, tool_use: str) -> int | None:
    """The exit status that the end of Codex's transcript has for a command."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if not os.path.isfile(transcript):
            return None
        with open(transcript, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TRANSCRIPT_BYTES))
            lines = file.read().splitlines()
        for line in reversed(lines):
            if tool_use.encode() in line and b'"exit_code"' in line:
                item = json.loads(line)["payload"]["item"]
                if item["id"] == tool_use:
                    return int(item["exit_code"])
    return None
