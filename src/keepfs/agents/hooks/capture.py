"""Capture: keep a session's conversation as episodes, through the gate."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from keepfs import Memory
from keepfs.agents.hooks.payload import Payload
from keepfs.errors import InvalidInputError
from keepfs.gate.echoes import without_recalled
from keepfs.gate.secrets import withheld
from keepfs.model.names import derived_id
from keepfs.model.offers import Offer, Shelving
from keepfs.sources import transcript
from keepfs.sources.speech import Speech
from keepfs.text.messages import WHOLE_CHARS

_MOST_BYTES = 256 * 1024 * 1024

_BATCH = 100
_NAMESPACES = {"private": "private", "shared": "shared/transcripts"}
_OWN_LINES = r"(?m)^(?:This session's id (?:for keepfs's session tools )?is|## Anchored to the files just used).*\n?"


def capture(memory: Memory, payload: Payload, *, after: int) -> Iterator[int]:
    """Import the transcript's turns whose serial number is above `after`, and retire those that a rewind took back.

    After each batch this yields the last number done, so a hook that runs out of time loses at most one batch.
    """
    if not os.path.isfile(payload.transcript):
        return
    if os.path.getsize(payload.transcript) > _MOST_BYTES:
        raise InvalidInputError(f"The transcript is over the limit of {_MOST_BYTES >> 20} MiB, and was not captured.")
    session = transcript.read(payload.transcript)
    after = after if after <= session.serial else 0  # a transcript that has shrunk is read from its start
    steps: list[tuple[int, Offer | Shelving]] = []
    for position, turn in enumerate(session.turns, 1):
        if turn.serial > after and (episode := _episode(turn, position, payload.session)):
            steps.append((turn.serial, episode))
    for turn in session.withdrawn:
        ids = map(derived_id, (turn.key, *turn.former_keys)) if turn.serial > after else ()
        steps += [(turn.serial, Shelving(id=id, is_retired=True, is_once=True)) for id in ids]
    steps.sort(key=lambda step: step[0])
    namespace = _NAMESPACES[memory.config.get("hooks.capture")]
    for start in range(0, len(steps), _BATCH):
        batch = steps[start : start + _BATCH]
        memory.importer(namespace=namespace).run((("input", serial), step) for serial, step in batch)
        yield batch[-1][0]


def _episode(turn: Speech, position: int, session: str) -> Offer | None:
    """A turn as a record to import, without what keepfs itself told the agent. None if it is not to be kept."""
    if len(turn.text) > WHOLE_CHARS:
        return None
    text = re.sub(_OWN_LINES, "", without_recalled(turn.text)).strip()
    if not text:
        return None
    fields = {
        "id": derived_id(turn.key),  # import leaves a known id as it is, and refuses a purged one
        "text": f"{turn.speaker}: {withheld(text)[0]}",
        "ref": f"{session}:{position}",
        "thread": session,
        "position": position,
        "session": session,
        **({"created": turn.at} if turn.at else {}),
    }
    return Offer(fields=fields, former_ids=tuple(map(derived_id, turn.former_keys)))
