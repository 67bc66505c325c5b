"""Exact texts in a store that tidies them. The words stay in the text, and what tidying loses goes in `extra`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.gate.screening import screen
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import Record

_KEY = "adapter"
_FORMAT = 1
_EMPTY = "(empty)"
_LONGEST_MARGIN = 200
_UNSTORABLE = "\r\0\ud800-\udfff"
_TO_ESCAPE = re.compile(rf"[{_UNSTORABLE}⟦]|\A[\s\ufeff]|\s\Z")
_ESCAPED = re.compile(r"⟦([0-9A-F]{2,4})⟧")
_JSON_ESCAPE = re.compile(r"\\(?:u00[01][0-9a-f]|.)")


def pack(text: str, **details: Any) -> tuple[str, dict[str, Any]]:
    """A memory's text and its `extra`. Details that are empty are left out."""
    start = len(text) - len(text.replace("\ufeff", " ").lstrip())
    body = text[start:].rstrip()
    layout: dict[str, Any] = {"before": text[:start], "after": text[start + len(body) :], "empty": not body}
    if "\r" in body and body.count("\r\n") == body.count("\n") == body.count("\r"):
        body, layout["crlf"] = body.replace("\r\n", "\n"), True
    if re.search(f"[{_UNSTORABLE}]", body) or len(layout["before"] + layout["after"]) > _LONGEST_MARGIN:
        screen({"text": text}, "allow")  # an escape must not hide a secret from the gate
        body, layout = _TO_ESCAPE.sub(lambda char: f"⟦{ord(char[0]):02X}⟧", text), {"escaped": True}
    stated = {name: value for name, value in (layout | details).items() if value}
    return body or _EMPTY, {_KEY: {VERSION_KEY: _FORMAT, **stated}}


def unpack(record: Record, text: str | None = None) -> str:
    """What `pack` was given, with any edit by hand. A memory that no adapter wrote reads as its text."""
    layout, body = details_of(record), record.text if text is None else text
    if layout.get("escaped"):
        return _ESCAPED.sub(lambda code: chr(int(code[1], 16)), body)
    if layout.get("empty") and body == _EMPTY:
        body = ""
    if layout.get("crlf"):
        body = body.replace("\n", "\r\n")
    return f"{layout.get('before', '')}{body}{layout.get('after', '')}"


def details_of(record: Record) -> Mapping[str, Any]:
    details = record.extra.get(_KEY)
    if not isinstance(details, dict) or VERSION_KEY not in details:
        return {}
    check_version(record.path, details[VERSION_KEY])
    return details


def to_json(value: object, *, indent: int | None = 2) -> str:
    """JSON with its strings' line breaks and tabs written out: after a `\\n`, search would miss the next word."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"Only JSON can be stored: {error}. Convert the value first.") from None
    return _JSON_ESCAPE.sub(lambda escape: _written_out(escape[0]), text)


def _written_out(escape: str) -> str:
    return escape if escape in ('\\"', "\\\\") else str(json.loads(f'"{escape}"'))


def from_json(text: str) -> Any:
    return json.loads(text, strict=False)
