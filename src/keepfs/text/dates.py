"""Find the time that a query asks about: "in May 2023", "on 3 June", "last week", "2 months ago"."""

from __future__ import annotations

import re
from datetime import date, timedelta

from keepfs.model.value import Value
from keepfs.text.english import MONTHS, WEEKDAYS

_MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(MONTHS, 1) for size in (3, 4, 9)}
_UNIT_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}
_COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "few": 3, "couple": 2}
_LEADS_TO_A_DATE = {"in", "on", "of", "during", "since", "from", "last", "this", "early", "mid", "late", "around"}
_YEARS_BACK = 10
_MOST_SPANS = 64


class Period(Value):
    spans: tuple[tuple[int, int], ...]
    """First and last days, as ordinals. "In May", with no year, has a span for each recent May."""

    def covers(self, day: int, grace_days: int = 0) -> bool:
        return any(first <= day <= last + grace_days for first, last in self.spans)


def find_period(text: str, today: date) -> Period | None:
    """The days that the text names, or None if it names none."""
    words = re.findall(r"\d{4}-\d\d(?:-\d\d)?|\w+", text.lower())
    padded = ["", "", *words, "", ""]
    spans: list[tuple[date, date]] = []
    for at, word in enumerate(words):
        before = padded[at : at + 2]
        after = padded[at + 3 : at + 5]
        try:
            spans += _calendar(word, before, after, today) or _relative(word, before, after, today)
        except (ValueError, OverflowError):
            continue  # "February 31" names no time
    if not spans:
        return None
    return Period(spans=tuple((first.toordinal(), last.toordinal()) for first, last in spans[:_MOST_SPANS]))


def _calendar(word: str, before: list[str], after: list[str], today: date) -> list[tuple[date, date]]:
    """The spans of a date at `word`, such as "2023-05" or "3 June". `before` and `after` are two words each."""
    if "-" in word:
        return [_span(*map(int, word.split("-")))]
    if _year(word) and before[1] in ("in", "during"):
        return [_span(int(word))]
    month = _MONTH_NUMBERS.get(word)
    if not month:
        return []
    day = _day(after[0]) or _day(before[0] if before[1] == "of" else before[1])
    year = _year(after[1] if _day(after[0]) else after[0])
    if year:
        return [_span(year, month, day)]
    if not day and before[1] not in _LEADS_TO_A_DATE:
        return []  # "may" and "march" are verbs too
    years = range(today.year - _YEARS_BACK, today.year + 1)
    return [_span(y, month, day) for y in years if (month, day) != (2, 29) or y % 4 == 0]


def _relative(word: str, before: list[str], after: list[str], today: date) -> list[tuple[date, date]]:
    """The span of a time at `word` that is counted from today, such as "last week" or "2 months ago"."""
    if word in ("today", "yesterday"):
        day = today if word == "today" else today - timedelta(1)
        return [(day, day)]
    if word in WEEKDAYS and before[1] == "last":
        day = today - timedelta((today.weekday() - WEEKDAYS.index(word) - 1) % 7 + 1)
        return [(day, day)]
    unit = word.removesuffix("s")
    if unit not in _UNIT_DAYS or (after[0] == "of" and before[1] == "last"):  # "the last week of May"
        return []
    days = _UNIT_DAYS[unit]
    count = int(before[1][:6]) if before[1].isdecimal() else _COUNTS.get(before[1], 0)
    if count and after[0] == "ago":
        then = today - timedelta(count * days)
        return [(then - timedelta(days // 2), then + timedelta(days // 2))]
    if (count and before[0] in ("last", "past")) or before[1] == "past":
        return [(today - timedelta((count or 1) * days), today)]
    if before[1] == "this":
        return [(_start_of(unit, today), today)]
    if before[1] == "last":
        end = _start_of(unit, today) - timedelta(1)
        return [(_start_of(unit, end), end)]
    return []


def _start_of(unit: str, day: date) -> date:
    into = {"day": 0, "week": day.weekday(), "month": day.day - 1, "year": day.timetuple().tm_yday - 1}
    return day - timedelta(into[unit])


def _span(year: int, month: int = 0, day: int = 0) -> tuple[date, date]:
    """The first and last day of a year, a month or a day."""
    if day:
        return date(year, month, day), date(year, month, day)
    last_month = month or 12
    first_day_after = date(year + last_month // 12, last_month % 12 + 1, 1)
    return date(year, month or 1, 1), first_day_after - timedelta(1)


def _day(word: str) -> int:
    """The number in "3" or "3rd", or 0."""
    digits = word[:-2] if word.endswith(("st", "nd", "rd", "th")) else word
    return int(digits) if len(digits) <= 2 and digits.isdecimal() else 0


def _year(word: str) -> int:
    """The year that the word is, or 0."""
    return int(word) if len(word) == 4 and word.isdecimal() and word[:2] in ("19", "20") else 0
