"""One JSON request with a bearer token, which goes only where it is safe to send."""

from __future__ import annotations

import http.client
import ipaddress
import json
import os
import re
import ssl
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from keepfs import __version__
from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError, ProviderError, RefusedError

API_VERSION, API_VERSION_HEADER = "1", "Orlop-API-Version"
ALLOW_HTTP, CA_FILE = "KEEPFS_ALLOW_HTTP", "KEEPFS_CA_FILE"
_REPLY_BYTES = 64 << 20


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Endpoint:
    def __init__(self, url: str, token: str, *, ca_file: str | None = None, timeout: float = 60) -> None:
        self.url = url.strip().rstrip("/")
        self._token = token.strip()
        self._timeout = timeout
        scheme, host = _checked(self.url)
        if not re.fullmatch(r"[!-~]+", self._token):
            raise InvalidInputError("The token is empty, or has a space or an odd character in it. Copy it again.")
        # With no handler for them, redirects are not followed.
        self._opener = urllib.request.OpenerDirector()
        if scheme == "http":
            self._opener.add_handler(urllib.request.HTTPHandler())
        else:
            self._opener.add_handler(urllib.request.HTTPSHandler(context=_trusting(ca_file or os.environ.get(CA_FILE))))
            if not is_loopback(host):
                self._opener.add_handler(urllib.request.ProxyHandler())

    def request(self, method: str, path: str, body: object = None, *, timeout: float | None = None) -> Any:
        """The reply's JSON, or None if it has no body."""
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
            "User-Agent": f"keepfs/{__version__}",
            API_VERSION_HEADER: API_VERSION,
        }
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=timeout or self._timeout) as reply:
                return self._read(reply, reply.read(_REPLY_BYTES))
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            fix = "Check its address, and that it is running"
            if isinstance(cause, ssl.SSLCertVerificationError):
                cause, fix = cause.verify_message.rstrip("."), f"If a private authority signed it, set {CA_FILE}"
            cause = getattr(cause, "strerror", None) or str(cause)[:200]
            raise ProviderError(f"Cannot reach the control plane at {self.url}: {cause}. {fix}.") from None

    def _read(self, reply: http.client.HTTPResponse, data: bytes) -> Any:
        status, version = reply.status, reply.headers.get(API_VERSION_HEADER, API_VERSION)
        if version.partition(".")[0] != API_VERSION:
            raise ProviderError(f"{self.url} speaks version {version[:20]} of the control API. Upgrade keepfs.")
        if 300 <= status < 400:
            raise ProviderError(f"{self.url} redirects, and a token never follows. Give the final address.")
        try:
            if status < 300:
                return None if status == 204 else json.loads(data)
            document = json.loads(data)
            error = _error(status, str(document["error"]), str(document["error_description"])[:1000])
        except (ValueError, KeyError, TypeError):
            raise ProviderError(f"{self.url} answered {status}, and not as a control plane. Check it.") from None
        raise error


def _checked(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.port != 0 and re.fullmatch(r"[!-~]+", url)
    except ValueError:
        is_sound = False
    if not is_sound or not parts.hostname or parts.query or parts.fragment or "@" in parts.netloc:
        raise InvalidInputError("The control plane's address must look like https://control.example.com.")
    if parts.scheme == "http" and not is_loopback(parts.hostname) and os.environ.get(ALLOW_HTTP) not in ("1", "true"):
        raise InvalidInputError(
            f"A token sent to {url} could be read on the way. Use https, or set {ALLOW_HTTP}=1 on a network you trust."
        )
    return parts.scheme, parts.hostname


def _trusting(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file or None)
    except OSError as error:
        raise InvalidInputError(f"Cannot read PEM certificates from {ca_file} ({CA_FILE}): {error.strerror}.") from None


def _error(status: int, code: str, description: str) -> KeepfsError:
    if code == "quota_exceeded":
        return RefusedError(description, "quota")
    if status in (401, 403, 429):
        return RefusedError(description, "policy")
    kinds = {400: InvalidInputError, 413: InvalidInputError, 404: NotFoundError, 409: ConflictError}
    return kinds.get(status, ProviderError)(description)
