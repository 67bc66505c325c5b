"""Extract what the person or the assistant said from one record of a host's transcript, for imports and hooks.

No host promises its format, so only parts that are known to be speech are taken. That leaves out tool calls and
results, reasoning, and whatever the host or a hook put in.
"""

from __future__ import annotations

import hashlib
import re
from typing import Any

from keepfs.model.value import Value

WHOLE_CHARS = 32_000
"""The longest message that is stored as one episode. A longer one is taken for pasted material."""

_SPEAKERS = {
    **dict.fromkeys(("user", "user_message", "user.message", "UserMessage"), "User"),
    **dict.fromkeys(("assistant", "gemini", "agent_message", "assistant.message", "AgentMessage"), "Assistant"),
}
_NOT_SPEECH = ("isMeta", "isSidechain", "isCompactSummary", "isApiErrorMessage", "toolUseResult")
_SPOKEN_PARTS = ("text", "Text", "input_text", "output_text")
# The tags in which hosts wrap what they add to a message. Any other tag is the speaker's own.
_WRAPPERS = (
    "system[-_]reminder|system_notification|hook_context|session_context|current_datetime|task-notification"
    "|command-(?:name|message|args)|local-command-(?:stdout|stderr|caveat)|bash-(?:input|stdout|stderr)"
    "|user-prompt-submit-hook|session-start-hook|ide_(?:opened_file|selection|diagnostics)"
    "|environment_context|user_instructions|user_shell_command|turn_aborted|subagent_notification"
    "|additional_data|attached_files|user_info"
)
_WRAPPED = re.compile(rf"(?s)<({_WRAPPERS})(?: [^<>\n]*)?>(?>(?!</?\1[ >]).)*+</\1>")
_ATTACHED = "\n--- Content from referenced files ---"


class Speech(Value):
    speaker: str
    text: str
    at: str | None
    key: str
    """Identifies the message. It is the same in every fork of the conversation, whatever the session's id."""


def speech_in(record: dict[str, Any], place: str) -> Speech | None:
    """The speech in a record, or None if it has none. `place` identifies a record that has no id and no time."""
    kind = record.get("type") or record.get("role")
    body = next((record[key] for key in ("message", "payload", "data") if isinstance(record.get(key), dict)), record)
    if kind == "event_msg":  # Codex's other records repeat these, among its injected context
        if body.get("type") == "item_completed" and isinstance(body.get("item"), dict):
            body = body["item"]
        kind = body.get("type")
    if str(kind) not in _SPEAKERS or any(map(record.get, _NOT_SPEECH)):
        return None
    speaker = _SPEAKERS[str(kind)]
    at = record.get("timestamp")
    whole = text_of(body.get("displayContent") or body.get("content") or body.get("message"))
    is_cursors_prompt = speaker == "User" and "type" not in record
    if not (text := _own_words(_query(whole) if is_cursors_prompt else whole)):
        return None
    label = record.get("uuid") or record.get("id") or at or place
    digest = hashlib.sha256(f"{label}\n{speaker}\n{whole}".encode(errors="replace")).hexdigest()
    return Speech(speaker=speaker, text=text, at=at if isinstance(at, str) else None, key=f"turn {digest}")


def text_of(content: Any) -> str:
    """The spoken text of a message's content, which is a string or a list of parts."""
    parts = content if isinstance(content, list) else [content]
    spoken = (part.get("text") if isinstance(part, dict) and _is_spoken(part) else part for part in parts)
    return "\n".join(text for text in spoken if isinstance(text, str))


def _is_spoken(part: dict[str, Any]) -> bool:
    return part.get("type", "text") in _SPOKEN_PARTS and not part.get("thought")


def _query(text: str) -> str:
    """What the person typed, which Cursor wraps in <user_query>."""
    query, is_closed, _ = text.partition("<user_query>")[2].rpartition("</user_query>")
    return query if is_closed else text


def _own_words(text: str) -> str:
    """The text without the host's additions and attached files."""
    return _WRAPPED.sub("", f"\n{text}".partition(_ATTACHED)[0]).strip()
