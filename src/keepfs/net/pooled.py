"""Requests to a keepfs server over connections that are kept open, for an application's many small calls.

The secret is guarded as in `keepfs.py`. Only a request that is safe to repeat may be sent here, since each is retried.
"""

from __future__ import annotations

import logging
import random
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import httpx

from keepfs.errors import ProviderError
from keepfs.net.addresses import is_loopback
from keepfs.net.keepfs import Reply, Server, tls_context

_PASSING = (408, 429, 502, 503, 504)
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.25, 10
_IDLE_SECONDS = 4  # the server closes a connection after five
_log = logging.getLogger("keepfs.sdk")


class PooledServer(Server):
    """Safe to share between threads."""

    def __init__(
        self, url: str, key: str, *, reply_bytes: int, ca_file: str | None, timeout: float, retries: int
    ) -> None:
        super().__init__(url, key, kind="key", reply_bytes=reply_bytes, ca_file=ca_file, timeout=timeout)
        self._retries = retries
        self._client = self._new_client()

    @contextmanager
    def posted(self, path: str, body: bytes, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
        """The reply, with its body still to be read. Use `post` unless that may be of any size."""
        with closing(self._sent(path, body, headers, is_streamed=True)[0]) as response:
            try:
                yield response
            except httpx.HTTPError as error:
                raise self._unreachable(error) from None

    def post(self, path: str, body: bytes, headers: Mapping[str, str]) -> Reply:
        response, content = self._sent(path, body, headers, is_streamed=False)
        return Reply(response.status_code, response.headers, content)

    def content_of(self, response: httpx.Response) -> bytes:
        content = bytearray()
        with closing(response):
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > self._reply_bytes:
                    raise ProviderError(f"{self.url} sent a reply of over {self._reply_bytes >> 20} MiB. Ask for less.")
        return bytes(content)

    def close(self) -> None:
        """Closes the connections. The next request opens one again."""
        old, self._client = self._client, self._new_client()
        old.close()

    def _sent(
        self, path: str, body: bytes, headers: Mapping[str, str], *, is_streamed: bool
    ) -> tuple[httpx.Response, bytes]:
        attempt = 0
        while True:
            is_last = attempt == self._retries
            wait = min(_FIRST_WAIT_SECONDS * 2**attempt, _LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
            try:
                request = self._client.build_request("POST", self.url + path, content=body, headers=headers)
                response = self._client.send(request, stream=True)
                if 300 <= response.status_code < 400:
                    response.close()
                    raise ProviderError(f"{self.url} redirects, and a key never follows. Give the final address.")
                if is_last or response.status_code not in _PASSING:
                    return response, b"" if is_streamed else self.content_of(response)
                response.close()
                why, asked = str(response.status_code), response.headers.get("Retry-After", "")
                wait = min(max(wait, int(asked) if asked.isdecimal() else 0), _LONGEST_WAIT_SECONDS)
            except httpx.HTTPError as error:
                if is_last:
                    raise self._unreachable(error) from None
                why = type(error).__name__
            _log.info("%s failed with %s, and is sent again in %.1f s", path, why, wait)
            time.sleep(wait)
            attempt += 1

    def _new_client(self) -> httpx.Client:
        host = urlsplit(self.url).hostname or ""
        is_tls = self.url.startswith("https:")
        is_tunnelled = is_tls and not is_loopback(host) and not urllib.request.proxy_bypass(host)
        return httpx.Client(
            headers={**self._headers, "Content-Type": "application/json", "Accept-Encoding": "identity"},
            verify=tls_context(self._ca_file) if is_tls else False,
            proxy=urllib.request.getproxies().get("https") if is_tunnelled else None,
            trust_env=False,
            timeout=self._timeout,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=_IDLE_SECONDS),
        )
