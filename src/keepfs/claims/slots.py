"""Whether the words that differ between two claims are rival values of something that has only one."""

from __future__ import annotations

from collections.abc import Iterable

from keepfs.claims import lexicon
from keepfs.claims.reading import Claim, Token

_WHEN = {"weekday", "date", "clock"}
_USE = "us"  # as stemmed
LONGEST_VALUE = 3


def fills_one_slot(a: Claim, b: Claim, left: frozenset[str], right: frozenset[str]) -> bool:
    if max(len(left), len(right)) > LONGEST_VALUE:
        return False
    if (a.past or b.past) and not a.terms & b.terms & lexicon.ONCE:
        return False
    first, second = _Place(a, left), _Place(b, right)
    if not first.adjacent or not second.adjacent:
        return False
    if any(token.kind for token in first.value + second.value):
        return _rival_quantities(first, second)
    return _rival_words(first, second, a.terms & b.terms)


def _rival_words(first: _Place, second: _Place, shared: frozenset[str]) -> bool:
    left, right = first.differing, second.differing
    if first.many_valued or second.many_valued:
        return False
    if left & lexicon.ENVIRONMENTS and right & lexicon.ENVIRONMENTS:
        return first.is_attribute_value() and second.is_attribute_value()
    if len(left) == len(right) == 1 and lexicon.RIVALS.get(min(left), -1) == lexicon.RIVALS.get(min(right)):
        return bool(shared - {_USE}) and first.is_predicate() and second.is_predicate()
    if ("in" in first.lead and "on" in second.lead) or ("on" in first.lead and "in" in second.lead):
        return False  # hosted on a cloud, in a city
    return first.holds_one_thing() and second.holds_one_thing()


def _rival_quantities(first: _Place, second: _Place) -> bool:
    kinds = [token.kind for token in first.value]
    if kinds != [token.kind for token in second.value] or not all(kinds):
        return False
    if len(kinds) > 1 and not (kinds[0] in _WHEN and lexicon.COPULAS & set(first.value[0].lead)):
        return False
    return first.is_measure() and second.is_measure()


class _Place:
    """Where in a claim the differing words stand."""

    def __init__(self, claim: Claim, differing: frozenset[str]) -> None:
        at = [i for i, token in enumerate(claim.tokens) if token.term in differing]
        tokens, start, end = claim.tokens, at[-1], at[-1] + 1
        while start and (tokens[start - 1].term in differing or _one_name(tokens, start)):
            start -= 1
        while end < len(tokens) and _one_name(tokens, end):
            end += 1
        self.before, self.value, self.after = tokens[:start], tokens[start:end], tokens[end:]
        self.differing = differing
        self.adjacent = differing <= {token.term for token in self.value}
        self.lead = set(self.value[0].lead)
        self.previous = self.before[-1].term if self.before else ""
        # The verb is one step further back in "supports Python 3.12" and "exposes port 80".
        reach = 2 if self.before and (self.before[-1].named or self.previous == "port") else 1
        self.one_object = bool(self.lead & lexicon.ONE_OBJECT.get(self.previous, frozenset()))
        verbs = () if self.one_object or self.lead & lexicon.COPULAS else self.before[-reach:]
        self.many_valued = any(token.term in lexicon.MANY_VALUED for token in verbs) or any(
            not {"also", "can", "may"}.isdisjoint(token.lead) for token in tokens
        )

    def is_subject(self) -> bool:
        """Whether the verb is still to come, so that the words say what the claim is about."""
        if not self.before:
            return not self.lead & {"we", "i", "is", "are"}
        return not any(map(_starts_predicate, (*self.before, self.value[0]))) and any(
            map(_starts_predicate, self.after)
        )

    def is_measure(self) -> bool:
        kind = self.value[0].kind
        if kind == "label":
            return False
        if kind in _WHEN:
            return not self.is_subject() and self._is_the_one_time()
        if kind != "number":
            return True
        if self.many_valued and not self.after:
            return False
        if not self.after and self.lead & {"on", "for"} and not self.lead & lexicon.COPULAS:
            return self.previous in ("listen", "run")  # not "retry on 502"
        if not self.before or self.lead:
            return not self.is_subject() or (not self.before and bool(self.after))
        counts = bool(self.after) and not self.after[0].lead and not _starts_predicate(self.after[0])
        known = self.previous in lexicon.NUMBERED or self.previous in lexicon.RIVALS or self.before[-1].named
        verb = self.previous in lexicon.LIGHT or self.previous in lexicon.STANCES
        return len(self.before) + len(self.before[0].lead) > 1 and not self.is_subject() and (counts or known or verb)

    def _is_the_one_time(self) -> bool:
        """A standup has one time, but a person may swim on several days and have many appointments."""
        if any({"a", "an", "has", "have"} & set(token.lead) for token in self.before):
            return False
        timed = any(token.term in lexicon.TIMED or token.kind for token in self.before)
        return timed or bool(self.lead & lexicon.COPULAS) or self.value[0].kind == "clock"

    def is_predicate(self) -> bool:
        if not self.before:
            return self.is_attribute_value()
        if self.is_subject() or "for" in self.lead:
            return False
        if self.previous == "run" and not self.after and self.value[0].term in lexicon.PLATFORMS:
            return False  # a program may run on several
        prepositions = self.lead & lexicon.PREPOSITIONS
        if not prepositions or self.lead & lexicon.COPULAS or self.after:
            return True
        return bool(prepositions & lexicon.ONE_OBJECT.get(self.previous, {"at", "by", "on", "via"}))

    def is_attribute_value(self) -> bool:
        """As in "the default branch is X" and "X is the default branch"."""
        if self.lead & {"a", "an"}:
            return False
        if self.before:
            plain = self.lead & lexicon.COPULAS and not self.lead & lexicon.PREPOSITIONS
            return bool(plain) and not self.after and self._names_attribute()
        if not self.after or not {"is"} & set(self.after[0].lead):
            return False
        lead = set(self.after[0].lead)
        definite = not lead & {"a", "an"} and not lead & lexicon.PREPOSITIONS
        return definite and any(token.term in lexicon.ROLES for token in self.after)

    def _names_attribute(self) -> bool:
        terms = {token.term for token in self.before}
        if all(token.named for token in self.value):
            return bool(terms & lexicon.ATTRIBUTES) or "the" in self.before[0].lead
        return bool(terms & lexicon.ROLES) or self.previous in lexicon.NAMED_ATTRIBUTES

    def holds_one_thing(self) -> bool:
        if any(token.lead for token in self.value[1:]):
            return False
        if self.is_attribute_value():
            return True
        if all(token.term == "team" for token in self.before) and not self.lead & lexicon.COPULAS:
            rest = [token for token in self.after if token.term != "team"]
            if rest and rest[0].term in lexicon.ONE_SUBJECT:
                return not _indefinite(rest[:2])
        if not self.before or self.is_subject():
            return False
        return self._is_only_object()

    def _is_only_object(self) -> bool:
        if self.previous in lexicon.ONE_SUBJECT and "by" in self.lead:
            return True
        if self.previous in lexicon.NUMBERED and not self.lead:
            return self.value[0].named  # "room 4B"
        if self.previous == "name":
            return not _indefinite(self.before)
        named = self.value[0].named or self.value[0].term in lexicon.RIVALS
        if self.previous == _USE:  # "X for caching" gives the tool a role, which has one holder
            return named and bool(self.after) and not {"for", "as", "to"}.isdisjoint(self.after[0].lead)
        if lexicon.COPULAS & self.lead and self.lead & {"in", "at"}:
            return named and not self.after and "the" in self.before[0].lead
        return named and self.one_object


def _one_name(tokens: tuple[Token, ...], i: int) -> bool:
    """Whether a token goes on with the name before it. The capital that opens a sentence proves nothing."""
    return i > 1 and tokens[i - 1].named and tokens[i].named and not tokens[i].lead


def _starts_predicate(token: Token) -> bool:
    return token.term in lexicon.VERBS or not lexicon.AUXILIARIES.isdisjoint(token.lead)


def _indefinite(tokens: Iterable[Token]) -> bool:
    return any({"a", "an"} & set(token.lead) for token in tokens)
