"""Search, one memory, and the briefing."""

from __future__ import annotations

from starlette.responses import Response

from keepfs.model import limits
from keepfs.model.filters import Filters
from keepfs.recall.tasks import TASKS
from keepfs.web.activity import happenings
from keepfs.web.code_changes import CodeHistory
from keepfs.web.page import Page
from keepfs.web.scores import explain

PER_PAGE = 25
LAST_PAGE = limits.HITS // PER_PAGE - 1
_LARGEST_BUDGET = 200_000


def memories(page: Page) -> Response:
    query, number = page.text("q"), page.number("page", 1, LAST_PAGE) or 1
    skipped, retired = (number - 1) * PER_PAGE, bool(page.text("retired"))
    filters = Filters(
        kind=page.text("kind") or None,
        tag=page.text("tag") or None,
        namespace=page.text("namespace") or None,
        author=page.text("author") or None,
    )
    if not query:
        entries = page.memory.list(limit=PER_PAGE + 1, offset=skipped, all=retired, **filters)
        return page.render("memories.html", entries=entries[:PER_PAGE], number=number, more=entries[PER_PAGE:])
    hits = page.memory.recall(
        query, k=skipped + PER_PAGE + 1, history=retired, as_of=page.text("as_of") or None, explain=True, **filters
    )
    best = max((hit.score for hit in hits), default=1)
    shown = [(hit, explain(hit, best)) for hit in hits[skipped:][:PER_PAGE]]
    return page.render("search.html", hits=shown, number=number, more=hits[skipped + PER_PAGE :])


def memory(page: Page) -> Response:
    memory = page.memory
    entry = memory.show(page.request.path_params["id"])
    chain = memory.chain(entry.path) if entry.supersedes or entry.superseded_by else [entry]
    return page.render(
        "memory.html",
        entry=entry,
        history=happenings(chain),
        others=memory.receipts.entries(entry.conflicts_with or entry.superseded_by),
        changes=CodeHistory(page.visitor.code_root).changes(entry),
        receipts=memory.receipts.list(id=entry.id, limit=5),
    )


def briefing(page: Page) -> Response:
    budget = page.number("budget", 1, _LARGEST_BUDGET)
    brief = page.memory.context(page.text("q"), task_type=page.text("task") or "general", budget=budget)
    return page.render("briefing.html", briefing=brief, budget=budget, tasks=list(TASKS), largest=_LARGEST_BUDGET)
