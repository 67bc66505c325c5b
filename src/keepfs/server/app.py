"""The HTTP application: the control API, the routes of teams, and the web page.

A part that installs itself in the application may add to two members of `app.state`. `lifespans` is a list of
functions, each of which returns an async context manager that is held while the server runs. `body_limits` maps a path
prefix to the size of body that it allows, in place of the middleware's default.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import FastAPI

from keepfs import __version__
from keepfs.server import oauth, page
from keepfs.server.api import routes
from keepfs.server.control import disks, enrolment, health, snapshots
from keepfs.server.control.access import RateLimiter
from keepfs.server.control.errors import ERROR_RESPONSES, handle_errors
from keepfs.server.control.middleware import RequestMiddleware
from keepfs.server.mem0 import routes as mem0
from keepfs.server.services import Services
from keepfs.server.teams import admin, mcp, sync
from keepfs.server.teams.services import Teams


def create_app(services: Services, admin_token: str) -> FastAPI:
    app = FastAPI(
        title="keepfs",
        version=__version__,
        lifespan=_lifespan,
        responses=ERROR_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        docs_url=None,  # FastAPI's two documentation pages would load scripts from another site
        redoc_url=None,
    )
    teams = Teams(services)
    app.state.services = services
    app.state.teams = teams
    app.state.admin_token = admin_token
    app.state.auth_failures = RateLimiter(services.settings.auth_failures_per_minute)
    app.state.lifespans = [teams.upkeep]
    app.state.body_limits = {}
    handle_errors(app)
    for module in (disks, enrolment, snapshots, health, admin, sync):
        app.include_router(module.router)
    routes.install(app)
    mem0.install(app)
    mcp.install(app, teams)
    oauth.install(app)
    page.install(app, services)
    app.add_middleware(RequestMiddleware, services=services, body_limits=app.state.body_limits)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for lifespan in app.state.lifespans:
            await stack.enter_async_context(lifespan())
        yield
