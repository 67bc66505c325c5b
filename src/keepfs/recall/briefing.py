"""A briefing: the core, the constraints, what is relevant and what is recent, within one budget."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import dropwhile, islice, pairwise

from keepfs.index.catalog import Order
from keepfs.model.audience import Audience
from keepfs.model.filters import Scope
from keepfs.model.handover import Handover
from keepfs.model.record import EPISODE, KINDS, Record
from keepfs.model.results import Briefing, Entry, Hit, Section, must_wait
from keepfs.model.value import Value
from keepfs.recall import handover
from keepfs.recall.budget import SMALLEST_QUOTE_TOKENS, Packer
from keepfs.recall.excerpts import Excerpter
from keepfs.recall.pairing import paired
from keepfs.recall.search import Request, Search, is_external
from keepfs.recall.tasks import TASKS
from keepfs.status.judge import Judge
from keepfs.text.leaning import limits_what_precedes
from keepfs.text.passages import SENTENCE_END, passages
from keepfs.text.quotes import opening, quote, quoted
from keepfs.text.tokens import count_tokens

SECTIONS = CORE, CONSTRAINTS, RELEVANT, RECENT = ("core", "constraints", "relevant", "recent")
URGENT, PROFILE = "urgent messages", "profile"
OTHER_PARTS = "for other files"
_MARK_READ = "keepfs inbox --mark-read"
DEFAULT_TOKENS, DEFAULT_BYTES = 2400, 6144

# The share of the remaining tokens that each section may take in the first round. A second round fills what is left.
_SHARES = {CORE: 0.4, CONSTRAINTS: 0.4, PROFILE: 0.35, RELEVANT: 0.75, RECENT: 1.0}
# A hook's briefing is short, and what is merely relevant comes with a prompt.
_UNASKED_SHARES = _SHARES | {CORE: 0.5, CONSTRAINTS: 0.65}
_HANDOVER_TOKENS = 320
_CONSTRAINTS_WEIGHED = 200  # so that one near the work is found among many of equal importance
_MOST_PASSED_OVER = 2000  # memories that the reader has already, before a section stops looking for others
# The kinds that are relevant when there is no query, each with its weight.
_WITHOUT_QUERY = {"decision": 1.0, "goal": 1.0, "preference": 0.9, "reference": 0.8, "summary": 0.8, "note": 0.7}
# A connector brings thousands of passages, which must not push the project's own few decisions out of a briefing.
# Once external text has had this share of the tokens, the rest of it gets only the room that nothing else wants.
_EXTERNAL_SHARE = 0.2
_NEARLY_AS_RELEVANT = 0.5
_STATEMENTS = tuple(kind for kind in KINDS if kind != EPISODE)
KIND_GROUPS = (("constraint",), tuple(_WITHOUT_QUERY), (EPISODE,))
_MOST_RECENT = 8
_ANSWERS = 3  # of the best hits, which stay under their own heading though they are part of a profile
_WEAKEST_MATCH = 0.25  # of the best score
_MOST_MISSES = 5  # memories that do not fit, before a section stops trying
_SMALL_TOKENS = 300  # a smaller briefing has no title, and a one-line footer
_LONG_CHARS = 700
_NO_BYTE_LIMIT = 1 << 60


class BriefingRequest(Value):
    """What a caller asks of a briefing."""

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
    commands: bool = True
    """Whether the text may advise running keepfs, which an end user's assistant cannot."""
    audience: Audience = Audience()
    handovers: tuple[Handover, ...] = ()
    tip: str = ""
    """The commit that is checked out."""
    guess: str = ""
    """With no query, words that the task probably has."""
    near: tuple[str, ...] = ()
    """The folders that the work is in, but for the root."""


class _Part:
    """A section of memories: its candidates in order, how many there are in all, and those shown, by path."""

    def __init__(self, name: str, entries: list[Entry], total: int) -> None:
        self.name = name
        self.entries = entries
        self.total = total
        self.shown: dict[str, Entry] = {}
        self.heading = f"## {name.capitalize()}"

    def block(self) -> str:
        quotes = [quote(self.shown[entry.path]) for entry in self.entries if entry.path in self.shown]
        return "\n".join([self.heading, *quotes]) if quotes else ""


class Briefer:
    """Builds one briefing. Making it gathers the candidates, and `brief` packs them into the budget."""

    def __init__(
        self,
        request: BriefingRequest,
        judge: Judge,
        urgent: list[Entry],
        search: Callable[[Request], Search],
        gives_way: Callable[[Entry], object],
    ) -> None:
        """`gives_way` is true of a memory that another place repeats or overrules. Those are left out."""
        self._gives_way = gives_way
        self._request = request
        self._judge = judge
        self._task = TASKS[request.task_type]
        self._hints = frozenset(judge.catalog.analyzer.terms(self._task.words))
        self._tokens = request.budget or DEFAULT_TOKENS
        self._depth = request.offset + min(max(self._tokens // 40, 20), 1000)
        self._excerpter = Excerpter([], judge.catalog.analyzer)
        self._counts: dict[tuple[str, ...], int] = {}
        self._known: dict[int, Record] = {}
        """The memories that were passed over, since the reader has them already."""
        self._handover, self._handed_over = "", tuple[str, ...]()
        self._parts = {part.name: part for part in self._gather(search)}
        self._core = _core_lines(request)
        self._urgent = _Part(URGENT, urgent, len(urgent))
        if request.commands:
            self._urgent.heading += f" (once read: `{_MARK_READ}`)"
        self._for_other_parts = 0 if request.section else judge.catalog.count_for_other_parts(request.scope, judge.now)
        self._core_shown = 0
        self._external_room = self._tokens if request.section else self._tokens * _EXTERNAL_SHARE
        self._placed: set[str] = set()
        self._packer = Packer(self._tokens, self._excerpter, _NO_BYTE_LIMIT if request.budget else DEFAULT_BYTES)

    def brief(self) -> Briefing:
        request, packer = self._request, self._packer
        is_roomy = self._tokens >= _SMALL_TOKENS
        title = opening(request.project) if is_roomy else ""
        if title and not packer.spend(title):
            title = ""
        self._fill(self._urgent, packer.tokens // 3 if is_roomy else packer.tokens // 2, _MOST_RECENT)
        # The best answer to the query gets its room before all the rest, the footer included.
        if request.query and (relevant := self._parts.get(RELEVANT)):
            self._fill(relevant, packer.tokens * 3 // 5 if is_roomy else packer.tokens, most=1)
        footer = self._reserve_footer(is_roomy)
        self._fill_handover()
        self._fill_sections(_UNASKED_SHARES if request.audience.is_unasked else _SHARES)
        if request.query:  # external text may have the room that the project's own memories left
            self._external_room = packer.tokens
        self._fill_sections(dict.fromkeys(_SHARES, 1.0))
        sections = self._sections(worst_case=False)
        blocks = self._blocks()
        if footer:
            blocks.append(footer(sections))
        if title and not any(blocks):
            has_more = request.section or self._known or (request.core and not self._core)
            nothing = "\nNothing more." if has_more else "\nNothing is stored yet."
            if packer.spend(nothing):
                title += nothing
        text = "\n\n".join(block for block in (title, *blocks) if block)
        ids = tuple(memory_id for section in sections for memory_id in section.ids)
        return Briefing(text=text, tokens=count_tokens(text), ids=ids, sections=sections, handovers=self._handed_over)

    @property
    def paths(self) -> list[str]:
        """The paths of the memories that the briefing shows."""
        return [path for part in self._parts.values() for path in part.shown]

    def _matches(self, search: Callable[[Request], Search]) -> list[Hit]:
        """The query's good hits, with the project's own memories ahead of external ones."""
        request = self._request
        query = Request(
            text=request.query, k=self._depth, scope=request.scope, kind_weights=self._task.kinds, hints=self._hints
        )
        first_search = search(query)
        hits = first_search.hits()
        if len(hits) >= query.k and any(map(self._is_known, hits)):
            hits = search(query.replace(k=5 * query.k)).hits()
        hits = [hit for hit in hits if not self._is_known(hit)]
        self._excerpter = first_search.excerpter
        found = [hit for hit in hits if hit.score >= _WEAKEST_MATCH * hits[0].score]
        if any(map(is_external, found)) and (scope := self._scope(_STATEMENTS)):
            return list(_own_first(found, search(query.replace(scope=scope, without_external=True)).hits()))
        return found

    def _guessed(self, search: Callable[[Request], Search]) -> list[Hit]:
        """The constraints that fit the guess at the task. It may be wrong, so they get only a few places."""
        if not (self._request.guess and (scope := self._scope(("constraint",)))):
            return []
        hits = search(Request(text=self._request.guess, k=self._depth, scope=scope)).hits()
        fitting = (hit for hit in hits if hit.score >= _WEAKEST_MATCH * hits[0].score and not is_external(hit))
        return list(islice((hit for hit in fitting if not self._is_known(hit)), max(2, self._tokens // 250)))

    def _is_known(self, memory: Record) -> bool:
        has = self._request.audience.has
        return bool(has and has(memory.text, memory.source))

    def _gather(self, search: Callable[[Request], Search]) -> list[_Part]:
        """The candidates of each section of memories that was asked for."""
        request = self._request
        found = self._matches(search) if request.query and request.section in (None, RELEVANT, CONSTRAINTS) else []
        parts = []
        if request.section in (None, CONSTRAINTS):
            others = self._foremost(("constraint",))
            fitting = found if request.query or not others[1:] else self._guessed(search)
            matching: dict[str, Entry] = {entry.path: entry for entry in fitting if entry.kind == "constraint"}
            others = [entry for entry in others if entry.path not in matching]
            others.sort(key=lambda entry: (is_external(entry), entry.place == "personal"))
            parts.append(_Part(CONSTRAINTS, [*matching.values(), *others], self._count(("constraint",))))
        if not request.section and (user := request.scope.user or request.scope.access.user):
            from keepfs.recall.profile import profile

            answers = {hit.path for hit in found[:_ANSWERS]}
            lines = profile(self._judge, request.scope.replace(user=user))
            parts.append(_Part(PROFILE, [entry for entry in lines if entry.path not in answers], 0))
        if request.section in (None, RELEVANT):
            if request.query:
                parts.append(_Part(RELEVANT, list(found), len(found)))
            else:
                kinds = tuple(_WITHOUT_QUERY)
                parts.append(_Part(RELEVANT, self._foremost(kinds), self._count(kinds)))
        if request.section in (None, RECENT):
            # A transcript's last lines are seldom news, so they are recent only if nothing else is there.
            kinds = _STATEMENTS if self._select(_STATEMENTS, "newest", 1) else KINDS
            parts.append(_Part(RECENT, self._newest(kinds), self._count(kinds)))
        for part in parts:
            part.entries = paired(part.entries, self._judge, request.scope)[request.offset :]
            part.total = max(len(part.entries), part.total - request.offset)
        return parts

    def _scope(self, kinds: tuple[str, ...]) -> Scope | None:
        """The request's scope narrowed to these kinds, or None if it has none of them."""
        asked = self._request.scope.kinds
        kinds = tuple(kind for kind in kinds if kind in asked or not asked)
        return self._request.scope.replace(kinds=kinds) if kinds else None

    def _select(self, kinds: tuple[str, ...], order: Order, most: int) -> list[Entry]:
        return list(self._judge.entries(self._docs(kinds, order, most)).values())

    def _docs(self, kinds: tuple[str, ...], order: Order, most: int) -> list[int]:
        scope = self._scope(kinds)
        docs = self._judge.select(scope, order) if scope else iter(())
        if not self._request.audience.has:
            return list(islice(docs, most))
        new: list[int] = []
        docs = islice(docs, most + _MOST_PASSED_OVER)
        while len(new) < most and (batch := list(islice(docs, max(most, 50)))):
            records = self._judge.catalog.records(doc for doc in batch if doc not in self._known)
            self._known |= {doc: record for doc, record in records.items() if self._is_known(record)}
            new += (doc for doc in batch if doc not in self._known)
        return new[:most]

    def _newest(self, kinds: tuple[str, ...]) -> list[Entry]:
        """The newest memories of these kinds. In a whole briefing, the project's own come before external ones."""
        entries = self._select(kinds, "newest", self._depth)
        if self._request.section or not any(map(is_external, entries)):
            return entries
        # A connector's documents are all of one kind, so the newest of every other kind are the project's own.
        entries = [entry for kind in kinds for entry in self._select((kind,), "newest", self._depth)]
        return sorted(sorted(entries, key=lambda entry: entry.created, reverse=True), key=is_external)

    def _count(self, kinds: tuple[str, ...]) -> int:
        """How many live memories have these kinds. Sections overlap, so each group of kinds is counted only once."""
        groups = [group for group in KIND_GROUPS if set(group) <= set(kinds)]
        for group in groups:
            if group not in self._counts:
                scope = self._scope(group)
                self._counts[group] = self._judge.count_live(scope) if scope else 0
        known = sum(record.kind in kinds for record in self._known.values())
        return sum(self._counts[group] for group in groups) - known

    def _foremost(self, kinds: tuple[str, ...]) -> list[Entry]:
        """The best memories of these kinds when there is no query: by importance, confidence and the task type."""
        judge = self._judge
        most = max(self._depth, _CONSTRAINTS_WEIGHED) if self._request.near and "constraint" in kinds else self._depth
        docs = [doc for kind in kinds for doc in self._docs((kind,), "important", most)]
        records, affirmed = judge.catalog.records(docs), judge.catalog.affirmed(docs)

        def rank(doc: int, has_warning: bool) -> tuple[bool, float, datetime]:
            record = records[doc]
            return not is_external(record), self._worth(record) * (0.6 if has_warning else 1), affirmed[doc]

        # A status takes long to work out, and can only lower a rank. So only those that may be among the best get one.
        ranks = {doc: rank(doc, judge.is_past_its_age(records[doc], affirmed[doc])) for doc in docs}
        entries: dict[int, Entry] = {}
        while True:
            best = sorted(docs, key=ranks.__getitem__, reverse=True)[: self._depth]
            if not (new := judge.entries(doc for doc in best if doc not in entries)):
                return [entries[doc] for doc in best]
            entries |= new
            ranks |= {doc: rank(doc, _has_warning(entry)) for doc, entry in new.items()}

    def _worth(self, record: Record) -> float:
        score = _WITHOUT_QUERY.get(record.kind, 1) * self._task.kinds.get(record.kind, 1)
        score = score * (0.5 + record.importance) * (1 + record.confidence)
        if self._hints and not self._hints.isdisjoint(self._judge.catalog.analyzer.terms(record.text[:2000])):
            score *= 1.4
        if record.applies_to:  # it was written for just where the reader is
            score *= 1.4
        elif near := self._request.near:
            is_near = any(str(anchor).startswith(near) for anchor in record.anchors)
            score *= 1.4 if is_near or any(folder in record.text for folder in near) else 1
        return score

    def _reserve_footer(self, is_roomy: bool) -> Callable[[tuple[Section, ...]], str] | None:
        """Set room aside for the fullest footer that fits, and return the function that writes it."""
        packer = self._packer
        longest = self._sections(worst_case=True)
        if not self._request.commands:
            return _counts if packer.spend(_counts(longest)) else None
        footer = _lean_footer if self._request.audience.is_unasked else _full_footer
        if is_roomy and packer.spend(footer(longest), packer.tokens // 3):
            return footer
        return _short_footer if packer.spend(_short_footer(longest)) else None

    def _fill_handover(self) -> None:
        packer = self._packer
        stop_at = packer.tokens - min(_HANDOVER_TOKENS, packer.tokens * 2 // 5)
        self._handover, self._handed_over = handover.told(
            self._request.handovers, self._request.tip, lambda text: packer.spend(text, packer.tokens - stop_at)
        )

    def _fill_sections(self, shares: dict[str, float]) -> None:
        """Let each section in turn take its share of the tokens that are left."""
        packer = self._packer
        self._fill_core(int(packer.tokens * shares[CORE]))
        for part in self._parts.values():
            most = _MOST_RECENT if part.name == RECENT and not self._request.section else self._depth
            self._fill(part, int(packer.tokens * shares[part.name]), most)

    def _fill_core(self, allowance: int) -> None:
        stop_at = self._packer.tokens - allowance
        packer = self._packer
        whole = self._core_shown, packer.tokens, packer.size
        for before, line in pairwise(["", *self._core[self._core_shown :]]):
            if not _goes_on(before, line):
                whole = self._core_shown, packer.tokens, packer.size
            heading = "" if self._core_shown else "\n## Core\n"
            if not packer.spend(heading + (quoted(line) or ">"), packer.tokens - stop_at):
                if whole[0] or not self._request.section:  # a page must show something, or the next is the same
                    self._core_shown, packer.tokens, packer.size = whole
                return
            self._core_shown += 1

    def _fill(self, part: _Part, allowance: int, most: int) -> None:
        """Show more of a section's memories, for up to `allowance` tokens and until it shows `most`."""
        packer = self._packer
        stop_at = packer.tokens - allowance
        misses = 0
        # A page of one section ends at the first memory that does not fit. Any later one would be on the next page too.
        most_misses = 1 if self._request.section else _MOST_MISSES
        # A newer rival must stand above the memory, so it does not count if a later section has it.
        below = list(dropwhile(lambda other: other is not part, self._parts.values()))[1:]
        offered = {entry.path for entry in part.entries}
        for entry in part.entries:
            if len(part.shown) >= most or packer.tokens - stop_at < SMALLEST_QUOTE_TOKENS or misses >= most_misses:
                return
            if entry.path in self._placed or self._gives_way(entry) or self._is_known(entry) or packer.is_repeat(entry):
                self._placed.add(entry.path)
                continue
            if is_external(entry) and self._external_room <= 0:
                continue
            if entry.newer and must_wait(entry, offered, self._placed.difference(*(later.shown for later in below))):
                continue
            tokens_before, size_before = packer.tokens, packer.size
            room = min(packer.tokens - stop_at, max(self._tokens // 4, 250))
            taken = None
            if part.shown or packer.spend(f"\n{part.heading}"):
                taken = packer.take(entry, at_most=room, shorten=not part.shown or _is_long(entry.text))
            if taken:
                part.shown[entry.path] = taken
                self._placed.add(entry.path)
                if is_external(entry):
                    self._external_room -= tokens_before - packer.tokens
            else:
                packer.tokens, packer.size = tokens_before, size_before  # takes back the heading
                misses += 1

    def _blocks(self) -> list[str]:
        core = "\n".join([quoted(line) or ">" for line in self._core[: self._core_shown]])
        if core:
            core = f"## Core\n{core}"
        return [self._urgent.block(), self._handover, core, *(part.block() for part in self._parts.values())]

    def _sections(self, *, worst_case: bool) -> tuple[Section, ...]:
        """What each section shows and leaves out. `worst_case` gives the numbers that make the longest footer."""

        def section(name: str, ids: tuple[str, ...], total: int, placed: int, in_a_row: int) -> Section:
            omitted, offset = (total, total) if worst_case else (total - placed, in_a_row)
            command = f"keepfs context --section {name} --offset {self._request.offset + offset}{self._request.flags}"
            return Section(name=name, ids=ids, omitted=omitted, expand=command if omitted else None)

        sections = [section(CORE, (), len(self._core), self._core_shown, self._core_shown)] if self._core else []
        if self._urgent.entries:
            ids = tuple(entry.id for entry in self._urgent.shown.values())
            omitted = len(self._urgent.entries) - len(ids)
            expand = "keepfs inbox" if omitted else None
            sections.insert(0, Section(name=URGENT, ids=ids, omitted=omitted, expand=expand))
        for part in self._parts.values():
            placed = [entry.path in self._placed for entry in part.entries]
            in_a_row = len(placed) if all(placed) else placed.index(False)
            if self._request.audience.is_unasked and (self._request.guess or self._request.near):
                in_a_row = 0  # the command does not make this guess, so it has another order
            ids = tuple(entry.id for entry in part.entries if entry.path in part.shown)
            if part.name != PROFILE:
                sections.append(section(part.name, ids, part.total, sum(placed), in_a_row))
            elif ids:  # it is a selection, so there is no more of it to ask for
                sections.append(Section(name=PROFILE, ids=ids, omitted=0, expand=None))
        if self._for_other_parts:
            command = "keepfs context --file PATH"
            sections.append(Section(name=OTHER_PARTS, ids=(), omitted=self._for_other_parts, expand=command))
        return tuple(sections)


def only_handover(request: BriefingRequest) -> Briefing:
    """The briefing where nothing else is stored."""
    title = opening(request.project)
    packer = Packer(min(request.budget or DEFAULT_TOKENS, 2 * _HANDOVER_TOKENS) - count_tokens(title) - 2, None)
    section, sessions = handover.told(request.handovers, request.tip, packer.spend)
    text = f"{title}\n\n{section}" if section else ""
    return Briefing(text=text, tokens=count_tokens(text), ids=(), sections=(), handovers=sessions)


def _core_lines(request: BriefingRequest) -> list[str]:
    """The lines of the core that were asked for. If any is long, all are cut into passages.

    The first of a later page comes below the headings and lead-ins that govern it.
    """
    if request.section not in (None, CORE):
        return []
    core = request.core
    if has := request.audience.has:  # only whole sections go, so that no rule loses its heading
        core = "".join(part for part in re.split(r"(?m)^(?=#{1,2} )", core) if not has(part, None))
    lines = core.splitlines()
    if any(map(_is_long, lines)):
        lines = [piece for line in lines for piece in passages(line) or [""]]
    earlier, lines = lines[: request.offset], lines[request.offset :]
    if earlier and any(map(str.strip, lines)):
        from keepfs.text.outline import outline_of

        outline = outline_of("\n".join([*earlier, *lines]))
        start = len(outline.text) - len("\n".join(lines).lstrip("\n"))
        if lead := outline.shown(outline.context(outline.part_at(start), start), "…\n").rstrip():
            lines[0] = f"{lead}\n…\n{lines[0]}".rstrip("\n")
    return lines


def _goes_on(before: str, line: str) -> bool:
    """Whether a line finishes the sentence of the line before it, or makes an exception to that."""
    is_wrapped = before.strip() and not SENTENCE_END.search(f"{before[-4:]} ") and line.lstrip()[:1].isalpha()
    return bool(is_wrapped) or not line.strip() or limits_what_precedes(line)


def _full_footer(sections: tuple[Section, ...]) -> str:
    """A line for each section that left something out, with the command that shows it."""
    lines = []
    for section in sections:
        if section.omitted:
            more = "more lines" if section.name == CORE else "more"
            lines.append(f"- {section.name}: {section.omitted} {more}, `{section.expand}`")
    return "\n".join(["## Left out", *lines]) if lines else ""


def _lean_footer(sections: tuple[Section, ...]) -> str:
    """Only what the reader may be bound by. Other memories come with a prompt, or from a search."""
    return _full_footer(tuple(section for section in sections if section.name not in (RELEVANT, RECENT)))


def _short_footer(sections: tuple[Section, ...]) -> str:
    counts = _counts(sections)
    return counts and f"{counts} More: `keepfs context --section NAME`"


def _counts(sections: tuple[Section, ...]) -> str:
    counts = ", ".join(f"{section.omitted} {section.name}" for section in sections if section.omitted)
    return f"Left out: {counts}." if counts else ""


def _has_warning(entry: Entry) -> bool:
    """A note of a change is none, and nor is a mark, which may be false."""
    return len(entry.banners) > (entry.status.drift == "changed") + bool(entry.conflicts_with)


def _is_long(text: str) -> bool:
    return len(text) > _LONG_CHARS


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
