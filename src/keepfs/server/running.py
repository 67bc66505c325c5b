"""Run both planes in this process, until SIGTERM or SIGINT."""

from __future__ import annotations

import logging
import os
import secrets
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import uvicorn

from keepfs import __version__
from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.model.addresses import is_loopback
from keepfs.server import listening
from keepfs.server.app import create_app
from keepfs.server.data.plane import DataPlane
from keepfs.server.logs import start_logs
from keepfs.server.services import open_services
from keepfs.server.settings import Address, Settings
from keepfs.server.storage.opening import storage_errors
from keepfs.server.storage.upkeep import Upkeep
from keepfs.store.files import explained

_EVERYWHERE = ("", "0.0.0.0", "::")
_DRAIN_SECONDS = 10
_SHORTEST_TOKEN = 16
_log = logging.getLogger("keepfs.server")


@dataclass(frozen=True)
class Started:
    control_plane: str
    data_plane: str
    admin_token_file: str | None
    """Where the token is, if the server made it."""
    pid: int


def serve(settings: Settings, on_ready: Callable[[Started], None]) -> None:
    _check_exposure(settings)
    tls = listening.tls_context(settings)
    start_logs(settings.log_level)
    listening.raise_file_limit()
    with ExitStack() as stack:
        control = stack.enter_context(listening.bound(settings.listen, "--listen"))
        data = stack.enter_context(listening.bound(settings.data_listen, "--data-listen"))
        services = open_services(settings)
        stack.callback(services.close)
        token_file = None if settings.admin_token else str(settings.data_dir / "admin-token")
        app = create_app(services, settings.admin_token or _own_token(str(token_file)))

        reached = Address(_own_host(settings.listen.host) or socket.gethostname(), control.getsockname()[1])
        advertised = settings.data_address or Address(_own_host(settings.data_listen.host), data.getsockname()[1])
        started = Started(f"{'https' if tls else 'http'}://{reached}", str(advertised), token_file, os.getpid())
        if settings.is_exposed and is_loopback(advertised.host):
            _log.warning("Other machines cannot reach the data plane on %s. See --data-listen.", advertised)
        server = _Server(_config(app, tls), lambda: _announce(started, on_ready))
        # uvicorn raises the signal again once it has stopped, which would skip the rest of the shutdown.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        if tls and sys.platform != "win32":
            signal.signal(signal.SIGHUP, lambda *_: listening.reload_certificate(tls, settings))

        for part in (DataPlane(services, data, str(advertised)), Upkeep(services)):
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


def _config(app: Callable[..., object], tls: ssl.SSLContext | None) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        lifespan="on",
        loop="asyncio",
        http=listening.Impatient,
        ws="none",
        timeout_keep_alive=listening.IDLE_SECONDS,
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


def _own_host(host: str) -> str:
    return "" if host in _EVERYWHERE else host


def _own_token(path: str) -> str:
    with explained("keep the admin token in", path):
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+", encoding="ascii", errors="replace") as file:
            if not (token := file.read().strip()):
                print(token := f"kfa_{secrets.token_hex(24)}", file=file, flush=True)
                os.fsync(file.fileno())
        return token
