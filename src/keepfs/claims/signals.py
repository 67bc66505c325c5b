"""The evidence on whether two aligned claims are about the same thing. `weights` says what each is worth."""

from __future__ import annotations

from keepfs.claims import lexicon
from keepfs.claims.alignment import Difference, Side
from keepfs.claims.reading import Token

Signals = dict[str, float]
_LINKS = lexicon.PREPOSITIONS - {"every", "to", "of"}


def are_comparable(a: Side, b: Side, kind: Difference) -> bool:
    """What no score may outweigh. Nearly all pairs in a store end here."""
    left, right = a.unexplained, b.unexplained
    common = _common(a, b, kind)
    aside = sum(len(side.claim.terms - side.clause.terms - lexicon.MINOR) for side in (a, b))
    if len(left) + len(right) + aside / 4 > common + (common > 1):
        return False
    only_a, only_b = a.clause.terms - b.clause.terms, b.clause.terms - a.clause.terms
    if only_a & lexicon.BOUNDS and only_b & lexicon.BOUNDS:
        return False
    if only_a & lexicon.FORCES and only_b & lexicon.FORCES and not (a.clause.negated or b.clause.negated):
        return False
    if kind != "none" and ((a.clause.past and b.clause.past) or a.clause.terms & b.clause.terms & lexicon.HEDGES):
        return False
    if kind in ("none", "negation"):
        if ("or" in only_a and "and" in b.clause.grammar) or ("or" in only_b and "and" in a.clause.grammar):
            return False
        return all(token.verb for token in left) or all(token.verb for token in right)
    if kind == "word":
        return not left and not right
    return kind != "name" or a.is_single_valued() or b.is_single_valued()


def for_rewording(a: Side, b: Side) -> Signals:
    left, right = _rest(a), _rest(b)
    return _for_both(a, b, "none") | {
        "only adds": any(not one and other.unexplained for one, other in ((left, b), (right, a))),
        "unexplained": len(a.unexplained + b.unexplained),
        "name": any(token.named for token in left + right),
        "generic for generic": all(any(token.weight == "generic" for token in rest) for rest in (left, right)),
        "has for wants": any(
            side.clause.grammar & {"has", "have"} and any(token.weight == "stance" for token in rest)
            for side, rest in ((a, right), (b, left))
        ),
    }


def for_contradiction(a: Side, b: Side, kind: Difference) -> Signals:
    terms, grammar = a.clause.terms | b.clause.terms, a.clause.grammar | b.clause.grammar
    unexplained = len(a.unexplained + b.unexplained)
    found = _for_both(a, b, kind) | {
        kind: 1,
        "unexplained share": unexplained / (unexplained + _common(a, b, kind) + 1),
        "generic for word": any(
            any(token.weight == "generic" for token in _rest(one)) and any(not t.verb for t in other.unexplained)
            for one, other in ((a, b), (b, a))
        ),
        "condition": any(token.lead & lexicon.CONDITIONS for token in a.unexplained + b.unexplained),
        "one minimum": ("minimum" in a.clause.terms) != ("minimum" in b.clause.terms),
        "past": a.clause.past or b.clause.past,
        "change": bool(terms & lexicon.CHANGES or grammar & lexicon.UPDATES),
        "addition": bool(grammar & lexicon.ADDITIONS or terms & lexicon.HEDGES),
    }
    return found | _for_values(a, b, kind) if a.value else found


def _for_both(a: Side, b: Side, kind: Difference) -> Signals:
    left, right = _rest(a), _rest(b)
    verbs = [any(t.verb and t.term != "allow" for t in rest) for rest in (left, right)]
    common = _common(a, b, kind)
    same_words = common > 0 and _has_nothing_else(a) and _has_nothing_else(b)
    return {
        "bias": 1,
        "same words": same_words,
        "common": min(max(common, 2 * same_words), 3),  # a short note cannot share much
        "same place": bool(a.places() & b.places()),
        "narrower": a.is_narrower() or b.is_narrower(),
        "scope": sum(token.term in lexicon.SCOPES for token in left + right),
        "verb for verb": all(any(token.verb for token in side.unexplained) for side in (a, b)),
        "verb for light verb": not a.value and all(verbs) and any(t.verb for t in a.unexplained + b.unexplained),
    }


def _for_values(a: Side, b: Side, kind: Difference) -> Signals:
    """A measure is one by nature. Other values need a place that holds only one."""
    sides = (a, b)
    one, other = (side.tokens[side.value[0]] for side in sides)
    heads = [side.head(side.value[-1]) for side in sides]
    links = [one.lead & _LINKS, other.lead & _LINKS]
    found: Signals = {
        "other unit": all(heads) and heads[0] not in b.shared and heads[1] not in a.shared,
        "other link": all(links) and links[0].isdisjoint(links[1]),
    }
    if kind == "measure":
        return found
    single = a.is_single_valued() + b.is_single_valued()
    is_word = not one.kind
    is_alike = not found["other link"] and a.clause.past == b.clause.past
    is_open = not single if is_word else kind == "number" and not any(heads)  # "supports 3.12", not "has 3 nodes"
    return found | {
        "single valued": single * is_word,
        "only the value": is_word and single == 2 and is_alike and all(map(_has_nothing_else, sides)),
        "role": is_word and single > 0 and bool(a.shared & lexicon.ROLES),
        "set time": sum(map(_has_one_time, sides)) if kind == "time" else 0,
        "many valued": is_open and any(side.is_many_valued() for side in sides),
        "value is subject": not single and all(side.is_subject() for side in sides),
        "value is scope": {one.term, other.term} <= lexicon.SCOPES,
        "doer for place": any("by" in x and y & {"in", "on", "at"} for x, y in (links, links[::-1])),
        "indefinite": all(any(t.lead & {"a", "an"} for t in side.tokens[: side.value[0] + 1]) for side in sides),
        "ability": all(side.clause.grammar & {"can", "may"} for side in sides),
    }


def _has_one_time(side: Side) -> bool:
    """A standup has one time, but a person may swim on several days."""
    value = side.tokens[side.value[0]]
    return bool(side.clause.terms & lexicon.TIMED or value.lead & lexicon.COPULAS or value.kind == "clock")


def _has_nothing_else(side: Side) -> bool:
    return all(token.weight == "light" for token in _rest(side))


def _common(a: Side, b: Side, kind: Difference) -> float:
    return min(a.common(), b.common()) + (kind == "rejection")


def _rest(side: Side) -> list[Token]:
    return [side.tokens[i] for i in side.rest]
