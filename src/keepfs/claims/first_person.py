"""What speakers say of themselves, and whether a later sentence brings an earlier one up to date.

It goes by grammar, in English. A wrong guess only puts one turn above another, so it leans towards the later one.
"""

from __future__ import annotations

import re
from collections.abc import Set as AbstractSet
from functools import lru_cache

from keepfs.claims import lexicon
from keepfs.model.value import Value
from keepfs.text.likeness import ALIKE, MINOR_TERMS, likeness, outline
from keepfs.text.passages import sentences
from keepfs.text.terms import Analyzer
from keepfs.text.traits import split_speaker

_LONGEST_TURN = 2000  # a longer one is mostly pasted
_LONGEST_SENTENCE = 300
_VALUE_TERMS = 2
_SPEAKER = r"\b(?:I|we)(?:'ve|'m|'re| have| am| are)?"
_ADVERBS = r"(?: (?:just|now|still|since|already|\w+ly))*"
_OWN = re.compile(r"(?i)\b(?:I|we|my|our|me)\b|^(?:just )?\w+ed to\b")
_UNREAL = re.compile(r"(?i)\b(?:if|might|may|maybe|would|could|should|wish|thinking|imagine|suppose|pretend)\b")
_ENDED = re.compile(r"(?i)\b(?:no longer|any ?more|these days|(?:my|our|a) new|stopped|quit|gave up)\b")
# "We just moved to Lille" gives a new value, and leaves it to the verb to say of what.
_CHANGED_TO = re.compile(rf"(?i)(?:{_SPEAKER}|^just|^){_ADVERBS} ?\b(\w+ed)(?: back| over| house)? to (?!\w+ing\b)")
_OF_PLACE = ("moved", "relocated")
_IS_IN = re.compile(rf"(?i:{_SPEAKER}{_ADVERBS})(?! (?:was|were|grew|\w+ed (?<!based )))(?: [a-z]+){{0,4}} in [A-Z]")
_PREDICATE = re.compile(rf"(?i){_SPEAKER}{_ADVERBS}(?: (?:do|don't|can't|cannot|not|never|always|only))* ([\w']+)")
_MY = re.compile(r"(?i)\b(?:my|our) (?:[\w']+ ){1,3}(?:is|are)\b")
_IS_A = re.compile(r"(?i)\bI(?:'m| am)(?: not)? (?:an? (?!bit|little)|from |\d+)")
_IS_OR_HAS = re.compile(
    r"(?i)\bI(?:'m| am)(?: not)? (?!\w+(?:ing|ed)\b|not\b)\w+(?: and \w+)?(?:$|[.,!])"
    r"|\b(?:I|we)(?: have|'ve got| own| always| never| usually) (?!to\b|\w+ed\b|been\b)"
)
_LASTING = lexicon.MANY_VALUED.union(lexicon.ONE_OBJECT, ("prefer", "use")) - {"know", "try", "tri", "send", "call"}
_NAME = re.compile(r"(?<=[a-z] )(?!I\b)[A-Z]\w+")


class Statement(Value):
    """A sentence in the first person that is neither a question nor a supposition."""

    sentence: str
    text: str
    """The sentence without a question that it ends in."""
    terms: frozenset[str]
    names: frozenset[str]
    """The terms of its words that have a capital."""
    verb: str
    """The term after its "I" or "we", if it has one."""
    tells_of_change: bool
    changed: str
    """The verb of a sentence such as "I switched to Helix"."""


def statements_in(turn: str, analyzer: Analyzer) -> list[Statement]:
    found = []
    for sentence, text, changed, predicate in _own_sentences(turn) if len(turn) <= _LONGEST_TURN else ():
        terms = frozenset(analyzer.terms(text))
        words = set(re.findall(r"\w+", text.lower()))
        has_mark = bool(terms & lexicon.CHANGES or words & lexicon.UPDATES or _ENDED.search(text))
        verb = next(iter(analyzer.terms(predicate)), "")
        statement = Statement(
            sentence=sentence,
            text=text,
            terms=terms,
            names=frozenset(analyzer.terms(" ".join(_NAME.findall(text)))),
            verb=lexicon.SYNONYMS.get(verb, verb),
            tells_of_change=has_mark and not words & lexicon.ADDITIONS and "never" not in words,
            changed=changed if lexicon.CHANGES.intersection(analyzer.terms(changed)) else "",
        )
        found.append(statement)
    return found


@lru_cache(4096)
def _own_sentences(turn: str) -> tuple[tuple[str, str, str, str], ...]:
    """Each with what it tells, and the verbs that `_CHANGED_TO` and `_PREDICATE` find."""
    found = []
    for sentence in sentences(split_speaker(turn)[1]):
        plain = sentence.replace("’", "'")
        # "I live in Ghent, do you deliver there?" tells something before it asks.
        told = plain.rpartition(",")[0] if plain.endswith("?") else plain
        if len(told) <= _LONGEST_SENTENCE and _OWN.search(told) and not _UNREAL.search(told):
            changed, predicate = _CHANGED_TO.search(told), _PREDICATE.search(told)
            found.append((sentence, told, changed[1].lower() if changed else "", predicate[1] if predicate else ""))
    return tuple(found)


def says_anew(old: Statement, new: Statement, subject: AbstractSet[str]) -> bool:
    """Whether `new` tells of a change in what `old` is about, or is `old` over again with all of a `subject`."""
    if subject and subject <= new.terms:
        return new.tells_of_change or likeness(outline(old.terms), outline(new.terms)) >= ALIKE
    # "I gave up coffee" names what is left of "I drink coffee" once the subject is taken away.
    value = (old.names | subject_of(old)) - subject
    return new.tells_of_change and len(value) <= _VALUE_TERMS and bool(value & new.terms)


def may_replace_value(old: Statement, new: Statement) -> bool:
    """Whether `new` gives a new value with no subject, and `old` has one of that sort: a place, or a thing in use."""
    if not (new.changed and new.names and old.names):
        return False
    is_about_a_place = old.changed in _OF_PLACE or bool(_IS_IN.search(old.text))
    if is_about_a_place or new.changed in _OF_PLACE:
        return is_about_a_place and new.changed in _OF_PLACE
    return bool(old.changed) or old.verb in lexicon.LIGHT_VERBS - {"work"} or old.verb in ("on", "with")


def subject_of(statement: Statement) -> frozenset[str]:
    """Its terms apart from names, numbers and grammar."""
    own = statement.terms - statement.names - MINOR_TERMS - lexicon.UPDATES - lexicon.CHANGES
    return frozenset(term for term in own if term.isalpha())


def describes(statement: Statement) -> int:
    """How plainly it says what its speaker is like: 2 for "I live in Lyon", 1 for "I'm vegan", 0 for "I need help"."""
    if _has_an_attribute(statement) or statement.verb in _LASTING or statement.changed or _IS_A.search(statement.text):
        return 2
    return int(bool(_IS_OR_HAS.search(statement.text)) or (bool(statement.verb) and statement.tells_of_change))


def surely_replaces(old: Statement, new: Statement) -> bool:
    """Whether `old` may be left out once `new` is shown: it is said again, or gives a place or a value of one thing."""
    if old.terms == new.terms:
        return True
    if " and " in old.text or "," in old.text.partition(" I ")[2]:  # the rest of it may still hold
        return False
    if new.changed in _OF_PLACE:
        return may_replace_value(old, new) and (old.changed in _OF_PLACE or old.verb in ("live", "base"))
    has_one_value = old.verb in lexicon.ONE_OBJECT or _has_an_attribute(old)
    is_alike = old.terms & lexicon.PREPOSITIONS == new.terms & lexicon.PREPOSITIONS
    is_denied = bool(new.terms & lexicon.NEGATIONS) or "n't" in new.text
    return has_one_value and not is_denied and subject_of(old) == subject_of(new) and is_alike


def _has_an_attribute(statement: Statement) -> bool:
    return bool(_MY.search(statement.text) and statement.terms & lexicon.ATTRIBUTES)
