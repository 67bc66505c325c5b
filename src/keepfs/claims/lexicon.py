"""The English that comparing claims relies on: the lists of `lexicon.txt`, and what each of them means."""

from __future__ import annotations

from contextlib import closing

from keepfs.text.terms import Analyzer
from keepfs.text.words import read_word_lists

_LISTS = read_word_lists(__file__, "lexicon.txt")
with closing(Analyzer()) as _analyzer:
    _STEMS = _analyzer.stems(" ".join(_LISTS.values()).replace(";", " ").split())


def _words(name: str) -> frozenset[str]:
    """A list's words as they are written."""
    return frozenset(_LISTS[name].split())


def _terms(name: str) -> frozenset[str]:
    """A list's words as terms: stemmed, and with each synonym replaced by the first of its group."""
    return frozenset(map(_term, _LISTS[name].split()))


def _term(word: str) -> str:
    return SYNONYMS.get(_STEMS[word], _STEMS[word])


def _groups(name: str) -> list[list[str]]:
    """The stems in each group of a list."""
    return [[_STEMS[word] for word in group.split()] for group in _LISTS[name].split(";")]


COPULAS = _words("copulas")
MODALS = _words("modals")
PREPOSITIONS = _words("prepositions")
# What follows these says when a claim holds.
CONDITIONS = _words("conditions")
ADDITIONS = _words("additions")
UPDATES = _words("updates")
GRAMMAR = COPULAS | MODALS | PREPOSITIONS | CONDITIONS | ADDITIONS | UPDATES | _words("grammar")
NEGATIONS = _words("negations")
PAST = _words("past")

# The first word of a group stands for the rest.
SYNONYMS = {word: first for first, *rest in _groups("synonyms") for word in rest}
# Each word after the first means "not" the first.
DENIALS = {word: first for first, *rest in _groups("denials") for word in rest}

# Members of a group exclude each other when they fill the same place. The first word says what they are.
_KINDS = _groups("kinds")
_MEMBERS = [{SYNONYMS.get(word, word) for word in words} for _, *words in _KINDS]
# For each term, the numbers of the groups that it is in.
RIVALS = {term: {n for n, group in enumerate(_MEMBERS) if term in group} for members in _MEMBERS for term in members}
KIND_NAMES = [SYNONYMS.get(name, name) for name, *_ in _KINDS]
# A claim about one of these says nothing about the others.
SCOPES = _terms("scopes")

# Verbs that announce a new value.
CHANGES = _terms("changes")
# Verbs that add little to what their subject and object say.
LIGHT_VERBS = CHANGES | _terms("light verbs")
# Words that a rewording may add, drop or exchange.
LIGHT = LIGHT_VERBS | _terms("light")
# Words that a rewording may add or drop, but "per user" is not "per team".
GENERIC = _terms("generic")
# How strongly a thing is wanted: "X is allowed" denies "never X", but does not reword "X is required".
STANCES = _terms("stances")
# Claims with different members of one of these sets can both be true: "the limit is 9" and "the average is 5".
BOUNDS = _terms("bounds")
FORCES = _terms("forces")
MINOR = LIGHT | GENERIC | STANCES
# Verbs that take many objects at once: liking tea does not rule out liking coffee.
MANY_VALUED = _terms("many valued")
# Nouns that have one value for their owner.
ATTRIBUTES = _terms("attributes")
# Roles that only one person or thing has, in either order: "Ann is the lead" and "the lead is Ann".
ROLES = _terms("roles")
# Verbs whose object is one thing, with the prepositions that make them so.
ONE_OBJECT = {
    _term(verb): frozenset(prepositions) for verb, *prepositions in map(str.split, _LISTS["one object"].split(";"))
}
ONE_OBJECT |= {verb: ONE_OBJECT.get(verb, frozenset()) | {"to"} for verb in CHANGES}
VERBS = LIGHT_VERBS | MANY_VALUED | _terms("verbs")
# Swapping the two sides of these says the opposite.
ORDERINGS = _terms("orderings")
# Swapping the two sides of these says something else.
DIRECTED = ORDERINGS | _terms("directed")
# A number right after these says which one is meant.
COUNTED = _terms("counted")
# Past participles that describe how things are, not something that happened.
STATES = LIGHT | STANCES | ROLES | _terms("states")
# "Some do" and "some do not" are both true.
HEDGES = _terms("hedges")
# Past events whose result still holds.
LASTING = CHANGES | _terms("lasting")
# Verbs and nouns for things that happen at one set time.
TIMED = LIGHT_VERBS - _terms("not timed") | _terms("timed")
KNOWN = frozenset({*SYNONYMS, *SYNONYMS.values(), *RIVALS, *DENIALS, *SCOPES, *ATTRIBUTES, *MINOR, *VERBS})
