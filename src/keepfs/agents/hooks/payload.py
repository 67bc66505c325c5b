"""What a host sent on stdin, in one vocabulary."""

from __future__ import annotations

import json
import os
import re
import zlib
from contextlib import suppress
from typing import Any

from keepfs.agents.hosts import HOSTS, Host, Moment
from keepfs.errors import InvalidInputError
from keepfs.model.value import Value

MOST_BYTES = 64 * 1024 * 1024
_CHUNK_BYTES = 1024 * 1024


class Payload(Value):
    host: Host
    moment: Moment
    session: str
    """keepfs's id for the host's session. Empty if the host named none."""
    subagent: str
    folders: tuple[str, ...]
    source: str
    prompt: str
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


def parse(named: Host, moment: Moment, fields: dict[str, Any]) -> Payload:
    def text(*names: str) -> str:
        found = next((fields[name] for name in names if fields.get(name) and isinstance(fields[name], str)), "")
        return found.encode(errors="replace").decode()

    transcript = text("transcript_path", "transcriptPath")
    host, roots = _caller(named, fields, transcript), fields.get("workspace_roots")
    folders = [text("cwd"), *(roots if isinstance(roots, list) else ())]
    subagent, prompt = text("agent_id", "subagent_id"), text("prompt")
    if moment == "subagent" and not subagent:  # Copilot's CLI gives subagents no id
        subagent = f"{text('agentName', 'agent_type')}@{fields.get('timestamp')}"
    source = "compact" if moment == "compacted" else text("source")
    return Payload(
        host=host,
        moment="start" if moment == "compacted" else moment,
        session=_session_id(host, text("conversation_id", "session_id", "sessionId")),
        subagent=subagent and _checksum(subagent),
        folders=tuple(folder for folder in folders if isinstance(folder, str) and os.path.isdir(folder)),
        source=source,
        prompt=prompt,
        tool_input=fields.get("tool_input", fields.get("toolArgs")),
        transcript=transcript,
        key=_checksum(f"{source} {text('prompt_id', 'turn_id', 'generation_id')} {prompt}"),
    )


def _caller(named: Host, fields: dict[str, Any], transcript: str) -> Host:
    """Cursor and Copilot also run the hooks in Claude Code's settings."""
    if named.name != "claude":
        return named
    if "cursor_version" in fields:
        return HOSTS["cursor"]
    is_claude = "timestamp" not in fields or "permission_mode" in fields or ".claude" in transcript
    return named if is_claude else HOSTS["copilot"]


def _session_id(host: Host, given: str) -> str:
    """Short, since agents and people type it. Some hosts' ids start with the time, hence the checksum."""
    start = re.sub(r"[^a-z0-9]", "", given[:64].lower())[:8]
    return given and f"{host.name}-{start}{_checksum(given)}"


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
