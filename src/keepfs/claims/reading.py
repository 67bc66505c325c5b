"""Read a text as one claim: its content words in one spelling, and what it denies."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from keepfs.claims import lexicon
from keepfs.claims.phrases import respell
from keepfs.claims.quantities import split_quantities
from keepfs.model.value import Value
from keepfs.text.terms import Analyzer
from keepfs.text.words import chunks

_ASIDE = re.compile(
    r"(?<!\bDr)(?<!\bMr)(?<!\bMs)(?<!\bSt)[.!;] "
    r"| (?:because|since|so that|due to|to (?:avoid|prevent|reduce|save|keep)|[-–—]) |, (?:so|which) ",
    re.I,
)
_FEW_WORDS = r"(?P<rejected>[^\s,;()]+(?: [^\s,;()]+){0,3}?)"
_CLOSE = r"(?=[,;)]|\.?$| (?:for|in|on|when|as|to) )"
_REJECTED = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"(?:instead of|rather than|(?:,|and|but) (?:not|never)|\((?:was|not)|previously|(?:up|down) from)"
        rf" {_FEW_WORDS}{_CLOSE}",
        rf"(?P<kept>\b(?:prefer|favou?r|choose|chose|use|like)\w* .{{1,60}}? )(?:over|more than) {_FEW_WORDS}{_CLOSE}",
        rf"(?P<kept>\bprefers? (?!to ).{{1,60}}? )to {_FEW_WORDS}\.?$",
        rf"(?P<kept>\b(?:chang|mov|switch|migrat|rais|lower|increas|reduc|bump|upgrad)ed .{{0,60}}?)"
        rf"from {_FEW_WORDS}(?= to )",
    )
]
_PLAIN_WORD = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")


class Token(NamedTuple):
    term: str
    kind: str  # of quantity, or "label" for a number that names a thing; empty for a word
    named: bool  # written like a name or an identifier
    lead: tuple[str, ...]  # the grammar words just before it


class Claim(Value):
    tokens: tuple[Token, ...]
    terms: frozenset[str]
    main: frozenset[str]  # the terms that a rewording has to keep
    negated: bool
    past: bool
    rejected: frozenset[str]  # the Y of "X instead of Y"
    aside: frozenset[str]  # reasons and later sentences


def read_claim(text: str, analyzer: Analyzer) -> Claim:
    main, *asides = _ASIDE.split(respell(text))
    main, rejected = _cut_rejected(main)
    tokens, negations, past = _scan(main, analyzer)
    return Claim(
        tokens=tuple(tokens),
        terms=frozenset(token.term for token in tokens),
        main=frozenset(_main_terms(tokens)),
        negated=negations % 2 == 1,
        past=past,
        rejected=_terms(rejected, analyzer),
        aside=_terms(" ".join(asides), analyzer),
    )


def _main_terms(tokens: list[Token]) -> Iterator[str]:
    for i, token in enumerate(tokens):
        following = tokens[i + 1] if i + 1 < len(tokens) else None
        if following and (token.term, following.kind) in (("after", "duration"), ("start", "clock")):
            continue  # "times out after 5 s", "starts at 9:00"
        # A generic word can be the very point: "the branch is main", "New York".
        stressed = (token.named and i > 0) or (not following and token.lead[-1:] == ("is",))
        noun = token.term in lexicon.LIGHT_VERBS and token.lead[-1:] == ("the",)  # "the build timeout"
        literal = following is not None and (
            (token.term == "take" and following.kind == "duration")
            or (token.term == "write" and "to" in following.lead)
        )
        if token.term not in lexicon.MINOR or noun or literal or (stressed and token.term in lexicon.GENERIC):
            yield token.term


def _cut_rejected(text: str) -> tuple[str, str]:
    for pattern in _REJECTED:
        if match := pattern.search(text):
            kept = match.groupdict().get("kept", "")
            return f"{text[: match.start()]}{kept} {text[match.end() :]}", match["rejected"]
    return text, ""


def _terms(text: str, analyzer: Analyzer) -> frozenset[str]:
    tokens, negations, _ = _scan(text, analyzer) if text else ([], 0, False)
    return frozenset([token.term for token in tokens] + ["not"] * negations)


def _scan(text: str, analyzer: Analyzer) -> tuple[list[Token], int, bool]:
    """The tokens, how many negations there are, and whether the text tells of a past event."""
    pieces = list(_pieces(text))
    stems = analyzer.stems(_spelling(written) for kind, written in pieces if not kind)
    tokens: list[Token] = []
    lead: list[str] = []
    negations, past, past_form, present = 0, False, False, False
    for kind, written in pieces:
        word = written if kind else _spelling(written)
        past |= word in lexicon.PAST
        present |= word in ("is", "are", "be", "get", "gets")
        if word in lexicon.NEGATIONS or word.endswith("n't"):
            negations += 1
        elif word in lexicon.GRAMMAR and not _is_name(written, tokens):
            lead.append(word)
        else:
            if kind:
                kind = _kind_in_context(kind, tokens, lead)
                term = f"{'number' if kind == 'label' else kind}:{word}"
            else:
                term = lexicon.SYNONYMS.get(stems[word], stems[word])
                negations += term in lexicon.DENIALS
                term = lexicon.DENIALS.get(term, term)
                past_form |= _is_past(word, term)
            named = not kind and (not written.islower() or not written.isalpha())
            tokens.append(Token(term, kind, named, tuple(lead)))
            lead = []
    return tokens, negations, past or (past_form and not present)


def _pieces(text: str) -> Iterator[tuple[str, str]]:
    for kind, piece in split_quantities(text):
        if kind:
            yield kind, piece
        else:
            yield from (("", chunk) for chunk in chunks(piece))


def _spelling(written: str) -> str:
    word = written.casefold()
    return word.replace("-", "").replace("_", "") if _PLAIN_WORD.fullmatch(word.replace("_", "-")) else word


def _is_name(written: str, before: list[Token]) -> bool:
    """The `A` of "plan A", `US`, `May`: names that are spelled like grammar words."""
    return written in ("US", "IT") or (bool(before) and written in ("A", "May", "Will"))


def _kind_in_context(kind: str, before: list[Token], lead: list[str]) -> str:
    if kind == "duration" and "every" in lead:
        return "period"
    if kind == "number" and not lead and before and before[-1].term in lexicon.COUNTED:
        return "label"
    return kind


def _is_past(word: str, term: str) -> bool:
    return len(word) > 4 and word.endswith("ed") and not word.endswith("eed") and term not in lexicon.STATES
