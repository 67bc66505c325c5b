"""The files that a tool call names. Tools' names differ between hosts and versions, so its arguments tell which."""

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
