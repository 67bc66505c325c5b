"""Which place's word counts when two speak of the same thing. It is worked out on each read, and never stored.

A text that several places have is told once, from the widest. The project's memory overrules a personal one.
"""

from __future__ import annotations

from functools import cached_property
from itertools import permutations
from typing import TYPE_CHECKING

from keepfs.model import names, patterns
from keepfs.model.filters import Scope
from keepfs.model.record import EPISODE, OUTSIDE
from keepfs.model.results import Entry, Hit
from keepfs.status.judge import Judge
from keepfs.text.traits import wording

if TYPE_CHECKING:
    from keepfs.claims.rivalry import Rivalry

_SURE = 0.5  # more than a mark needs, since a briefing leaves an overruled memory out
_WIDER = {names.LOCAL: (names.SHARED,), names.PERSONAL: (names.SHARED, names.LOCAL)}


class Precedence:
    def __init__(self, judge: Judge, scope: Scope) -> None:
        self._judge = judge
        self._scope = scope
        self._winners: dict[str, Entry | None] = {}

    def winner_over(self, entry: Entry) -> Entry | None:
        """The live memory, in this scope, that says the same from a wider place or overrules this one."""
        spaces = _WIDER.get(names.space_of(entry.namespace))
        if not spaces or entry.kind == EPISODE:
            return None
        if entry.path not in self._winners:
            self._winners[entry.path] = next(filter(None, (self._winner_in(space, entry) for space in spaces)), None)
        return self._winners[entry.path]

    def in_order(self, hits: list[Hit]) -> list[Hit]:
        """As many hits or fewer, with repeats dropped, and each overruled one after its winner and with a warning."""
        by_path = {hit.path: hit for hit in hits}
        placed: dict[str, Hit] = {}
        for hit in hits:
            if winner := self.winner_over(hit):
                instead = by_path.get(winner.path) or Hit(**winner.__dict__, score=hit.score, relevance=hit.relevance)
                placed.setdefault(winner.path, instead.replace(score=max(instead.score, hit.score)))
                if wording(winner.text) == wording(hit.text):
                    continue
                hit = hit.replace(banners=(f"Overruled in this project by {winner.id}: follow that.", *hit.banners))
            placed.setdefault(hit.path, hit)
        return list(placed.values())[: len(hits)]

    def _winner_in(self, space: str, entry: Entry) -> Entry | None:
        judge, catalog = self._judge, self._judge.catalog
        same = catalog.with_text(entry.text, statements_only=True, among="unretired", space=space)
        copies = judge.entries(judge.admitted(catalog.in_scope(self._scope, same).items(), "live")).values()
        alike = (copy for copy in copies if patterns.are_same(copy.applies_to, entry.applies_to))
        # A briefing lists memories by kind, so a note cannot stand in for a constraint.
        if copy := next((copy for copy in alike if copy.kind == entry.kind), None):
            return copy
        if entry.place != "personal":
            return None
        from keepfs.gate import duplicates, rivals

        for other in duplicates.nearest(entry.replace(namespace=space), judge, self._scope):
            may_overrule = other.channel not in OUTSIDE and catalog.in_scope(self._scope, catalog.of_records([other]))
            is_as_wide = not other.applies_to or patterns.are_same(other.applies_to, entry.applies_to)
            are_claims = rivals.is_a_claim(entry) and rivals.is_a_claim(other)
            # Neither was written with the other in mind, so either may read as the correction.
            orders = permutations((entry.text, other.text))
            if may_overrule and is_as_wide and are_claims and any(self._rivalry.score(*two) > _SURE for two in orders):
                return other
        return None

    @cached_property
    def _rivalry(self) -> Rivalry:
        from keepfs.claims.rivalry import Rivalry

        return Rivalry(self._judge.catalog.analyzer)
