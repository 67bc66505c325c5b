"""Requests to a vendor's API: which host gets a key, which failures are retried, and what an error may quote.

Connectors, remote models and the Alibaba Cloud back end all retry through `Retries`, and differ only in their
`Patience`. The first two send through a `Connection`. Alibaba's SDK sends its own requests, so httpx is imported
only by the functions that need it.
"""

from __future__ import annotations

import json
import math
import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import TYPE_CHECKING, Literal, TypeVar

from keepfs import __version__
from keepfs.errors import KeepfsError, ProviderError
from keepfs.model.value import Value
from keepfs.net.addresses import is_loopback

if TYPE_CHECKING:
    import ssl

    import httpx

Result = TypeVar("Result")

Outcome = Literal["refused", "unreachable", "throttled", "unknown"]
"""What became of a request that failed. Only after `unknown` may it have taken effect."""

_MAX_REPLY_BYTES = 64 * 1024 * 1024
_MAX_QUOTED_CHARS = 200
_MAX_REDACTED_CHARS = 4096


class Failure(Value):
    """One attempt that failed."""

    error: KeepfsError
    """What to raise if there is no further attempt."""
    outcome: Outcome = "refused"
    retry_after: float = 0.0
    """The seconds that the vendor asked us to wait."""


class Patience(Value):
    """How long one kind of caller keeps trying. Each pause, in seconds, allows one more attempt."""

    pauses: tuple[float, ...]
    """After a server error or a broken reply."""
    rate_limit_pauses: tuple[float, ...]
    """After throttling, which is counted apart from other failures."""
    longest_pause: float = math.inf
    """If the vendor asks for a longer wait, the request fails instead."""
    retries_unreachable: bool = False
    """Whether to retry when no connection could be made. That is worth it only if nobody waits for the answer."""
    jitter: bool = False
    """Whether each pause is shortened at random, by up to half, so that parallel callers spread out."""


class Retries:
    """The retry policy, applied to one request.

    A refusal is final. Throttling changed nothing, so it is always retried. A request with an unknown outcome is
    retried only if it `is_repeatable`. A pause is never shorter than the vendor asked for, and is not begun if it
    would end after the `deadline`, which is on the monotonic clock. `on_pause` is called before each pause.
    """

    def __init__(
        self,
        patience: Patience,
        *,
        is_repeatable: bool,
        deadline: float = math.inf,
        on_pause: Callable[[Failure, float], None] | None = None,
    ) -> None:
        self._patience = patience
        self._is_repeatable = is_repeatable
        self._deadline = deadline
        self._on_pause = on_pause
        self.rate_limits = 0
        """How many attempts so far were throttled."""
        self.failures = 0
        """How many attempts so far failed in another way."""

    def run(self, attempt: Callable[[], Result | Failure]) -> Result:
        """Call `attempt` until it returns a result, or raise the error of its last failure.

        A failure is returned, not raised, so that the error has no context: an HTTP library's exceptions hold the
        request, and so the key.
        """
        while isinstance(result := attempt(), Failure):
            if result.outcome == "unknown" and not self._is_repeatable:
                raise ProviderError(f"{result.error} It may have been applied all the same, so check first.")
            pause = self._pause_after(result)
            if pause is None or pause > self._patience.longest_pause or time.monotonic() + pause >= self._deadline:
                raise result.error
            if self._on_pause:
                self._on_pause(result, pause)
            time.sleep(pause)
        return result

    def _pause_after(self, failure: Failure) -> float | None:
        """Count the failure, and return the pause before the next attempt, or None if there is to be none."""
        patience = self._patience
        if failure.outcome == "refused" or (failure.outcome == "unreachable" and not patience.retries_unreachable):
            return None
        if failure.outcome == "throttled":
            pauses_left = patience.rate_limit_pauses[self.rate_limits :]
            self.rate_limits += 1
        else:
            pauses_left = patience.pauses[self.failures :]
            self.failures += 1
        if not pauses_left:
            return None
        pause = pauses_left[0] * random.uniform(0.5, 1) if patience.jitter else pauses_left[0]
        return max(pause, failure.retry_after)


def outcome_of(status: int) -> Outcome:
    """What a failing HTTP status means, unless the vendor documents otherwise."""
    if status == 429:
        return "throttled"
    return "unknown" if status == 408 or status >= 500 else "refused"


def retry_after(headers: Mapping[str, str]) -> float:
    """The wait that a Retry-After header asks for, as seconds or as a date. It is 0 if there is no usable one."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))  # in this order, NaN gives 0
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return 0.0


def within(seconds: float, job: Callable[[], Result]) -> Result:
    """Run `job` on a thread, and raise TimeoutError if it has not ended in time.

    httpx times each read separately and a DNS lookup not at all, so a hard limit has to be kept from outside.
    """
    from concurrent.futures import Future

    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, name="keepfs-vendor", daemon=True).start()
    return future.result(seconds)


class OptionNames(Value):
    """The options in which the user gives the address and the key's variable, for use in messages."""

    url: str
    key_env: str


def parse_base_url(base_url: str, options: OptionNames) -> httpx.URL:
    """Check an API's address. It goes into messages and into the cache, so it must have no room for a secret."""
    import httpx

    with suppress(httpx.InvalidURL):
        url = httpx.URL(base_url.rstrip("/"))
        if url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query or url.fragment):
            return url
    raise ProviderError(
        f"{options.url} is not usable. Write it as https://host/path with no user, password or query, "
        f"and name a key with {options.key_env}."
    )


def key_for(url: httpx.URL, variable: str | None, options: OptionNames) -> str | None:
    """The key in an environment variable, if it can travel safely to `url`. None if no variable is named."""
    if variable is None:
        return None
    _check_encrypted(url, options)
    # A name of any other shape may be the key itself, pasted where its variable's name belongs.
    shown = variable if re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)*", variable) else f"that {options.key_env} names"
    key = os.environ.get(variable, "").strip()
    if not key:
        raise ProviderError(f"The environment variable {shown} is not set. Set it to your key for {url.host}.")
    if not re.fullmatch(r"[!-~]+", key):
        raise ProviderError(f"The environment variable {shown} holds more than a key. Set it to the key alone.")
    return key


def _check_encrypted(url: httpx.URL, options: OptionNames) -> None:
    if url.scheme != "https" and not is_loopback(url.host):
        raise ProviderError(f"A key is never sent to {url.host} over plain HTTP. Use https in {options.url}.")


class Response(Value):
    """A whole reply, whatever its status."""

    status: int
    headers: Mapping[str, str]
    content: bytes | None
    """None if the body is over 64 MiB."""
    next_link: str | None
    """The next page, as the Link header gives it."""


class NoResponse(Value):
    """A request that got no whole reply."""

    outcome: Outcome
    cause: str
    """The HTTP library's own words. Pass them through `quoted` before showing them."""
    is_timeout: bool


class Connection:
    """Sends JSON to one scheme, host and port, with the key as a bearer token. It follows no redirect."""

    def __init__(
        self,
        base_url: httpx.URL,
        key: str | None,
        options: OptionNames,
        *,
        silence_seconds: float,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        import httpx

        self._base_url = base_url
        all_headers = {"User-Agent": f"keepfs/{__version__}", **(headers or {})}
        if key:
            _check_encrypted(base_url, options)
            all_headers["Authorization"] = f"Bearer {key}"
        self._http = httpx.Client(
            headers=all_headers,
            timeout=silence_seconds,
            follow_redirects=False,
            verify=_trusted_authorities(),
            # A proxy would carry a request that is meant for this computer, with its key, to another.
            trust_env=not is_loopback(base_url.host),
        )

    def serves(self, url: httpx.URL) -> bool:
        """Whether `url` is on this connection's host, and so may be sent the key."""
        return (url.scheme, url.netloc, url.userinfo) == (self._base_url.scheme, self._base_url.netloc, b"")

    def send(self, method: str, url: httpx.URL, body: object, deadline: float) -> Response | NoResponse:
        """Make one attempt. A body that is still arriving at the `deadline`, on the monotonic clock, is given up."""
        import httpx

        if not self.serves(url):
            raise ProviderError(f"{url.host} is not the approved address, so nothing was sent there.")
        try:
            with self._http.stream(method, url, json=body) as response:
                content = _read_body(response, deadline)
        except (httpx.HTTPError, OSError) as error:
            never_connected = isinstance(error, (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError))
            return NoResponse(
                outcome="unreachable" if never_connected else "unknown",
                cause=f"{type(error).__name__}: {error}",
                is_timeout=isinstance(error, (httpx.TimeoutException, TimeoutError)),
            )
        next_link = response.links.get("next", {}).get("url")
        return Response(status=response.status_code, headers=response.headers, content=content, next_link=next_link)

    def close(self) -> None:
        """This also ends a request that another thread still has under way."""
        self._http.close()


@cache
def _trusted_authorities() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()


def _read_body(response: httpx.Response, deadline: float) -> bytes | None:
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > _MAX_REPLY_BYTES:
            return None
        if time.monotonic() > deadline:
            raise TimeoutError("the reply is too slow")
    return bytes(content)


def quoted(text: str, *keys: str | None, redact: Callable[[str], str] = str) -> str:
    """A vendor's words as one short printable line, without the keys. `redact` removes other secrets."""
    for key in filter(None, keys):
        text = text.replace(key, "[key]")
    text = redact(text[:_MAX_REDACTED_CHARS])[:_MAX_QUOTED_CHARS]
    return "".join(char if char.isprintable() else " " for char in text).strip()


def explanation(body: str) -> str:
    """The message in the body of an error reply, or the whole body if it has none of the usual shapes."""
    with suppress(ValueError, RecursionError):
        match json.loads(body):
            case (
                {"error": {"message": str(message)}}
                | {"error": str(message)}
                | {"detail": str(message)}
                | {"message": str(message)}
            ):
                return message
    return body or "no reason given"
