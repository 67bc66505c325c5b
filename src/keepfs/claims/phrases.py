"""Give common phrases one spelling, before a text is split into words."""

from __future__ import annotations

import re

_PERIOD = "second|minute|hour|day|week|month|quarter|year"
# Applied in order, whatever the case.
_PHRASES = {
    r"([ap])\.m\.?": r"\1m",
    r"noon|midday": "12:00",
    r"midnight": "0:00",
    r"half an hour": "30 minutes",
    r"half a minute": "30 seconds",
    r"a (hundred|thousand|million)": r"1 \1",
    r"a single": "1",
    r"twice": "2 times",
    r"per cent": "percent",
    r"nightly|(?:every|each) night|once a night": "every 1 day",
    r"daily": "every 1 day",
    r"annually": "every 1 year",
    r"fortnightly|biweekly|every other week": "every 2 weeks",
    r"a fortnight": "2 weeks",
    r"(hour|week|month|quarter|year)ly": r"every 1 \1",
    rf"(?:once )?(?:every|each|per|an?|of the) ({_PERIOD})": r"every 1 \1",
    r"on[ -]call": "the oncall",
    r"(?:lasts?)(?= \d| for| one| two| an? )": "expires",
    r"years? old": "",
    r"tim(?:es?|ed) out": "timeout",
    r"time zone": "timezone",
    r"stand-up": "standup",
    r"pull requests?|merge requests?|prs": "PR",
    r"two-factor(?: auth\w*)?|2fa": "MFA",
    r"(?:turn|switch)(?:ed|s)? on|(?<=is )on(?= by| in| for|\W*$)|(?<=are )on(?= by| in| for|\W*$)": "enabled",
    r"(?:turn|switch)(?:ed|s)? off|(?<=is )off|(?<=are )off": "disabled",
    r"at most|up to|no more than|(?:can ?not|can't|(?:must|may|should) not) (?:exceed|be \w+er than)": "limit",
    r"at least|no (?:less|fewer) than": "minimum",
    r"responsible for|in charge of": "owning",
    r"belongs? to": "is owned by",
    r"looks? after": "maintains",
    r"no longer|can ?not": "not",
    r"(?:has|have|needs?) to": "must",
    r"takes? place|carried out": "happens",
    r"(?:is|are) based (in|out of)": "lives in",
    r"works for|is employed (?:by|at)": "works at",
    r"back(?:ed|s)? up": "backup",
    r"sign(?:ed|s)? off": "approve",
    r"ahead of|prior to": "before",
    r"would rather(?: have| use| get)?": "prefers",
    r"valid for|good for": "expires after",
    r"goes by": "is named",
    r"(is|are|be) called(?! by| from| on| when)": r"\1 named",
    r"kicks? off": "starts",
    r"works from home": "works remotely",
    r"by hand": "manually",
    r"a fan of": "liking",
    r"make sure(?: to| that)?|remember to|these days|from now on|right now|as of (?:now|today)": "",
    r"^(?:update|correction|note|reminder|decision|fyi)(?=:)": "",
    r"amazon web services": "AWS",
    r"google cloud(?: platform)?": "GCP",
    r"github actions": "GitHubActions",
    r"gitlab ci": "GitLabCI",
    r"vs code|visual studio code": "VSCode",
}
_SIGNS = str.maketrans({"’": "'", "`": "", "=": " is ", "<": " below ", ">": " above ", "≤": " below ", "≥": " above "})
_RULES = [(re.compile(rf"\b(?:{old})(?!\w)", re.I), new) for old, new in _PHRASES.items()]
_ANY_RULE = re.compile(rf"\b(?:{'|'.join(_PHRASES)})(?!\w)", re.I)


def respell(text: str) -> str:
    text = " ".join(text.replace("!=", " is not ").translate(_SIGNS).split())
    if _ANY_RULE.search(text):
        for pattern, replacement in _RULES:
            text = pattern.sub(replacement, text)
    return " ".join(text.split())
