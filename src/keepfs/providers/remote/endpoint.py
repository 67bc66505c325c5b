"""Posts JSON to one address, with retries and a deadline."""

import json
import ssl
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import httpx

from keepfs.errors import ProviderError
from keepfs.providers.remote.credentials import is_loopback

_PAUSES = (0.25, 0.5, 1.0)
_MAX_REPLY_BYTES = 64 * 1024 * 1024
_MAX_QUOTED_CHARACTERS = 200


class _TransientError(ProviderError):
    """Another attempt may succeed."""

    retry_after = 0.0


class Endpoint:
    def __init__(self, base_url: httpx.URL, path: str, key: str | None) -> None:
        self.url = httpx.URL(f"{base_url}/{path}")
        self._key = key

    def post(self, body: Mapping[str, object], timeout: float) -> Any:
        """The parsed reply, or a ProviderError, within `timeout` seconds in all."""
        # httpx times each read apart and a DNS lookup not at all, so the waiting is done from outside.
        deadline = time.monotonic() + timeout
        reply: Future[Any] = Future()

        def exchange() -> None:
            try:
                reply.set_result(self._retrying(client, body, deadline))
            except Exception as error:
                reply.set_exception(error)

        try:
            with self._client(timeout) as client:  # Closing it also ends an exchange that overran.
                threading.Thread(target=exchange, name="keepfs-provider", daemon=True).start()
                return reply.result(timeout)
        except (TimeoutError, httpx.TimeoutException):
            message = f"{self.url} did not answer within {timeout:g} s. Check the service, or raise timeout."
        except ProviderError as error:
            message = str(error)
        except Exception as error:  # A bad proxy or certificate setting raises more than httpx's own errors.
            cause = self._quote(f"{type(error).__name__}: {error}")
            message = f"Could not reach {self.url} ({cause}). Check base_url, and that the service is running."
        # Raised out here to have no context: the errors behind it hold the request, and so the key.
        raise ProviderError(message)

    def malformed(self, problem: str) -> ProviderError:
        return ProviderError(f"{self.url} sent a malformed reply: {problem}. Check base_url and model.")

    def _client(self, timeout: float) -> httpx.Client:
        return httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=timeout,
            follow_redirects=False,
            verify=_trusted_authorities(),
            # A proxy would carry what is meant for this computer, key included, to another.
            trust_env=not is_loopback(self.url),
        )

    def _retrying(self, client: httpx.Client, body: Mapping[str, object], deadline: float) -> Any:
        for back_off in _PAUSES:
            try:
                return self._attempt(client, body)
            except _TransientError as error:
                pause = max(back_off, error.retry_after)
                if time.monotonic() + pause >= deadline:
                    raise
                time.sleep(pause)
        return self._attempt(client, body)

    def _attempt(self, client: httpx.Client, body: Mapping[str, object]) -> Any:
        content = bytearray()
        try:
            with client.stream("POST", self.url, json=body) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > _MAX_REPLY_BYTES:
                        raise self.malformed("it is far too long")
        except (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError):
            raise _TransientError(f"{self.url} broke off its reply. Check the service.") from None
        if not response.is_success:
            raise self._refusal(response, content.decode(errors="replace"))
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            raise self.malformed("it is not JSON") from None

    def _refusal(self, response: httpx.Response, text: str) -> ProviderError:
        status = response.status_code
        answered = f"{self.url} answered HTTP {status}"
        if status < 400:
            return ProviderError(f"{answered}, and redirects are not followed. Set base_url to the new address.")
        if status in (401, 403):  # Not quoted: vendors echo parts of the key.
            fix = "Check the key." if self._key else "No key was sent: name its variable in api_key_env."
            return ProviderError(f"{answered}. {fix}")
        answered += f" ({self._quote(_explanation(text))})"
        if status != 429 and status < 500:
            return ProviderError(f"{answered}. Check model, base_url and the other options.")
        error = _TransientError(f"{answered}. Try again later, or check your quota.")
        error.retry_after = _seconds(response.headers.get("Retry-After", ""))
        return error

    def _quote(self, text: str) -> str:
        if self._key:
            text = text.replace(self._key, "[key]")
        return "".join(c if c.isprintable() else " " for c in text[:_MAX_QUOTED_CHARACTERS]).strip()


@cache
def _trusted_authorities() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _explanation(text: str) -> str:
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"error": {"message": str(message)}} | {"error": str(message)} | {"detail": str(message)}:
                return message
    return text or "no reason given"


def _seconds(retry_after: str) -> float:
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0.0
