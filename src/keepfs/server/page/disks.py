"""Disks, with what they hold and who has their leases."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, func, select
from starlette.responses import Response
from starlette.routing import Route

from keepfs.server.page.site import ServerSite, admitted
from keepfs.server.storage.tables import disks, owners
from keepfs.web.page import Page, route

_PER_PAGE = 50
_LAST_PAGE = 1_000_000
_MOST_BUDGETS = 20


class DiskPages:
    def __init__(self, site: ServerSite) -> None:
        self._site = site

    def routes(self) -> list[Route]:
        return [route(self._site, "/disks", self._disks)]

    def _disks(self, page: Page) -> Response:
        admitted(page, "disks")
        number, wanted, now = page.number("page", 1, _LAST_PAGE) or 1, page.text("q"), time.time()
        chosen: list[ColumnElement[bool]] = [disks.c.agent.is_not(None)]
        if wanted:
            wanted = wanted.replace("\0", "")
            chosen.append(disks.c.agent.contains(wanted, autoescape=True) | (disks.c.owner == wanted))
        is_leased = disks.c.session.is_not(None) & (disks.c.lease_until > now)
        listing = select(disks, is_leased.label("is_leased")).where(*chosen).order_by(is_leased.desc(), disks.c.agent)
        totals = select(func.count(), func.count().filter(is_leased), func.sum(disks.c.used)).where(*chosen)
        budgets = select(owners).where(
            owners.c.budget.is_not(None), owners.c.id.in_(select(disks.c.owner).where(*chosen))
        )
        with self._site.services.database.reading() as connection:
            rows = connection.execute(listing.limit(_PER_PAGE).offset((number - 1) * _PER_PAGE)).all()
            count, leased, used = connection.execute(totals).one()
            fullest = connection.execute(budgets.order_by(owners.c.budget - owners.c.used).limit(_MOST_BUDGETS)).all()
        return page.render(
            "server/disks.html",
            rows=rows,
            budgets=fullest,
            totals={"disks": count, "leased": leased, "used": int(used or 0)},
            moment=lambda seconds: datetime.fromtimestamp(seconds, UTC),
            number=number,
            more=count > number * _PER_PAGE,
        )
