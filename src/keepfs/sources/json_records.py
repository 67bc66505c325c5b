"""Stream the records of a JSON file of any size: JSON Lines, an array, or an object that wraps an array."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from types import SimpleNamespace
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import limits, users
from keepfs.store.jsonl import read_lines, text_stream
from keepfs.system.files import as_text, explained

_WRAPPERS = ("results", "memories", "messages", "chat_messages", "conversations", "entities", "relations", "data")
_SNIFFED_EVENTS = 5000

Record = tuple[int, Any]
"""A record's line or position in the array, and its value or the InvalidInputError that says why it has none."""


def records(path: str, limit: int = limits.IMPORT_LINE_CHARS) -> Generator[Record, None, None]:
    """Each record of the file. `limit` is the longest line allowed in JSON Lines."""
    with explained("read", path):
        if is_lines(path):
            with open(path, "rb") as file, closing(read_lines(file, limit)) as lines:
                yield from lines
        else:
            yield from _array(path)


def is_lines(path: str) -> bool:
    """Whether the file is JSON Lines, and not one array or one object that spans lines or wraps an array."""
    with open(path, "rb") as file:
        start = file.read(4096)
        text = as_text(start, "ignore").lstrip()
        file.seek(0)
        with closing(read_lines(file)) as lines:
            first = [value for _, value in islice(lines, 3)]
    if not text.startswith(("[", "{")) or (first[1:] and all(isinstance(value, dict) for value in first[:2])):
        return True
    if isinstance(first[0], dict):
        keys = {key.lower() for key in first[0]}
        return bool(first[1:]) or "text" in keys or keys.isdisjoint(_WRAPPERS)
    # The first line is not a whole object. Either it opens a longer document, or it is a damaged line.
    if re.match(rf'\{{\s*\n|\[\s*[\n{{\]]|\{{[^\n]*"(?:{"|".join(_WRAPPERS)})": ?\[\s*[\n{{]', text):
        return False
    return path.lower().endswith((".jsonl", ".ndjson")) or any(isinstance(value, dict) for value in first[1:2])


def _array(path: str) -> Iterator[Record]:
    import ijson

    number = 0
    try:
        for prefix in _prefixes(path):
            user = _user_of_wrapper(path) if "." in prefix else None
            with _utf8(path) as file:
                for value in ijson.items(file, prefix, use_float=True):
                    number += 1
                    is_wrappers = user and isinstance(value, dict) and not users.named_in(value)
                    yield number, value | {"user_id": user} if is_wrappers else value
    except (ijson.JSONError, UnicodeError, ValueError, SystemError):
        # The parser's own message quotes the text, which may be a secret.
        fault = (
            "The JSON is broken or cut short, or is not UTF-8, so no more of it was read. Repair or export it again."
        )
        yield number + 1, InvalidInputError(fault)


def _prefixes(path: str) -> list[str]:
    """Where in the document the records are, as ijson prefixes. With no array, the document is one record."""
    import ijson

    with _utf8(path) as file, suppress(ijson.JSONError):
        for prefix, event, _ in islice(ijson.parse(file), _SNIFFED_EVENTS):
            if event == "start_array" and prefix in ("entities", "relations"):
                return ["entities.item", "relations.item"]
            if event == "start_array" and prefix in ("", *_WRAPPERS):
                return [f"{prefix}.item".lstrip(".")]
    return [""]


def _user_of_wrapper(path: str) -> str | None:
    """The `user_id` of the object around the records. It may come after them."""
    import ijson

    with _utf8(path) as file, suppress(ijson.JSONError, UnicodeError, ValueError, SystemError):
        for prefix, event, value in ijson.parse(file, use_float=True):
            is_value = event in ("string", "number")
            if is_value and (user := users.named_in({prefix.removeprefix("metadata."): value})):
                return user
    return None


@contextmanager
def _utf8(path: str) -> Iterator[Any]:
    """The file as ijson wants it: an object whose `read` returns UTF-8."""
    with open(path, "rb") as file, text_stream(file) as text:
        yield SimpleNamespace(read=lambda size: text.read(size).encode(errors="surrogatepass"))
