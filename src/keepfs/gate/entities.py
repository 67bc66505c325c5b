"""The names in a text: identifiers, paths, acronyms, and people, products and places."""

from __future__ import annotations

import re

from keepfs.text.english import MONTHS, STOP_WORDS, WEEKDAYS

MOST_ENTITIES = 12
_SCANNED_CHARS = 8000

_NAME = re.compile(
    r"""
    `(?P<code>[^`\s]{2,80})`
    | (?<![\w./@:-])(?:
        (?P<identifier>[a-z]\w{0,40}(?:[_./][A-Za-z]\w{1,40}){1,8} | [a-z]{1,30}[A-Z]\w{1,60})
      | (?P<proper>[A-ZÀ-ÞА-Я]\w{1,40}(?:[./]\w{2,40}){0,8}(?:\ [A-ZÀ-ÞА-Я]\w{1,40}){0,3})
    )(?![\w@])
    """,
    re.VERBOSE,
)
_NOT_NAMES = STOP_WORDS | {*MONTHS, *WEEKDAYS, "ok", "never", "always", "and/or", "todo"}
_AFTER_A_SUBJECT = re.compile(r"(?:'s| is| are| was| has| and| [a-z]{2,12}(?<![s])s)\b")


def find_entities(text: str) -> list[str]:
    names: dict[str, str] = {}
    for found in _NAME.finditer(text, 0, _SCANNED_CHARS):
        name = found["code"] or found["identifier"] or _proper_name(text, found)
        if name and name.lower() not in _NOT_NAMES:
            names.setdefault(name.casefold(), name.removesuffix("()"))
            if len(names) == MOST_ENTITIES:
                break
    return [name for name in names.values() if name and name.isprintable()]


def _proper_name(text: str, found: re.Match[str]) -> str:
    name = found["proper"][:100]
    first, _, rest = name.partition(" ")
    before = text[max(0, found.start() - 3) : found.start()].rstrip(" \"'*(")
    if (before and before[-1] not in ".!?:\n-#>") or not (first.isalpha() and first.istitle()):
        return name
    # A sentence's first word has its capital anyway. It is a name only if a verb follows, as in "Redis is".
    if first.lower() not in _NOT_NAMES and _AFTER_A_SUBJECT.match(text, found.end()) and first not in _VERBS:
        return name
    return rest


_VERBS = {"Use", "Run", "Keep", "Prefer", "Avoid", "Add", "Set", "Make", "Thanks", "Let", "Here", "Deploy", "Write"}
