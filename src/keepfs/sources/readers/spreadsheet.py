"""CSV as spreadsheets save it: any of their separators, a title above the header, and empty rows."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.gate.secrets import redacted
from keepfs.model import limits, users
from keepfs.model.fields import FIELD_NAMES, VERSION_KEY
from keepfs.sources.units import Found, ImportContext, unreadable
from keepfs.store.jsonl import text_stream

_JSON_COLUMNS = ("anchors", "extra", "events")
_LIST_COLUMNS = ("tags", "entities", "applies_to", "supersedes", "code_evidence")
_TEXT_NAMES = ("text", "memory", "content", "note", "fact", "body")
_KNOWN = {*FIELD_NAMES, "namespace", "user", "date", "tag", VERSION_KEY}
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30
_LONGEST_HEADER = 64 * 1024
_MOST_LISTED = 30
_NAME = re.compile(r"(?!\d)[^,;|]{1,40}(?<![.!:])")  # of a column, and not a sentence, a number or a date
_NO_ROW = re.compile(r"[\s\x1a]*(?:```\s*)?")  # the fence ends a table that was copied from a chat


def read(path: str, context: ImportContext) -> Iterator[Found]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.IMPORT_LINE_CHARS))
    with open(path, "rb") as raw, text_stream(raw, newline="") as file:
        lines = iter(partial(file.readline, limits.IMPORT_LINE_CHARS), "")
        first_lines = list(islice(lines, _HEADER_WITHIN))
        header, separator, header_line = _header(path, first_lines, context.text_column)
        width = max(at for at, name in enumerate(header) if name) + 1
        for line, row in _rows(chain(first_lines[header_line:], lines), separator, header_line):
            if isinstance(row, str):
                yield (path, line), unreadable(row)
            elif any(cell.strip() for cell in row[len(header) :]):
                fix = f"Put quotes around a text that has {separator!r} in it."
                yield (path, line), unreadable(f"It has {len(row)} cells, and the header {width}. {fix}")
            elif not _NO_ROW.fullmatch("".join(row)) and _names(row, context.text_column)[:width] != header[:width]:
                yield (path, line), _fields(dict(zip(header, row, strict=False)))


def _header(path: str, lines: list[str], chosen: str | None) -> tuple[list[str], str, int]:
    """Find the header among a file's first lines. Return its column names, the separator and its line number."""
    found = []
    others: list[list[str]] = []  # rows that may be a header, but have no column of memories
    for separator in _SEPARATORS:
        above: list[list[str]] = []
        for number, line in enumerate(lines, 1):
            row = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True), [])
            header = _names(row, chosen)
            if "text" in header and (chosen or not any(_outranks(other, row) for other in above)):
                # Best is the line with the most known columns, then the earliest, then the widest.
                rank = (len(_KNOWN.intersection(header)), -number, len(header))
                found.append((rank, header, separator, number))
            elif "text" not in header and any(cell.strip() for cell in row):
                above.append(row)
        others += above
    if not found:
        raise InvalidInputError(_no_header(path, others, chosen))
    _, header, separator, number = max(found, key=lambda each: each[0])
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise InvalidInputError(f"{path} has two columns named {limits.echo(twice)}. Rename one.")
    # A table of one column has no separator, so a comma in it is part of the text.
    return header, separator if len(header) > 1 else "\0", number


def _outranks(above: list[str], row: list[str]) -> bool:
    """Whether `row` is only data that has a cell such as `note`, under the real header `above`, which is no title."""
    theirs, ours = ([name for name in _names(each, None) if name] for each in (above, row))
    has_more_known = len(_KNOWN.intersection(ours)) - 1 > len(_KNOWN.intersection(theirs))
    if has_more_known or [_spelled(cell) for cell in row if cell.strip()] == ["text"]:
        return False
    if not all(map(_NAME.fullmatch, ours)):
        return len(theirs) >= min(2, len(ours))
    return len(theirs) >= len(ours) and all(map(_NAME.fullmatch, theirs))


def _no_header(path: str, rows: list[list[str]], chosen: str | None) -> str:
    named = ([cell.strip() for cell in row if cell.strip()] for row in rows)
    header = max((row for row in named if all(_NAME.fullmatch(_spelled(cell)) for cell in row)), key=len, default=[])
    lacks = f"{path} has no header with a column {limits.echo(chosen) if chosen else '`text`'}"
    if not header:
        return (
            f"{lacks} in its first {_HEADER_WITHIN} lines. Give that name to the column of memories, and save the "
            "file as UTF-8. Other columns may be kind, tags, created, author and namespace."
        )
    listed = redacted(", ".join(header[:_MOST_LISTED]))
    return f"{lacks}. Its columns are: {listed}. Pick the one with the memories by --text-column NAME, or rename it."


def _names(row: list[str], chosen: str | None) -> list[str]:
    """A row's cells as column names, with the column of memories renamed to `text`."""
    spelled = list(map(_spelled, row))
    text = next((name for name in ([_spelled(chosen)] if chosen else _TEXT_NAMES) if name in spelled), None)
    return ["text" if name == text else "other_text" if name == "text" else name for name in spelled]


def _spelled(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lstrip("\ufeff").strip('"').lower())


def _rows(source: Iterator[str], separator: str, line: int) -> Iterator[tuple[int, list[str] | str]]:
    """Each row after line number `line`, with the line that it starts on. A broken row comes as an error message.

    After a quote that never closes, the lines that it swallowed are read again, so that only its own row is lost.
    """
    taken: list[str] = []
    again: list[str] = []

    def lines() -> Iterator[str]:
        while text := again.pop() if again else next(source, ""):
            taken.append(text)
            yield text

    while True:
        try:
            for row in csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True):
                yield line + 1, row
                line += len(taken)
                taken.clear()
            return
        except csv.Error:
            line += 1
            # Space after a closing quote is common in files that are typed by hand.
            tidy = re.sub(rf'"[ ]+(?={re.escape(separator)}|\r?$)', '"', taken[0])
            try:
                yield line, next(csv.reader([tidy], delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                yield line, 'A quote in it never closes, or closes too soon. Write a quote inside a text as "".'
            again += reversed(taken[1:])
            taken.clear()


def _fields(cells: dict[str, str]) -> Any:
    """A row as a memory's fields. A row with the column `keepfs` came from our own export, which escapes cells."""
    fields: dict[str, Any] = {name: cell for name, cell in cells.items() if name and cell.strip()}
    if "text" not in fields:
        return unreadable("Its text is empty. Fill it in, or delete the row.")
    if VERSION_KEY not in fields:
        nobody = dict.fromkeys(filter(users.is_user_field, cells))  # the import refuses a row that lacks its user
        return nobody | {name: _typed_in(name, cell.strip()) for name, cell in fields.items()}
    fields = {name: cell.removeprefix("'") for name, cell in fields.items()}
    for name in (*_JSON_COLUMNS, *_LIST_COLUMNS):
        if name in fields and (name in _JSON_COLUMNS or fields[name].lstrip().startswith("[")):
            try:
                fields[name] = json.loads(fields[name])
            except (ValueError, RecursionError):
                return unreadable(f"Its cell `{name}` is not JSON. Put back what was exported.")
    return fields


def _typed_in(name: str, cell: str) -> object:
    """The value of a cell that a person typed, such as `50%` or a list of tags."""
    if name in ("importance", "confidence") and re.fullmatch(r"\d{1,3}(?:[.,]\d+)?\s?%", cell):
        return float(cell[:-1].replace(",", ".")) / 100
    if name in ("tags", "tag", "entities", "anchors"):
        return [part for part in re.split(r"[,;\n]", cell) if part.strip()]
    return cell
