"""What happened to memories, and what hooks told agents."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime

from starlette.responses import Response

from keepfs import Entry
from keepfs.model import limits
from keepfs.web.page import Page

_HAPPENINGS_PER_PAGE = 50
_RECEIPTS_PER_PAGE = 10


@dataclass(frozen=True)
class Happening:
    at: datetime
    by: str | None
    action: str
    """An event's action, or `written`, `corrected` or `held`."""
    entry: Entry

    @property
    def day(self) -> date:
        return self.at.date()


def happenings(entries: Iterable[Entry]) -> list[Happening]:
    """Newest first."""
    found = []
    for entry in entries:
        action = "held" if entry.held else "corrected" if entry.supersedes else "written"
        found.append(Happening(entry.created, entry.author, action, entry))
        found += [Happening(event.at, event.by, event.action, entry) for event in entry.events]
    return sorted(found, key=lambda happening: happening.at)[::-1]


def activity(page: Page) -> Response:
    number, by = page.number("page", 1, limits.HITS) or 1, page.text("by")
    found = [each for each in happenings(page.memory.list(all=True)) if not by or each.by == by]
    found = found[(number - 1) * _HAPPENINGS_PER_PAGE :]
    shown = found[:_HAPPENINGS_PER_PAGE]
    return page.render("activity.html", happenings=shown, number=number, more=len(found) > len(shown))


def receipts(page: Page) -> Response:
    number = page.number("page", 1, limits.HITS // _RECEIPTS_PER_PAGE - 1) or 1
    found = page.memory.receipts.list(
        id=page.text("memory") or None, session=page.text("session") or None, limit=number * _RECEIPTS_PER_PAGE + 1
    )[(number - 1) * _RECEIPTS_PER_PAGE :]
    shown = found[:_RECEIPTS_PER_PAGE]
    entries = page.memory.receipts.entries(told.id for receipt in shown for told in receipt.memories)
    return page.render("receipts.html", receipts=shown, entries=entries, number=number, more=len(found) > len(shown))
