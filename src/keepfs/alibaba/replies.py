"""Reads the service's replies. What cannot be read is an error, never an empty result."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from keepfs.alibaba.failures import malformed
from keepfs.tree.backend import Item

# Those that a listing and GetMemory both have, so that a file's listed size is its real one.
_DETAILS = ("appId", "runId", "metadata")
_MILLISECONDS_FROM = 10**11


def rows(action: str, reply: Mapping[str, Any], field: str, key: str | None = None) -> list[dict[str, Any]]:
    """The list in `field`, each entry of which must have the `key`, if one is given."""
    found = reply.get(field)
    if found is None and (field in reply or "requestId" in reply):  # an empty list may be left out
        return []
    if not isinstance(found, list):
        raise malformed(action, f"it has no list `{field}`")
    if not all(isinstance(row, dict) for row in found):
        raise malformed(action, f"an entry of `{field}` is not an object")
    if key and not all(isinstance(row.get(key), str) and row[key] for row in found):
        raise malformed(action, f"an entry has no `{key}`")
    return found


def item(action: str, row: Mapping[str, Any], *, scored: bool = False) -> Item:
    if not isinstance(row.get("id"), str) or not isinstance(row.get("memory"), str):
        raise malformed(action, "a memory has no `id` or no text")
    details = {**row, "metadata": _metadata(row.get("metadata"))}
    score = row.get("score")
    return Item(
        id=row["id"],
        text=row["memory"],
        user=_name(row.get("userId")),
        agent=_name(row.get("agentId")),
        created=_time(row.get("createdAt")),
        updated=_time(row.get("updatedAt")),
        score=float(score) if scored and isinstance(score, (int, float)) else 0.0,
        details={name: details[name] for name in _DETAILS if details.get(name)},
    )


def _name(value: object) -> str | None:
    return None if value in (None, "") else str(value)


def _metadata(value: object) -> object:
    """An object in a listing, but that object's JSON from GetMemory."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _time(value: object) -> datetime | None:
    """The format is not documented: ISO 8601 is taken, and seconds or milliseconds since 1970."""
    with suppress(ValueError, OverflowError, OSError):
        number = float(str(value))
        return datetime.fromtimestamp(number / 1000 if number >= _MILLISECONDS_FROM else number, UTC)
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(str(value))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    return None
