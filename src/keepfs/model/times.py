"""Times are kept in UTC, and days are the user's own.

A file's time with no zone is UTC, so that a store means the same on every machine. What a caller types or is shown is
in the process's zone. That can change between two commands of a resident process, so it is never kept.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta

from keepfs.errors import InvalidInputError
from keepfs.model import limits

Clock = Callable[[], datetime]
When = datetime | date | str

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FILE_TICK_SECONDS = 0.02  # file times lag the clock by up to this, so a second change within it leaves no trace
MICROSECOND = timedelta(microseconds=1)
QUARTER_HOUR = timedelta(minutes=15)  # every zone's day starts on one
_ZONED_YEARS = range(1971, 3000)  # outside these, Windows knows no local time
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


def local(moment: datetime) -> datetime:
    """The moment as the user's clock shows it."""
    return moment.astimezone() if moment.year in _ZONED_YEARS else moment


def local_date(moment: datetime) -> date:
    """The user's day at that moment. A day that was stored with no time stays that day."""
    return (moment if moment.time() == time.min else local(moment)).date()


def local_day(moment: datetime) -> str:
    return local_date(moment).isoformat()


def local_minute(moment: datetime) -> str:
    return f"{local(moment):%Y-%m-%d %H:%M}"


def local_end(moment: datetime) -> str:
    """An end date, with its time unless it is the end of a day here. A teammate's day may end in the middle of ours."""
    return local_day(moment) if local(moment).time() == time.max else local_minute(moment)


def from_local(clock: datetime) -> datetime:
    """The moment at which the user's clock shows this time, which has no zone."""
    return clock.astimezone(UTC) if clock.year in _ZONED_YEARS else clock.replace(tzinfo=UTC)


def parse_time(name: str, value: object, *, end_of_day: bool = False, is_local: bool = False) -> datetime:
    """Read any unambiguous spelling. A bare date is its first moment, or with `end_of_day` its last.

    With `is_local`, a date or a text that names no zone is in the user's. A `datetime` with none is always UTC.
    """
    try:
        moment, has_time = _read(value)
        if end_of_day and not has_time:
            moment += timedelta(days=1) - MICROSECOND
        if is_local and not (moment.tzinfo or isinstance(value, datetime)):
            moment = from_local(moment)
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
        return parse_time(name, value, end_of_day=True, is_local=True)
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
