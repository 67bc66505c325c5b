"""Judge two claims by a linear score over how they line up."""

from __future__ import annotations

from typing import Literal

from keepfs.claims import lexicon
from keepfs.claims.alignment import Side, difference
from keepfs.claims.reading import Claim, Clause
from keepfs.claims.signals import Signals, are_comparable, for_contradiction, for_rewording
from keepfs.claims.weights import WEIGHTS

Verdict = Literal["contradiction", "rewording"]


def judge(one: Claim, other: Claim) -> Verdict | None:
    if proposal := propose(one, other):
        verdict, signals = proposal
        if sum(weight * signals.get(name, 0) for name, weight in WEIGHTS[verdict].items()) > 0:
            return verdict
    return None


def propose(one: Claim, other: Claim) -> tuple[Verdict, Signals] | None:
    """The only verdict that the pair could have, and the evidence on it."""
    if other.text < one.text:  # so that ties break the same way in either order
        one, other = other, one
    a, b = Side(one, other), Side(other, one)
    kind = difference(a, b)
    if not (a.shared or kind == "rejection") or not are_comparable(a, b, kind) or _is_way_back(a.clause, b.clause):
        return None
    if kind != "none":
        return "contradiction", for_contradiction(a, b, kind)
    if pivot := _swapped_around(a.clause, b.clause):
        is_opposite = pivot in lexicon.ORDERINGS and not a.clause.negated
        return ("contradiction", for_contradiction(a, b, "negation")) if is_opposite else None
    if len(one.clauses) > 1 and len(other.clauses) > 1 and not a.unexplained and not b.unexplained:
        further = propose(_without(one, a.clause), _without(other, b.clause))
        if not further:
            return None
        if further[0] == "contradiction":  # the first clauses gave the subject
            return "contradiction", further[1] | {"common": max(further[1]["common"], min(a.common(), 2))}
    if a.adds_a_fact() or b.adds_a_fact() or one.rejected & other.terms or other.rejected & one.terms:
        return None
    return "rewording", for_rewording(a, b)


def _without(claim: Claim, clause: Clause) -> Claim:
    at = claim.clauses.index(clause)
    clauses = claim.clauses[:at] + claim.clauses[at + 1 :]
    return claim._replace(clauses=clauses, terms=frozenset(term for each in clauses for term in each.terms))


def _is_way_back(a: Clause, b: Clause) -> bool:
    return bool(_heads(a, "to") & _heads(b, "from") or _heads(a, "from") & _heads(b, "to"))


def _heads(clause: Clause, preposition: str) -> set[str]:
    return {token.term for token in clause.tokens if preposition in token.lead}


def _swapped_around(a: Clause, b: Clause) -> str | None:
    """The word around which two things changed places, as in "A calls B" and "B calls A"."""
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


def _sides(claim: Clause, pivot: str) -> tuple[set[str], set[str]]:
    terms = [token.term for token in claim.tokens]
    at = terms.index(pivot)
    before, after = set(terms[:at]), set(terms[at + 1 :])
    passive = after and {"by", "is", "in", "with"} & set(claim.tokens[at + 1].lead)
    return (after, before) if passive else (before, after)
