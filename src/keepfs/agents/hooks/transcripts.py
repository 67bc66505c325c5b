"""What the person and the assistant said, from a host's transcript. No host promises its format, so this is lenient.

Only parts that are known to be speech are taken. That leaves out tool calls and results, reasoning, and whatever
the host or a hook put in.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model.value import Value

MOST_BYTES = 256 * 1024 * 1024
_SPEAKERS = {
    **dict.fromkeys(("user", "user_message", "user.message"), "User"),
    **dict.fromkeys(("assistant", "gemini", "agent_message", "assistant.message"), "Assistant"),
}
_NOT_SPEECH = ("isMeta", "isSidechain", "isCompactSummary", "isApiErrorMessage", "toolUseResult")
# Hosts wrap what they add to a message in tags with a dash or an underscore, such as <system-reminder>.
_OPENING = re.compile(r"(?m)^[ \t]*<([a-z]+[-_][a-z_-]+)(?: [^<>\n]*)?>|<(system[-_]reminder|hook_context)>")
_QUERY = re.compile(r"(?s)<user_query>(.*?)(?:</user_query>|\Z)")
_ATTACHED = "--- Content from referenced files ---"


class Turn(Value):
    speaker: str
    text: str
    at: str | None


def read_turns(path: str) -> list[Turn]:
    if not os.path.isfile(path):
        return []
    if os.path.getsize(path) > MOST_BYTES:
        raise InvalidInputError(f"The transcript is over the limit of {MOST_BYTES >> 20} MiB, and was not captured.")
    turns: dict[object, Turn] = {}
    for number, record in enumerate(_records(path)):
        if isinstance(record, dict) and (turn := _turn(record)):
            turns[str(record.get("id") or f"#{number}")] = turn  # Gemini writes a message again as it grows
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


def _turn(record: dict[str, Any]) -> Turn | None:
    kind = record.get("type") or record.get("role")
    body = next((record[key] for key in ("message", "payload", "data") if isinstance(record.get(key), dict)), record)
    if kind == "event_msg":  # Codex's other records repeat these, among its injected context
        kind = body.get("type")
    if str(kind) not in _SPEAKERS or any(map(record.get, _NOT_SPEECH)):
        return None
    speaker, at = _SPEAKERS[str(kind)], record.get("timestamp")
    text = _own_words(_text(body.get("displayContent") or body.get("content") or body.get("message")))
    return Turn(speaker=speaker, text=text, at=at if isinstance(at, str) else None) if text else None


def _text(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    spoken = (
        part.get("text") if isinstance(part, dict) and part.get("type", "text") == "text" and not part.get("thought")
        else part
        for part in parts
    )  # fmt: skip
    return "\n".join(text for text in spoken if isinstance(text, str))


def _own_words(text: str) -> str:
    if query := _QUERY.search(text):
        text = query[1]
    text, kept, at = text.partition(_ATTACHED)[0], [], 0
    while opening := _OPENING.search(text, at):
        kept.append(text[at : opening.start()])
        end = text.find(closing := f"</{opening[1] or opening[2]}>", opening.end())
        at = len(text) if end < 0 else end + len(closing)
    return "".join([*kept, text[at:]]).strip()
