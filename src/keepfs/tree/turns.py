"""What is written to `_add.txt`: JSON messages, or else plain text."""

from __future__ import annotations

import json
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.tree.backend import Turn

_MOST_TURNS = 1000


def messages_in(text: str) -> list[Turn] | None:
    """From `[{"role", "content"}, ...]`, one such object, or `{"messages": [...]}`. None for any other text."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    listed = value.get("messages", [value]) if isinstance(value, dict) else value
    if not isinstance(listed, list) or not all(isinstance(item, dict) and "content" in item for item in listed):
        return None
    turns = [Turn(role=str(item.get("role") or "user"), content=_text_of(item["content"])) for item in listed]
    if not 0 < len(turns := [turn for turn in turns if turn.content.strip()]) <= _MOST_TURNS:
        raise InvalidInputError(f"Give 1 to {_MOST_TURNS:,} messages that have text in their `content`.")
    return turns


def turns_in(text: str) -> list[Turn]:
    return messages_in(text) or [Turn(role="user", content=text.strip())]


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "\n".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) else "" if content is None else json.dumps(content, ensure_ascii=False)
