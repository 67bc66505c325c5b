"""Find the other names that a text gives to things."""

from __future__ import annotations

import re
from collections.abc import Iterator

from keepfs.text.english import STOP_WORDS

_WORD = r"\w(?:[\w.+#/-]{0,62}[\w+#])?"
_CAPITALISED = rf"{_WORD}(?: (?=[A-Z]){_WORD}){{0,4}}"
_QUOTES = '`"“”*'
_MARKER = re.compile(
    r"(?:,? |,? ?\()(?:which )?(?:is |are )?(?:(?P<reversed>short for|stands for)|aka|a\.k\.a\.?|"
    r"(?:also|better|formerly) (?:known as|called|referred to as)|nicknamed|abbreviated(?: as| to)?) (?:the )?",
    re.I,
)
_NAME_BEFORE = re.compile(
    rf"(?<![\w.+#/-])(?:(?:[A-Z][\w+#-]* ){{0,4}}(?=[A-Z]){_WORD}|{_WORD}(?: (?:service|team|api))?)$"
)
_NAME_AFTER = re.compile(rf"{_WORD}(?: {_WORD}){{0,3}}(?=[,)]|\.?$|\. )|{_CAPITALISED}")
_BRACKETED = re.compile(r" \(([^()]{2,80})\)")
_REACH = 160


def find_aliases(text: str) -> list[tuple[str, str]]:
    """`(name, alias)` for "X (aka Y)", "Y is short for X" and "Long Name (LN)"."""
    lines = (" ".join(line.split()) for line in text.translate(dict.fromkeys(map(ord, _QUOTES))).splitlines())
    found = (pair for line in lines for pair in (*_stated(line), *_acronyms(line)))
    return [(name, alias) for name, alias in dict.fromkeys(found) if name.casefold() != alias.casefold()]


def _stated(text: str) -> Iterator[tuple[str, str]]:
    for marker in _MARKER.finditer(text):
        before = _NAME_BEFORE.search(text[max(0, marker.start() - _REACH) : marker.start()])
        after = _NAME_AFTER.match(text[marker.end() : marker.end() + _REACH])
        if before and after and (first := _trimmed(before[0])) and (second := _trimmed(after[0])):
            yield (second, first) if marker["reversed"] else (first, second)


def _trimmed(name: str) -> str:
    """The first run of words that are not stop words."""
    kept: list[str] = []
    for word in name.split():
        if word.lower() not in STOP_WORDS or (word.isupper() and len(word) > 1):
            kept.append(word)
        elif kept:
            break
    return " ".join(kept)


def _acronyms(text: str) -> Iterator[tuple[str, str]]:
    for match in _BRACKETED.finditer(text):
        before, inside = text[max(0, match.start() - _REACH) : match.start()].split(), match[1]
        if name := _spelled_out(inside, before):
            yield name, inside
        elif before and inside.lower() == f"{before[-1][0]}{len(before[-1]) - 2}{before[-1][-1]}".lower():  # as in K8s
            yield before[-1], inside
        elif before and _spelled_out(before[-1], inside.split()) == inside:
            yield inside, before[-1]


def _spelled_out(acronym: str, words: list[str]) -> str | None:
    """The last words, if their initials make the acronym, with or without words such as "of"."""
    letters = acronym.removesuffix("s")
    if not (len(letters) > 1 and letters.isalpha() and letters[0].isupper() and letters[-1].isupper()):
        return None
    for count in range(1, min(len(words), 2 * len(letters)) + 1):
        parts = [part for word in words[-count:] for part in word.lower().split("-") if part]
        for spoken in (parts, [part for part in parts if part not in STOP_WORDS]):
            if "".join(part[0] for part in spoken) == letters.lower() and all(map(str.isalnum, spoken)):
                return " ".join(words[-count:])
    return None
