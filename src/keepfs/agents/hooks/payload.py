"""What a host sent on stdin, in one vocabulary."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from typing import Any

from keepfs.agents.hosts import HOSTS, Event, Host, Moment
from keepfs.errors import InvalidInputError
from keepfs.memory.receipts import checksum, session_of
from keepfs.model import limits
from keepfs.model.value import Value

# What a host sent on stdin, in one vocabulary.

MOST_BYTES = 64 * 1024 * 1024
_CHUNK_BYTES = 1024 * 1024
_PROJECT_VARIABLES = ("CURSOR_PROJECT_DIR", "CLAUDE_PROJECT_DIR")


class Payload(Value):
    host: Host
    moment: Moment
    session: str
    """keepfs's id for the host's session. Empty if the host named none."""
    subagent: str
    folders: tuple[str, ...]
    """Where to look for a store, in order."""
    roots: tuple[str, ...]
    """Those of an editor's workspace."""
    source: str
    prompt: str
    tool_name: str
    tool_input: Any
    transcript: str
    key: str
    """The same for both runs of a hook that two configs name."""


def read_stdin() -> dict[str, Any]:
    """One JSON object, without waiting for the pipe to close. A terminal or an empty input gives an empty one."""
    data = bytearray()
    while not os.isatty(0) and (chunk := os.read(0, _CHUNK_BYTES)):
        data += chunk
        if len(data) > MOST_BYTES:
            raise InvalidInputError(f"The hook's input is over the limit of {MOST_BYTES >> 20} MiB.")
        if data[-16:].rstrip(b" \t\r\n\0").endswith(b"}"):
            with suppress(InvalidInputError):
                return _decoded(data)
    return _decoded(data) if data.strip() else {}


def _decoded(data: bytearray) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(data.decode(json.detect_encoding(data), "replace")), dict):
            return fields
    raise InvalidInputError("The hook's input is not one JSON object. The host writes that to stdin.")


def parse(named: Host, event: Event, fields: dict[str, Any]) -> Payload:
    def text(*names: str) -> str:
        found = next((fields[name] for name in names if fields.get(name) and isinstance(fields[name], str)), "")
        return found.encode(errors="replace").decode()

    transcript, moment = text("transcript_path", "transcriptPath"), event.moment
    host, listed = _caller(named, fields, transcript), fields.get("workspace_roots")
    roots = _folders(listed if isinstance(listed, list) else [])
    subagent, prompt = text("agent_id", "subagent_id"), text("prompt")
    if moment == "subagent" and not subagent:  # Copilot's CLI gives subagents no id
        subagent = f"{text('agentName', 'agent_type')}@{fields.get('timestamp')}"
    source = "compact" if moment == "compacted" else text("source")
    occasion = f"{source} {text('prompt_id', 'turn_id', 'generation_id')} {prompt}"
    return Payload(
        host=host,
        moment="start" if moment == "compacted" else moment,
        session=session_of(host.name, text("conversation_id", "session_id", "sessionId")),
        subagent=subagent and checksum(subagent),
        folders=_folders([text("cwd"), *roots, *map(os.environ.get, _PROJECT_VARIABLES)]),
        roots=roots,
        source=source,
        prompt=prompt,
        tool_name=text("tool_name", "toolName"),
        tool_input=fields.get("tool_input", fields.get("toolArgs")),
        transcript=transcript,
        key=checksum(event.name if moment == "subagent" else occasion),
    )


def _folders(paths: list[Any]) -> tuple[str, ...]:
    return tuple(filter(os.path.isdir, dict.fromkeys(path for path in paths if isinstance(path, str))))


def _caller(named: Host, fields: dict[str, Any], transcript: str) -> Host:
    """Cursor and Copilot also run the hooks in Claude Code's settings. In doubt it is Claude Code."""
    if named.name != "claude":
        return named
    if "cursor_version" in fields:
        return HOSTS["cursor"]
    if "timestamp" not in fields or "permission_mode" in fields or ".claude" in transcript:
        return named
    signs_of_copilot = (
        os.environ.get("COPILOT_CLI") or os.environ.get("COPILOT_PROJECT_DIR"),
        ".copilot" in transcript.lower(),  # the CLI's ~/.copilot, and VS Code's GitHub.copilot-chat
        fields.get("source") == "new",
        "sessionId" in fields and "session_id" not in fields,
        "tool_result" in fields and "tool_response" not in fields,
    )
    return HOSTS["copilot"] if any(signs_of_copilot) else named


# The files that a tool call names. Tools' names differ between hosts and versions, so its arguments tell which.

MOST_FILES = 32
_PATH_KEYS = ("file_path", "filePath", "path", "absolute_path", "notebook_path", "target_file")
_PATCH_KEYS = ("command", "cmd", "patchText", "patch", "input")
_FOLDER_KEYS = ("workdir", "cwd", "working_directory", "dir_path", "directory")
_EDITING = ("edit", "write", "replace", "patch", "create")
_IN_A_PATCH = r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\r?$"
_SHELL_WORD = r""""([^"\n]+)"|'([^'\n]+)'|([^\s"';|&<>()=]+)"""
_COMMAND_CHARS = 2000


def is_editing(tool_name: str) -> bool:
    return any(verb in tool_name.lower() for verb in _EDITING)


def touched_files(tool_input: Any, folder: str) -> list[str]:
    """As absolute paths. Those in a shell command count only if they exist."""
    if isinstance(tool_input, str):  # JSON in a string, or a bare patch
        text, tool_input = tool_input, {"patch": tool_input}
        with suppress(ValueError, RecursionError):
            tool_input = json.loads(text)
    if not isinstance(tool_input, dict):
        return []
    folder = os.path.join(folder, next((own for own in map(tool_input.get, _FOLDER_KEYS) if isinstance(own, str)), ""))
    edits = tool_input.get("replacements")
    calls = [tool_input, *(edit for edit in (edits if isinstance(edits, list) else ()) if isinstance(edit, dict))]
    named = [call[key] for call in calls for key in _PATH_KEYS if isinstance(call.get(key), str)]
    for command in map(tool_input.get, _PATCH_KEYS):
        command = " ".join(map(str, command)) if isinstance(command, list) else command
        if isinstance(command, str):
            named += re.findall(_IN_A_PATCH, command) or _in_command(command, folder)
    paths = dict.fromkeys(os.path.join(folder, name) for name in named if name.isprintable())
    return [path for path in paths if len(path) <= limits.FIELD_CHARS and not os.path.isdir(path)][:MOST_FILES]


def _in_command(command: str, folder: str) -> list[str]:
    """After a `cd` the first folder still counts: a subshell may have ended, or the host have followed the `cd`."""
    here, files, previous = folder, [], ""
    for word in map("".join, re.findall(_SHELL_WORD, command[:_COMMAND_CHARS])):
        places = (os.path.join(start, word) for start in dict.fromkeys((here, folder)))
        if previous in ("cd", "pushd", "-C"):
            here = next(filter(os.path.isdir, places), here)
        elif file := next(filter(os.path.isfile, places), None):
            files.append(file)
        previous = word
    return files
