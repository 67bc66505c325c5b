"""A briefing: the core, the constraints, what is relevant and what is recent, within one budget."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

from keepfs.index.catalog import Order as SortOrder
from keepfs.model.filters import Scope
from keepfs.model.record import EPISODE, KINDS
from keepfs.model.results import Briefing, Entry, Hit, Section
from keepfs.model.value import Value
from keepfs.recall.budget import SMALLEST_QUOTE_TOKENS, Packer
from keepfs.recall.excerpts import Excerpter
from keepfs.recall.search import Request, Search, is_external
from keepfs.recall.tasks import TASKS
from keepfs.status.judge import Judge
from keepfs.text.passages import passages
from keepfs.text.quotes import opening, quote, quoted
from keepfs.text.tokens import count_tokens

SECTIONS = CORE, CONSTRAINTS, RELEVANT, RECENT = ("core", "constraints", "relevant", "recent")
URGENT = "urgent messages"
_MARK_READ = "keepfs inbox --mark-read"
DEFAULT_TOKENS, DEFAULT_BYTES = 2400, 6144

# What each section may take of the room at first. What one leaves goes to the others.
_SHARES = {CORE: 0.4, CONSTRAINTS: 0.4, RELEVANT: 0.75, RECENT: 1.0}
_WITHOUT_QUERY = {"decision": 1.0, "goal": 1.0, "preference": 0.9, "reference": 0.8, "summary": 0.8, "note": 0.7}
# A connector brings thousands of passages, which must not push the project's own few decisions out of a briefing.
# Once external text has had this share of the tokens, the rest of it gets only the room that nothing else wants.
_EXTERNAL_SHARE = 0.2
_NEARLY_AS_RELEVANT = 0.5
_STATEMENTS = tuple(kind for kind in KINDS if kind != EPISODE)
_KIND_GROUPS = (("constraint",), tuple(_WITHOUT_QUERY), (EPISODE,))
_MOST_RECENT = 8
_WEAKEST_MATCH = 0.25  # of the best score
_MOST_MISSES = 5
_SMALL_TOKENS = 300


class Order(Value):
    """What a briefing is asked for."""

    project: str
    core: str
    query: str
    task_type: str
    budget: int | None
    section: str | None
    offset: int
    scope: Scope
    flags: str
    """The options that repeat this request on the command line."""


class _Part:
    def __init__(self, name: str, entries: list[Entry], total: int) -> None:
        self.name = name
        self.entries = entries
        self.total = total
        self.shown: dict[str, Entry] = {}
        self.heading = f"## {name.capitalize()}" + f" (once read: `{_MARK_READ}`)" * (name == URGENT)

    def block(self) -> str:
        quotes = [quote(self.shown[entry.path]) for entry in self.entries if entry.path in self.shown]
        return "\n".join([self.heading, *quotes]) if quotes else ""


class Briefer:
    def __init__(self, order: Order, judge: Judge, urgent: list[Entry], search: Callable[[Request], Search]) -> None:
        self._order = order
        self._judge = judge
        self._task = TASKS[order.task_type]
        self._hints = frozenset(judge.catalog.analyzer.terms(self._task.words))
        self._tokens = order.budget or DEFAULT_TOKENS
        self._depth = order.offset + min(max(self._tokens // 40, 20), 1000)
        self._excerpter = Excerpter([], judge.catalog.analyzer)
        self._counts: dict[tuple[str, ...], int] = {}
        self._parts = {part.name: part for part in self._gather(search)}
        wanted = order.core.splitlines()[order.offset :] if order.section in (None, CORE) else []
        self._core = (
            [piece for line in wanted for piece in passages(line) or [""]] if any(map(_is_long, wanted)) else wanted
        )
        self._urgent = _Part(URGENT, urgent, len(urgent))
        self._core_shown = 0
        self._external_room = self._tokens if order.section else self._tokens * _EXTERNAL_SHARE
        self._placed: set[str] = set()
        self._packer = Packer(self._tokens, self._excerpter, 1 << 60 if order.budget else DEFAULT_BYTES)

    def brief(self) -> Briefing:
        order, packer = self._order, self._packer
        is_roomy = self._tokens >= _SMALL_TOKENS
        title = opening(order.project) if is_roomy else ""
        title = title if title and packer.spend(title) else ""
        self._fill(self._urgent, packer.tokens // 3 if is_roomy else packer.tokens // 2, _MOST_RECENT)
        # The answer to the query comes before all the rest, the account of what is missing included.
        if order.query and (relevant := self._parts.get(RELEVANT)):
            self._fill(relevant, packer.tokens * 3 // 5 if is_roomy else packer.tokens, most=1)
        brief_footer = not is_roomy or not packer.spend(
            self._footer(self._sections(worst_case=True), brief=False), packer.tokens // 3
        )
        has_footer = not brief_footer or packer.spend(self._footer(self._sections(worst_case=True), brief=True))
        for share_out in (True, False):
            if order.query and not share_out:  # what the project's own memories leave is better used than not
                self._external_room = packer.tokens
            self._fill_core(int(packer.tokens * _SHARES[CORE]) if share_out else packer.tokens)
            for part in self._parts.values():
                most = _MOST_RECENT if part.name == RECENT and not order.section else self._depth
                self._fill(part, int(packer.tokens * _SHARES[part.name]) if share_out else packer.tokens, most)
        sections = self._sections(worst_case=False)
        blocks = [title, *self._blocks(), self._footer(sections, brief=brief_footer) if has_footer else ""]
        if (
            title
            and not any(blocks[1:])
            and packer.spend(empty := "\nNothing is stored yet." if not order.section else "\nNothing more.")
        ):
            blocks[0] += empty
        text = "\n\n".join(filter(None, blocks))
        ids = tuple(memory_id for section in sections for memory_id in section.ids)
        return Briefing(text=text, tokens=count_tokens(text), ids=ids, sections=sections)

    @property
    def paths(self) -> list[str]:
        """Of the memories that the briefing shows."""
        return [path for part in self._parts.values() for path in part.shown]

    def _gather(self, search: Callable[[Request], Search]) -> list[_Part]:
        order, found = self._order, list[Hit]()
        if order.query and order.section in (None, RELEVANT, CONSTRAINTS):
            request = Request(
                text=order.query, k=self._depth, scope=order.scope, kind_weights=self._task.kinds, hints=self._hints
            )
            hits = (searched := search(request)).hits()
            found = [hit for hit in hits if hit.score >= _WEAKEST_MATCH * hits[0].score]
            if any(map(is_external, found)) and (scope := self._scope(_STATEMENTS)):
                found = list(_own_first(found, search(request.replace(scope=scope, without_external=True)).hits()))
            self._excerpter = searched.excerpter
        parts = []
        if order.section in (None, CONSTRAINTS):
            matching: dict[str, Entry] = {entry.path: entry for entry in found if entry.kind == "constraint"}
            others = [entry for entry in self._foremost(("constraint",)) if entry.path not in matching]
            parts.append(_Part(CONSTRAINTS, [*matching.values(), *others], self._count(("constraint",))))
        if order.section in (None, RELEVANT):
            kinds = tuple(_WITHOUT_QUERY)
            parts.append(
                _Part(RELEVANT, list(found), len(found))
                if order.query
                else _Part(RELEVANT, self._foremost(kinds), self._count(kinds))
            )
        if order.section in (None, RECENT):
            # A transcript's last lines are seldom news, so they are recent only if nothing else is there.
            kinds = _STATEMENTS if self._select(_STATEMENTS, "newest", 1) else KINDS
            parts.append(_Part(RECENT, self._newest(kinds), self._count(kinds)))
        for part in parts:
            part.entries = self._with_rivals(part.entries)[order.offset :]
            part.total = max(len(part.entries), part.total - order.offset)
        return parts

    def _with_rivals(self, entries: list[Entry]) -> list[Entry]:
        """Both sides of a conflict stand together."""
        judge, listed, together = self._judge, {entry.path: entry for entry in entries}, dict[str, Entry]()
        for entry in entries:
            docs = judge.catalog.with_ids(entry.conflicts_with)
            rivals = judge.entries(judge.catalog.in_scope(self._order.scope, docs)).values() if docs else ()
            together |= {side.path: listed.get(side.path, side) for side in (entry, *rivals)}
        return list(together.values())

    def _scope(self, kinds: tuple[str, ...]) -> Scope | None:
        asked = self._order.scope.kinds
        kinds = tuple(kind for kind in kinds if kind in asked or not asked)
        return self._order.scope.replace(kinds=kinds) if kinds else None

    def _select(self, kinds: tuple[str, ...], order: SortOrder, most: int) -> list[Entry]:
        if not (scope := self._scope(kinds)):
            return []
        return list(self._judge.entries(islice(self._judge.select(scope, order), most)).values())

    def _newest(self, kinds: tuple[str, ...]) -> list[Entry]:
        entries = self._select(kinds, "newest", self._depth)
        if self._order.section or not any(map(is_external, entries)):
            return entries
        # A connector's documents are all of one kind, so the newest of every other kind are the project's own.
        entries = [entry for kind in kinds for entry in self._select((kind,), "newest", self._depth)]
        return sorted(sorted(entries, key=lambda entry: entry.created, reverse=True), key=is_external)

    def _count(self, kinds: tuple[str, ...]) -> int:
        """Sections overlap, and a count reads every row, so each group of kinds is counted once."""
        groups = [group for group in _KIND_GROUPS if set(group) <= set(kinds)]
        for group in groups:
            if group not in self._counts:
                scope = self._scope(group)
                self._counts[group] = self._judge.count_live(scope) if scope else 0
        return sum(self._counts[group] for group in groups)

    def _foremost(self, kinds: tuple[str, ...]) -> list[Entry]:
        """With no query to go by: the important, the trusted, and what the task type asks for."""
        analyzer = self._judge.catalog.analyzer

        def worth(entry: Entry) -> float:
            hinted = bool(self._hints) and not self._hints.isdisjoint(analyzer.terms(entry.text[:2000]))
            kind = _WITHOUT_QUERY.get(entry.kind, 1) * self._task.kinds.get(entry.kind, 1)
            return (
                kind
                * (0.5 + entry.importance)
                * (1 + entry.confidence)
                * (1 + 0.4 * hinted)
                * (0.6 if entry.banners else 1)
            )

        entries = [entry for kind in kinds for entry in self._select((kind,), "important", self._depth)]
        entries.sort(key=lambda entry: entry.affirmed, reverse=True)
        return sorted(sorted(entries, key=worth, reverse=True), key=is_external)

    def _fill_core(self, allowance: int) -> None:
        stop_at = self._packer.tokens - allowance
        for line in self._core[self._core_shown :]:
            heading = "" if self._core_shown else "\n## Core\n"
            if not self._packer.spend(heading + (quoted(line) or ">"), self._packer.tokens - stop_at):
                return
            self._core_shown += 1

    def _fill(self, part: _Part, allowance: int, most: int) -> None:
        packer, misses = self._packer, 0
        stop_at, heading = packer.tokens - allowance, f"\n{part.heading}"
        # A page ends at the first that does not fit: whatever followed it would be on the next page too.
        most_misses = 1 if self._order.section else _MOST_MISSES
        for entry in part.entries:
            if len(part.shown) >= most or packer.tokens - stop_at < SMALLEST_QUOTE_TOKENS or misses >= most_misses:
                return
            if entry.path in self._placed or packer.is_repeat(entry):
                self._placed.add(entry.path)
                continue
            if is_external(entry) and self._external_room <= 0:
                continue
            before = packer.tokens, packer.size
            room = min(packer.tokens - stop_at, max(self._tokens // 4, 250))
            if (part.shown or packer.spend(heading)) and (
                taken := packer.take(entry, at_most=room, shorten=not part.shown or _is_long(entry.text))
            ):
                part.shown[entry.path] = taken
                self._external_room -= (before[0] - packer.tokens) * is_external(entry)
                self._placed.add(entry.path)
            else:
                packer.tokens, packer.size = before
                misses += 1

    def _blocks(self) -> list[str]:
        core = "\n".join([quoted(line) or ">" for line in self._core[: self._core_shown]])
        return [self._urgent.block(), core and f"## Core\n{core}", *(part.block() for part in self._parts.values())]

    def _sections(self, *, worst_case: bool) -> tuple[Section, ...]:
        """With `worst_case`, as long as their account could get, to set room aside for it."""

        def section(name: str, ids: tuple[str, ...], total: int, placed: int, in_a_row: int) -> Section:
            omitted, offset = (total, total) if worst_case else (total - placed, in_a_row)
            command = f"keepfs context --section {name} --offset {self._order.offset + offset}{self._order.flags}"
            return Section(name=name, ids=ids, omitted=omitted, expand=command if omitted else None)

        sections = [section(CORE, (), len(self._core), self._core_shown, self._core_shown)] if self._core else []
        if urgent := self._urgent.entries:
            ids, omitted = tuple(e.id for e in self._urgent.shown.values()), len(urgent) - len(self._urgent.shown)
            sections.insert(
                0, Section(name=URGENT, ids=ids, omitted=omitted, expand="keepfs inbox" if omitted else None)
            )
        for part in self._parts.values():
            placed = [entry.path in self._placed for entry in part.entries]
            ids = tuple(entry.id for entry in part.entries if entry.path in part.shown)
            sections.append(section(part.name, ids, part.total, sum(placed), [*placed, False].index(False)))
        return tuple(sections)

    @staticmethod
    def _footer(sections: tuple[Section, ...], *, brief: bool) -> str:
        cut = [section for section in sections if section.omitted]
        if not cut:
            return ""
        if brief:
            counts = ", ".join(f"{section.omitted} {section.name}" for section in cut)
            return f"Left out: {counts}. More: `keepfs context --section NAME`"
        lines = [f"- {s.name}: {s.omitted} more{' lines' * (s.name == CORE)}, `{s.expand}`" for s in cut]
        return "\n".join(["## Left out", *lines])


def _is_long(text: str) -> bool:
    return len(text) > 700


def _own_first(hits: list[Hit], own_hits: list[Hit]) -> Iterator[Hit]:
    """Put two of the project's own hits before each external one. `own_hits` are from a search without the external."""
    least = _NEARLY_AS_RELEVANT * max(hit.relevance for hit in hits)
    own = {hit.path: hit for hit in hits if not is_external(hit)}
    own |= {hit.path: hit for hit in own_hits if hit.relevance >= least and hit.path not in own}
    leading = [hit for hit in own.values() if hit.relevance >= least]
    for external in filter(is_external, hits):
        yield from leading[:2]
        yield external
        del leading[:2]
    yield from leading
    yield from (hit for hit in own.values() if hit.relevance < least)
