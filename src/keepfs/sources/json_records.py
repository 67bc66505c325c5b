"""The records of a JSON file of any size: its lines, its one array, or the array that its one object wraps."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import Any

import webencodings

from keepfs.errors import InvalidInputError
from keepfs.model import limits
from keepfs.store.jsonl import read_lines
from keepfs.system.files import as_text, explained

_WRAPPERS = ("results", "memories", "messages", "chat_messages", "conversations", "entities", "relations", "data")
_SNIFFED_EVENTS = 5000

Record = tuple[int, Any]
"""A line's number or a place in the array, and the value, or the InvalidInputError that says why there is none."""


def records(path: str, limit: int = limits.IMPORT_LINE_CHARS) -> Iterator[Record]:
    with explained("read", path):
        if is_lines(path):
            with open(path, "rb") as file, closing(read_lines(file, limit)) as lines:  # type: ignore[type-var]
                yield from lines
        else:
            yield from _array(path)


def is_lines(path: str) -> bool:
    """Unless it starts as an array, or as an object that goes on past its line or wraps an array."""
    with open(path, "rb") as file:
        start = file.read(4096)
        text = as_text(start, "ignore").lstrip()
        file.seek(0)
        with closing(read_lines(file)) as lines:  # type: ignore[type-var]
            first = [value for _, value in islice(lines, 3)]
    if not text.startswith(("[", "{")) or (first[1:] and all(isinstance(value, dict) for value in first[:2])):
        return True
    if isinstance(first[0], dict):
        keys = {key.lower() for key in first[0]}
        return bool(first[1:]) or "text" in keys or keys.isdisjoint(_WRAPPERS)
    # The first line is no object. It is a damaged one, unless it opens a document.
    if re.match(rf'\{{\s*\n|\[\s*[\n{{\]]|\{{[^\n]*"(?:{"|".join(_WRAPPERS)})": ?\[\s*[\n{{]', text):
        return False
    return path.lower().endswith((".jsonl", ".ndjson")) or any(isinstance(value, dict) for value in first[1:2])


def _array(path: str) -> Iterator[Record]:
    import ijson

    number = 0
    try:
        for prefix in _prefixes(path):
            with _utf8(path) as file:
                for value in ijson.items(file, prefix, use_float=True):
                    yield (number := number + 1), value
    except (ijson.JSONError, UnicodeError, ValueError, SystemError):
        # The parser's own message quotes the text, which may be a secret.
        fault = (
            "The JSON is broken or cut short, or is not UTF-8, so no more of it was read. Repair or export it again."
        )
        yield number + 1, InvalidInputError(fault)


def _prefixes(path: str) -> list[str]:
    import ijson

    with _utf8(path) as file, suppress(ijson.JSONError):
        for prefix, event, _ in islice(ijson.parse(file), _SNIFFED_EVENTS):
            if event == "start_array" and prefix in ("entities", "relations"):
                return ["entities.item", "relations.item"]
            if event == "start_array" and prefix in ("", *_WRAPPERS):
                return [f"{prefix}.item".lstrip(".")]
    return [""]


@contextmanager
def _utf8(path: str) -> Iterator[Any]:
    with open(path, "rb") as file:
        pieces, _ = webencodings.iter_decode(iter(partial(file.read, 64 * 1024), b""), "utf-8", "strict")
        yield SimpleNamespace(read=lambda size: next(pieces, "").encode() if size else b"")
