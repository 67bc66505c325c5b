"""Find numbers, amounts, times and dates, and give each one spelling: `2 min` is the same as `120 s`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from keepfs.text.english import MONTHS, WEEKDAYS

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: n for n, word in enumerate(_SMALL.split())}
_NUMBERS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_SCALES = {"hundred": 100, "thousand": 1000, "k": 1000, "million": 10**6, "billion": 10**9}
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_DAY = 86_400
_UNIT_SPELLINGS: dict[str, dict[str, float]] = {
    "duration": {
        "ms millisecond": 0.001, "s sec second": 1, "m min minute": 60, "h hr hour": 3600, "d day": _DAY,
        "wk week": 7 * _DAY, "month": 30 * _DAY, "quarter": 90 * _DAY, "yr year": 360 * _DAY,
    },
    "size": {
        "byte": 1, "kb kib kilobyte": 2**10, "mb mib mi megabyte": 2**20, "gb gib gi gigabyte": 2**30,
        "tb tib terabyte": 2**40,
    },
    "share": {"% percent": 1},
    "dollars": {"$ usd dollar": 1},
    "euros": {"€ eur euro": 1},
    "pounds": {"£ gbp pound": 1},
    "weight": {"g gram": 1, "mg milligram": 0.001, "kg kilo kilogram": 1000},
    "length": {"km kilometre kilometer": 1000, "metre meter": 1, "cm centimetre centimeter": 0.01},
    "pixels": {"px pixel": 1},
}  # fmt: skip
_UNITS = {
    spelling + plural: (kind, factor)
    for kind, units in _UNIT_SPELLINGS.items()
    for spellings, factor in units.items()
    for spelling in spellings.split()
    for plural in (("", "s") if len(spelling) > 1 else ("",))
}
_NUMBER_WORD = "|".join(_NUMBERS)
_MONTH = "|".join(f"{month[:3]}(?:{month[3:]})?" for month in MONTHS)
_UNIT = "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))
_NTH = r"\d\d?(?:st|nd|rd|th)?"
_QUANTITY = re.compile(
    rf"""(?<![\w./:#@-])(?:
      (?P<iso>\d{{4}}-\d\d-\d\d)
    | (?P<date>(?:(?:{_MONTH})\ (?:the\ )?{_NTH}|{_NTH}\ (?:of\ )?(?:{_MONTH}))(?:,?\ \d{{4}})?)
    | (?P<clock>(?:\d\d?(?:[:.]\d\d)?|{_NUMBER_WORD})\ ?(?:[ap]m|o'clock)|\d\d?:\d\d)
    | (?P<weekday>{"|".join(WEEKDAYS)})s?
    | (?P<ordinal>\d{{1,3}}(?:st|nd|rd|th)|(?<=the\ )(?:{"|".join(_ORDINALS)}))
    | (?P<sign>[$€£])?
      (?P<number>\d{{1,3}}(?:,\d{{3}})+|[v-]?\d+(?:\.\d+)*|(?:{_NUMBER_WORD})(?:[ -](?:{_NUMBER_WORD}))?)
      (?:\ ?(?P<scale>{"|".join(_SCALES)}))?(?:[ -]?(?P<unit>{_UNIT}))?
    )(?!\w|[./:]\w|-\d)""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)


def split_quantities(text: str) -> Iterator[tuple[str, str]]:
    """The text in order, as (kind, value) for each quantity and ("", text) for what lies between."""
    position = 0
    for match in _QUANTITY.finditer(text):
        yield "", text[position : match.start()]
        yield from _read(match)
        position = match.end()
    yield "", text[position:]


def _read(match: re.Match[str]) -> list[tuple[str, str]]:
    found = match[0].lower()
    digits = [int(run) for run in re.findall(r"\d+", found)]
    if match["iso"]:
        return [("date", f"{digits[1]}-{digits[2]}"), ("number", str(digits[0]))]
    if match["date"]:
        month = next(n for n, name in enumerate(MONTHS, 1) if name[:3] in found)
        return [("date", f"{month}-{digits[0]}"), *(("number", str(year)) for year in digits[1:])]
    if match["clock"]:
        hour = digits[0] if digits else _spelled(re.sub(r"[ap]m$|o'clock", "", found))
        minute = digits[1] if len(digits) > 1 else 0
        if found.endswith("m"):
            hour %= 12
        if found.endswith("pm"):
            hour += 12
        return [("clock", f"{hour}:{minute}")]
    if match["weekday"]:
        return [("weekday", match["weekday"].lower())]
    if match["ordinal"]:
        return [("number", str(digits[0] if digits else _ORDINALS.index(found) + 1))]
    return [_amount(match)]


def _amount(match: re.Match[str]) -> tuple[str, str]:
    number = match["number"].lower().replace(",", "").removeprefix("v")
    unit = (match["unit"] or match["sign"] or "").lower()
    if number[0].isalpha():
        number = str(_spelled(number))
    # Kept as written, since version 3.10 is not 3.1.
    if number.count(".") > 1 or not (unit or match["scale"]):
        return "number", number
    kind, factor = _UNITS.get(unit, ("number", 1))
    return kind, f"{float(number) * factor * _SCALES.get((match['scale'] or '').lower(), 1):.12g}"


def _spelled(words: str) -> int:
    return sum(_NUMBERS[word] for word in words.replace("-", " ").split())
