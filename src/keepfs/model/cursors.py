"""A cursor is a place in a listing, as a word that is safe in a URL. It grants nothing, so it is not signed."""

from __future__ import annotations

import base64
import json
from contextlib import suppress
from typing import Any

from keepfs.errors import InvalidInputError

_LONGEST = 2000


def to_cursor(*place: str | int | None) -> str:
    return base64.urlsafe_b64encode(json.dumps(place, separators=(",", ":")).encode()).decode().rstrip("=")


def from_cursor(cursor: object, *kinds: type | tuple[type, ...]) -> tuple[Any, ...]:
    """The place, which must have one value of each kind."""
    if isinstance(cursor, str) and len(cursor) <= _LONGEST:
        with suppress(ValueError, TypeError, RecursionError):
            place = tuple(json.loads(base64.urlsafe_b64decode(cursor + "==")))
            if all(isinstance(value, kind) and _is_storable(value) for value, kind in zip(place, kinds, strict=True)):
                return place
    message = "This cursor is not from this listing. Give the `next` of the page before, with the same filters."
    raise InvalidInputError(message).about("cursor")


def _is_storable(value: object) -> bool:
    return abs(value) < 2**63 if isinstance(value, int) else str(value).isprintable()
