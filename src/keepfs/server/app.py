"""The HTTP application. A part that installs itself in it may use, on `app.state`:

lifespans     a list to which it adds functions that give an async context manager, held while the server runs
body_limits   path prefixes whose requests may be larger than `framing.BODY_BYTES`, each with its limit
"""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import FastAPI

from keepfs import __version__
from keepfs.server import page, teams
from keepfs.server.control import authorities, disks, enrolment, health, snapshots
from keepfs.server.control.errors import ERROR_RESPONSES, handle_errors
from keepfs.server.control.middleware import Framing
from keepfs.server.services import Services

# A token bucket for each key, in bounded memory.

_MOST_KEYS = 10_000


class RateLimiter:
    def __init__(self, per_minute: float, clock: Callable[[], float] = time.monotonic) -> None:
        """A key may spend a whole minute's worth at once."""
        self._step = 60 / per_minute
        self._clock = clock
        self._lock = threading.Lock()
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()

    def take(self, key: Hashable) -> float:
        """0 if the key may go on, or else the seconds until it may."""
        with self._lock:
            now = self._clock()
            debt = max(self._full_at.pop(key, now) - now, 0)
            wait = max(round(debt + self._step - 60, 6), 0)
            self._full_at[key] = now + debt + (0 if wait else self._step)
            if len(self._full_at) > _MOST_KEYS:
                self._full_at.popitem(last=False)
            return wait


# The HTTP application. A part that installs itself in it may use, on `app.state`:
#
# lifespans     a list to which it adds functions that give an async context manager, held while the server runs
# body_limits   path prefixes whose requests may be larger than `framing.BODY_BYTES`, each with its limit


def create_app(services: Services, admin_token: str) -> FastAPI:
    app = FastAPI(
        title="keepfs",
        version=__version__,
        lifespan=_lifespan,
        responses=ERROR_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        docs_url=None,  # both would load scripts from another site
        redoc_url=None,
    )
    app.state.services, app.state.admin_token = services, admin_token
    app.state.auth_failures = RateLimiter(services.settings.auth_failures_per_minute)
    app.state.lifespans, app.state.body_limits = [], {}
    handle_errors(app)
    for part in (disks, enrolment, authorities, snapshots, health):
        app.include_router(part.router)
    teams.install(app, services)
    page.install(app, services)
    app.add_middleware(Framing, services=services, body_limits=app.state.body_limits)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for lifespan in app.state.lifespans:
            await stack.enter_async_context(lifespan())
        yield
