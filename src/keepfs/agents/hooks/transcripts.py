"""What the person and the assistant said, from a host's transcript. No host promises its format, so this is lenient.

Only parts that are known to be speech are taken. That leaves out tool calls and results, reasoning, and whatever
the host or a hook put in.
"""

from __future__ import annotations

import hashlib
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
# The tags in which hosts wrap what they add to a message. Any other tag is the speaker's own.
_WRAPPERS = (
    "system[-_]reminder|system_notification|hook_context|session_context|current_datetime|task-notification"
    "|command-(?:name|message|args)|local-command-(?:stdout|stderr|caveat)|bash-(?:input|stdout|stderr)"
    "|user-prompt-submit-hook|session-start-hook|ide_(?:opened_file|selection|diagnostics)"
    "|environment_context|user_instructions|user_shell_command|turn_aborted|subagent_notification"
    "|additional_data|attached_files|user_info"
)
_WRAPPED = re.compile(rf"(?s)<({_WRAPPERS})(?: [^<>\n]*)?>(?:(?!</?\1[ >]).)*+</\1>")
_ATTACHED = "--- Content from referenced files ---"


class Turn(Value):
    speaker: str
    text: str
    at: str | None
    key: str
    """The same in every fork of the conversation, whatever its session's id."""


def read_turns(path: str) -> list[Turn]:
    if not os.path.isfile(path):
        return []
    if os.path.getsize(path) > MOST_BYTES:
        raise InvalidInputError(f"The transcript is over the limit of {MOST_BYTES >> 20} MiB, and was not captured.")
    turns: dict[object, Turn] = {}
    previous = ""
    for number, record in enumerate(_records(path)):
        if isinstance(record, dict) and (turn := _turn(record, previous)):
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


def _turn(record: dict[str, Any], previous: str) -> Turn | None:
    kind = record.get("type") or record.get("role")
    body = next((record[key] for key in ("message", "payload", "data") if isinstance(record.get(key), dict)), record)
    if kind == "event_msg":  # Codex's other records repeat these, among its injected context
        kind = body.get("type")
    if str(kind) not in _SPEAKERS or any(map(record.get, _NOT_SPEECH)):
        return None
    speaker, at = _SPEAKERS[str(kind)], record.get("timestamp")
    whole = _text(body.get("displayContent") or body.get("content") or body.get("message"))
    is_cursors_prompt = speaker == "User" and "type" not in record
    if not (text := _own_words(_query(whole) if is_cursors_prompt else whole)):
        return None
    # Cursor's records have no id and no time, so they go by the conversation up to them.
    label = record.get("uuid") or record.get("id") or at or previous
    key = hashlib.sha256(f"{label}\n{speaker}\n{whole}".encode(errors="replace")).hexdigest()
    return Turn(speaker=speaker, text=text, at=at if isinstance(at, str) else None, key=key)


def _text(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    spoken = (
        part.get("text") if isinstance(part, dict) and part.get("type", "text") == "text" and not part.get("thought")
        else part
        for part in parts
    )  # fmt: skip
    return "\n".join(text for text in spoken if isinstance(text, str))


def _query(text: str) -> str:
    query, is_closed, _ = text.partition("<user_query>")[2].rpartition("</user_query>")
    return query if is_closed else text


def _own_words(text: str) -> str:
    return _WRAPPED.sub("", f"\n{text}".partition(f"\n{_ATTACHED}")[0]).strip()
