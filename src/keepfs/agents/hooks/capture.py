"""Keep a session's conversation as episodes, through the gate."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from keepfs import Memory
from keepfs.agents.hooks.payload import Payload
from keepfs.agents.hooks.transcripts import read_turns
from keepfs.gate.echoes import without_recalled
from keepfs.model.names import derived_id
from keepfs.sources.speech import WHOLE_CHARS, Speech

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
