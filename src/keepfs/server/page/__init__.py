"""The web page on the server, at /ui. A key opens its project's memory, and admins also get pages of their own."""

from __future__ import annotations

import logging

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from keepfs.server.control.errors import OUTAGES
from keepfs.server.page.admin import DiskPages, TeamPages
from keepfs.server.page.consent import ConsentPage
from keepfs.server.page.site import PROJECT, ROOT, ServerSite, SignInPages
from keepfs.server.services import Services
from keepfs.server.storage.database import cause_of
from keepfs.web.app import create_app
from keepfs.web.guard import FORM_BYTES
from keepfs.web.page import refused
from keepfs.web.site import Refusal

_log = logging.getLogger("keepfs.http")


def install(app: FastAPI, services: Services) -> None:
    """Adds the page to an application that already has its `state.teams`."""
    site = ServerSite(services, app.state.teams, app.state.admin_token)
    routes = [*SignInPages(site).routes(), *TeamPages(site).routes(), *DiskPages(site).routes()]
    routes += ConsentPage(site).routes()
    pages = create_app(site, prefix=PROJECT, routes=routes)
    pages.state = app.state  # so that the page and the API share one limit on wrong tokens
    for outage in OUTAGES:
        pages.add_exception_handler(outage, _unavailable)
    app.state.body_limits[f"{ROOT}/"] = 2 * FORM_BYTES  # the page has a lower limit, and explains it
    app.router.routes += [Route(path, _to_the_page) for path in ("/", ROOT)]
    app.mount(ROOT, pages)


async def _to_the_page(_: Request) -> Response:
    return RedirectResponse(f"{ROOT}/", 303)


async def _unavailable(request: Request, error: Exception) -> Response:
    _log.error("Storage failed: %s", cause_of(error))
    refusal = Refusal(503, "The server's storage failed", "Its log says how. Try again in a moment.")
    return refused(request, refusal, form=getattr(request.state, "form", None))
