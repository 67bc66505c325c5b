"""Judge two claims by the words that only one of them has. A difference that no rule explains is no verdict."""

from __future__ import annotations

from typing import Literal

from keepfs.claims import lexicon
from keepfs.claims.reading import Claim
from keepfs.claims.slots import fills_one_slot

Verdict = Literal["contradiction", "rewording"]


def judge(a: Claim, b: Claim) -> Verdict | None:
    if _heads(a, "to") & _heads(b, "from") or _heads(a, "from") & _heads(b, "to"):
        return None
    left, right = a.main - b.terms, b.main - a.terms
    only_a, only_b = a.terms - b.terms - left, b.terms - a.terms - right
    if not a.terms & b.terms or any(only_a & kind and only_b & kind for kind in (lexicon.GENERIC, lexicon.STANCES)):
        return None
    if not left and not right:
        return _judge_same_words(a, b)
    if not left or not right or a.negated or b.negated:
        return None
    if _rejects(a, b, left, right) or _rejects(b, a, right, left) or fills_one_slot(a, b, left, right):
        return "contradiction"
    return None


def _heads(claim: Claim, preposition: str) -> set[str]:
    return {token.term for token in claim.tokens if preposition in token.lead}


def _judge_same_words(a: Claim, b: Claim) -> Verdict | None:
    if pivot := _swapped_around(a, b):
        return "contradiction" if pivot in lexicon.ORDERINGS and not a.negated and not b.negated else None
    if a.past != b.past:
        return None
    if a.negated != b.negated:
        return None if a.terms & lexicon.HEDGES else "contradiction"
    return "rewording" if _same_force(a, b) and a.aside == b.aside and a.rejected == b.rejected else None


def _same_force(a: Claim, b: Claim) -> bool:
    """An order implies "required", and a bare amount may be a limit. Having a thing is not needing it."""
    stances = (a.terms ^ b.terms) & lexicon.STANCES
    if a.negated:
        return stances <= {"allow"}
    has = any(not {"has", "have"}.isdisjoint(token.lead) for token in a.tokens + b.tokens)
    return stances <= {"limit"} or (stances <= lexicon.IMPLIED and not has)


def _rejects(a: Claim, b: Claim, own: frozenset[str], other: frozenset[str]) -> bool:
    """The claim "X over Y" rules out "Y" and "Y over X", but not "Y over Z"."""
    return other <= a.rejected and (not b.rejected or own <= b.rejected)


def _swapped_around(a: Claim, b: Claim) -> str | None:
    """The word around which two things changed places, as in "A calls B" and "B calls A"."""
    first, second = [token.term for token in a.tokens], [token.term for token in b.tokens]
    if first[0] in lexicon.DIRECTED or second[0] in lexicon.DIRECTED:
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


def _links(lead: tuple[str, ...]) -> list[str]:
    return [word for word in lead if word in lexicon.PREPOSITIONS or word in lexicon.COPULAS]


def _sides(claim: Claim, pivot: str) -> tuple[set[str], set[str]]:
    terms = [token.term for token in claim.tokens]
    at = terms.index(pivot)
    before, after = set(terms[:at]), set(terms[at + 1 :])
    passive = after and {"by", "is"} & set(claim.tokens[at + 1].lead)
    return (after, before) if passive else (before, after)
