"""A file that was edited by hand never met the gate, so each is searched for secrets before it leaves."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from keepfs.gate.secrets import find_secrets, redacted
from keepfs.model.results import Problem
from keepfs.store import files
from keepfs.store.store import shown

_SUMMARY_CHARS = 100
_OWN_FIELDS = ("keepfs", "at", "action", "id", "sha256", "kind", "channel")


def secret_in(path: str, data: bytes, start: int = 0) -> Problem | None:
    """The first one from `start` on. It is named, and never quoted."""
    if found := find_secrets(path):
        return Problem(path=redacted(shown(path)), message=f"Its name holds a secret ({found[0].kind}).")
    start = data.rfind(b"\n", 0, start) + 1
    text, first = _text(data[start:]), data.count(b"\n", 0, start) + 1
    is_json = path.lower().endswith((".json", ".jsonl"))
    # JSON's escapes would hide some secrets, and make others up.
    parts = map(_strings, text.split("\n")) if is_json else [text]
    for number, part in enumerate(parts, first):
        if found := find_secrets(part):
            line = number if is_json else number + part.count("\n", 0, found[0].start)
            return Problem(path=shown(path), line=line, message=f"It holds a secret ({found[0].kind}).")
    return None


def summary(path: str, data: bytes, start: int = 0) -> str:
    """A line that tells a person what a file would share."""
    if path.endswith(".jsonl"):
        count = data.count(b"\n", start)
        return f"{count:,} line{'s' * (count != 1)} of the audit trail"
    text = _text(data).replace("\r\n", "\n")
    if path.endswith(".json"):
        fields = _parsed(text)
        text = f"{fields.get('memory')} {fields.get('action')}" if isinstance(fields, dict) else text
    elif text.startswith(("---\n", "<!--\n")):
        text = text.partition("\n---\n" if text[0] == "-" else "-->")[2]
    return " ".join(redacted(text).split())[:_SUMMARY_CHARS]


def _text(data: bytes) -> str:
    return data.decode(files.encoding_of(data), errors="replace")


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return line


def _strings(line: str) -> str:
    if not isinstance(fields := _parsed(line), dict):
        return line
    return "\n\n".join(_each(fields))


def _each(fields: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if name not in _OWN_FIELDS or not _is_own_value(text):
            yield text if name == "text" else f"{name}: {text}"


def _is_own_value(text: str) -> bool:
    """A hash, an id or a time, whose digits may pass a checksum by chance."""
    return (len(text) in (12, 64) and text.isalnum() and text == text.lower()) or (text[4:5], text[-1:]) == ("-", "Z")
