"""What happened to memories, and what hooks told agents."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from starlette.responses import Response

from keepfs import Entry
from keepfs.model import limits
from keepfs.model.reports import Happening, happenings_of
from keepfs.model.times import local
from keepfs.web.page import Page

_HAPPENINGS_PER_PAGE = 50
_RECEIPTS_PER_PAGE = 10


def happenings(entries: Iterable[Entry]) -> list[Happening]:
    """Newest first."""
    found = [happening for entry in entries for happening in happenings_of(entry)]
    return sorted(found, key=lambda happening: happening.at)[::-1]


def activity(page: Page) -> Response:
    number = page.number("page", 1, limits.HITS) or 1
    found = page.memory.activity(
        limit=_HAPPENINGS_PER_PAGE + 1,
        offset=(number - 1) * _HAPPENINGS_PER_PAGE,
        by=page.text("by") or None,
        all_users=True,
    )
    days = [
        (day, list(each)) for day, each in groupby(found[:_HAPPENINGS_PER_PAGE], lambda each: local(each.at).date())
    ]
    return page.render("activity.html", days=days, number=number, more=len(found) > _HAPPENINGS_PER_PAGE)


def receipts(page: Page) -> Response:
    number = page.number("page", 1, limits.HITS // _RECEIPTS_PER_PAGE - 1) or 1
    found = page.memory.receipts.list(
        id=page.text("memory") or None, session=page.text("session") or None, limit=number * _RECEIPTS_PER_PAGE + 1
    )[(number - 1) * _RECEIPTS_PER_PAGE :]
    shown = found[:_RECEIPTS_PER_PAGE]
    entries = page.memory.receipts.entries(told.id for receipt in shown for told in receipt.memories)
    handovers = page.memory.hooks.handovers.of_sessions(each for receipt in shown for each in receipt.handovers)
    return page.render(
        "receipts.html",
        handovers=handovers,
        receipts=shown,
        entries=entries,
        number=number,
        more=len(found) > len(shown),
    )


def usage(page: Page) -> Response:
    return page.render("usage.html", usage=page.memory.receipts.usage(limit=_HAPPENINGS_PER_PAGE))
