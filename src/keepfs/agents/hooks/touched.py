"""The files that a tool call names. Tools' names differ between hosts and versions, so only arguments count."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from typing import Any

from keepfs.model import limits

MOST_FILES = 32
_PATH_KEYS = ("file_path", "filePath", "path", "absolute_path", "notebook_path", "target_file")
_PATCH_KEYS = ("command", "cmd", "patchText", "patch", "input")
_IN_A_PATCH = r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\r?$"
_SHELL_WORD = r""""([^"\n]+)"|'([^'\n]+)'|([^\s"';|&<>()=]+)"""
_COMMAND_CHARS = 2000


def touched_files(tool_input: Any, folder: str) -> list[str]:
    """As absolute paths. Those in a shell command count only if they exist."""
    if isinstance(tool_input, str):  # JSON in a string, or a bare patch
        text, tool_input = tool_input, {"patch": tool_input}
        with suppress(ValueError, RecursionError):
            tool_input = json.loads(text)
    if not isinstance(tool_input, dict):
        return []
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
    words = map("".join, re.findall(_SHELL_WORD, command[:_COMMAND_CHARS]))
    return [word for word in words if os.path.isfile(os.path.join(folder, word))]
