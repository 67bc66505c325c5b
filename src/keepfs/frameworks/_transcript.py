"""Responses API items as episodes: `user: what was said` is the text, and the rest of the item is in `extra`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from keepfs.frameworks import _exact
from keepfs.frameworks._redacting import Redactor
from keepfs.gate.secrets import find_secrets
from keepfs.model import names
from keepfs.model.results import Entry

Item = dict[str, Any]
Steps = Sequence[str | int]

_WORDS_AT: tuple[Steps, ...] = (("content",), ("content", 0, "text"), ("output",), ("arguments",))
_PART_CHARS = 50_000  # fits a memory even if every character has to be escaped
_REST_CHARS = 4_000
_LAST_BREAK = re.compile(r".*\s", re.DOTALL)
_CIPHERTEXT = "encrypted_content"
_ROLES = ("user", "assistant", "system", "developer")


def to_episodes(item: Item, redactor: Redactor) -> list[dict[str, Any]]:
    """Records for `import_`: one, or several that share a `ref` if the item is large."""
    spaced = _spaced_ciphertext(item)
    item = redactor.value(item | spaced)
    rest = deepcopy(item)
    steps = next((steps for steps in _WORDS_AT if isinstance(_reach(item, steps), str)), ())
    if steps:
        _reach(rest, steps[:-1])[steps[-1]] = None
    if steps and len(rest_json := _exact.to_json(rest, indent=None)) <= _REST_CHARS:
        text, shape = (
            _reach(item, steps),
            {"item": rest_json.encode(errors="backslashreplace").decode(), "at": [*steps]},
        )
    else:
        text, shape = _exact.to_json(item), {}
    speaker, channel = _origin(item)
    parts, ref, records = list(_split(text)), names.new_id(), []
    for number, part in enumerate(parts):
        # Cut off and under a speaker's name, the words may read differently to the gate.
        part = redactor.text(part, f"{speaker}: ") if shape else part
        details = {} if number else {**shape, "spaced": bool(spaced)}
        body, extra = _exact.pack(part, speaker=speaker, parts=len(parts), **details)
        records.append(
            {"id": names.new_id(), "ref": ref, "text": f"{speaker}: {body}", "channel": channel, "extra": extra}
        )
    return records


def from_episodes(parts: Sequence[Entry]) -> Item | None:
    """None if a part is missing, or an edit by hand broke it."""
    shape = _exact.details_of(parts[0])
    if shape.get("parts") != len(parts):
        return None
    text = "".join(_exact.unpack(part, part.text.removeprefix(f"{shape.get('speaker')}: ")) for part in parts)
    try:
        item = _exact.from_json(shape.get("item", text))
        if "item" in shape:
            _reach(item, shape["at"][:-1])[shape["at"][-1]] = text
        if shape.get("spaced"):
            item[_CIPHERTEXT] = "".join(str(item[_CIPHERTEXT]).split())
    except (ValueError, TypeError, LookupError):
        return None
    return item if isinstance(item, dict) else None


def _spaced_ciphertext(item: Item) -> Item:
    """The API's encrypted reasoning can hold what looks like a key by chance, and is useless once redacted."""
    text = item.get(_CIPHERTEXT) if item.get("type") in ("reasoning", "compaction") else None
    if isinstance(text, str) and re.fullmatch(r"[\w=-]{200,}", text) and find_secrets(text):
        return {_CIPHERTEXT: " ".join(re.findall(".{1,12}", text))}
    return {}


def _reach(value: Any, steps: Steps) -> Any:
    try:
        for step in steps:
            value = value[step]
    except (TypeError, LookupError):
        return None
    return value


def _origin(item: Item) -> tuple[str, str]:
    """Who speaks, and the channel. What a tool returns is no word of the user's or the agent's."""
    if (role := item.get("role")) in _ROLES:
        return str(role), "user" if role == "user" else "agent"
    is_own = item.get("type") in ("function_call", "custom_tool_call", "reasoning", "compaction")
    return ("assistant", "agent") if is_own else ("tool", "tool")


def _split(text: str) -> Iterator[str]:
    """Between words where there are any, so that each can still be found."""
    start = 0
    while len(text) - start > _PART_CHARS:
        space = _LAST_BREAK.match(text, start + _PART_CHARS // 2, start + _PART_CHARS)
        end = space.end() if space else start + _PART_CHARS
        yield text[start:end]
        start = end
    yield text[start:]
