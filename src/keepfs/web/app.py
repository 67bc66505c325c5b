"""Put the pages together."""

from __future__ import annotations

from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from keepfs.web import actions, activity, graph, inbox, memories
from keepfs.web.guard import Guard
from keepfs.web.html import serve_asset
from keepfs.web.page import refused, route
from keepfs.web.site import Refusal, Site

_VIEWS = {
    "/": memories.memories,
    "/memory/{id}": memories.memory,
    "/briefing": memories.briefing,
    "/inbox": inbox.inbox,
    "/graph": graph.graph,
    "/activity": activity.activity,
    "/receipts": activity.receipts,
    "/usage": activity.usage,
    "/write": actions.editor,
}
_ACTIONS = {
    "/write": actions.write,
    "/memory/{id}/{action}": actions.decide,
    "/consolidate": actions.consolidate,
    "/handover/remove": actions.remove_handover,
    "/settle": actions.settle_file,
}


def create_app(site: Site, *, prefix: str = "", routes: Sequence[BaseRoute] = ()) -> Starlette:
    """The memory's pages under `prefix`, plus the site's own `routes`. The site reads any parameters in the prefix."""
    return Starlette(
        routes=[
            Route("/static/{name}", serve_asset),
            *routes,
            *(route(site, prefix + path, view) for path, view in _VIEWS.items()),
            *(route(site, prefix + path, action, post=True) for path, action in _ACTIONS.items()),
        ],
        middleware=[Middleware(Guard, site.answers_to)],
        exception_handlers={404: _no_such_page},
    )


async def _no_such_page(request: Request, _: Exception) -> Response:
    return refused(request, Refusal(404, "There is no such page", "Check the address."))
