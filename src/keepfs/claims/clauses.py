"""Read a text as clauses: their content words in one spelling, and what they deny."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from keepfs.claims import lexicon
from keepfs.claims.quantities import split_quantities
from keepfs.text.english import MONTHS
from keepfs.text.terms import Analyzer
from keepfs.text.words import chunks

# Give common phrases one spelling, before a text is split into words.

_PERIOD = "second|minute|hour|day|week|month|quarter|year"
_NUMBER_NEXT = r"(?= [$€£]?\d)"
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
    rf"(for|within|after|in|than|to|under|lasts?|takes?|is) an? ({_PERIOD})": r"\1 1 \2",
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
    r"(?:turn|switch)(?:ed|s)? off|(?:(?<=is )|(?<=are ))off(?![ -]limits)": "disabled",
    r"at most|up to|no more than|(?:can ?not|can't|(?:must|may|should) not) (?:exceed|be \w+er than)": "limit",
    r"at least|no (?:less|fewer) than|or (?:newer|later|higher|more|above)|and (?:newer|later|up|above)": "minimum",
    rf"(?:under|below|(?:less|fewer|shorter|smaller) than){_NUMBER_NEXT}": "limit",
    rf"(?:over|exceed\w*|beyond|(?:more|longer|larger|bigger|greater|higher) than){_NUMBER_NEXT}": "above",
    r"responsible for|in charge of": "owning",
    r"belongs? to": "is owned by",
    r"look(s|ed)? after": r"maintain\1",
    r"no longer|no more": "now not",
    r"any (?:more|longer)": "anymore",
    r"can ?not|(?:stay|steer) (?:away|clear) (?:from|of)|refrain from|off[ -]limits": "not",
    r"(?:drops?|falls?|goes|is|gets?) (?=below|under)": "",
    r"planned for": "scheduled for",
    r"(?:every|each) (?:morning|evening)": "every 1 day",
    r"(?<=is )blocked(?! by| on)|(?<=are )blocked(?! by| on)": "forbidden",
    r"leave (\w+(?: \w+)?) out|keep (\w+(?: \w+)?) out": r"not \1\2",
    r"(?:has|have|must|should)(?: to)? go through": "requires",
    r"carry over": "carryover",
    r"(?<!is )(?<!are )(?<!'re )(?<!be )(?<!avoid )(?<!stop )(?<!stopped )(?<=\w )using": "with",
    r"on (?:their|its|your) own": "",
    r"or (?:less|fewer)": "limit",
    r"(?:is|are) read[ -]only": "is not write",
    r"(?:asked|asks) for": "wants",
    r"stops? working": "expires",
    r"non-(\w+)": r"not \1",
    r"reports to": "is managed by",
    r"intervals? (?:is|of)": "is every",
    r"works with": "supports",
    r"ha(?:s|ve) been to": "visited",
    r"as well": "also",
    r"takes? care of|deals? with": "handles",
    r"(?:is|are) going to": "will",
    r"(?:pushed|put) back|pushed(?= to \w+ \d| to \d)|brought forward|ported|handed over": "moved",
    r"(?:took|taken|takes) over(?! from)": "now owns",
    r"check(?:ed|s)? in(?:to)?": "commit",
    r"(?:log|sign)(?:ged|ed|s)? in": "login",
    r"roll(?:ed|s)? out": "deploy",
    r"roll(?:ed|s)? back": "rollback",
    r"clean(?:ed|s)? up": "deleted",
    r"(?:shut down|got rid of|ripped out|phased out|gave up|given up)": "dropped",
    r"feel free|free(?= to )": "allowed",
    r"continuous integration": "CI",
    r"end[ -]to[ -]end": "e2e",
    r"front[ -]end": "frontend",
    r"back[ -]end": "backend",
    r"feature toggles?": "feature flag",
    r"personal(?:ly identifiable)? (?:data|information)": "PII",
    r"single sign-on": "SSO",
    r"(snake|camel|kebab|pascal) case": r"\1case",
    r"(?:microsoft|ms) teams": "MSTeams",
    r"(?:business|working) (days?)": r"\1",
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
    r"make sure(?: to| that)?|remember to|be sure to|note that|keep in mind": "",
    r"these days|nowadays|from (?:now on|today)|right now|going forward|as of (?:now|today)": "now",
    r"(?:as of |since )?last (?:week|month|quarter|year|sprint|spring|summer|autumn|winter)(?=[.,]|$)": "",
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


# Read a text as clauses: their content words in one spelling, and what they deny.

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
_WHEN_CHANGED = re.compile(
    rf"(\b(?:\w{{3,}}ed|went|cut) .{{0,60}}\bto .{{1,40}}?) (?:back )?in (?:Q\d|20\d\d|{'|'.join(MONTHS)})\b", re.I
)
_BREAK = re.compile(
    r"(?<!\bDr)(?<!\bMr)(?<!\bMs)(?<!\bSt)[.!;] (?!it(?: is|'s) now)| [-–—] |—"
    r"|, (?:but|and|then|with|though) |, (?=(?:it|they|you|there|no|don't|do not|never) )"
    r"| (?:and|but) (?=(?:is|are|has|we|needs|never|not|no|does|must|can)\b)",
    re.I,
)
_FEW_WORDS = r"(?P<rejected>[^\s,;()]+(?: [^\s,;()]+){0,3}?)"
_CLOSE = r"(?=[,;)]|\.?$|\. | (?:for|in|on|when|as|to) )"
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
    kind: str  # of quantity, or "label" for a number that names a thing; empty for a word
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
    """Reasons, and the date of a change, are left out: they do not alter what is claimed."""
    main, rejected = _cut_rejected(_REASON.sub("", _WHEN_CHANGED.sub(r"\1", respell(text))))
    clauses = tuple(_clause(part, analyzer) for part in _BREAK.split(main))
    terms = frozenset(term for clause in clauses for term in clause.terms)
    return Claim(text, clauses, terms, _clause(rejected, analyzer).terms - terms if rejected else frozenset())


def _cut_rejected(text: str) -> tuple[str, str]:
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
    negations, past_form = 0, False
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
        terms, negated = terms - {"abov"} | {"limit"}, False
    return Clause(tuple(tokens), terms, frozenset(grammar), negated, past and not terms & lexicon.LASTING)


def _is_verb(term: str, participle: bool, lead: set[str]) -> bool:
    if lead & {"the", "a", "an", "our", "of", "s"}:
        return False
    return term in lexicon.VERBS or bool(lead & lexicon.MODALS and "be" not in lead) or (participle and bool(lead))


def _weight(word: str, term: str, lead: set[str]) -> str:
    if term in lexicon.LIGHT_VERBS and ("the" in lead or word.endswith("ance")):  # "the build timeout"
        return ""
    groups = (("stance", lexicon.STANCES), ("light", lexicon.LIGHT), ("generic", lexicon.GENERIC))
    return next((name for name, group in groups if term in group), "")


def _quantity(kind: str, value: str, before: list[Token], lead: set[str]) -> Token:
    term = f"{kind}:{value}"
    if kind == "duration" and "every" in lead:
        kind = "period"
    elif kind == "duration" and before and before[-1].term == "take":
        kind = "effort"
    elif kind == "number" and not lead and before:
        opens = len(before) == 1 and before[0].named and before[0].term not in lexicon.RIVALS  # "Flight 212"
        kind = "label" if opens or before[-1].term in lexicon.COUNTED else kind
    return Token(term, kind, False, False, "", frozenset(lead))


def _pieces(text: str, analyzer: Analyzer) -> Iterator[tuple[str, str, bool]]:
    """The kind of quantity, the spelling, and whether it is written like a name."""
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
    if not written.isalpha():
        return "'" not in written
    if written.isupper():
        return written in ("US", "IT") or (written == "A" and not opening)  # most are nouns, like API
    if opening and written.istitle():
        return written.lower() not in lexicon.GRAMMAR and not written.endswith(("s", "ing", "ed"))
    return not written.islower() and not (written.endswith("s") and written[:-1].isupper())
