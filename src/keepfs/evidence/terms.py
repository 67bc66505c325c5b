"""The words of a memory that a project could bear out, judged by their shape alone."""

from __future__ import annotations

import re
from functools import cached_property, lru_cache
from typing import NamedTuple

from keepfs.claims.quantities import split_quantities
from keepfs.text.english import STOP_WORDS

MOST_CHARS = 2000
_LONGEST_TERM = 120
_TOKEN = re.compile(
    r"""(?P<skipped>\w+://\S+|\d{4}-\d\d-\d\d|(?<![\w.:])\d\d?:\d\d\b)
      | (?P<number>(?<![\w.\#])v?\d+(?:,\d{3}\b)*(?:\.\d+)*)
      | (?P<word>(?:(?<![\w-])--?|(?<![\w.])\./?|[@$])?[A-Za-z_][\w$]*
            (?:(?:::|->|[:@\#](?!\d)|/\.?|[-.\\])[\w$]+)*(?:'t\b|/)?)(?:'s\b)?
      | (?P<stop>[;:,.!?](?=\s|$)|\n)
      | (?P<tick>`+)""",
    re.VERBOSE | re.ASCII,
)
_CODE_SHAPE = re.compile(r"_|[a-z\d][A-Z]|[A-Z]{2}[a-z]{2}|\w\w(?:\.|::|->|#|\\)[A-Za-z]\w|^--\w|^\$\w")
_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# What follows these is what the project lacks or once had, so its going is no news.
_DENIAL = re.compile(r"not?|never|\w+n't|without|instead|rather|avoid|formerly|(?:remov|replac|dropp|delet|renam)ed")
_DENIED_AFTER = re.compile(r"`? (?:is|are|was|were|has been|will be) (?:deprecated|removed|replaced|going|dead|unused)")
_DENIAL_REACH = 4
_CLAUSE_END = re.compile(r"""["'`]?(?:[.,;]|$| by default| unless)""")
_BEFORE_AN_OLD_VALUE = ("was", "were", "since")
_RUNNERS = ("make", "run", "just", "rake", "task", "yarn", "pnpm", "npm", "composer", "e")
# Each kind of amount, and what code multiplies it by: seconds to milliseconds, a percentage to a share, money to cents.
_SCALES = {"duration": (1, 1000), "size": (1,), "share": (0.01,), "dollars": (100,), "euros": (100,), "pounds": (100,)}


class Term(NamedTuple):
    text: str
    at: int
    """How many words that carry meaning come before it."""
    is_code: bool = False
    """It is in backticks, or has a shape that no English word has."""
    is_denied: bool = False
    is_target: bool = False
    """It follows a command that runs a named task, as in `make lint`."""
    is_predicate: bool = False
    """It ends a clause such as "the level is info", and so may be a value."""
    clause: int = 0
    forms: tuple[str, ...] = ()
    """For a number: the ways in which code may state it."""


class Terms:
    def __init__(self, text: str) -> None:
        self.words: list[Term] = []
        self.numbers: list[Term] = []
        self.units: set[str] = {"version", "default"}
        """The stems that stand beside any number, and so do not tell which one is meant."""
        self._read(text[:MOST_CHARS].replace("’", "'"))

    @cached_property
    def places(self) -> dict[str, list[int]]:
        """Where each stem of the text stands."""
        places: dict[str, list[int]] = {}
        for word in self.words:
            for part in {*stems(word.text), *stems(word.text.lower())}:
                places.setdefault(part, []).append(word.at)
        return places

    @cached_property
    def names(self) -> list[Term]:
        return [word for word in self.words if word.is_code and not word.is_denied]

    def _read(self, text: str) -> None:
        is_quoted = is_name = False
        denied_for = read_to = clause = 0
        previous = ""
        for match in _TOKEN.finditer(text):
            token = match["word"] or match[0]
            lower = token.lower()
            if match["tick"]:
                is_quoted = not is_quoted
                # Backticks around several words hold a command, whose plain words are not names in the project.
                is_name = is_quoted and " " not in text[match.end() :].partition("`")[0].partition("(")[0]
                continue
            clause += bool(match["stop"])
            if match["stop"] or lower in ("with", "by", "to", "but"):
                denied_for = 0
            if match.start() < read_to or match["stop"] or match["skipped"] or len(token) > _LONGEST_TERM:
                continue
            at = len(self.words)
            if amount := _amount(text, match):
                forms, unit, read_to = amount
                self.units.update(stems(unit))
                if previous not in _BEFORE_AN_OLD_VALUE and (match["number"] or previous != "the"):
                    self.numbers.append(Term(forms[0], at, forms=forms))
            elif _DENIAL.fullmatch(lower) and not is_quoted:
                denied_for = _DENIAL_REACH + 1
            elif is_quoted or lower not in STOP_WORDS:
                is_setting = token.isupper() and text.startswith("=", match.end())
                is_code = is_name or is_setting or text.startswith("()", match.end()) or _CODE_SHAPE.search(token)
                is_denied = denied_for or _DENIED_AFTER.match(text, match.end())
                is_target = previous.lstrip("-") in _RUNNERS and (is_quoted or previous != "run" or ":" in token)
                is_predicate = previous in ("is", "are", "to") and _CLAUSE_END.match(text, match.end())
                marks = (bool(is_code), bool(is_denied), is_target, bool(is_predicate))
                self.words.append(Term(token, at, *marks, clause))
            denied_for, previous = max(0, denied_for - 1), lower


def _amount(text: str, match: re.Match[str]) -> tuple[tuple[str, ...], str, int] | None:
    """If a number starts at this token: its forms, its unit, and where the number ends."""
    if match["number"]:
        plain, end = match[0].removeprefix("v").replace(",", ""), match.end()
    else:
        if not match[0][0].isalpha() or match[0].lower() == "one" or not _quantity(match[0], "number"):
            return None
        words = re.match(r"(\S+)( \w+)?", text[match.start() :])
        assert words
        longer = _quantity(words[0], "number") if words[2] else None
        plain, end = (longer, match.start() + words.end()) if longer else (_quantity(match[0]) or "", match.end())
    unit = re.match(r"[ -]?(%|[A-Za-z]+)", text[end : end + 20])
    measured = [found for found in split_quantities(f"{plain} {unit[1]}") if found != ("", "")] if unit else []
    if not unit or len(measured) != 1 or plain.count(".") > 1:
        return (plain,), "", end
    kind, value = measured[0]
    if kind not in _SCALES and kind != "number":
        return (plain,), "", end
    scaled = (f"{float(value) * scale:.12g}" for scale in _SCALES.get(kind, (1,)))
    return tuple(dict.fromkeys([plain, *scaled])), unit[1], end


def _quantity(words: str, kind: str = "") -> str | None:
    """The value of words that are one quantity and nothing else."""
    found = [each for each in split_quantities(words) if each != ("", "")]
    return found[0][1] if len(found) == 1 and found[0][0] and kind in ("", found[0][0]) else None


@lru_cache(maxsize=4096)
def stems(name: str) -> tuple[str, ...]:
    """The starts of the words in a name, so that `MAX_RETRIES` meets "maximum" and "retry" halfway."""
    parts = (part.lower() for part in _PARTS.findall(name))
    return tuple(dict.fromkeys(_stem(part) for part in parts if len(part) > 1 and part not in STOP_WORDS))


def _stem(word: str) -> str:
    if word.startswith(("maxim", "minim")):
        return word[:3]
    if word == "version" or word.startswith("default"):
        return word[:7]
    return re.sub(r"(?<=\w{3})(?:ies|ied|ing|ed|es|[esy])$", "", word)[:5]
