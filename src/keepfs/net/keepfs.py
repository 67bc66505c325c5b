"""A request to a keepfs server, for sync and for the control plane. It needs only the standard library.

The secret goes only to an address that `addresses` allows, and never follows a redirect. A proxy is used only as a
tunnel for TLS to another machine, so it cannot read the secret. A reply is read up to a limit.
"""

from __future__ import annotations

import http.client
import json
import os
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from keepfs import __version__
from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NewerFormatError, ProviderError, RefusedError
from keepfs.net.addresses import is_loopback, server_address

ErrorsByStatus = Mapping[int, Callable[[str], KeepfsError]]

_CA_FILE = "KEEPFS_CA_FILE"
_LONGEST_SECRET = {"key": 200, "token": 65_536}
"""keepfs makes every key, but an operator chooses the admin token."""


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage | Mapping[str, str]
    body: bytes


def refused_by_policy(description: str) -> RefusedError:
    return RefusedError(description, "policy")


COMMON_ERRORS: ErrorsByStatus = {
    400: InvalidInputError,
    401: refused_by_policy,
    403: refused_by_policy,
    409: ConflictError,
}


class Server:
    """One server, and the secret that it is shown. Safe to share between threads. Making it opens no connection."""

    def __init__(
        self,
        url: str,
        secret: str,
        *,
        kind: Literal["key", "token"],
        reply_bytes: int,
        ca_file: str | None = None,
        timeout: float = 60,
    ) -> None:
        """`kind` is what messages call the secret. `reply_bytes` is the limit on a reply's body."""
        self.url = server_address(url)
        self._secret = secret.strip()
        if not re.fullmatch(r"[!-~]+", self._secret) or len(self._secret) > _LONGEST_SECRET[kind]:
            raise InvalidInputError(f"The {kind} is empty, or has a space or an odd character in it. Copy it again.")
        self._kind = kind
        self._reply_bytes = reply_bytes
        self._timeout = timeout
        self._ca_file = ca_file or os.environ.get(_CA_FILE) or None
        self._headers = {"Authorization": f"Bearer {self._secret}", "User-Agent": f"keepfs/{__version__}"}
        self._opener = _opener(self.url, self._ca_file)

    def request(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], *, timeout: float | None = None
    ) -> Reply:
        """Send one request and return its reply. Raises ProviderError on a redirect, or if no whole reply comes."""
        request = urllib.request.Request(self.url + path, body, {**headers, **self._headers}, method=method)
        try:
            with self._opener.open(request, timeout=timeout or self._timeout) as response:
                return self._read(response)
        except (OSError, http.client.HTTPException) as error:
            raise self._unreachable(error) from None

    def error(self, reply: Reply, errors: ErrorsByStatus = COMMON_ERRORS) -> KeepfsError:
        """The error to raise for a failed request, in the server's own words. ProviderError if not in `errors`."""
        try:
            document = json.loads(reply.body)
            code, description = document["error"], str(document["error_description"])[:1000]
        except (ValueError, LookupError, TypeError, RecursionError):
            return self.not_understood(reply)
        if code == "quota_exceeded":
            return RefusedError(description, "quota")
        if code == "newer_format":
            return NewerFormatError(description)
        return errors.get(reply.status, ProviderError)(description)

    def not_understood(self, reply: Reply) -> ProviderError:
        """The error to raise for a reply whose body is not in keepfs's format."""
        return ProviderError(f"{self.url} answered {reply.status}, but not as a keepfs server. Check the address.")

    def _read(self, response: http.client.HTTPResponse) -> Reply:
        if 300 <= response.status < 400:
            raise ProviderError(f"{self.url} redirects, and a {self._kind} never follows. Give the final address.")
        body = response.read(self._reply_bytes + 1)
        if len(body) > self._reply_bytes:
            raise ProviderError(f"{self.url} sent a reply of over {self._reply_bytes >> 20} MiB. Check the address.")
        if response.length:  # the bytes that Content-Length promised and that never came
            raise ConnectionError("its reply was cut short")
        return Reply(response.status, response.headers, body)

    def _unreachable(self, error: Exception) -> ProviderError:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        while isinstance(cause, BaseException) and not isinstance(cause, OSError) and cause.__context__:
            cause = cause.__context__  # httpx wraps what the socket raised
        if isinstance(cause, ssl.SSLCertVerificationError):
            why = cause.verify_message.rstrip(".")
            fix = f"If a private authority signed its certificate, set {_CA_FILE}"
        else:
            why = getattr(cause, "strerror", None) or str(cause)[:200]
            fix = "Check its address and that it is running, then retry: nothing is lost"
        return ProviderError(f"Cannot reach {self.url}: {why}. {fix}.")


def tls_context(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        message = f"Cannot read PEM certificates from {ca_file} ({_CA_FILE}): {error.strerror}."
        raise InvalidInputError(message) from None


def _opener(url: str, ca_file: str | None) -> urllib.request.OpenerDirector:
    """An opener with no handler for redirects or error statuses, so that it returns every reply as it came."""
    opener = urllib.request.OpenerDirector()
    if url.startswith("http:"):
        opener.add_handler(urllib.request.HTTPHandler())
        return opener
    opener.add_handler(urllib.request.HTTPSHandler(context=tls_context(ca_file)))
    if not is_loopback(urlsplit(url).hostname or ""):
        opener.add_handler(urllib.request.ProxyHandler())
    return opener
