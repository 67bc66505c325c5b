"""One JSON request with a bearer token, which goes only where it is safe to send."""

from __future__ import annotations

import http.client
import json
import re
import ssl
import urllib.request
from typing import Any

from keepfs import __version__
from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError, ProviderError, RefusedError
from keepfs.model.addresses import CA_FILE, opener_for, server_address

API_VERSION, API_VERSION_HEADER = "1", "Orlop-API-Version"
_REPLY_BYTES = 64 << 20


class Endpoint:
    def __init__(self, url: str, token: str, *, ca_file: str | None = None, timeout: float = 60) -> None:
        self.url = server_address(url)
        self._token = token.strip()
        self._timeout = timeout
        if not re.fullmatch(r"[!-~]+", self._token):
            raise InvalidInputError("The token is empty, or has a space or an odd character in it. Copy it again.")
        self._opener = opener_for(self.url, ca_file)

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


def _error(status: int, code: str, description: str) -> KeepfsError:
    if code == "quota_exceeded":
        return RefusedError(description, "quota")
    if status in (401, 403, 429):
        return RefusedError(description, "policy")
    kinds = {400: InvalidInputError, 413: InvalidInputError, 404: NotFoundError, 409: ConflictError}
    return kinds.get(status, ProviderError)(description)
