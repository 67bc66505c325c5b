"""Read a JSON Lines file as people's tools save it, one line at a time."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from typing import IO, Any

from keepfs.errors import InvalidInputError
from keepfs.model import limits
from keepfs.system.files import encoding_of

Line = tuple[int, Any]
"""A line's number, and its value or the `InvalidInputError` that says why it has none."""


class LongLineError(InvalidInputError):
    def __init__(self, limit: int, start: str) -> None:
        super().__init__(f"It is over the limit of {limit:,} characters. Split it.")
        self.start = start


def read_lines(stream: IO[bytes], limit: int = limits.IMPORT_LINE_CHARS) -> Iterator[Line]:
    buffered = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(stream)  # type: ignore[type-var]
    # A byte that is not UTF-8 is carried along, and then fails its own line only.
    encoding = encoding_of(buffered.peek(2))
    text = io.TextIOWrapper(buffered, encoding, errors="surrogatepass" if encoding != "utf-8" else "surrogateescape")
    number = 0
    try:
        while line := text.readline(limit + 1):
            number += 1
            if len(line) > limit:
                error = LongLineError(limit, line[:2000])
                while line and not line.endswith("\n"):
                    line = text.readline(limit)
                yield number, error
            elif line := line.strip().strip("\ufeff\x1a"):  # files joined end to end keep their marks
                yield number, _value(line)
    except UnicodeError:
        yield number + 1, InvalidInputError("The file is cut short or is not text. Save it as UTF-8.")
    finally:
        text.detach()
        if buffered is not stream:
            buffered.detach()


def _value(line: str) -> Any:
    try:
        return json.loads(line, strict=False)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at').lower()} at column {error.colno}"
    except (RecursionError, ValueError):
        cause = "it is nested too deep or has a number too long"
    return InvalidInputError(f'It is not JSON ({cause}). Each line must be one object, such as {{"text": "..."}}.')
