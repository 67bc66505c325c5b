"""What the wording of a sentence says about how long it will hold. Each signal is a kind of speech, never a topic."""

from __future__ import annotations

import re

_CLAUSE = r"(?:^|[,;:(-] *|\b(?:and|but|so|also|please|just|then|no|ok|okay|yes) )\W{0,4}"
_NOT = r"(?:do ?n'?t|do not|never)"

FROM_NOW_ON = (
    r"from now on|from here on|going forward|moving forward|in (?:the )?future|for (?:the )?future|next time"
    r"|ab jetzt|ab sofort|in zukunft|désormais|dorénavant|à l'avenir|a partir de a[hg]ora|de ahora en adelante"
    r"|d'ora in poi|od teraz|отныне|впредь|今後|今后|以后|以後|これから|앞으로"
)
ALWAYS = (
    r"always|never(?! ?mind)|ever|every ?time|each time|any ?time|whenever|as a rule|by default|in general|generally"
    r"|immer|niemals|toujours|jamais|siempre|nunca|sempre|zawsze|nigdy|всегда|никогда|总是|永远|始终|必ず|常に|항상|절대"
)


def word(choices: str) -> str:
    """A pattern for any of these as whole words. Only ASCII letters count at the edges, which is quick to compile."""
    return rf"(?<![a-z_/.-])(?:{choices})(?![a-z_/-])"


PATTERNS = {
    "standing": word(f"{FROM_NOW_ON}|{ALWAYS}"),
    "reminder": word(
        rf"remember|memori[sz]e|(?:to|in|into) (?:your |the )?(?:memory|keepfs)|make a note"
        rf"|{_NOT} forget|(?:keep|bear) (?:\w+ )?in mind|note that|note:|fyi|be aware|realize"
        r"|for (?:the record|context|reference)|heads up|merke? dir|retiens|souviens-toi|recuerda|lembre"
        r"|ricorda|(?:za)?pamiętaj|запомни|记住|記住|覚えて|기억해"
    ),
    "norm": word(
        r"rules?|conventions?|principles?|preferences?|standards?|polic(?:y|ies)|guidelines?|practices?|consistent(?:ly)?"
    ),
    "we": word(
        rf"we(?:'re| are| use| only| always| {_NOT}| want| prefer| keep| run| have| should ?n'?t| will|'ll| no longer)"
        r"|our"
    ),
    "project": word(r"(?:this|the|our|my) (?:whole |entire )?(?:project|repo|repository|codebase|monorepo|team)"),
    "obligation": word(r"should(?: ?n'?t)?(?! (?:i|we)\b)|must|supposed to|meant to|ha(?:s|ve) to|needs to"),
    "prohibition": rf"{_CLAUSE}(?:{_NOT}|stop \w+ing|avoid|no more)\b|\bno need\b|\b(?:you|we) {_NOT} (?:need|have to)",
    "taste": word(rf"prefer\w*|(?:i|we)(?: really| just)? (?:like|hate|dislike|{_NOT} (?:like|want))|i'?d rather"),
    "wish": word(r"i(?: really| just| only)? want|i'?d like|i would like|make sure|ensure"),
    "contrast": r"\binstead\b|\brather\b|(?:,|\bbut|\band) not\b",
    "reproach": word(
        r"you (?:\w+ )?(?:forgot|missed|keep|ignored|did ?n'?t|should ?n'?t|should have|were supposed)"
        r"|i(?:'ve)? (?:\w+ )?(?:told|asked|said)|why (?:did|are|do|would) you|how many times|(?:my|your)self"
    ),
    "universal": word(r"all|every|each|any|only|everywhere|everything|anything"),
    "usage": rf"{_CLAUSE}(?:use|keep|follow|put|prefer|write|name|treat)\b",
    "condition": rf"{_CLAUSE}(?:when|if|before|after)\b(?! i\b)",
    "reason": word(r"because|since|so that|otherwise|that'?s why"),
    "fact": word(r"(?:is|are) (?:\w+ed|an?|the|for|in|on)|uses|lives?|runs|requires|depends|means|goes"),
    "statement": r"^\W{0,4}(?!(?:it|this|that|there|here|what|now|still|i|you)\b)(?:\S+ ){1,4}"
    r"(?:uses|lives|runs|requires|depends|belongs|(?:does ?n'?t|does not) (?:need|use|have|support)|is going to be)\b",
}
"""A question has none of these but `reproach`."""

_QUESTION = re.compile(
    r"^\W{0,4}(?:(?:ok|okay|so|and|but|also)\W+)*"
    r"(?:what|why|how|where|which|who|is|are|does|did|do (?:you|we|i)|should)\b"
    r"|[?？]\W{0,8}$"
)
_REQUEST = re.compile(r"\b(?:can|could|would|will) (?:you|we)\b|\bplease\b")
_TROUBLE = re.compile(
    r"\b(?:errors?|fail\w*|still|broken|bug|crash\w*|(?:not|n'?t) work\w*|i(?:'m| am)? (?:see|get)\w*)\b"
)
PASSING = re.compile(
    r"\b(?:for now|right now|for the moment|this time|this once|today|tonight|tomorrow|yet|afterwards?|later"
    r"|(?:for|in|during) (?:the rest of )?(?:this|the current) "
    r"(?:one|task|session|chat|conversation|pr|change|step|run)"
    r"|when you(?:'re| are)? (?:done|finish\w*))\b"
)
_COMPILED = {name: re.compile(pattern) for name, pattern in PATTERNS.items()}


def signals_of(sentence: str) -> set[str]:
    text = sentence.lower()
    found = {name for name, pattern in _COMPILED.items() if pattern.search(text)}
    if is_question(text):
        return {"question"} | (found & {"reproach"})
    if _TROUBLE.search(text):
        found.add("trouble")
    if PASSING.search(text):
        found.add("passing")
    return found


def is_question(sentence: str) -> bool:
    """Whether it asks for an answer. "Can you always...?" asks for a deed."""
    text = sentence.lower()
    return bool(_QUESTION.search(text)) and not _REQUEST.search(text)
