"""The end date that a short statement gives itself: "Deploys are frozen until 2027-03-01"."""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, time

from keepfs.text.dates import find_period
from keepfs.text.english import MONTHS

# A longer text says several things, and a date in one of them does not end the rest.
_LONGEST_TEXT = 400
_HINTS = ("til", "through", "thru", "expir", "valid")
_MONTH = rf"(?:{'|'.join(sorted({name[:size] for name in MONTHS for size in (3, 4, 9)}))})\b\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?\b"
_PHRASE = (
    r"\b(?:until|till?|through|thru|valid (?:up )?to|expires?(?: on| at| after)?):? "
    r"(?:and including )?(?:[a-z]{3,6}day,? )?(?:the )?(?:end of )?"
    rf"(?P<date>\d{{4}}[-/]\d\d(?:[-/]\d\d)?(?![\d/-])|(?:{_DAY} (?:of )?{_MONTH}|{_MONTH} {_DAY})(?:,? \d{{4}})?"
    rf"|{_MONTH} \d{{4}})"
)
# The date must end its clause: "orders through 2024-12-31 are archived" says which orders, not for how long.
_CLAUSE_END = r" ?(?:$|[.,;:!()\[–—-]|t\d|(?:at|because|due|for|while|as|so|pending|per|inclusive|when|utc|only)\b)"
_LEAD_OF_A_LATER_CLAUSE = r"(?:(?:this|it|that) (?:\w+ ){0,3})?(?:only |valid |applies |holds )*"
_WHAT_FOLLOWS = r"\b(?:then|after that|afterwards?|thereafter|from then|since then|now|every|each)\b"
_PRESENT = r"\b(?:is|are|am|be|been|will|must|stays?|remains?)\b"
_PAST = r"\b(?:was|were|had|did|ran|kept|took|made|went|led|held|\w+ [a-z]+[^e\s]ed)\b"


def stated_end(text: str, written: datetime) -> datetime | None:
    """The last moment of the day or month that the text names as its end.

    In doubt it is None, since a wrong end date takes a memory out of recall.
    """
    if len(text) > _LONGEST_TEXT:
        return None
    lower = " ".join(text.lower().split())
    phrases = list(re.finditer(_PHRASE, lower)) if any(hint in lower for hint in _HINTS) else []
    if len(phrases) != 1:
        return None
    (phrase,) = phrases
    *earlier, lead = re.split(r"[.;!] ", lower[: phrase.start()])
    if lead and not re.match(_CLAUSE_END, lower[phrase.end() :]):
        return None
    if earlier and not re.fullmatch(_LEAD_OF_A_LATER_CLAUSE, lead):  # it is about a later sentence only
        return None
    # "until 1 March" has no year, so it gives a span in each recent year and the next. The first to come is meant.
    period = find_period(phrase["date"].replace("/", "-"), date(min(written.year + 1, 9999), 1, 1))
    if not period or re.search(_WHAT_FOLLOWS, lower[phrase.end() :]):
        return None
    ends = sorted(last for _, last in period.spans)
    end = next((last for last in ends if last >= written.toordinal()), ends[-1])
    is_history = re.search(_PAST, lower) and not re.search(_PRESENT, lower[: phrase.start()])
    if is_history and (end < written.toordinal() or len(ends) > 1):  # "We used MySQL until 2024-03-01" stays true
        return None
    if end < written.toordinal() and phrase[0].startswith(("through", "thru")) and "valid" not in lead:
        return None
    return datetime.combine(date.fromordinal(end), time.max, UTC)
