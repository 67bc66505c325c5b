"""The end date that a short statement gives itself: "Deploys are frozen until 2027-03-01".

A wrong end date takes a memory out of recall, while a missed one leaves a text that still shows its date. So a date
ends a memory only if the text has room for no other claim.
"""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, time, timedelta

from keepfs.model.times import QUARTER_HOUR, from_local, local_date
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

# Wherever a second claim could start: at punctuation, a conjunction, a relative pronoun or a new subject.
_BREAK = (
    r"[.,:](?: |$)|[;!?()\[\]|•–—]| [-/&+] | (?:and|but|or|nor|so|yet|plus|also|however|while|whereas|although|though"
    r"|despite|because|since|as|if|unless|except|when|where|before|after|which|who|whose|that|with|i|we|he|she|they)\b"
)
_FINITE_VERB = r"\b(?:am|is|are|was|were|has|have|must|will|can|should|expires)\b|\w['’](?:m|re|ve|ll)\b"
_LONGEST_CLAUSE = 12
# These add no claim: a one-word label, the hour of the end, and a reason with no verb.
_LABEL = r"^\w+: "
_HOUR = r"(?:t| at |,? )\d\d?(?::\d\d){0,2}(?: ?[ap]m)?(?:z| utc)?\b|,? \(?(?:inclusive|utc|only)\b\)?"
_REASON = r",? (?:because of|due to|pending) (?:an? |the )?[\w-]+(?: [\w-]+)?(?=[.!]?$)"
_OF_THE_WHOLE = r"[.,;(] ?(?:this (?:\w+ )?(?:is )?)?(?:only |valid |applies |holds )*$"


def stated_end(text: str, written: datetime) -> datetime | None:
    """The last moment of the day or month that the text names as the end of all that it says. In doubt it is None."""
    day = _named_end(text, local_date(written))
    if not (day and _says_one_thing(text)):
        return None
    end = datetime.combine(day, time.max)
    return end.replace(tzinfo=UTC) if re.search(r"(?i)\butc\b|\dz\b", text) else from_local(end)


def is_stated_end(text: str, written: datetime, end: datetime) -> bool:
    """Whether `end` is what `stated_end` found for this text, in whichever zone its writer was."""
    day = _named_end(text, written)
    if not (day and _says_one_thing(text)):
        return False
    offset = datetime.combine(day, time.max, UTC) - end
    return timedelta(hours=-12) <= offset <= timedelta(hours=14) and not offset % QUARTER_HOUR


def ends_only_a_part(text: str, written: datetime, end: datetime) -> bool:
    """Whether `end` is the date in the text, in UTC, and the text may say something that this date does not end."""
    return end.time() == time.max and _named_end(text, written) == end.date() and not _says_one_thing(text)


def names_a_coming_end(text: str, written: datetime) -> bool:
    """Whether a short text has a phrase such as "until 1 March" that lies ahead, whatever it applies to."""
    today = local_date(written).toordinal()
    return any(last >= today for phrase in _phrases(text) for last in _last_days(phrase, written))


def _phrases(text: str) -> list[re.Match[str]]:
    if len(text) > _LONGEST_TEXT:
        return []
    lower = " ".join(text.lower().split())
    return list(re.finditer(_PHRASE, lower)) if any(hint in lower for hint in _HINTS) else []


def _last_days(phrase: re.Match[str], written: date) -> list[int]:
    """The days that a phrase can mean, in order. With no year, there is one in each recent year and the next."""
    period = find_period(phrase["date"].replace("/", "-"), date(min(written.year + 1, 9999), 1, 1))
    return sorted(last for _, last in period.spans) if period else []


def _says_one_thing(text: str) -> bool:
    """Whether the text is one short clause, apart from its one phrase with a date."""
    (phrase,) = _phrases(text)
    before, after = re.sub(_LABEL, "", phrase.string[: phrase.start()]), phrase.string[phrase.end() :]
    after = re.sub(rf"^(?:{_HOUR})*(?:{_REASON})?", "", after)
    if phrase[0].startswith("expir"):  # a thing expires, and not what was said before
        before += phrase[0].split()[0]
    else:
        before = re.sub(_OF_THE_WHOLE, "", before)
    if before and after.strip(".!) "):
        return False
    clause = (before or after).strip(".,:!) ")
    return not (
        "\n" in text.strip()
        or re.search(_BREAK, clause)
        or len(re.findall(_FINITE_VERB, clause)) > 1
        or len(clause.split()) > _LONGEST_CLAUSE
    )


def _named_end(text: str, written: date) -> date | None:
    """The last day of the one end date in the text, unless that is about the past or has a sequel."""
    phrases = _phrases(text)
    if len(phrases) != 1:
        return None
    (phrase,) = phrases
    lower = phrase.string
    *earlier, lead = re.split(r"[.;!] ", lower[: phrase.start()])
    if lead and not re.match(_CLAUSE_END, lower[phrase.end() :]):
        return None
    if earlier and not re.fullmatch(_LEAD_OF_A_LATER_CLAUSE, lead):  # it is about a later sentence only
        return None
    ends = _last_days(phrase, written)
    if not ends or re.search(_WHAT_FOLLOWS, lower[phrase.end() :]):
        return None
    end = next((last for last in ends if last >= written.toordinal()), ends[-1])
    is_history = re.search(_PAST, lower) and not re.search(_PRESENT, lower[: phrase.start()])
    if is_history and (end < written.toordinal() or len(ends) > 1):  # "We used MySQL until 2024-03-01" stays true
        return None
    if end < written.toordinal() and phrase[0].startswith(("through", "thru")) and "valid" not in lead:
        return None
    return date.fromordinal(end)
