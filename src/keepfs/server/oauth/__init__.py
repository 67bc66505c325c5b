"""OAuth for hosted MCP: the routes that a client calls. The consent page is `server/page/consent.py`."""

from __future__ import annotations

import math
from importlib import import_module
from typing import TYPE_CHECKING

from anyio import to_thread
from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from keepfs.server.control.access import RateLimiter, network_of
from keepfs.server.control.errors import ApiError
from keepfs.server.oauth import addresses

if TYPE_CHECKING:
    from keepfs.server.oauth.provider import Provider

_REGISTRATIONS_PER_MINUTE = 30


def install(app: FastAPI) -> None:
    registrations = RateLimiter(_REGISTRATIONS_PER_MINUTE)

    async def register(request: Request) -> Response:
        if wait := math.ceil(registrations.take(network_of(request))):
            description = f"An address may register {_REGISTRATIONS_PER_MINUTE} clients a minute. Retry in {wait} s."
            raise ApiError(429, description, headers={"Retry-After": str(wait)})
        return await (await provider_for(request)).answer_registration()

    routes = [
        Route(addresses.RESOURCE_METADATA, _resource),
        Route(addresses.RESOURCE_METADATA.removesuffix(addresses.MCP), _resource),
        Route(addresses.SERVER_METADATA, _server),
        Route(addresses.REGISTER, register, methods=["POST"]),
        Route(addresses.TOKEN, _token, methods=["POST"]),
        Route(addresses.REVOKE, _revoke, methods=["POST"]),
    ]
    app.router.routes += routes
    app.add_middleware(_OpenToPages, paths={addresses.MCP, f"{addresses.MCP}/", *(route.path for route in routes)})


async def provider_for(request: Request) -> Provider:
    """The SDK takes a second to load, so the first request does that, in a thread."""
    module = await to_thread.run_sync(import_module, "keepfs.server.oauth.provider")
    provider: Provider = module.Provider(request)
    return provider


async def _resource(request: Request) -> Response:
    return (await provider_for(request)).describe_resource()


async def _server(request: Request) -> Response:
    return (await provider_for(request)).describe_server()


async def _token(request: Request) -> Response:
    return await (await provider_for(request)).answer_token_request()


async def _revoke(request: Request) -> Response:
    return await (await provider_for(request)).answer_revocation()


class _OpenToPages:
    """Lets a client that runs in a browser call these paths from any site. None of them reads a cookie."""

    def __init__(self, app: ASGIApp, paths: set[str]) -> None:
        self._app = app
        self._paths = paths
        shown = ["WWW-Authenticate", "Retry-After"]
        self._open = CORSMiddleware(app, ["*"], ["GET", "POST"], allow_headers=["*"], expose_headers=shown)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._open if scope.get("path") in self._paths else self._app)(scope, receive, send)
