"""Times are UTC everywhere. One without a zone is read as UTC, so a store means the same on every machine."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

from keepfs.errors import InvalidInputError
from keepfs.model import limits

Clock = Callable[[], datetime]
When = datetime | date | str

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FILE_TICK_SECONDS = 0.02  # file times lag the clock by up to this, so a second change within it leaves no trace
MICROSECOND = timedelta(microseconds=1)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_SPAN = r"(\d{1,6})\s*([smhdw])\s*"


def system_clock() -> datetime:
    return datetime.now(UTC)


def to_micros(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


def from_micros(micros: int) -> datetime:
    return EPOCH + micros * MICROSECOND


def format_time(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


def parse_time(name: str, value: object, *, end_of_day: bool = False) -> datetime:
    """Read any unambiguous spelling. A bare date is its first moment, or with `end_of_day` its last."""
    try:
        moment, has_time = _read(value)
        if end_of_day and not has_time:
            moment += timedelta(days=1) - MICROSECOND
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        if moment.year >= 1000:
            return moment
    except _AmbiguousDateError:
        raise InvalidInputError(
            f"{name}: in {value!r}, day and month could be either way round. Write it as YYYY-MM-DD."
        ).about(name) from None
    except (ValueError, OverflowError):
        pass
    message = f"{name}: {limits.echo(value)} is not a date. Write it as YYYY-MM-DD[THH:MM:SSZ]."
    raise InvalidInputError(message).about(name)


def deadline(name: str, value: object, now: datetime) -> datetime:
    """A span from now, such as `30m` or `2d 1h`, or a time."""
    text = str(value).strip()
    if text and not re.sub(_SPAN, "", text):
        seconds = sum(int(count) * _UNITS[unit] for count, unit in re.findall(_SPAN, text))
        return now + timedelta(seconds=min(seconds, 1000 * 365 * _UNITS["d"]))
    try:
        return parse_time(name, value, end_of_day=True)
    except InvalidInputError:
        raise InvalidInputError(
            f"{name}: {limits.echo(text)} is neither a span (30m, 2h, 7d) nor a time (2030-01-31T09:00Z)."
        ).about(name) from None


class _AmbiguousDateError(Exception):
    pass


def _read(value: object) -> tuple[datetime, bool]:
    """The moment, and whether the value gave a time of day. A long number is seconds or milliseconds since 1970."""
    if isinstance(value, datetime):
        return value, True
    text = str(value).strip()
    if len(text) >= 9 and text.replace(".", "", 1).isdecimal():
        seconds = float(text)
        return EPOCH + timedelta(seconds=seconds / 1000 if seconds > 1e11 else seconds), True
    try:
        return datetime.fromisoformat(text), len(text) > 10
    except ValueError:
        return _read_free_form(text[:100])


def _read_free_form(text: str) -> tuple[datetime, bool]:
    import warnings

    from dateutil import parser

    year_first = re.match(r"\d{4}", text) is not None
    with warnings.catch_warnings(action="error", category=parser.UnknownTimezoneWarning):
        try:
            # Where two parses with different defaults disagree, the text has left that part out.
            one = parser.parse(text, default=datetime(2000, 1, 1, 0))
            other = parser.parse(text, default=datetime(2004, 3, 3, 1))
            day_first = parser.parse(text, default=datetime(2000, 1, 1, 0), dayfirst=not year_first)
        except parser.UnknownTimezoneWarning as unknown_zone:
            raise ValueError(text) from unknown_zone
    if one.date() != other.date():
        raise ValueError(text)
    if one != day_first:
        raise _AmbiguousDateError
    return one, one == other
