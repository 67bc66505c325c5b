"""Find the texts that contradict or reword each other. A pair is judged by a linear score over how it lines up."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import chain, combinations
from typing import Literal

from keepfs.claims import lexicon
from keepfs.claims.alignment import Difference, Side, difference
from keepfs.claims.clauses import Claim, Clause, Token, read_claim
from keepfs.claims.weights import WEIGHTS
from keepfs.text.terms import Analyzer

Signals = dict[str, float]
"""The evidence on whether two aligned claims are about the same thing. `weights` says what each signal is worth."""
_LINKS = lexicon.PREPOSITIONS - {"every", "to", "of"}

Verdict = Literal["contradiction", "rewording"]

_LONGEST_TEXT = 600
_NEIGHBOURS = 16


def find_pairs(
    texts: Sequence[str],
    on_progress: Callable[[int], None] = lambda _: None,
    on_neighbours: Callable[[int, list[int]], None] = lambda *_: None,
) -> list[tuple[int, int, Verdict]]:
    """The texts that contradict or reword each other, as sorted `(i, j, verdict)` with `i < j`.

    A verdict depends on its two texts alone. Each text is judged only against the 16 earlier ones that share most
    with it, which keeps the work and the result linear. Texts longer than `_LONGEST_TEXT` make more than one claim,
    and are skipped. `on_neighbours` is given each text, and the earlier ones that are most like it, the likest first.
    """
    with closing(Analyzer()) as analyzer:
        claims = {i: read_claim(text, analyzer) for i, text in enumerate(texts) if len(text) <= _LONGEST_TEXT}
    topics = {i: (claim.terms | claim.rejected) - lexicon.MINOR for i, claim in claims.items()}
    by_key: defaultdict[int, list[int]] = defaultdict(list)
    pairs = []
    for j, claim in claims.items():
        buckets = [by_key[key] for key in _keys(claim)]
        votes = Counter(chain.from_iterable(bucket[-_NEIGHBOURS:] for bucket in buckets))
        for bucket in buckets:
            bucket.append(j)
        ranked = sorted((_likeness(topics[i], topics[j]), i) for i, _ in votes.most_common(2 * _NEIGHBOURS))
        candidates = [i for likeness, i in ranked[-_NEIGHBOURS:] if likeness >= 0]
        pairs += [(i, j, verdict) for i in candidates if (verdict := judge(claims[i], claim))]
        on_neighbours(j, [i for _, i in reversed(ranked) if topics[i] & topics[j]])
        on_progress(j + 1)
    return sorted(pairs)


def verdict_on(one: str, other: str) -> Verdict | None:
    return next((verdict for _, _, verdict in find_pairs([one, other])), None)


def judge(one: Claim, other: Claim) -> Verdict | None:
    """The proposed verdict if its weighted signals add up to more than zero, or else None."""
    proposal = propose(one, other)
    return proposal[0] if proposal and score(*proposal) > 0 else None


def score(verdict: Verdict, signals: Signals) -> float:
    return sum(weight * signals.get(name, 0) for name, weight in WEIGHTS[verdict].items())


def propose(one: Claim, other: Claim) -> tuple[Verdict, Signals] | None:
    """The only verdict that the pair could have, and the evidence on it."""
    if other.text < one.text:  # so that ties break the same way in either order
        one, other = other, one
    a, b = Side(one, other), Side(other, one)
    kind = difference(a, b)
    if not (a.shared or kind == "rejection") or not _are_comparable(a, b, kind) or _is_way_back(a.clause, b.clause):
        return None
    if kind != "none":
        return "contradiction", _contradiction_signals(a, b, kind)
    if pivot := _swapped_around(a.clause, b.clause):
        is_opposite = pivot in lexicon.ORDERINGS and not a.clause.negated
        return ("contradiction", _contradiction_signals(a, b, "negation")) if is_opposite else None
    if len(one.clauses) > 1 and len(other.clauses) > 1 and not a.unexplained and not b.unexplained:
        further = propose(_without(one, a.clause), _without(other, b.clause))
        if not further:
            return None
        if further[0] == "contradiction":  # the first clauses gave the subject
            return "contradiction", further[1] | {"common": max(further[1]["common"], min(a.common(), 2))}
    if a.adds_a_fact() or b.adds_a_fact() or one.rejected & other.terms or other.rejected & one.terms:
        return None
    return "rewording", _rewording_signals(a, b)


def _are_comparable(a: Side, b: Side, kind: Difference) -> bool:
    """Whether the pair passes the rules that no score may overrule. Nearly all pairs in a store fail them."""
    left, right = a.unexplained, b.unexplained
    common = _common(a, b, kind)
    aside = sum(len(side.claim.terms - side.clause.terms - lexicon.MINOR) for side in (a, b))
    allowed = common + 1 if common > 1 else common
    if len(left) + len(right) + aside / 4 > allowed:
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


def _rewording_signals(a: Side, b: Side) -> Signals:
    left, right = _rest(a), _rest(b)
    return _shared_signals(a, b, "none") | {
        "only adds": any(not one and other.unexplained for one, other in ((left, b), (right, a))),
        "unexplained": len(a.unexplained + b.unexplained),
        "name": any(token.named for token in left + right),
        "generic for generic": all(any(token.weight == "generic" for token in rest) for rest in (left, right)),
        "has for wants": any(
            side.clause.grammar & {"has", "have"} and any(token.weight == "stance" for token in rest)
            for side, rest in ((a, right), (b, left))
        ),
    }


def _contradiction_signals(a: Side, b: Side, kind: Difference) -> Signals:
    terms, grammar = a.clause.terms | b.clause.terms, a.clause.grammar | b.clause.grammar
    unexplained = len(a.unexplained + b.unexplained)
    found = _shared_signals(a, b, kind) | {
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
    return found | _value_signals(a, b, kind) if a.value else found


def _shared_signals(a: Side, b: Side, kind: Difference) -> Signals:
    left, right = _rest(a), _rest(b)
    verbs = [any(t.verb and t.term != "allow" for t in rest) for rest in (left, right)]
    common = _common(a, b, kind)
    same_words = common > 0 and _has_nothing_else(a) and _has_nothing_else(b)
    return {
        "bias": 1,
        "same words": same_words,
        # Two short notes cannot share much, so having the same words counts as sharing two.
        "common": min(max(common, 2) if same_words else common, 3),
        "same place": bool(a.places() & b.places()),
        "narrower": a.is_narrower() or b.is_narrower(),
        "scope": sum(token.term in lexicon.SCOPES for token in left + right),
        "verb for verb": all(any(token.verb for token in side.unexplained) for side in (a, b)),
        "verb for light verb": not a.value and all(verbs) and any(t.verb for t in a.unexplained + b.unexplained),
    }


def _value_signals(a: Side, b: Side, kind: Difference) -> Signals:
    """Signals about the two values that differ.

    Two measures exclude each other anyway. Other values do so only in a place that holds just one, such as "the default
    branch".
    """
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
        "single valued": single if is_word else 0,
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
    """Whether the claim is about something with one set time. A standup has one, but a person may swim on any day."""
    value = side.tokens[side.value[0]]
    return bool(side.clause.terms & lexicon.TIMED or value.lead & lexicon.COPULAS or value.kind == "clock")


def _has_nothing_else(side: Side) -> bool:
    return all(token.weight == "light" for token in _rest(side))


def _common(a: Side, b: Side, kind: Difference) -> float:
    """How much the two claims share. A choice that one makes and the other rejects counts as shared."""
    common = min(a.common(), b.common())
    return common + 1 if kind == "rejection" else common


def _rest(side: Side) -> list[Token]:
    return [side.tokens[i] for i in side.rest]


def _without(claim: Claim, clause: Clause) -> Claim:
    at = claim.clauses.index(clause)
    clauses = claim.clauses[:at] + claim.clauses[at + 1 :]
    return claim._replace(clauses=clauses, terms=frozenset(term for each in clauses for term in each.terms))


def _is_way_back(a: Clause, b: Clause) -> bool:
    """Whether one clause says "to X" where the other says "from X"."""
    return bool(_heads(a, "to") & _heads(b, "from") or _heads(a, "from") & _heads(b, "to"))


def _heads(clause: Clause, preposition: str) -> set[str]:
    """The terms that follow the preposition."""
    return {token.term for token in clause.tokens if preposition in token.lead}


def _swapped_around(a: Clause, b: Clause) -> str | None:
    """The word around which two things changed places, as in "A calls B" and "B calls A", or None.

    In clauses of the same shape it is "?", unless it is one of `lexicon.ORDERINGS`.
    """
    first, second = [token.term for token in a.tokens], [token.term for token in b.tokens]
    if lexicon.DIRECTED & {*first[:1], *second[:1]}:
        return None  # "Before B, do A"
    same_shape = [_links(token.lead) for token in a.tokens] == [_links(token.lead) for token in b.tokens]
    if same_shape and first != second and a.terms == b.terms:
        moved = [i for i, (x, y) in enumerate(zip(first, second, strict=True)) if x != y]
        between = first[moved[0] + 1 : moved[-1]]
        if between or not {"and", *lexicon.COPULAS} & set(a.tokens[moved[-1]].lead):
            return next((term for term in between if term in lexicon.ORDERINGS), "?")
    for pivot in sorted(a.terms & b.terms & lexicon.DIRECTED):
        (before_a, after_a), (before_b, after_b) = _sides(a, pivot), _sides(b, pivot)
        if before_a & after_b and after_a & before_b:
            return pivot
    return None


def _links(lead: frozenset[str]) -> frozenset[str]:
    return lead & (lexicon.PREPOSITIONS | lexicon.COPULAS)


def _sides(clause: Clause, pivot: str) -> tuple[set[str], set[str]]:
    """The terms before and after `pivot`, or the other way round if the clause is passive."""
    terms = [token.term for token in clause.tokens]
    at = terms.index(pivot)
    before, after = set(terms[:at]), set(terms[at + 1 :])
    passive = after and {"by", "is", "in", "with"} & set(clause.tokens[at + 1].lead)
    return (after, before) if passive else (before, after)


def _keys(claim: Claim) -> list[int]:
    """Hashes of each term, and of pairs and triples of the main ones. Common words are rare in combination."""
    tokens = (token.term for clause in claim.clauses for token in clause.tokens)
    terms = list(dict.fromkeys([*sorted(claim.rejected), *tokens]))
    main = [term for term in terms if term not in lexicon.LIGHT]
    return list(map(hash, chain(terms, combinations(sorted(main[:8]), 2), combinations(sorted(main[:5]), 3))))


def _likeness(one: frozenset[str], other: frozenset[str]) -> int:
    """A rough score for the overlap of two sets of terms. Below zero, the claims are not worth aligning."""
    return 2 * len(one & other) - len(one ^ other) + 2
