"""Search, one memory, and the briefing."""

from __future__ import annotations

from dataclasses import dataclass

from starlette.responses import Response

from keepfs import Entry, Hit
from keepfs.model import limits
from keepfs.model.filters import Filters
from keepfs.recall.tasks import TASKS
from keepfs.web.activity import happenings
from keepfs.web.page import Page

PER_PAGE = 25
LAST_PAGE = limits.HITS // PER_PAGE - 1
_LARGEST_BUDGET = 200_000
# What each of a hit's signals means.
_MEANINGS = {
    "bm25": "It has this word. A rare word counts for more.",
    "fuzzy": "It has a near spelling, an abbreviation or an alias of this word.",
    "thread": "Nearby turns of its conversation match the query.",
    "phrase": "The query's words stand together in it.",
    "passage": "The query's words are together in one passage.",
    "feedback": "It shares rare words with the best matches.",
    "meaning": "It is close to the query in meaning.",
    "dated": "It is from the time asked about.",
    "conflict": "It contradicts another result, and takes that one's score.",
    "speaker": "The person asked about said it.",
    "period": "It is from the time asked about.",
    "when": "It names a time, and the query asks for one.",
    "opening": "It stands alone or opens a conversation, so it states its subject.",
    "asks": "It is a short question, so it says little about the person who asked it.",
    "lengthy": "It has many passages, so one of them may be close by chance.",
    "entity": "The query names one of its entities.",
    "recency": "It was written or verified lately.",
    "importance": "How important its writer said it is.",
    "confidence": "How far its origin is trusted.",
    "newer": "It is the later of two statements that are alike.",
    "stale": "The project no longer bears it out.",
    "unverified": "Nobody has confirmed it for a long time.",
    "reranker": "The reranker's verdict, having read it beside the query.",
}
_NOTABLE = 0.25


@dataclass(frozen=True)
class Signal:
    name: str
    word: str
    value: float
    meaning: str


@dataclass(frozen=True)
class Explanation:
    added: list[Signal]
    factors: list[Signal]
    share: float
    """Its score as a fraction of the best one."""

    @property
    def words(self) -> set[str]:
        return {signal.word.casefold() for signal in self.added if signal.word}

    @property
    def notable(self) -> list[Signal]:
        return [factor for factor in self.factors if abs(factor.value - 1) >= _NOTABLE]


def explain(hit: Hit, best: float) -> Explanation:
    signals: dict[str, list[Signal]] = {"+": [], "x": []}
    for key, value in hit.signals.items():
        name, _, word = key[1:].partition(":")
        signals[key[0]].append(Signal(name, word, value, _MEANINGS.get(name, "")))
    added = sorted(signals["+"], key=lambda signal: -signal.value)
    return Explanation(added, signals["x"], hit.score / best if best else 0)


def memories(page: Page) -> Response:
    query, retired = page.text("q"), bool(page.text("retired"))
    number = page.number("page", 1, LAST_PAGE) or 1
    skipped = (number - 1) * PER_PAGE
    filters = Filters(
        kind=page.text("kind") or None,
        tag=page.text("tag") or None,
        namespace=page.text("namespace") or None,
        author=page.text("author") or None,
        all_users=True,
    )
    if not query:
        entries = page.memory.list(limit=PER_PAGE + 1, offset=skipped, all=retired, **filters)
        return page.render("memories.html", entries=entries[:PER_PAGE], number=number, more=entries[PER_PAGE:])
    hits = page.memory.recall(
        query, k=skipped + PER_PAGE + 1, all=retired, as_of=page.text("as_of") or None, explain=True, **filters
    )
    best = max((hit.score for hit in hits), default=1)
    shown = [(hit, explain(hit, best)) for hit in hits[skipped:][:PER_PAGE]]
    later = page.memory.receipts.entries(id for hit, _ in shown for id in hit.superseded_by)
    return page.render("search.html", hits=shown, later=later, number=number, more=hits[skipped + PER_PAGE :])


def memory(page: Page) -> Response:
    memory = page.memory
    entry = memory.show(page.request.path_params["id"])
    chain = memory.chain(entry.path) if entry.supersedes or entry.superseded_by else [entry]
    page.note_code([entry] if entry.banners else [])
    return page.render(
        "memory.html",
        entry=entry,
        history=happenings(chain),
        edits=_edits_of(page, entry),
        others=memory.receipts.entries(entry.conflicts_with or entry.superseded_by),
        changes=page.memory.code_changes(entry.path)[entry.id] if entry.status.drift != "none" else (),
        receipts=memory.receipts.list(id=entry.id, limit=5),
    )


def _edits_of(page: Page, entry: Entry) -> tuple[Entry, ...]:
    """The sides of this memory, if two teammates edited it differently."""
    groups = () if entry.conflicts_with else page.memory.review.list().conflicts
    return next((group for group in groups if any(side.path == entry.path for side in group)), ())


def briefing(page: Page) -> Response:
    budget = page.number("budget", 1, _LARGEST_BUDGET)
    brief = page.memory.context(page.text("q"), task_type=page.text("task") or "general", budget=budget)
    return page.render("briefing.html", briefing=brief, budget=budget, tasks=list(TASKS), largest=_LARGEST_BUDGET)
