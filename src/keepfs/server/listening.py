"""The server's sockets: binding them, TLS for the control plane, and dropping callers who never finish asking."""

from __future__ import annotations

import asyncio
import errno
import logging
import os
import socket
import ssl
import sys
from contextlib import suppress

from uvicorn.protocols.http.h11_impl import H11Protocol

from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.server.settings import Address, Settings

IDLE_SECONDS = 120
"""Longer than Go's client and most proxies keep a connection, so that they close first."""
_log = logging.getLogger("keepfs.server")


class Impatient(H11Protocol):
    """uvicorn's own timer starts only after a reply, and any byte stops it."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch = self.loop.call_later(IDLE_SECONDS / 4, self._close_if_idle, None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self, finished_before: object) -> None:
        finished = self.cycle if self.cycle and self.cycle.response_complete else None
        if self.cycle is finished_before:
            self.transport.abort()
        else:
            self._watch = self.loop.call_later(IDLE_SECONDS, self._close_if_idle, finished)


def bound(address: Address, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        made = socket.create_server(address, family=family, backlog=1024, dualstack_ipv6=address.host == "::")
    except (OSError, ValueError, TypeError) as error:
        number = getattr(error, "errno", 0)
        cause = os.strerror(number) if number in errno.errorcode else "it is no address of this machine"
        raise KeepfsError(f"Cannot listen on {address}: {cause}. Give another with {flag}.") from None
    # asyncio turns Nagle's delay off only where a socket names its protocol.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, made.detach())


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.tls_cert or settings.tls_key):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    _load_certificate(context, settings)
    return context


def reload_certificate(context: ssl.SSLContext, settings: Settings) -> None:
    try:
        tls_context(settings)  # a load that fails half-way would spoil the context in use
        _load_certificate(context, settings)
        _log.info("The TLS certificate was read again.")
    except InvalidInputError as error:
        _log.error("%s The earlier certificate stays in use.", error)


def raise_file_limit() -> None:
    """Each mount holds a few connections, and the usual soft limit is 1,024."""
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
