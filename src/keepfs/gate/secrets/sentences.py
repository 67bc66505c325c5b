"""Find a password that is a plain word, in an English sentence that says it is one.

"The password is swordfish" gives one away, and "the password is wrong" does not. Grammar tells most of them apart: the
sentence must assert something of one particular password, and the word must end its clause and be no adjective.
"""

import re
from collections.abc import Iterator

from keepfs.gate.secrets.scan import Span, compiled, preceding
from keepfs.gate.secrets.values import is_prose, is_stand_in
from keepfs.text.english import BASE_FORMS, STOP_WORDS

_NAME = r"pass(?:word|phrase|code)"
_WORD = r"[a-z]{3,40}+(?>[-_][a-z]{2,20}+){0,5}+"
_VALUE = rf"[`*]{{0,2}}(?P<value>{_WORD}(?:(?: {_WORD}){{3,7}})??)[`*]{{0,2}}"
_WHEN = "now|today|yesterday|since|last"
_LINE_END = r" *+\r?(?:$|\n[ \t\r]*+(?:$|(?-i:[^a-z])))"  # but not a line that is only wrapped
_END = rf"(?=[.!](?:\s|$)|[,;)]|{_LINE_END}| \(| [-–—] | (?:and|but|so|for|on|{_WHEN})\b)"
_WHOSE = r"(?: (?:for|of|to|on|at|(?:that )?(?:i|we) use)(?: [^\s,;]{1,40}(?<![.!?])){1,4}?|, [a-z ]{1,24},)?"
_LINK = r"(?:'s| (?:is|was)(?: now| still| just)?:?| (?:is |was |has been )?(?:set|reset|changed) to)"
_OWNER = r"(?:the|my|our|his|her|their|\w{1,20}'s) (?:[\w-]{1,20} ){0,2}"
_USER = r"\b(?:as|user|username|login):? (?!and |or |an? |the |with )[\w.@-]{1,40}"
_SENTENCES = (
    rf"\b{_NAME}{_WHOSE}{_LINK} {_VALUE}{_END}",
    rf"\b(?:set|reset|changed?) {_OWNER}{_NAME}{_WHOSE} to {_VALUE}{_END}",
    rf"{_USER},? (?:with |and )?(?:the )?{_NAME}:? {_VALUE}{_END}",
    rf"(?:^|(?<=[.!\n] )|(?<=\n)){_VALUE} is {_OWNER}{_NAME}{_END}",
    rf"\b(?:use|enter|type) {_VALUE} as {_OWNER}{_NAME}\b",
    rf"(?<=\w ){_NAME}{_WHOSE}(?::| [-–—]) {_VALUE}(?=\.?[ \t]*(?:\r?\n|$)|\. )",
)
# Earlier in the clause, these make it a condition, a statement about any password, or one about a published default.
_NOT_ASSERTED = (
    r"\b(?:if|when|whenever|unless|whether|once|until|where|because|ensure|sure|check|checks|verify|verifies)\b[^.,;:!?\n]*$"
    r"|\b(?:an?|any|each|every|no|default|(?:of|for|with|without|about) the) (?:[\w-]+ )?$"
)
_ADJECTIVE = r"\w{2,}(?:[^e]ed|ing|[ai]ble|ive|ous|ful|less|[ae]nt|[ao]ry|[ct]ial|[cn]al|[ft]ic|ete|[st]ion|ity)"
# The adjectives and adverbs with no such ending that are said of passwords.
_QUALITIES = (
    "alphanumeric case clear cleartext complex due fake free fresh hard insecure invalid local long lowercase "
    "numeric private public random safe silly small stale unclear unsafe uppercase used "
    "elsewhere ephemeral mine friendly unread readonly left split obscure opaque null void gone live "
    "alright already always anything anyway around awesome back best better certain cool correct earlier easy enough "
    "everything fair fine first good great instead last later least likely little never next nice nothing okay perfect "
    "read ready right short shorter simple something still stuck sure today tomorrow weird well whatever wrong"
)
_NOT_VALUES = frozenset({*_QUALITIES.split(), *STOP_WORDS, *BASE_FORMS})


def find_in_sentences(text: str) -> Iterator[Span]:
    for pattern in _SENTENCES:
        for match in compiled(f"(?i){pattern}").finditer(text):
            if _is_value(match["value"]) and _is_asserted(match):
                yield "password", *match.span("value")


def _is_asserted(match: re.Match[str]) -> bool:
    return not compiled(_NOT_ASSERTED).search(preceding(match.string, match.start(), 80).lower())


def _is_value(value: str) -> bool:
    words = re.split(r"[- ]", value.lower())
    if len(value) < 4 or is_stand_in(value) or (value.isupper() and len(value) < 6):  # the last is an acronym
        return False
    if " " in value:  # a passphrase has any words but those of grammar, and does not start as a predicate does
        is_predicate = words[0] in BASE_FORMS or words[0].endswith(("ed", "ing", "ly"))
        return not is_predicate and STOP_WORDS.isdisjoint(words) and not is_prose(value.lower())
    is_known = words[-1] in _NOT_VALUES or words[0] in STOP_WORDS or is_prose(words[-1])
    return not (is_known or words[0] in ("per", "non", "user") or compiled(_ADJECTIVE).fullmatch(words[-1]))
