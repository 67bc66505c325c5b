"""Hosts' sessions: each is a thread of episodes."""

from __future__ import annotations

import os
from collections.abc import Iterator

from keepfs.errors import InvalidInputError
from keepfs.model import names
from keepfs.sources import documents, transcript
from keepfs.sources.readers.chat import turns
from keepfs.sources.units import Found, ImportContext, Turn, is_inside
from keepfs.text.messages import ASSISTANT


def read(path: str, context: ImportContext) -> Iterator[Found]:
    for file in sessions_in(path):
        yield from _session(file, context)


def read_codex(path: str, context: ImportContext) -> Iterator[Found]:
    # Codex keeps every project's sessions in one folder.
    has_all_projects = os.path.isdir(path) and os.path.basename(os.path.abspath(path)) == "sessions"
    files = [file for file in sessions_in(path) if not has_all_projects or is_of_project(file, context.root)]
    if has_all_projects and not files:
        raise InvalidInputError(
            f"No session in {path} ran in this project. To import others, name a file or a subfolder."
        )
    for file in files:
        yield from _session(file, context)


def is_of_project(session: str, root: str) -> bool:
    """Whether a session ran inside the project at `root`."""
    folder = transcript.folder_of(session)
    return bool(folder) and is_inside(os.path.realpath(folder), root)


def sessions_in(path: str) -> list[str]:
    """The file itself, or the sessions in a folder. Gemini's older ones are JSON, and not JSON Lines."""
    if not os.path.isdir(path):
        return [path]
    files = documents.walk(path, (".jsonl", ".json"))
    return [file for file in files if not file.endswith(".json") or os.path.basename(file).startswith("session-")]


def _session(path: str, context: ImportContext) -> Iterator[Found]:
    session = transcript.read(path)
    yield from (((path, line), error) for line, error in session.problems)
    position = 0
    namespace = context.private_unless_asked
    # In the host's own private folder, a turn gets the id that the capture hook would give it, so it is stored once.
    is_unsalted = context.agent == session.host and namespace == names.PRIVATE
    for said, is_withdrawn in [*((said, False) for said in session.turns), *((s, True) for s in session.withdrawn)]:
        fields = {
            "id": names.derived_id(said.key) if is_unsalted else None,
            "ref": f"{session.name}:{position + 1}",
            "thread": session.name,
            "position": position + 1,
            "created": said.at,
            "namespace": namespace,
        }
        if said.speaker == ASSISTANT:
            fields |= {"author": session.host, "channel": "agent"}
        for turn in turns(said.key, said.speaker, said.text, fields):
            if isinstance(turn, Turn):
                position += 1
                piece = turn.key.removeprefix(said.key)
                turn = turn.replace(former_keys=tuple(k + piece for k in said.former_keys), is_withdrawn=is_withdrawn)
            yield (path, said.line), turn
