"""keepfs's own records: as JSON Lines, as one JSON array, or as `export --json` prints them."""

from __future__ import annotations

from collections.abc import Iterator

from keepfs.sources.json_records import records
from keepfs.sources.units import Found, ImportContext


def read(path: str, context: ImportContext) -> Iterator[Found]:
    return (((path, number), record) for number, record in records(path))
