"""Chat messages as model APIs and frameworks pass them: who speaks, and which parts are speech."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import limits
from keepfs.model.value import Value

USER, ASSISTANT = "User", "Assistant"
SPEAKERS = {"user": USER, "human": USER, **dict.fromkeys(("assistant", "ai", "gpt", "model", "bot"), ASSISTANT)}
NOT_SPEECH = ("system", "developer", "tool", "function")
WHOLE_CHARS = 32_000
"""The longest message that is stored as one episode. A longer one is taken for pasted material."""
PIECE_CHARS = 8000

_SPOKEN_PARTS = ("text", "Text", "input_text", "output_text")
_SHAPE = 'Give a text, or a list such as [{"role": "user", "content": "..."}].'


class Message(Value):
    speaker: str
    """USER or ASSISTANT."""
    text: str
    name: str | None = None
    id: object = None
    at: object = None


def text_of(content: Any) -> str:
    """The spoken text of a message's content, which is a string or a list of parts."""
    parts = content if isinstance(content, (list, tuple)) else [content]
    spoken = (part.get("text") if isinstance(part, dict) and _is_spoken(part) else part for part in map(_plain, parts))
    return "\n".join(text for text in spoken if isinstance(text, str))


def _is_spoken(part: dict[str, Any]) -> bool:
    return part.get("type", "text") in _SPOKEN_PARTS and not part.get("thought")


def read_messages(given: object) -> Iterator[Message | None]:
    """Each message, or None for one in which neither the user nor the assistant says anything."""
    given = _plain(given)
    if isinstance(given, (str, Mapping)):
        given = [given]
    if not isinstance(given, Iterable) or isinstance(given, bytes):
        raise InvalidInputError(f"messages cannot be {type(given).__name__}. {_SHAPE}").about("messages")
    chars = 0
    for number, each in enumerate(given, 1):
        message = _message(_plain(each), number)
        chars += len(message.text) if message else 0
        if number > limits.MESSAGES or chars > limits.MESSAGES_CHARS:
            most = f"{limits.MESSAGES:,} messages and {limits.MESSAGES_CHARS:,} characters"
            raise InvalidInputError(f"One call takes up to {most}. Send the latest, or a part at a time.")
        yield message


def _message(given: object, number: int) -> Message | None:
    if isinstance(given, str):
        given = {"role": "user", "content": given}
    elif isinstance(given, (tuple, list)) and len(given) == 2:
        given = {"role": given[0], "content": given[1]}
    if not isinstance(given, Mapping) or not isinstance(role := given.get("role") or given.get("type"), str):
        raise InvalidInputError(f"Message {number} has no role. {_SHAPE}")
    role = role.strip().lower()
    if role not in SPEAKERS:
        if role in NOT_SPEECH or (role != "message" and not given.get("role")):  # such as a call, or reasoning
            return None
        roles = ", ".join(("user", "assistant", *NOT_SPEECH))
        raise InvalidInputError(f"Message {number} has the role {limits.echo(role)}. Use one of: {roles}.")
    content = _plain(given.get("content") or given.get("parts"))
    is_missing = SPEAKERS[role] == USER and given.keys().isdisjoint(("content", "parts"))
    if is_missing or not isinstance(content, (str, list, tuple, dict, type(None))):
        raise InvalidInputError(f"The content of message {number} must be a text, or a list of parts.")
    # A chat window takes whatever is pasted, and one stray character must not lose the conversation.
    text = text_of(content).replace("\0", "").encode(errors="replace").decode().strip()
    name = " ".join(name.split())[:64] if isinstance(name := given.get("name"), str) else ""
    at = given.get("created_at") or given.get("timestamp")
    return Message(speaker=SPEAKERS[role], text=text, name=name or None, id=given.get("id"), at=at) if text else None


def _plain(value: Any) -> Any:
    """The vendors' SDKs and LangChain give Pydantic models."""
    return value.model_dump() if hasattr(value, "model_dump") else value
