"""Hosted MCP, at /mcp. No request depends on an earlier one, so any server can answer any."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import anyio
from fastapi import FastAPI, Request
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from keepfs import Memory
from keepfs.server.control.access import auth_failure
from keepfs.server.control.errors import ApiError
from keepfs.server.control.middleware import allow_body
from keepfs.server.oauth.addresses import challenge
from keepfs.server.teams.grants import TOKEN_PREFIX
from keepfs.server.teams.roster import Key
from keepfs.server.teams.services import Teams
from keepfs.server.teams.sync import NO_KEY

if TYPE_CHECKING:
    from anyio.abc import TaskGroup, TaskStatus
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

_REQUEST_BYTES = 1 << 20
REQUESTS_PER_MINUTE = 300
_caller: ContextVar[Key] = ContextVar("caller")


def install(app: FastAPI, teams: Teams) -> None:
    endpoint = _Endpoint(teams)
    app.state.lifespans.append(endpoint.running)
    app.router.routes += [Route(path, endpoint) for path in ("/mcp", "/mcp/")]


class _Endpoint:
    def __init__(self, teams: Teams) -> None:
        self._teams = teams
        self._managers: dict[bool, StreamableHTTPSessionManager] = {}
        self._starting = anyio.Lock()
        self._tasks: TaskGroup
        # Requests for a busy project wait on its lock here, so that they do not fill the threads that all routes share.
        self._project_locks: WeakValueDictionary[tuple[str, str | None], anyio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        key = await anyio.to_thread.run_sync(self._admit, request)
        allow_body(request, _REQUEST_BYTES)
        body: list[Message] = [{"type": "http.request", "body": await request.body()}]

        async def replay() -> Message:
            return body.pop() if body else await receive()

        _caller.set(key)
        manager = await self._manager(key.read_only)
        await manager.handle_request(scope, replay, send)

    def _admit(self, request: Request) -> Key:
        """Returns the request's key, after checking it, its project's setting and its rate."""
        key = self._authenticate(request)
        if not key.project.hosted_mcp:
            fix = f"An admin can run `keepfs team project {key.project.name} --hosted-mcp`"
            raise ApiError(403, f"Hosted MCP is off for this project. {fix}.")
        if request.method != "POST":
            raise ApiError(405, "This endpoint keeps no sessions and no streams. Use POST.", headers={"Allow": "POST"})
        if wait := math.ceil(self._teams.keyring.spend(key.signed_in_with or key.id, REQUESTS_PER_MINUTE)):
            description = f"A key may make {REQUESTS_PER_MINUTE} requests a minute. Retry in {wait} s."
            raise ApiError(429, description, headers={"Retry-After": str(wait)})
        return key

    def _authenticate(self, request: Request) -> Key:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        secret = secret.strip() if scheme.lower() == "bearer" else ""
        # OAuth starts with no token, and goes on with an expired one. Neither counts as a wrong guess, since all the
        # users of a web client come from its few addresses.
        if not secret or secret.startswith(TOKEN_PREFIX):
            if secret and (key := self._teams.grants.authenticate(secret)):
                return key
            failure = ApiError(401, "Sign in with OAuth, or give a project's key as `Authorization: Bearer KEY`.")
        elif key := self._teams.keyring.authenticate(secret, may_be_bound=True):
            return key
        else:
            failure = auth_failure(request, f"Give a project's key as `Authorization: Bearer KEY`. {NO_KEY}")
        failure.headers = {**(failure.headers or {}), **challenge(request, had_token=bool(secret))}
        raise failure

    async def _run(self, job: Callable[[Memory], Any]) -> Any:
        key = _caller.get()
        async with self._project_locks.setdefault((key.project.id, key.user), anyio.Lock()):
            return await anyio.to_thread.run_sync(lambda: self._teams.hosting.run(key, job, user=key.user))

    async def _manager(self, read_only: bool) -> StreamableHTTPSessionManager:
        """The SDK's manager for read-only or for writing keys.

        The SDK takes a second to load, so the first request does.
        """
        async with self._starting:
            if not self._managers:
                await self._tasks.start(self._run_managers, await anyio.to_thread.run_sync(self._load))
        return self._managers[read_only]

    def _load(self) -> dict[bool, StreamableHTTPSessionManager]:
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from keepfs.agents.mcp import create_hosted_server

        servers = {read_only: create_hosted_server(self._run, read_only=read_only) for read_only in (False, True)}
        return {
            read_only: StreamableHTTPSessionManager(server, json_response=True, stateless=True)
            for read_only, server in servers.items()
        }

    async def _run_managers(
        self, managers: dict[bool, StreamableHTTPSessionManager], *, task_status: TaskStatus[None]
    ) -> None:
        async with AsyncExitStack() as stack:
            for manager in managers.values():
                await stack.enter_async_context(manager.run())
            self._managers = managers
            task_status.started()
            await anyio.sleep_forever()
