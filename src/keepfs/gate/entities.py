"""The names in a text: identifiers, paths, acronyms, and people, products and places."""

from __future__ import annotations

import re

from keepfs.text.english import MONTHS, STOP_WORDS, WEEKDAYS

MOST_ENTITIES = 12
_SCANNED_CHARS = 8000

_WORD_START = r"(?<![\w./@:-]{})"
_CAPITAL = "[A-ZÀ-ÞА-Я]"
_PROPER = (
    rf"(?P<proper>{_CAPITAL}{_WORD_START.format('.')}\w{{1,40}}(?:[./]\w{{2,40}}){{0,8}}"
    rf"(?: {_CAPITAL}\w{{1,40}}){{0,3}})(?![\w@])"
)
_IDENTIFIER = r"[a-z]\w{0,40}(?:[_./][A-Za-z]\w{1,40}){1,8}|[a-z]{1,30}[A-Z]\w{1,60}"
_PROPER_NAME = re.compile(_PROPER)
_NAME = re.compile(rf"`[^`\s]{{2,80}}`|{_WORD_START.format('')}(?:{_IDENTIFIER})(?![\w@])|{_PROPER}")
_CODE_HINT = re.compile(r"[`_./A-Z](?:(?<=[`_./])[A-Za-z]|(?<=[a-z][A-Z]))")
_NOT_NAMES = STOP_WORDS | {*MONTHS, *WEEKDAYS, "ok", "never", "always", "and/or", "todo"}
_VERBS = {"Use", "Run", "Keep", "Prefer", "Avoid", "Add", "Set", "Make", "Thanks", "Let", "Here", "Deploy", "Write"}
_AFTER_A_SUBJECT = re.compile(r"(?:'s| is| are| was| has| and| [a-z]{2,12}(?<![s])s)\b")


def find_entities(text: str) -> list[str]:
    """The first `MOST_ENTITIES` different names in the text, in order."""
    names: dict[str, str] = {}
    # Most prose has no identifier, and a search for capitals alone is several times faster.
    pattern = _NAME if _CODE_HINT.search(text, 0, _SCANNED_CHARS) else _PROPER_NAME
    for found in pattern.finditer(text, 0, _SCANNED_CHARS):
        name = _proper_name(text, found) if found.lastgroup == "proper" else found[0].strip("`")
        if name and name.lower() not in _NOT_NAMES:
            names.setdefault(name.casefold(), name.removesuffix("()"))
            if len(names) == MOST_ENTITIES:
                break
    return [name for name in names.values() if name and name.isprintable()]


def _proper_name(text: str, found: re.Match[str]) -> str:
    """The name in a run of capitalised words. It lacks the first word if that only opens a sentence."""
    name = found["proper"][:100]
    first, _, rest = name.partition(" ")
    before = text[max(0, found.start() - 3) : found.start()].rstrip(" \"'*(")
    opens_a_sentence = not before or before[-1] in ".!?:\n-#>"
    if not opens_a_sentence or not (first.isalpha() and first.istitle()):
        return name
    # A sentence's first word has its capital anyway. It is a name only if a verb follows, as in "Redis is".
    if first.lower() not in _NOT_NAMES and _AFTER_A_SUBJECT.match(text, found.end()) and first not in _VERBS:
        return name
    return rest
