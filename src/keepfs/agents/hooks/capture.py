"""Capture: keep a session's conversation as episodes, through the gate."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from keepfs import Memory
from keepfs.agents.hooks.payload import Payload
from keepfs.errors import InvalidInputError
from keepfs.gate.echoes import without_recalled
from keepfs.model.names import derived_id
from keepfs.sources.speech import WHOLE_CHARS, Speech, speech_in
from keepfs.system import files

_MOST_BYTES = 256 * 1024 * 1024

_BATCH = 100
_NAMESPACES = {"private": "private", "shared": "shared/transcripts"}
_OWN_LINES = r"(?m)^(?:This session's id for keepfs's session tools is|## Anchored to the files just used).*\n?"


def capture(memory: Memory, payload: Payload, *, after: int) -> Iterator[int]:
    """Import the transcript's turns, skipping the first `after`.

    After each batch this yields the number of turns done, so a hook that runs out of time loses at most one batch.
    """
    turns = _read_turns(payload.transcript)
    namespace = _NAMESPACES[memory.config.get("hooks.capture")]
    first = after if after <= len(turns) else 0  # a transcript that has shrunk is read from its start
    for start in range(first, len(turns), _BATCH):
        batch = turns[start : start + _BATCH]
        episodes = (_episode(turn, number, payload.session) for number, turn in enumerate(batch, start + 1))
        memory.import_(filter(None, episodes), namespace=namespace)
        yield start + len(batch)


def _read_turns(path: str) -> list[Speech]:
    """The turns of a transcript, which its host may still be writing."""
    if not os.path.isfile(path):
        return []
    if os.path.getsize(path) > _MOST_BYTES:
        raise InvalidInputError(f"The transcript is over the limit of {_MOST_BYTES >> 20} MiB, and was not captured.")
    turns: dict[object, Speech] = {}
    previous = ""  # Cursor's records have no id and no time, so their keys come from the turns before them
    for number, record in enumerate(_records(path)):
        if isinstance(record, dict) and (turn := speech_in(record, previous)):
            turns[str(record.get("id") or f"#{number}")] = turn  # Gemini writes a message again as it grows
            previous = turn.key
    return list(turns.values())


def _records(path: str) -> Iterator[Any]:
    """The JSON values in a transcript. Those that cannot be parsed are skipped."""
    with open(path, "rb") as file:
        if path.endswith(".json"):
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                yield from json.loads(files.as_text(file.read()))["messages"]
            return
        with io.TextIOWrapper(file, files.encoding_of(file.peek(2)), errors="replace") as lines:
            for line in lines:
                with suppress(ValueError, RecursionError):
                    yield json.loads(line.removeprefix("\ufeff"))


def _episode(turn: Speech, number: int, session: str) -> dict[str, Any] | None:
    """A turn as a record to import, without what keepfs itself told the agent. None if it is not to be kept."""
    if len(turn.text) > WHOLE_CHARS:  # cutting it could leave half of a secret, which the gate would not recognise
        return None
    text = re.sub(_OWN_LINES, "", without_recalled(turn.text)).strip()
    if not text:
        return None
    return {
        "id": derived_id(turn.key),  # import leaves a known id as it is, and refuses a purged one
        "text": f"{turn.speaker}: {text}",
        "ref": f"{session}:{number}",
        "thread": session,
        "position": number,
        "session": session,
        **({"created": turn.at} if turn.at else {}),
    }
