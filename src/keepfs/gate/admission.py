"""The steps of the gate that need no look at other memories: from loose fields to a record fit to store."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from typing import Any

from keepfs.code.mentions import find_mentions
from keepfs.gate.durability import why_transient
from keepfs.gate.entities import MOST_ENTITIES, find_entities
from keepfs.gate.screen import screen
from keepfs.model import limits
from keepfs.model.access import Access
from keepfs.model.fields import namespace_for, to_record
from keepfs.model.record import EPISODE, Record
from keepfs.text.dates import find_period
from keepfs.text.english import MONTHS

# The end date that a short statement gives itself: "Deploys are frozen until 2027-03-01".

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
    """The last moment of the day or month that it names. None in doubt: an expired memory leaves recall."""
    lower = " ".join(text.lower().split()) if len(text) <= _LONGEST_TEXT else ""
    if not any(hint in lower for hint in _HINTS) or len(phrases := list(re.finditer(_PHRASE, lower))) != 1:
        return None
    (phrase,) = phrases
    *earlier, lead = re.split(r"[.;!] ", lower[: phrase.start()])
    if (lead and not re.match(_CLAUSE_END, lower[phrase.end() :])) or (
        earlier and not re.fullmatch(_LEAD_OF_A_LATER_CLAUSE, lead)
    ):
        return None
    # "until 1 March" gives one span for each year up to the day that is passed here.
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


# The steps of the gate that need no look at other memories: from loose fields to a record fit to store.


def admit(fields: Mapping[str, Any], *, access: Access, personal_data: str, defaults: dict[str, Any]) -> Record:
    """`fields` holds the text, the namespace or user, and whatever a memory's file can state."""
    if isinstance(text := fields.get("text"), str):
        limits.check_size("The text", text, limits.TEXT_BYTES, "Split it into smaller memories.")
    screened = screen(fields, personal_data)
    text = screened.pop("text", "")
    namespace = namespace_for(screened.pop("namespace", None), screened.pop("user", None), access.agent)
    access.check_write(namespace)
    return to_record(screened, text, namespace=namespace, **defaults)


def transience(record: Record) -> str | None:
    """Why it is only of use right now. What happened is never that, and neither is a correction."""
    return None if record.kind == EPISODE or record.supersedes else why_transient(record.text)


def completed(record: Record, code_root: str, *, find_anchors: str, find_end_date: bool) -> Record:
    """With what its text says of itself: entities, and for a statement its end date and its code."""
    found: dict[str, Any] = {"entities": _entities(record)}
    if record.kind != EPISODE:
        if find_end_date and not record.valid_until and (end := stated_end(record.text, record.created)):
            found["valid_until"] = end
        if not record.anchors and find_anchors != "none" and (mentions := find_mentions(record.text)):
            from keepfs.gate.anchors import mentioned

            found["anchors"] = mentioned(mentions, code_root, symbols_only=find_anchors == "symbols")
    return record.replace(**found)


def _entities(record: Record) -> tuple[str, ...]:
    if not record.entities:
        return tuple(find_entities(record.text))
    given = {entity.casefold() for entity in record.entities}
    found = [entity for entity in find_entities(record.text) if entity.casefold() not in given]
    return (*record.entities, *found[: max(0, MOST_ENTITIES - len(given))])
