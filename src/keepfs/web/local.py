"""The page for a store on this machine: on loopback only, and for whoever has its token."""

from __future__ import annotations

import errno
import secrets
import socket
from contextlib import nullcontext, suppress

import uvicorn
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from keepfs import InvalidInputError, KeepfsError, Memory
from keepfs.model import names
from keepfs.system import machine
from keepfs.web.app import create_app
from keepfs.web.guard import is_same
from keepfs.web.site import Refusal, Visitor

ADDRESS = "127.0.0.1"
_ESTABLISHED = "01"


class LocalPage:
    """The local web page. It listens as soon as it is created, so its link works when it is printed."""

    def __init__(self, memory: Memory, *, port: int, read_only: bool) -> None:
        self._memory = memory
        self._read_only = read_only
        self._code_root = str(memory.code_root)
        self._listener = _listen(port)
        self.port: int = self._listener.getsockname()[1]
        self._token, self._session, self._csrf = (secrets.token_urlsafe(24) for _ in range(3))
        self._tickets: list[str] = []
        self._signed_in: set[str | None] = set()
        """The Unix users who came with the link. Any server on this host is sent the cookie, but it is not theirs."""
        self._cookie = f"keepfs-{self.port}"  # a browser does not keep the cookies of two ports apart
        self._app = create_app(self)

    @property
    def url(self) -> str:
        return f"http://{ADDRESS}:{self.port}/?token={self._token}"

    def url_for_once(self) -> str:
        """A link that works once, to start a browser with. Other users of the machine can read its command line."""
        ticket = secrets.token_urlsafe(24)
        self._tickets.append(ticket)
        return f"http://{ADDRESS}:{self.port}/?token={ticket}"

    def serve(self) -> None:
        config = uvicorn.Config(
            self, lifespan="off", ws="none", log_level="error", proxy_headers=False, timeout_graceful_shutdown=3
        )
        uvicorn.Server(config).run([self._listener])

    def answers_to(self, host: str) -> bool:
        return host in (ADDRESS, "localhost", "::1")  # on any port, which a tunnel may change

    def visitor(self, request: Request) -> Visitor:
        token = request.query_params.get("token", "") if request.method == "GET" else ""
        if ticket := next((ticket for ticket in self._tickets if is_same(token, ticket)), None):
            self._tickets = [other for other in self._tickets if other != ticket]
        user = _unix_user(request.client.port if request.client else 0, self.port)
        if ticket or is_same(token, self._token):
            self._signed_in.add(user)
            request.state.signed_in = True
        elif user not in self._signed_in or not is_same(request.cookies.get(self._cookie, ""), self._session):
            advice = "Open the link that `keepfs ui` printed in your terminal. Each run has a new one."
            raise Refusal(401, "This page needs its link", advice)
        memory, person = self._memory, machine.login_name()
        role = "Local" if memory.agent == person else f"As {memory.agent}"
        may_write = not self._read_only and memory.policy.explain(memory.agent, names.PRIVATE).write.allowed
        return Visitor(
            name=person,
            role=role if may_write else f"{role}, read-only",
            may_write=may_write,
            csrf=self._csrf,
            open_memory=lambda _: nullcontext(memory),
            code_root=self._code_root,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope.setdefault("state", {})

        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start" and state.get("signed_in"):
                cookie = f"{self._cookie}={self._session}; Path=/; HttpOnly; SameSite=Lax"
                MutableHeaders(scope=message).append("Set-Cookie", cookie)
            await send(message)

        await self._app(scope, receive, send_with_cookie)


def _unix_user(port: int, peer_port: int) -> str | None:
    """The uid that made the connection between two ports of this machine. Only Linux tells."""
    with suppress(OSError), open("/proc/net/tcp", encoding="ascii") as table:
        for row in table:
            _, local, peer, state, _, _, _, uid, *_ = row.split()
            is_between = (local[-5:], peer[-5:]) == (f":{port:04X}", f":{peer_port:04X}") and local[:8] == peer[:8]
            if is_between and state == _ESTABLISHED:
                return uid
    return None


def _listen(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InvalidInputError(f"The port must be from 0 to 65535, not {port}.").about("port", called="The port")
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as error:
        why = "it is in use" if error.errno == errno.EADDRINUSE else str(error.strerror).partition(" (")[0].lower()
        raise KeepfsError(f"Cannot listen on port {port}: {why}. Give another --port, or none.") from None
