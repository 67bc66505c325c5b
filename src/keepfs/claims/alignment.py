"""Line two claims up: find the kind of difference between them, if any, and what else only one of them says."""

from __future__ import annotations

from functools import cached_property
from typing import Literal

from keepfs.claims import lexicon
from keepfs.claims.clauses import Claim, Clause, Token

Difference = Literal["none", "negation", "rejection", "measure", "number", "time", "rival", "name", "word"]
_TIMES = {"weekday", "date", "clock"}
_AT_A_TIME = {"start", "duration:86400"}  # "starts daily at 9:00" says no more than "is at 9:00"
_USE = "us"  # as stemmed
_WORTH = {"": 1, "generic": 0.4, "stance": 0.4, "light": 0}
_AUXILIARIES = (lexicon.COPULAS | lexicon.MODALS | {"has", "have"}) - {"s"}


class Side:
    """The clause of one claim that is closest to the other claim. Words are referred to by position."""

    def __init__(self, claim: Claim, other: Claim) -> None:
        self.claim = claim
        self.other = other
        self.clause = _closest(claim, other)
        self.tokens = self.clause.tokens
        facing = _closest(other, claim).terms
        # The positions of the words that the other claim's closest clause lacks.
        self.own = [i for i, token in enumerate(self.tokens) if not _is_among(token, facing)]
        self.shared = {
            token.term for i, token in enumerate(self.tokens) if i not in self.own or token.term in other.terms
        }
        # The positions of the words in which the claims differ. `difference` sets it.
        self.value: list[int] = []

    @cached_property
    def rest(self) -> list[int]:
        """The positions of the words that neither the other claim nor the value explains.

        Read it only after `difference` has set the value.
        """
        implied = {lexicon.KIND_NAMES[n] for term in self.clause.terms for n in lexicon.RIVALS.get(term, ())}
        implied |= self.shared | (_AT_A_TIME if any(token.kind == "clock" for token in self.tokens) else set())
        return [i for i in self.own if i not in self.value and self.tokens[i].term not in implied]

    @cached_property
    def unexplained(self) -> list[Token]:
        """The words of `rest` that carry meaning."""
        return [self.tokens[i] for i in self.rest if not self.tokens[i].weight]

    def common(self) -> float:
        """How much this side shares with the other claim. Light words, as in "the user likes", count for little."""
        return sum({token.term: _WORTH[token.weight] for token in self.tokens if token.term in self.shared}.values())

    def adds_a_fact(self) -> bool:
        """Whether merging it into the other claim would lose a figure or a further statement."""
        further = self.claim.terms - self.clause.terms - self.other.terms - lexicon.MINOR
        return bool(further) or any(self.tokens[i].kind for i in self.rest)

    def term(self, i: int) -> str:
        return self.tokens[i].term if 0 <= i < len(self.tokens) else ""

    def head(self, i: int) -> str:
        """The term that the word at `i` qualifies or counts, or ""."""
        following = self.tokens[i + 1 : i + 2]
        return following[0].term if following and not following[0].lead and not self.tokens[i].verb else ""

    def places(self) -> set[tuple[str, str]]:
        """Where the words of `rest` stand, relative to shared words.

        If both sides have a word in the same place, they have different subjects: "read timeout" and "write timeout".
        """
        places = set()
        for i in self.rest:
            token = self.tokens[i]
            if token.weight in ("light", "stance"):
                continue
            places |= {("led by", word) for word in token.lead & lexicon.CONDITIONS}
            if self.head(i) in self.shared:
                places.add(("before", self.head(i)))
            if i == 0 and not token.weight:
                places.add(("after", ""))
            elif self.term(i - 1) in self.shared and not token.verb and not (token.weight and self.head(i)):
                places.add(("after", self.term(i - 1)))
        return places

    def is_narrower(self) -> bool:
        """Whether a noun that only this side has turns a shared one into something else: "backend scripts"."""
        nouns = (i for i in self.rest if not (self.tokens[i].verb or self.tokens[i].lead or self.tokens[i].weight))
        return any(self.term(i - 1) in self.shared and not self.tokens[i - 1].verb for i in nouns)

    def is_subject(self) -> bool:
        """Whether the value comes before the verb, and so is what the claim is about."""
        verbs = (i for i, token in enumerate(self.tokens) if token.verb or token.lead & _AUXILIARIES)
        return self.value[0] < next(verbs, 1)

    def is_many_valued(self) -> bool:
        """Whether the value is the object of a verb that takes many, such as "likes"."""
        at = self.value[0]
        verbs = () if self.tokens[at].lead & lexicon.COPULAS else self.tokens[max(at - 2, 0) : at]
        return any(token.term in lexicon.MANY_VALUED for token in verbs)

    def is_single_valued(self) -> bool:
        """Whether only one value fits here.

        It does in "the default branch is X", "X owns it", "hosted on X" and "we use X for caching".
        """
        at = self.value[0]
        lead = self.tokens[at].lead
        previous = self.term(at - 1)
        before = self.tokens[:at]
        after = [token for token in self.tokens[self.value[-1] + 1 :] if token.term != "team"]
        if self.is_subject():
            return _gives_a_role(after)
        if lead & lexicon.COPULAS and not lead & {"a", "an"}:
            definite = self.tokens[at].named and not after and not self.tokens[0].lead.isdisjoint({"the", "our"})
            return definite or any(token.term in lexicon.ATTRIBUTES for token in before)
        if not lead and previous in lexicon.ATTRIBUTES and (previous == "name" or previous not in lexicon.ROLES):
            return not self.clause.grammar & {"a", "an"}  # "room 4B"
        if previous == _USE and after:
            return bool(after[0].lead & {"for", "as", "to"})
        return ("by" in lead and previous in lexicon.ROLES) or any(
            lead & lexicon.ONE_OBJECT.get(token.term, frozenset()) for token in before
        )


def difference(a: Side, b: Side) -> Difference:
    """The kind of difference that could make a contradiction. This also sets each side's `value` to its words."""
    if a.clause.negated or b.clause.negated:
        return "none" if a.clause.negated == b.clause.negated else "negation"
    return _rejection(a, b) or _rejection(b, a) or _quantities(a, b) or _rivals(a, b) or _words(a, b) or "none"


def _closest(claim: Claim, other: Claim) -> Clause:
    wanted = (other.terms | other.rejected) - lexicon.LIGHT
    return max(claim.clauses, key=lambda clause: len(clause.terms & wanted))


def _is_among(token: Token, terms: frozenset[str]) -> bool:
    """Whether `terms` has the token, allowing for forms that the stemmer leaves apart: "analyse" and "analysis"."""
    term = token.term
    if term in terms or len(term) < 5 or token.named or not term.isalpha():
        return term in terms
    for other in terms:
        stem_length = max(5, len(term) - 3, len(other) - 3)
        if term[:stem_length] == other[:stem_length]:
            return True
    return False


def _gives_a_role(predicate: list[Token]) -> bool:
    """Whether the predicate gives its subject a role that only one can have, as "is the default" does."""
    if not predicate or predicate[0].lead & {"a", "an"}:
        return False
    equates = "is" in predicate[0].lead and not predicate[0].lead & lexicon.PREPOSITIONS
    return predicate[0].term in lexicon.ROLES or (equates and any(t.term in lexicon.ATTRIBUTES for t in predicate))


def _rejection(a: Side, b: Side) -> Difference | None:
    """Match `a` choosing what `b` rejects. "X over Y" rules out "Y" and "Y over X", but not "Y over Z"."""
    if a.claim.rejected and a.claim.rejected.isdisjoint(b.claim.terms):
        return None
    old = [i for i in a.own if a.term(i) in b.claim.rejected and a.tokens[i].weight != "light"]
    new = [i for i in b.own if b.tokens[i].kind or b.tokens[i].named or b.term(i) in lexicon.RIVALS]
    new = new or [i for i in b.own if not b.tokens[i].weight][-1:]
    if not old or not new:
        return None
    a.value, b.value = old, new
    return "rejection"


def _quantities(a: Side, b: Side) -> Difference | None:
    kinds = {a.tokens[i].kind for i in a.own} & {b.tokens[i].kind for i in b.own} - {"", "label"}
    if not kinds:
        return None
    for side in (a, b):
        side.value = [i for i in side.own if side.tokens[i].kind in kinds]
    if kinds & _TIMES:
        return "time"
    return "number" if kinds == {"number"} else "measure"


def _rivals(a: Side, b: Side) -> Difference | None:
    for i in (i for i in a.own if a.term(i) in lexicon.RIVALS):
        for j in b.own:
            if not lexicon.RIVALS[a.term(i)].isdisjoint(lexicon.RIVALS.get(b.term(j), ())):
                a.value, b.value = _whole_name(a, i), _whole_name(b, j)
                return "rival"
    return None


def _words(a: Side, b: Side) -> Difference | None:
    """Match two names of no known kind, or two plain nouns where only one value fits."""
    names = [[i for i in side.own if side.tokens[i].named] for side in (a, b)]
    if all(names):
        a.value, b.value = _whole_name(a, names[0][-1]), _whole_name(b, names[1][-1])
        return "name"
    a.value, b.value = _nouns(a), _nouns(b)
    if (not any(names) or a.shared & lexicon.ROLES) and all(
        len(side.value) == 1 and side.is_single_valued() for side in (a, b)
    ):
        return "word"
    a.value, b.value = [], []
    return None


def _nouns(side: Side) -> list[int]:
    nouns = [i for i in side.own if not side.tokens[i].verb and side.term(i) not in side.shared]
    return [i for i in nouns if not side.tokens[i].weight] or [i for i in nouns if side.tokens[i].weight == "generic"]


def _whole_name(side: Side, at: int) -> list[int]:
    """The positions of the whole name at `at`. The first word of a clause never joins, as it has a capital anyway."""
    tokens = side.tokens
    joined = {i for i in range(2, len(tokens)) if tokens[i - 1].named and tokens[i].named and not tokens[i].lead}
    start, end = at, at + 1
    while start in joined:
        start -= 1
    while end in joined:
        end += 1
    return list(range(start, end))
