"""Read a JSON Lines file as people's tools save it, one line at a time."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import IO, Any

from keepfs.errors import InvalidInputError
from keepfs.model import limits
from keepfs.system.files import encoding_of

Line = tuple[int, Any]
"""A line's number, and its value or the `InvalidInputError` that says why it has none."""

# Bytes that are not text decode to a lone surrogate, which no memory may hold. So they fail only their own record.
_MARK_BAD_BYTES = "keepfs-mark"
codecs.register_error(_MARK_BAD_BYTES, lambda error: ("\udcff", error.end))


class LongLineError(InvalidInputError):
    def __init__(self, limit: int, start: str) -> None:
        super().__init__(f"It is over the limit of {limit:,} characters. Split it.")
        self.start = start
        """The first characters of the line."""


def read_lines(stream: IO[bytes], limit: int = limits.IMPORT_LINE_CHARS) -> Generator[Line, None, None]:
    """Parse each line that is not blank. A line of more than `limit` characters is an error, and is skipped."""
    with text_stream(stream) as text:
        number = 0
        while line := text.readline(limit + 1):
            number += 1
            if len(line) > limit:
                error = LongLineError(limit, line[:2000])
                while line and not line.endswith("\n"):
                    line = text.readline(limit)
                yield number, error
            # Files that were joined end to end keep their byte order marks and DOS end-of-file marks.
            elif line := line.strip().strip("\ufeff\x1a"):
                yield number, _value(line)


@contextmanager
def text_stream(stream: IO[bytes], newline: str | None = None) -> Iterator[IO[str]]:
    """Read a stream of records as text, without its byte order mark. The stream is left open."""
    buffered = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(stream)  # type: ignore[type-var]
    start = buffered.peek(3)
    encoding = encoding_of(start)
    if start.startswith(mark := "\ufeff".encode(encoding)):
        buffered.read(len(mark))
    text = io.TextIOWrapper(buffered, encoding, errors=_MARK_BAD_BYTES, newline=newline)
    try:
        yield text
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
