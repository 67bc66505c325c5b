"""Requests to one server. A key goes only over a safe connection, and never follows a redirect."""

from __future__ import annotations

import http.client
import ipaddress
import json
import os
import random
import re
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from keepfs import __version__
from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NewerFormatError, ProviderError, RefusedError
from keepfs.sync import protocol

Reply = tuple[dict[str, Any], bytes]

ALLOW_HTTP, CA_FILE = "KEEPFS_ALLOW_HTTP", "KEEPFS_CA_FILE"
_TIMEOUT_SECONDS = 60
_TRIES_WHEN_BUSY = 4
_LONGEST_PAUSE_SECONDS = 2


def server_address(url: str) -> str:
    """In the one spelling that a key is bound to."""
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.port != 0 and re.fullmatch(r"[!-~]+", url)
    except ValueError:
        is_sound = False
    if not is_sound or not parts.hostname or parts.query or parts.fragment or "@" in parts.netloc:
        raise InvalidInputError("The server's address must look like https://keepfs.example.com.")
    if parts.scheme == "http" and not _is_loopback(parts.hostname) and os.environ.get(ALLOW_HTTP) not in ("1", "true"):
        raise InvalidInputError(
            f"A key sent to {url} could be read on the way. Use https, or set {ALLOW_HTTP}=1 on a network you trust."
        )
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path}"


def back_off(attempt: int) -> None:
    time.sleep(random.uniform(0, min(0.05 * 2**attempt, _LONGEST_PAUSE_SECONDS)))


class Transport:
    def __init__(self, url: str, key: str) -> None:
        self.url = server_address(url)
        self._key = key.strip()
        if not re.fullmatch(r"[!-~]{1,200}", self._key):
            raise InvalidInputError("The key is empty, or has a space or an odd character in it. Copy it again.")
        self._opener = urllib.request.OpenerDirector()  # with no handler for redirects
        if self.url.startswith("http:"):
            self._opener.add_handler(urllib.request.HTTPHandler())
        else:
            self._opener.add_handler(urllib.request.HTTPSHandler(context=_trust()))
            if not _is_loopback(urlsplit(self.url).hostname or ""):
                self._opener.add_handler(urllib.request.ProxyHandler())

    def call(self, route: str, header: Mapping[str, Any], contents: Iterable[bytes] = ()) -> Reply:
        message = protocol.pack(header, contents)
        for attempt in range(1, _TRIES_WHEN_BUSY + 1):
            status, body = self._post(route, message)
            if status not in (429, 503) or attempt == _TRIES_WHEN_BUSY:
                break
            back_off(attempt + 2)
        try:
            if status == 200:
                return protocol.unpack(body)
            reply = json.loads(body)
            error = _error(status, str(reply["error"]), str(reply["error_description"])[:1000])
        except (ValueError, LookupError, TypeError, RecursionError):
            why = "redirects, and a key never follows" if 300 <= status < 400 else f"answered {status}, not as keepfs"
            raise ProviderError(f"{self.url} {why}. Check the address.") from None
        raise error

    def begin(self, route: str, header: Mapping[str, Any]) -> Callable[[], Reply]:
        """Make a call in the background. What it returns waits for the reply."""
        outcome: list[Reply | Exception] = []

        def call() -> None:
            try:
                outcome.append(self.call(route, header))
            except Exception as error:
                outcome.append(error)

        def reply() -> Reply:
            caller.join()
            if isinstance(outcome[0], Exception):
                raise outcome[0]
            return outcome[0]

        (caller := threading.Thread(target=call, daemon=True)).start()
        return reply

    def _post(self, route: str, message: bytes) -> tuple[int, bytes]:
        headers = {
            "Authorization": f"Bearer {self._key}",
            "Content-Type": protocol.MEDIA_TYPE,
            "User-Agent": f"keepfs/{__version__}",
        }
        request = urllib.request.Request(f"{self.url}{protocol.ROUTES}/{route}", message, headers)
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
                body = reply.read(protocol.MESSAGE_BYTES)
                if reply.length:
                    raise ConnectionError("its reply was cut short")
                return reply.status, body
        except (OSError, http.client.HTTPException) as error:
            cause, fix = getattr(error, "reason", error), "Check that it is running, then retry: nothing is lost"
            if isinstance(cause, ssl.SSLCertVerificationError):
                cause, fix = cause.verify_message.rstrip("."), f"If a private authority signed it, set {CA_FILE}"
            cause = getattr(cause, "strerror", None) or str(cause)[:200]
            raise ProviderError(f"Cannot reach {self.url}: {cause}. {fix}.") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _trust() -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=os.environ.get(CA_FILE) or None)
    except OSError as error:
        raise InvalidInputError(f"Cannot read PEM certificates from {CA_FILE}: {error.strerror}.") from None


def _error(status: int, code: str, description: str) -> KeepfsError:
    if code == "quota_exceeded":
        return RefusedError(description, "quota")
    if status in (401, 403):
        return RefusedError(description, "policy")
    if code == "newer_format":
        return NewerFormatError(description)
    return {400: InvalidInputError, 409: ConflictError}.get(status, ProviderError)(description)
