"""Keep a session's conversation as episodes, through the gate."""

from __future__ import annotations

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

# The turns of a transcript that its host may still be writing. What cannot be read is passed over.

MOST_BYTES = 256 * 1024 * 1024


def read_turns(path: str) -> list[Speech]:
    if not os.path.isfile(path):
        return []
    if os.path.getsize(path) > MOST_BYTES:
        raise InvalidInputError(f"The transcript is over the limit of {MOST_BYTES >> 20} MiB, and was not captured.")
    turns: dict[object, Speech] = {}
    previous = ""  # Cursor's records have no id and no time, so they go by the conversation up to them
    for number, record in enumerate(_records(path)):
        if isinstance(record, dict) and (turn := speech_in(record, previous)):
            turns[str(record.get("id") or f"#{number}")] = turn  # Gemini writes a message again as it grows
            previous = turn.key
    return list(turns.values())


def _records(path: str) -> Iterator[Any]:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        if path.endswith(".json"):
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                yield from json.load(file)["messages"]
            return
        for line in file:
            with suppress(ValueError, RecursionError):
                yield json.loads(line)


# Keep a session's conversation as episodes, through the gate.

_BATCH = 100
_NAMESPACES = {"private": "private", "shared": "shared/transcripts"}
_OWN_LINES = r"(?m)^(?:This session's id for keepfs's session tools is|## Anchored to the files just used).*\n?"


def capture(memory: Memory, payload: Payload, *, after: int) -> Iterator[int]:
    """Yields how many turns are done after each batch, so that a hook which runs out of time loses one at most."""
    turns, namespace = read_turns(payload.transcript), _NAMESPACES[memory.config.get("hooks.capture")]
    for start in range(after if after <= len(turns) else 0, len(turns), _BATCH):
        batch = turns[start : start + _BATCH]
        episodes = (_episode(turn, number, payload.session) for number, turn in enumerate(batch, start + 1))
        memory.import_(filter(None, episodes), namespace=namespace)
        yield start + len(batch)


def _episode(turn: Speech, number: int, session: str) -> dict[str, Any] | None:
    # Cutting a longer one could leave half of a secret, which the gate would not know.
    if len(turn.text) > WHOLE_CHARS or not (text := re.sub(_OWN_LINES, "", without_recalled(turn.text)).strip()):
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
