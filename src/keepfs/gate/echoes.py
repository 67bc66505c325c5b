"""Recognise keepfs's own output when it comes back in, so that a recalled memory is never stored again."""

from __future__ import annotations

import re

from keepfs.model.record import KINDS

_KIND = f"(?:{'|'.join(KINDS)})"
_QUOTED = r"(?:[ \t]*[>!].*(?:\n|\Z))"
_DAY = r"\d{4}-\d\d-\d\d"
_HINT = rf"\] {_KIND}, \d|\t{_KIND}\t|# Memory of |keepfs[^/\n]*/(?:local/)?memory/"
# The ways in which keepfs prints a memory: quoted as a hit, as a row of `list`, as JSON, by `show`.
_MEMORY = rf"(?m)^[ \t]*(?:- )?\[(?P<id>[\w.-]{{1,64}})\] {_KIND}, {_DAY}.*\n{_QUOTED}+(?:  score \d.*\n?)?"
_ROW = rf"(?m)^(?P<id>[\w.-]{{1,64}})\t{_DAY}\t{_KIND}\t.*\n?"
_OWN_PATH = r'"path": "(?:[^"\n]*/)?\.?keepfs(?:@[^/"\n]*)?/(?:local/)?memory/'
_AS_JSON = rf"(?m)^\{{(?:(?=.*{_OWN_PATH}).*|\n(?=(?: .*\n)*? +{_OWN_PATH})(?: .*\n)*\}})\n?"
_SHOWN = (
    r"(?m)^id  +[\w.-]+\n(?:\w+  .*\n){1,4}path  .*keepfs[^/\n]*/(?:local/)?memory/.*\n"
    r"(?:(?:\w+  |! ).*\n)*\n(?:.+\n?)*"
)
# The headings and notices around the memories of a briefing.
_FRAME = (
    r"(?m)^(?:# Memory of .*\nLines after > are stored memories.*\n?(?:Nothing (?:is stored yet|more)\.)?"
    rf"|## Hand-over: .*\n(?:- .*\n{_QUOTED}+)+"
    rf"|(?:## Core|About it:)\n{_QUOTED}+|## (?:Constraints|Relevant|Recent|Left out|Urgent messages .*)$\n?"
    r"|(?:- [\w ]+: \d+ more|Left out: ).*`keepfs[ _](?:context|inbox|recall).*\n?)"
)


def without_recalled(text: str) -> str:
    """The text without the hits, listings and briefings in it."""
    if not any(hint in text for hint in ("] ", "\t", "# M", "/memory/")) or not re.search(_HINT, text):
        return text
    rest = text
    for pattern in (_MEMORY, _ROW, _AS_JSON, _SHOWN):
        rest = re.sub(pattern, "", rest)
    if rest == text and "\nLines after > are stored memories" not in text:
        return text
    return re.sub(r"\n{3,}", "\n\n", re.sub(_FRAME, "", rest)).strip()


def without_quotes_of(text: str, ids: set[str]) -> str:
    """The text without the hits, listed rows and `show` of the memories with these ids."""
    for pattern in (_MEMORY, _ROW):
        text = re.sub(pattern, lambda quote: "" if quote["id"] in ids else quote[0], text)
    return re.sub(_SHOWN, lambda quote: "" if quote[0].split()[1] in ids else quote[0], text)
