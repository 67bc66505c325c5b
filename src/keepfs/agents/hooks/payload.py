"""What a host sends a hook on stdin, under the same names for every host, and the files that a tool call names."""

from __future__ import annotations

import json
import os
import re
import sys
from contextlib import suppress
from io import BufferedReader
from typing import Any, cast

from keepfs.agents.hosts import PROJECT_VARIABLES, Event, Host, Moment, caller
from keepfs.errors import InvalidInputError
from keepfs.memory.receipts import checksum, session_of
from keepfs.model import limits
from keepfs.model.value import Value

_MOST_BYTES = 64 * 1024 * 1024
_CHUNK_BYTES = 1024 * 1024

_MOST_FILES = 32
_PATH_KEYS = ("file_path", "filePath", "path", "absolute_path", "notebook_path", "target_file")
_PATCH_KEYS = ("command", "cmd", "patchText", "patch", "input")
_RESPONSE_KEYS = ("error", "error_message", "tool_response", "tool_result", "toolResult", "tool_output")
_FOLDER_KEYS = ("workdir", "cwd", "working_directory", "dir_path", "directory")
_EDITING = ("edit", "write", "replace", "patch", "create", "delete")
_IN_A_PATCH = r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\r?$"
_SHELL_WORD = r""""([^"\n]+)"|'([^'\n]+)'|([^\s"';|&<>()=]+)"""
_COMMAND_CHARS = 2000


class Payload(Value):
    host: Host
    moment: Moment
    session: str
    """keepfs's id for the host's session. Empty if the host named none."""
    subagent: str
    """A checksum of the subagent's id. Empty for the main agent."""
    agent_type: str
    """The kind of subagent, in the host's words."""
    folders: tuple[str, ...]
    """Where to look for a store, in order."""
    roots: tuple[str, ...]
    """The root folders of an editor's workspace."""
    source: str
    """Why a session starts, such as `resume` or `compact`."""
    prompt: str
    tool_name: str
    tool_input: dict[str, Any]
    tool_response: Any
    """What the tool gave back, or its error, in the host's own shape. `outcome.py` reads it."""
    tool_use: str
    """The host's id for this use of the tool, or else its time, if it gives either."""
    said: str
    """At the end of a turn, the agent's last message, if the host sends it."""
    transcript: str
    key: str
    """A checksum of the occasion. If two configs name the hook, both of its runs have the same key."""

    @property
    def folder(self) -> str:
        return self.folders[0] if self.folders else os.getcwd()


def read_stdin() -> dict[str, Any]:
    """Read one JSON object, without waiting for the pipe to close. A terminal or an empty input gives {}."""
    data = bytearray()
    stdin = cast(BufferedReader, sys.stdin.buffer)
    while not stdin.isatty() and (chunk := stdin.read1(_CHUNK_BYTES)):
        data += chunk
        if len(data) > _MOST_BYTES:
            raise InvalidInputError(f"The hook's input is over the limit of {_MOST_BYTES >> 20} MiB.")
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
    """Build the payload from a host's JSON. `named` is the host on the command line, which may not be the caller."""

    def text(*names: str) -> str:
        """The first of these fields that holds a string, or ""."""
        found = next((fields[name] for name in names if fields.get(name) and isinstance(fields[name], str)), "")
        return found.encode(errors="replace").decode()

    moment = event.moment
    transcript = text("transcript_path", "transcriptPath")
    host = caller(named, fields, transcript)
    listed = fields.get("workspace_roots")
    roots = _folders(listed if isinstance(listed, list) else [])
    prompt = text("prompt")
    if prompt.startswith("<hook_context>"):  # headless, Gemini puts the briefing before the first prompt
        prompt = prompt.partition("</hook_context>")[2].lstrip()
    subagent = text("agent_id", "agentId", "subagent_id")
    parent = text("parent_agent_id", "parentAgentId")
    session = text("conversation_id", "session_id", "sessionId")
    if parent and session == subagent:  # Copilot's CLI, after the subagent's start
        session = parent
    if moment == "subagent" and not subagent:  # its older versions give subagents no id
        subagent = f"{text('agentName', 'agent_type')}@{fields.get('timestamp')}"
    source = "compact" if moment == "compacted" else text("source")
    tool_use = text("tool_use_id") or (text("timestamp") if text("tool_name") else "")
    occasion = f"{source} {text('prompt_id', 'turn_id', 'generation_id')} {prompt}{tool_use}"
    was_stopped = fields.get("is_interrupt") is True or fields.get("failure_type") == "permission_denied"
    return Payload(
        host=host,
        moment="start" if moment == "compacted" else moment,
        session=session_of(host.name, session),
        subagent=checksum(subagent) if subagent else "",
        agent_type=text("agent_type"),
        folders=_folders([text("cwd"), *roots, *map(os.environ.get, PROJECT_VARIABLES)]),
        roots=roots,
        source=source,
        prompt=prompt,
        tool_name=text("tool_name", "toolName"),
        tool_input=_arguments(fields.get("tool_input", fields.get("toolArgs"))),
        tool_response=None if was_stopped else next((fields[key] for key in _RESPONSE_KEYS if key in fields), None),
        tool_use=tool_use,
        said=text("last_assistant_message", "prompt_response"),
        transcript=transcript,
        key=checksum(event.name if moment == "subagent" and not parent else occasion),
    )


def _arguments(given: Any) -> dict[str, Any]:
    if isinstance(given, str):  # JSON in a string, or a bare patch
        try:
            given = json.loads(given)
        except (ValueError, RecursionError):
            given = {"patch": given}
    return given if isinstance(given, dict) else {}


def _folders(paths: list[Any]) -> tuple[str, ...]:
    """The paths that are existing folders, each once."""
    return tuple(filter(os.path.isdir, dict.fromkeys(path for path in paths if isinstance(path, str))))


def is_editing(tool_name: str) -> bool:
    return any(verb in tool_name.lower() for verb in _EDITING)


def working_folder(tool_input: dict[str, Any], folder: str) -> str:
    """Where a tool call runs, given the session's folder."""
    named = (value for value in map(tool_input.get, _FOLDER_KEYS) if isinstance(value, str) and value.isprintable())
    return os.path.join(folder, next(named, ""))


def touched_files(tool_input: dict[str, Any], folder: str) -> list[str]:
    """The absolute paths of the files that a tool call names. A word in a shell command counts only if it exists.

    Tool names differ between hosts and versions, so this looks only at the arguments.
    """
    folder = working_folder(tool_input, folder)
    calls = [tool_input]
    if isinstance(edits := tool_input.get("replacements"), list):
        calls += [edit for edit in edits if isinstance(edit, dict)]
    named = [call[key] for call in calls for key in _PATH_KEYS if isinstance(call.get(key), str)]
    for command in map(tool_input.get, _PATCH_KEYS):
        command = " ".join(map(str, command)) if isinstance(command, list) else command
        if isinstance(command, str):
            named += re.findall(_IN_A_PATCH, command) or _files_in_command(command, folder)
    paths = dict.fromkeys(os.path.join(folder, name) for name in named if name.isprintable())
    return [path for path in paths if len(path) <= limits.FIELD_CHARS and not os.path.isdir(path)][:_MOST_FILES]


def _files_in_command(command: str, folder: str) -> list[str]:
    """The existing files that a shell command names.

    After a `cd`, a word is also tried in the first folder: a subshell may have ended, or the host may have reported the
    folder after the `cd`.
    """
    files = []
    here = folder
    previous = ""
    for word in map("".join, re.findall(_SHELL_WORD, command[:_COMMAND_CHARS])):
        places = (os.path.join(start, word) for start in dict.fromkeys((here, folder)))
        if previous in ("cd", "pushd", "-C"):
            here = next(filter(os.path.isdir, places), here)
        elif file := next(filter(os.path.isfile, places), None):
            files.append(file)
        previous = word
    return files
