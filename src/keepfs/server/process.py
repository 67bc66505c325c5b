"""`keepfs serve`: runs the control plane and the data plane in this process, until SIGTERM or SIGINT."""

from __future__ import annotations

import asyncio
import errno
import logging
import os
import secrets
import signal
import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from keepfs import __version__
from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.net.addresses import is_loopback
from keepfs.server.app import create_app
from keepfs.server.data.plane import DataPlane
from keepfs.server.logs import start_logs
from keepfs.server.services import open_services
from keepfs.server.settings import Address, Settings
from keepfs.server.storage.gc import Schedule
from keepfs.server.storage.installation import storage_errors
from keepfs.system.files import explained

_IDLE_SECONDS = 120
"""Longer than Go's client and most proxies keep an idle connection, so that they close it first."""
_SWITCH_SECONDS = 0.0005
_log = logging.getLogger("keepfs.server")

_WILDCARD_HOSTS = ("", "0.0.0.0", "::")
_DRAIN_SECONDS = 10
_SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Started:
    control_plane: str
    data_plane: str
    admin_token_file: str | None
    """Where the admin token is, if the server made it."""
    pid: int


def serve(settings: Settings, on_ready: Callable[[Started], None]) -> None:
    _check_exposure(settings)
    tls = _tls_context(settings)
    start_logs(settings.log_level)
    raise_file_limit()
    # A thread gives way at each file and each row, and would then wait 5 ms for a busy one, holding its locks.
    sys.setswitchinterval(_SWITCH_SECONDS)
    with ExitStack() as stack:
        control = stack.enter_context(_listen(settings.listen, "--listen"))
        data = stack.enter_context(_listen(settings.data_listen, "--data-listen"))
        services = open_services(settings)
        stack.callback(services.close)
        token_file = None if settings.admin_token else str(settings.data_dir / "admin-token")
        app = create_app(services, settings.admin_token or _stored_token(str(token_file)))

        reached = Address(_specific_host(settings.listen.host) or socket.gethostname(), control.getsockname()[1])
        advertised = settings.data_address or Address(_specific_host(settings.data_listen.host), data.getsockname()[1])
        scheme = "https" if tls else "http"
        started = Started(f"{scheme}://{reached}", str(advertised), token_file, os.getpid())
        if token_file and not (tls or settings.is_exposed):
            stack.enter_context(_address_noted(settings.data_dir / "address", started.control_plane))
        if settings.is_exposed and is_loopback(advertised.host):
            _log.warning("Other machines cannot reach the data plane on %s. See --data-listen.", advertised)
        server = _Server(_config(app, tls), lambda: _announce(started, on_ready))
        # uvicorn raises the signal again once it has stopped, which would skip the rest of the shutdown.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        if tls and sys.platform != "win32":
            signal.signal(signal.SIGHUP, lambda *_: _reload_certificate(tls, settings))

        for part in (DataPlane(services, data, str(advertised)), Schedule(services)):
            with storage_errors():
                part.start()
            stack.callback(part.stop)
        server.run([control])
    if not server.started:
        raise KeepfsError("The server could not start. Its log, above, says why.")
    _log.info("stopped")


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_ready: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._on_ready()


class _ImpatientProtocol(H11Protocol):
    """Drops callers that never finish a request.

    uvicorn's own timer is not enough: it starts only after a reply, and any byte stops it.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(_IDLE_SECONDS / 4, self._close_if_idle, None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self, finished_before: object) -> None:
        """`finished_before` is the request that was already answered at the last check, if there was one."""
        finished = self.cycle if self.cycle and self.cycle.response_complete else None
        if self.cycle is finished_before:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(_IDLE_SECONDS, self._close_if_idle, finished)


def _config(app: Callable[..., object], tls: ssl.SSLContext | None) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        lifespan="on",
        loop="asyncio",
        http=_ImpatientProtocol,
        ws="none",
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    config.load()
    config.ssl = tls
    return config


def _announce(started: Started, on_ready: Callable[[Started], None]) -> None:
    _log.info("ready", extra={"fields": {"version": __version__, **vars(started)}})
    on_ready(started)


def _check_exposure(settings: Settings) -> None:
    if not (is_loopback(settings.listen.host) or settings.tls_cert or settings.behind_proxy):
        raise InvalidInputError(
            f"Plain HTTP on {settings.listen} would show tokens to the network. Give --tls-cert and --tls-key, "
            "or --behind-proxy if a proxy ends TLS."
        )
    if settings.is_exposed and settings.admin_token and len(settings.admin_token) < _SHORTEST_TOKEN:
        raise InvalidInputError(
            f"An admin token of under {_SHORTEST_TOKEN} characters could be guessed. Use `openssl rand -hex 32`."
        )


def _listen(address: Address, flag: str) -> socket.socket:
    """Binds a socket. `flag` is the option that an error tells the operator to change."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listening = socket.create_server(address, family=family, backlog=1024, dualstack_ipv6=address.host == "::")
    except (OSError, ValueError, TypeError) as error:
        number = getattr(error, "errno", 0)
        cause = os.strerror(number) if number in errno.errorcode else "it is no address of this machine"
        raise KeepfsError(f"Cannot listen on {address}: {cause}. Give another with {flag}.") from None
    # asyncio turns Nagle's delay off only where a socket names its protocol.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, listening.detach())


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    """The control plane's TLS context, or None for plain HTTP."""
    if not (settings.tls_cert or settings.tls_key):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    _load_certificate(context, settings)
    return context


def _reload_certificate(context: ssl.SSLContext, settings: Settings) -> None:
    try:
        _tls_context(settings)  # try a scratch context first: a load that fails half-way would spoil this one
        _load_certificate(context, settings)
        _log.info("The TLS certificate was read again.")
    except InvalidInputError as error:
        _log.error("%s The earlier certificate stays in use.", error)


def raise_file_limit() -> None:
    """Allows more open files. Each mount holds a few connections, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))


def _load_certificate(context: ssl.SSLContext, settings: Settings) -> None:
    if not (settings.tls_cert and settings.tls_key):
        raise InvalidInputError("TLS needs both --tls-cert and --tls-key.")
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        cause = "give a PEM chain and its unencrypted key" if isinstance(error, ssl.SSLError) else error.strerror
        raise InvalidInputError(f"Cannot use {settings.tls_cert} and {settings.tls_key}: {cause}.") from None


def _specific_host(host: str) -> str:
    """The host, or "" if it stands for all of the machine's addresses."""
    return "" if host in _WILDCARD_HOSTS else host


@contextmanager
def _address_noted(path: Path, url: str) -> Iterator[None]:
    """While the server runs, `keepfs key` and `keepfs team` find it by this file, with no variable set."""
    with explained("note the server's address in", str(path)):
        path.write_text(f"{url}\n")
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


def _stored_token(path: str) -> str:
    """Reads the admin token from its file, and creates it on the first start."""
    with explained("keep the admin token in", path):
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+", encoding="ascii", errors="replace") as file:
            if not (token := file.read().strip()):
                token = f"kfa_{secrets.token_hex(24)}"
                print(token, file=file, flush=True)
                os.fsync(file.fileno())
        return token
