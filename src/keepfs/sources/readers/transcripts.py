"""Claude Code's and Codex's sessions, a line at a time: each is a thread of episodes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.model import names
from keepfs.sources import documents
from keepfs.sources.json_records import records
from keepfs.sources.readers.chat import turns
from keepfs.sources.speech import speech_in
from keepfs.sources.units import Found, ImportContext, Turn, as_map, is_inside
from keepfs.store.jsonl import LongLineError

_LINE_CHARS = 8 * 1024 * 1024  # room for a pasted image
_NEVER_SPEECH = ('"tool_result"', '"attachment"', '"api-request', '"file-history', '"response_item"', '"compacted"')


def read_claude(path: str, context: ImportContext) -> Iterator[Found]:
    for file in _sessions(path):
        yield from _session(file, "claude", context)


def read_codex(path: str, context: ImportContext) -> Iterator[Found]:
    # Codex keeps every project's sessions in one folder.
    has_all_projects = os.path.isdir(path) and os.path.basename(os.path.abspath(path)) == "sessions"
    files = [file for file in _sessions(path) if not has_all_projects or is_of_project(file, context.root)]
    if has_all_projects and not files:
        raise InvalidInputError(
            f"No session in {path} ran in this project. To import others, name a file or a subfolder."
        )
    for file in files:
        yield from _session(file, "codex", context)


def is_of_project(codex_session: str, root: str) -> bool:
    """Whether a Codex session ran inside the project at `root`."""
    try:
        with closing(records(codex_session)) as lines:
            _, first = next(lines, (0, None))
    except KeepfsError:
        return False
    folder = as_map(as_map(first).get("payload")).get("cwd")
    return isinstance(folder, str) and is_inside(os.path.realpath(folder.replace("\0", "")), root)


def _sessions(path: str) -> list[str]:
    return list(documents.walk(path, (".jsonl",))) if os.path.isdir(path) else [path]


def _session(path: str, host: str, context: ImportContext) -> Iterator[Found]:
    thread = ""
    position = 0
    namespace = context.private_unless_asked
    # In the host's own private folder, a turn gets the id that the capture hook would give it, so it is stored once.
    is_as_captured = context.agent == host and namespace == names.PRIVATE
    for number, record in _records(path):
        if isinstance(record, KeepfsError):
            yield (path, number), record
            continue
        if record.get("type") == "session_meta":
            thread = thread or str(as_map(record.get("payload")).get("id") or "")
        named = thread or str(record.get("sessionId") or os.path.splitext(os.path.basename(path))[0])
        if not (said := speech_in(record, f"{named} {number}")):
            continue
        thread = named
        fields = {
            "id": names.derived_id(said.key) if is_as_captured else None,
            "ref": f"{thread}:{position + 1}",
            "thread": thread,
            "position": position + 1,
            "created": record.get("timestamp"),
            "namespace": namespace,
        }
        if said.speaker == "Assistant":
            fields |= {"author": host, "channel": "agent"}
        for turn in turns(said.key, said.speaker, said.text, fields):
            if isinstance(turn, Turn):
                position += 1
            yield (path, number), turn


def _records(path: str) -> Iterator[tuple[int | None, Any]]:
    """A session's records and errors. A line that is too long is no error if it cannot be speech."""
    try:
        for number, record in records(path, _LINE_CHARS):
            is_no_loss = isinstance(record, LongLineError) and any(mark in record.start for mark in _NEVER_SPEECH)
            if not isinstance(record, (dict, KeepfsError)):
                yield number, InvalidInputError("It is not an object, as each line of a transcript is.")
            elif not is_no_loss:
                yield number, record
    except KeepfsError as error:  # an unreadable file must not stop the rest of its folder
        yield None, InvalidInputError(str(error))
