"""Tell which literal in a file a memory's number or word stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from keepfs.evidence.source import IDENTIFIER, Literal, Source, is_settings, literals, outside_strings, shape, whole
from keepfs.evidence.terms import Term, Terms, stems

_NEAR_WORDS = 2
_FAR_WORDS = 12
_LONGEST_KEY = 48
NAMED = 4.0
"""What a key scores if the text has it letter for letter, as code."""


class Match(NamedTuple):
    score: float
    """How much of the text is on the line. A word counts double if it stands near the value."""
    coverage: float
    """The share of the key's words that the text has."""
    value: str
    key: str
    line: int
    literal: Literal


def is_same(stated: str, literal: str, path: str) -> bool:
    """Whether a literal has the stated value. A version has those that it starts with: 18.2.0 is 18."""
    if stated.casefold() == literal.casefold():
        return True
    if not stated[0].isdigit() or not literal.startswith(stated):
        return False
    rest = literal[len(stated) :]
    is_version = literal.count(".") > 1 or is_settings(path)
    return rest.startswith(".") and (is_version or not rest.strip(".0"))


def matches(terms: Terms, term: Term, source: Source, lines: Iterable[int]) -> Iterator[Match]:
    """Each literal on these lines that has the term's value."""
    forms = term.forms or (term.text,)
    for number in lines:
        line = source.lines[number]
        for literal in literals(line, numbers=bool(term.forms)):
            if form := next((form for form in forms if is_same(form, literal.value, source.path)), None):
                score, coverage, key = _keyed(terms, term, line, literal)
                if not coverage and number and is_settings(source.path) and not _has_number(source.lines[number - 1]):
                    # A manifest may name a dependency on one line, and its version on the next.
                    above = _keyed(terms, term, source.lines[number - 1], Literal("", 999, 999))
                    score, coverage, key = above if above[1] and "version" in line else (score, coverage, key)
                yield Match(score, coverage, form, key, number, literal)


def _has_number(line: str) -> bool:
    return bool(literals(line, numbers=True))


def _keyed(terms: Terms, term: Term, line: str, literal: Literal) -> tuple[float, float, str]:
    """The line's score, and the coverage and spelling of the name on it that the text says most of."""
    own = () if term.forms else stems(term.text)
    named = {name.text for name in terms.names if name.text != term.text}
    weights: dict[str, float] = {}
    best = (0.0, 0.0, "")
    for found in IDENTIFIER.finditer(line):
        key = found[0]
        if found.end() > literal.start and (found.start() < literal.end or not term.forms):
            continue
        parts = [part for part in stems(key) if part not in terms.units and part not in own]
        weighed = ((part, _weight(terms.places[part], term.at)) for part in parts if part in terms.places)
        shared = {part: weight for part, weight in weighed if weight}
        if key in named:
            shared[key] = NAMED
        weights |= shared
        if shared and len(key) <= _LONGEST_KEY:
            coverage = 1.0 if key in named else len(shared) / len(parts)
            best = max(best, (sum(shared.values()), coverage, key), key=lambda each: each[:2])
    if best[2]:
        return sum(weights.values()), best[1], best[2]
    # A word in a string may be a secret, and a key goes into the team's files.
    nearest = IDENTIFIER.findall(outside_strings(line)[: literal.start])[-1:]
    return 0.0, 0.0, "".join(nearest)[:_LONGEST_KEY]


def _weight(places: list[int], at: int) -> float:
    if any(-_NEAR_WORDS <= place - at < _NEAR_WORDS for place in places):
        return 2.0
    return float(any(abs(place - at) <= _FAR_WORDS for place in places))


def same_shape(source: Source, lines: Iterable[int], wanted: str, *, numbers: bool) -> list[tuple[str, int]]:
    """The values, with their lines' numbers, that stand in a line of the wanted shape."""
    found = ((n, each) for n in lines for each in literals(source.lines[n], numbers=numbers))
    return [(each.value, n) for n, each in found if shape(source.lines[n], each) == wanted]


def lines_by(source: Source, key: str, scope: Iterable[int] | None) -> list[int]:
    """The lines in a scope that have a key, and in a manifest those that give its version."""
    lines = list(source.having(whole(key))) if key else list(range(len(source.lines)))
    if key and is_settings(source.path):
        after = (n + 1 for n in lines if n + 1 < len(source.lines) and not _has_number(source.lines[n]))
        lines += [n for n in after if "version" in source.lines[n] and n not in lines]
    return lines if scope is None else sorted(set(lines).intersection(scope))
