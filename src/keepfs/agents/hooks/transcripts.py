"""The turns of a transcript that its host may still be writing. What cannot be read is passed over."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.sources.speech import Speech, speech_in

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
