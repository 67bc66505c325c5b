"""What follows `?` in a name, as in `:search?q=dark+mode&limit=5`."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from urllib.parse import unquote

from keepfs.errors import InvalidInputError
from keepfs.model import limits
from keepfs.model.times import parse_time

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_SPAN = re.compile(r"(\d{1,6})\s*([smhdw])\s*")


class Parameters:
    def __init__(self, text: str, *known: str) -> None:
        # An & that starts no parameter belongs to the value, as in `q=R&D`.
        pairs = (part.partition("=") for part in re.split(r"&(?=\w+=)", text) if part)
        self._values = {name: value for name, _, value in pairs}
        if unknown := self._values.keys() - set(known):
            fix = f"Use {', '.join(known)}" if known else "This file takes none"
            raise InvalidInputError(f"The parameter {limits.echo(min(unknown))} is not known. {fix}.")

    def text(self, name: str) -> str | None:
        return unquote(self._values[name]) if self._values.get(name) else None

    def query(self) -> str:
        """A plus between two words is a space, and the ones in `C++` are not."""
        return unquote(re.sub(r"(?<=[^\s+])\+(?=[^\s+])", " ", self._values.get("q", ""))).strip()

    def number(self, name: str, default: int, low: int = 1, high: int = 10**9) -> int:
        given = self.text(name) or str(default)
        number = int(given) if given.isdecimal() and len(given) < 12 else given
        limits.check_count(name, number, low, high)
        return int(number)


def deadline(name: str, text: str, now: datetime) -> datetime:
    """A span from now, such as `30m` or `2d 1h`, or a time."""
    text = text.strip()
    if text and not _SPAN.sub("", text):
        seconds = sum(int(count) * _UNITS[unit] for count, unit in _SPAN.findall(text))
        return now + timedelta(seconds=min(seconds, 1000 * 365 * _UNITS["d"]))
    try:
        return parse_time(name, text, end_of_day=True)
    except InvalidInputError:
        raise InvalidInputError(
            f"{name}: {limits.echo(text)} is neither a span (30m, 2h, 7d) nor a time (2030-01-31T09:00Z)."
        ) from None
