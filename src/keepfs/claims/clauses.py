"""Read a text as clauses: their content words in one spelling, and what they deny."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from keepfs.claims import lexicon
from keepfs.claims.quantities import split_quantities
from keepfs.text.english import MONTHS
from keepfs.text.terms import Analyzer
from keepfs.text.words import chunks, read_word_lists

_RESPELLINGS = [line.split(" =>") for line in read_word_lists(__file__, "respellings.txt")["respellings"].splitlines()]
_SIGNS = str.maketrans({"’": "'", "`": "", "=": " is ", "<": " below ", ">": " above ", "≤": " below ", "≥": " above "})
_RULES = [(re.compile(rf"\b(?:{old})(?!\w)", re.I), new.strip()) for old, new in _RESPELLINGS]
_ANY_RULE = re.compile(rf"\b(?:{'|'.join(old for old, _ in _RESPELLINGS)})(?!\w)", re.I)

# A clause that gives a reason.
_REASON = re.compile(
    r"^(?:since|because|following|due to|as of|after the|to \w+) [^,.;]{1,80}, "
    r"|,? (?:because|since|so|due to|given|thanks to|otherwise|in order to|as (?:it|they|we|the \w+ (?:is|was))"
    r"|to (?:avoid|prevent|reduce|save|keep|stop|cut|improve|speed|make|ensure|protect|satisfy|match|handle|meet|catch)"
    r"|for \w+ reasons|for (?:better|faster|easier|simpler|lower|cheaper)"
    r"|for (?:compliance|security|performance|consistency|safety|speed|readability)(?=[.;]|$)"
    r"|(?:after|following) (?:the|last) (?:\S+ ){0,2}(?:incident|outage|audit|migration|reorg|complaints?|\w+ed)"
    r")\b.*?(?=[.;] |$)|, (?:which|as) .*?(?=[.;] |$)",
    re.I,
)
# The "in March" of "we moved to Kafka in March".
_WHEN_CHANGED = re.compile(
    rf"(\b(?:\w{{3,}}ed|went|cut) .{{0,60}}\bto .{{1,40}}?) (?:back )?in (?:Q\d|20\d\d|{'|'.join(MONTHS)})\b", re.I
)
# Where one clause ends and the next begins.
_BREAK = re.compile(
    r"(?<!\bDr)(?<!\bMr)(?<!\bMs)(?<!\bSt)[.!;] (?!it(?: is|'s) now)| [-–—] |—"
    r"|, (?:but|and|then|with|though) |, (?=(?:it|they|you|there|no|don't|do not|never) )"
    r"| (?:and|but) (?=(?:is|are|has|we|needs|never|not|no|does|must|can)\b)",
    re.I,
)
_FEW_WORDS = r"(?P<rejected>[^\s,;()]+(?: [^\s,;()]+){0,3}?)"
_CLOSE = r"(?=[,;)]|\.?$|\. | (?:for|in|on|when|as|to) )"
# Ways to name the choice that was not taken. The group `kept` is text of the match that stays in the claim.
_REJECTED = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"(?:instead of|rather than|(?:,|and|but) (?:not|never)|\((?:was|not)|previously|formerly"
        rf"|(?:up|down) from|replacing|(?:took|taken) over from) {_FEW_WORDS}{_CLOSE}",
        rf"(?P<kept>\b(?:prefer|favou?r|choose|chose|like)\w* .{{1,60}}? )(?:over|more than) {_FEW_WORDS}{_CLOSE}",
        rf"(?P<kept>\bprefers? (?!to ).{{1,60}}? )(?:to|than) {_FEW_WORDS}\.?$",
        rf"(?P<kept>\b(?:(?:chang|mov|switch|migrat|rais|lower|increas|reduc|bump|upgrad|extend|shorten|renam)ed|cut"
        rf"|went) .{{0,60}}?)(?:from|off) {_FEW_WORDS}(?= (?:on)?to )",
        rf"(?P<kept>\breplaced )(?!by|with){_FEW_WORDS}(?= with |[,;]|\.?$| for | as | in )",
        rf"\b(?:dropped|ditched|swapped) (?!support){_FEW_WORDS} (?:for|in favou?r of)",
    )
]
_MARKED = re.compile(r"[#@/]\w+|\b\w+/")  # a channel, a handle or a path
_JOINED_WORDS = re.compile(r"[^\W\d_]+(?:[-_][^\W\d_]+)+")


class Token(NamedTuple):
    term: str
    kind: str  # the kind of quantity, or "label" for a number that names a thing; empty for a word
    named: bool  # written like a name or an identifier
    verb: bool
    weight: str  # "light", "generic" or "stance" for a word that says little; else empty
    lead: frozenset[str]  # the grammar words just before it


class Clause(NamedTuple):
    tokens: tuple[Token, ...]
    terms: frozenset[str]
    grammar: frozenset[str]
    negated: bool
    past: bool  # tells of an event, and another like it may follow


class Claim(NamedTuple):
    text: str
    clauses: tuple[Clause, ...]
    terms: frozenset[str]
    rejected: frozenset[str]  # the Y of "X instead of Y"


def read_claim(text: str, analyzer: Analyzer) -> Claim:
    """Read what the text claims. Reasons and the date of a change are left out, since they do not alter that."""
    undated = _WHEN_CHANGED.sub(r"\1", _respell(text))
    main, rejected = _cut_rejected(_REASON.sub("", undated))
    clauses = tuple(_clause(part, analyzer) for part in _BREAK.split(main))
    terms = frozenset(term for clause in clauses for term in clause.terms)
    return Claim(text, clauses, terms, _clause(rejected, analyzer).terms - terms if rejected else frozenset())


def _respell(text: str) -> str:
    """Give common phrases and signs one spelling, before the text is split into words."""
    text = " ".join(text.replace("!=", " is not ").translate(_SIGNS).split())
    if _ANY_RULE.search(text):
        for pattern, replacement in _RULES:
            text = pattern.sub(replacement, text)
    return " ".join(text.split())


def _cut_rejected(text: str) -> tuple[str, str]:
    """Split "X instead of Y" into the text without Y, and Y."""
    for pattern in _REJECTED:
        if match := pattern.search(text):
            kept = match.groupdict().get("kept", "")
            return f"{text[: match.start()]}{kept} {text[match.end() :]}", match["rejected"]
    return text, ""


def _clause(text: str, analyzer: Analyzer) -> Clause:
    pieces = list(_pieces(text, analyzer))
    stems = analyzer.stems(word for kind, word, _ in pieces if not kind)
    tokens: list[Token] = []
    lead: set[str] = set()
    grammar: set[str] = set()
    negations = 0
    past_form = False
    for kind, word, named in pieces:
        if word in lexicon.NEGATIONS or word.endswith("n't"):
            negations += 1
            lead.add("if" if word == "without" else "do")
        elif word in ("until", "unless") and negations:  # "do not merge until" is "merge only when"
            negations += 1
            lead.add("if")
        elif word in lexicon.GRAMMAR and not named:
            lead.add(word)
            grammar.add(word)
        elif kind:
            tokens.append(_quantity(kind, word, tokens, lead))
            lead = set()
        else:
            term = lexicon.SYNONYMS.get(stems[word], stems[word])
            negations += term in lexicon.DENIALS
            term = lexicon.DENIALS.get(term, term)
            participle = len(word) > 4 and word.endswith("ed") and not word.endswith("eed")
            past_form |= participle and term not in lexicon.STATES and bool(tokens or lead)
            # A known word that opens the clause has its capital for that reason, and is no name.
            named = named and (bool(tokens or lead) or term not in lexicon.KNOWN)
            verb = not named and _is_verb(term, participle, lead)
            tokens.append(Token(term, "", named, verb, "" if named else _weight(word, term, lead), frozenset(lead)))
            lead = set()
    terms = frozenset(token.term for token in tokens)
    past = any(word in lexicon.PAST for _, word, _ in pieces) or (
        past_form and not grammar & {"is", "are", "be", "get"}
    )
    negated = negations % 2 == 1
    if negated and "abov" in terms:  # "nothing above 5" sets a limit
        tokens = [token._replace(term="limit") if token.term == "abov" else token for token in tokens]
        terms = terms - {"abov"} | {"limit"}
        negated = False
    return Clause(tuple(tokens), terms, frozenset(grammar), negated, past and not terms & lexicon.LASTING)


def _is_verb(term: str, participle: bool, lead: set[str]) -> bool:
    if lead & {"the", "a", "an", "our", "of", "s"}:
        return False
    return term in lexicon.VERBS or bool(lead & lexicon.MODALS and "be" not in lead) or (participle and bool(lead))


def _weight(word: str, term: str, lead: set[str]) -> str:
    """The word's `Token.weight`."""
    if term in lexicon.LIGHT_VERBS and ("the" in lead or word.endswith("ance")):  # "the build timeout"
        return ""
    groups = (("stance", lexicon.STANCES), ("light", lexicon.LIGHT), ("generic", lexicon.GENERIC))
    return next((name for name, group in groups if term in group), "")


def _quantity(kind: str, value: str, before: list[Token], lead: set[str]) -> Token:
    """The token for a quantity. The words before it can refine its kind: a duration after "every" is a period."""
    term = f"{kind}:{value}"
    if kind == "duration" and "every" in lead:
        kind = "period"
    elif kind == "duration" and before and before[-1].term == "take":
        kind = "effort"
    elif kind == "number" and not lead and before:
        opens = len(before) == 1 and before[0].named and before[0].term not in lexicon.RIVALS  # "Flight 212"
        kind = "label" if opens or before[-1].term in lexicon.COUNTED else kind
    return Token(term, kind, named=False, verb=False, weight="", lead=frozenset(lead))


def _pieces(text: str, analyzer: Analyzer) -> Iterator[tuple[str, str, bool]]:
    """Yield each word or quantity as: its kind of quantity or "", its spelling, and whether it looks like a name."""
    opening = True
    for kind, piece in split_quantities(text):
        if kind:
            yield kind, piece, False
            continue
        marked = {found.strip("#@/") for found in _MARKED.findall(piece)}
        for written in chunks(piece):
            word = written.casefold()
            if not word.isalpha() and _JOINED_WORDS.fullmatch(word):
                parts = re.split("[-_]", word)
                whole = "".join(parts)
                known = analyzer.stems([whole])[whole] in lexicon.KNOWN
                yield from (("", part, not known) for part in ([whole] if known else parts))
            elif written == "Go" and (not opening or piece == "Go "):
                yield "", "golang", True
            else:
                yield "", word, written in marked or _is_name(written, opening)
            opening = False


def _is_name(written: str, opening: bool) -> bool:
    """Whether the word is written like a name. `opening` means that it is the first word of its clause."""
    if not written.isalpha():
        return "'" not in written
    if written.isupper():
        return written in ("US", "IT") or (written == "A" and not opening)  # most are nouns, like API
    if opening and written.istitle():
        return written.lower() not in lexicon.GRAMMAR and not written.endswith(("s", "ing", "ed"))
    return not written.islower() and not (written.endswith("s") and written[:-1].isupper())
