"""Posts JSON to one address, with retries and a deadline."""

import json
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from math import isfinite
from typing import Any

import httpx

from keepfs.errors import ProviderError
from keepfs.providers.remote.transport import body_of, explanation, open_client, quoted, seconds_of

# Posts JSON to one address, with retries and a deadline.

_PAUSES = (0.25, 0.5, 1.0)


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
            with open_client(self.url, self._key, timeout) as client:  # Closing it also ends an exchange that overran.
                threading.Thread(target=exchange, name="keepfs-provider", daemon=True).start()
                return reply.result(timeout)
        except (TimeoutError, httpx.TimeoutException):
            message = f"{self.url} did not answer within {timeout:g} s. Check the service, or raise timeout."
        except ProviderError as error:
            message = str(error)
        except Exception as error:  # A bad proxy or certificate setting raises more than httpx's own errors.
            cause = quoted(f"{type(error).__name__}: {error}", self._key)
            message = f"Could not reach {self.url} ({cause}). Check base_url, and that the service is running."
        # Raised out here to have no context: the errors behind it hold the request, and so the key.
        raise ProviderError(message)

    def malformed(self, problem: str) -> ProviderError:
        return ProviderError(f"{self.url} sent a malformed reply: {problem}. Check base_url and model.")

    def _retrying(self, client: httpx.Client, body: Mapping[str, object], deadline: float) -> Any:
        for back_off in _PAUSES:
            try:
                return self._attempt(client, body, deadline)
            except _TransientError as error:
                pause = max(back_off, error.retry_after)
                if time.monotonic() + pause >= deadline:
                    raise
                time.sleep(pause)
        return self._attempt(client, body, deadline)

    def _attempt(self, client: httpx.Client, body: Mapping[str, object], deadline: float) -> Any:
        try:
            with client.stream("POST", self.url, json=body) as response:
                content = body_of(response, deadline)
        except (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError):
            raise _TransientError(f"{self.url} broke off its reply. Check the service.") from None
        if content is None:
            raise self.malformed("it is far too long")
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
        answered += f" ({quoted(explanation(text), self._key)})"
        if status != 429 and status < 500:
            return ProviderError(f"{answered}. Check model, base_url and the other options.")
        error = _TransientError(f"{answered}. Try again later, or check your quota.")
        error.retry_after = seconds_of(response.headers.get("Retry-After", ""))
        return error


# The request limits and the reply format that OpenAI and Voyage share.
#
# Sizes are in UTF-8 bytes: a token is at least one, so the limits hold for any tokenizer.

QUERY_TIMEOUT = 5.0
# A batch of documents may take this many times as long as a query.
BATCH_PATIENCE = 12
_MAX_TEXTS = 128
_MAX_TEXT_BYTES = 8_000
_MAX_BATCH_BYTES = 100_000


def clip(text: str, max_bytes: int = _MAX_TEXT_BYTES) -> str:
    """Never empty, which the services refuse."""
    return text[:max_bytes].encode(errors="replace")[:max_bytes].decode(errors="ignore") or " "


def batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    total = 0
    for text in map(clip, texts):
        size = len(text.encode())
        if len(batch) == _MAX_TEXTS or total + size > _MAX_BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(text)
        total += size
    if batch:
        yield batch


def embed(endpoint: Endpoint, request: Mapping[str, object], texts: Sequence[str], timeout: float) -> list[list[float]]:
    vectors = []
    for batch in batches(texts):
        reply = endpoint.post({**request, "input": batch}, timeout)
        vectors += in_given_order(endpoint, reply, "embedding", len(batch))
    for vector in vectors:
        if not (isinstance(vector, list) and vector and all(map(is_number, vector))):
            raise endpoint.malformed("an embedding is not a list of numbers")
        if len(vector) != len(vectors[0]):
            raise endpoint.malformed("the embeddings differ in length")
    return vectors


def in_given_order(endpoint: Endpoint, reply: Any, field: str, count: int) -> list[Any]:
    try:
        by_index = {item["index"]: item[field] for item in reply["data"]}
        if len(reply["data"]) == count:
            return [by_index[index] for index in range(count)]
    except (KeyError, TypeError):
        pass
    raise endpoint.malformed(f"it does not hold one {field} for each text")


def is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and isfinite(value))
