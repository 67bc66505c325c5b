"""What is done for every request: it gets an id, its body is limited, and it is logged and counted."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import re
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keepfs.disk.control import API_VERSION, API_VERSION_HEADER
from keepfs.server.control.errors import ApiError
from keepfs.server.logs import request_fields
from keepfs.server.services import Services

_BODY_BYTES = 64 << 10
_PAUSE_SECONDS = 60
"""How long a caller may pause while it sends a body."""
_LIMIT_KEY = "keepfs.body_limit"
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_POLLED = ("/healthz", "/readyz", "/metrics")
_log = logging.getLogger("keepfs.http")


class RequestMiddleware:
    def __init__(self, app: ASGIApp, services: Services, body_limits: Mapping[str, int]) -> None:
        self._app = app
        self._metrics = services.metrics
        self._is_behind_proxy = services.settings.behind_proxy
        self._body_limits = body_limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.perf_counter()
        status = 0
        headers = Headers(scope=scope)
        request_id = self._prepare(scope, headers)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                reply_headers = MutableHeaders(scope=message)
                reply_headers.update({"X-Request-ID": request_id, API_VERSION_HEADER: API_VERSION})
                reply_headers.setdefault("Cache-Control", "no-store")
                reply_headers.setdefault("X-Content-Type-Options", "nosniff")
            await send(message)

        try:
            await self._app(scope, _limited(scope, headers, receive), send_with_headers)
        except ClientDisconnect:
            pass
        except Exception:
            _log.exception("A request failed")
            if not status:
                failed = ApiError(500, f"The server failed. Its log has the details, under {request_id}.")
                await failed.response()(scope, receive, send_with_headers)
        self._count(scope, status, time.perf_counter() - started)

    def _prepare(self, scope: Scope, headers: Headers) -> str:
        """Notes the caller's address and the body's limit in `scope`, and returns the request's id."""
        if self._is_behind_proxy:
            scope["scheme"] = "https"
            # The proxy adds the last address. The caller could have written those before it.
            last = ",".join(headers.getlist("x-forwarded-for")).rpartition(",")[2].strip()
            with suppress(ValueError):
                scope["client"] = (str(ipaddress.ip_address(last.partition("%")[0])), 0)
        limits = (most for start, most in self._body_limits.items() if scope["path"].startswith(start))
        scope[_LIMIT_KEY] = max(limits, default=_BODY_BYTES)
        given = headers.get("x-request-id", "")
        request_id = given if re.fullmatch(r"[A-Za-z0-9._-]{1,64}", given) else secrets.token_hex(8)
        client = scope.get("client")
        request_fields.set({"request_id": request_id, "address": client[0] if client else ""})
        return request_id

    def _count(self, scope: Scope, status: int, seconds: float) -> None:
        route = route_of(scope)
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._metrics.requests.labels(method, route, status).inc()
        self._metrics.seconds.labels(route).observe(seconds)
        fields = {"method": method, "route": route, "status": status, "ms": round(seconds * 1000, 1)}
        _log.log(logging.DEBUG if route in _POLLED else logging.INFO, "request", extra={"fields": fields})


def allow_body(request: Request, most_bytes: int) -> None:
    """Raises the limit on this request's body. A route that reads its own body calls this after checking the key."""
    request.scope[_LIMIT_KEY] = most_bytes


def route_of(scope: Scope) -> str:
    """The route's pattern, for logs and metrics. The path itself could hold a secret, and has unlimited values."""
    if mounted := scope.get("root_path"):
        return "/".join(mounted.split("/")[:2])
    if pattern := getattr(scope.get("route"), "path", None):
        return str(pattern)
    return str(scope["path"]) if "endpoint" in scope and not scope.get("path_params") else "other"


def _limited(scope: Scope, headers: Headers, receive: Receive) -> Receive:
    """Wraps `receive`, so that a body that is too large or that stalls is refused."""
    declared = int(headers.get("content-length") or 0)
    seen = 0
    has_more = True

    def check(size: int) -> None:
        if size > scope[_LIMIT_KEY]:
            raise ApiError(413, f"The body is over the limit of {scope[_LIMIT_KEY]:,} bytes.")

    async def limited() -> Message:
        nonlocal seen, has_more
        check(declared)
        try:
            async with asyncio.timeout(_PAUSE_SECONDS if has_more else None):
                message = await receive()
        except TimeoutError:
            raise ApiError(408, "The body stopped coming.", headers={"Connection": "close"}) from None
        seen += len(message.get("body", b""))
        has_more = message.get("more_body", False)
        check(seen)
        return message

    return limited
