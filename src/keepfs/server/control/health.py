"""The routes that an orchestrator and Prometheus poll: health, readiness and metrics."""

from __future__ import annotations

import logging
import time

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy.exc import SQLAlchemyError

from keepfs.server.control.access import Bearer, Shared, auth_failure, is_admin, is_token
from keepfs.server.control.errors import ApiError
from keepfs.server.services import Services
from keepfs.server.storage.database import cause_of
from keepfs.server.storage.installation import MARK

router = APIRouter(tags=["health"])
_CACHE_SECONDS = 1
_READ_ONLY = (
    "The database is read-only. Promote it, name the primary in its URL, or allow writes again: "
    "for SQLite, to its -wal and -shm files too."
)
_log = logging.getLogger("keepfs.http")


@router.get("/healthz")
async def health() -> dict[str, str]:
    """Succeeds while the process runs."""
    return {"status": "ok"}


@router.get("/readyz")
def readiness(services: Shared, request: Request) -> dict[str, str]:
    """Succeeds if the database takes writes and the chunk store answers. The result is kept for a second."""
    until, failing = getattr(request.app.state, "readiness", (0, None))
    if time.monotonic() > until:
        failing = _failure(services)
        request.app.state.readiness = (time.monotonic() + _CACHE_SECONDS, failing)
    if failing:
        raise ApiError(503, failing)
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra={"security": [{}]})
def metrics(services: Shared, request: Request, token: Bearer) -> Response:
    """Needs the metrics token or the admin token, unless the server is on loopback and has no metrics token."""
    settings = services.settings
    is_open = not (settings.is_exposed or settings.metrics_token)
    if not (is_open or is_token(token, settings.metrics_token) or is_admin(request, token)):
        raise auth_failure(request, "This needs the server's metrics token, as `Authorization: Bearer TOKEN`.")
    return Response(generate_latest(services.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _failure(services: Services) -> str | None:
    """What is wrong with storage, or None."""
    part = "database"
    try:
        if not services.database.takes_writes():
            _log.error(_READ_ONLY)
            return _READ_ONLY
        part = "chunk store"
        services.blobs.get(MARK)
    except (SQLAlchemyError, OSError) as error:
        _log.error("The %s does not answer: %s", part, cause_of(error))
        return f"The {part} does not answer. The server's log says why."
    return None
