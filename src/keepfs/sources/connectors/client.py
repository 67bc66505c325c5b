"""The client with which a connector reads a JSON API: one request at a time, with retries, to one host only."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from keepfs.errors import InvalidInputError, ProviderError
from keepfs.gate.secrets import redacted, watch_for
from keepfs.model.value import Value
from keepfs.net import vendor
from keepfs.net.vendor import Failure, NoResponse, Response, Retries

_OPTIONS = vendor.OptionNames(url="--url", key_env="--token-env")
_PATIENCE = vendor.Patience(
    pauses=(0.5, 2, 8, 20),
    rate_limit_pauses=(1, 2, 4, 8, 16, 32, 64),
    longest_pause=15 * 60,
    retries_unreachable=True,
)
_SILENCE_SECONDS = 30
_REPLY_SECONDS = 120
_ANNOUNCED_PAUSE_SECONDS = 5
_DAY_SECONDS = 24 * 60 * 60
_MOST_REDIRECTS = 5
_REDIRECTS = (301, 302, 307, 308)
_CONFLICT = 409  # Notion asks for such a request to be repeated
_OVERLOADED = 529  # Notion's other status for a rate limit
_SHORTEST_TOKEN = 8  # a shorter one occurs in ordinary text by chance


class Reply(Value):
    status: int
    data: Any
    """The body, parsed. None if it is not JSON."""
    headers: Mapping[str, str]
    next: str | None
    """The address of the next page, if a Link header names one."""
    date: datetime
    """When the reply was sent, by the server's clock."""


class Client:
    def __init__(self, url: str, token: str | None, headers: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self._url = vendor.parse_base_url(url, _OPTIONS)
        self._token = token
        self._warn = warn
        if token:
            watch_for(token)
        self._connection = vendor.Connection(
            self._url, token, _OPTIONS, silence_seconds=_SILENCE_SECONDS, headers=headers
        )

    def get(self, path: str, params: Mapping[str, Any] | None = None, *, allow: Collection[int] = ()) -> Reply:
        """Fetch a path below the base address, or a whole URL on its host. A failing status not in `allow` raises."""
        url = self._address(path)
        return self._request("GET", url.copy_merge_params(params) if params else url, None, allow)

    def post(self, path: str, body: Mapping[str, Any], *, allow: Collection[int] = ()) -> Reply:
        """Send a query as JSON. It is retried as a GET is, so it must change nothing."""
        return self._request("POST", self._address(path), body, allow)

    def without_token(self, text: str) -> str:
        if self._token and len(self._token) >= _SHORTEST_TOKEN:
            return text.replace(self._token, "[token]")
        return text

    def close(self) -> None:
        self._connection.close()

    def _rate_limit_wait(self, reply: Reply, earlier_limits: int) -> float | None:
        """The seconds that a rate limit asks for, or None if the reply is no rate limit. A subclass may override it."""
        if vendor.outcome_of(reply.status) == "throttled" or reply.status == _OVERLOADED:
            return vendor.retry_after(reply.headers)
        return None

    def _address(self, path: str) -> httpx.URL:
        with suppress(httpx.InvalidURL):
            url = httpx.URL(path if path.startswith(("http://", "https://")) else f"{self._url}/{path.lstrip('/')}")
            if self._connection.serves(url):
                return url
        elsewhere = self._quoted("/".join(path.split("/")[:3]).rpartition("@")[2])
        raise ProviderError(
            f"{self._url.host} points to {elsewhere}, which is not the approved address, so nothing was sent there. "
            "If you trust it, add the connector again with that --url."
        )

    def _request(self, method: str, url: httpx.URL, body: object, allow: Collection[int]) -> Reply:
        retries = Retries(_PATIENCE, is_repeatable=True, on_pause=self._announce)

        def attempt() -> Reply | Failure:
            return self._attempt(method, url, body, retries)

        reply = retries.run(attempt)
        for _ in range(_MOST_REDIRECTS):
            if reply.status not in _REDIRECTS or "location" not in reply.headers:
                break
            url = self._address(str(url.join(reply.headers["location"])))
            reply = retries.run(attempt)
        if reply.status in allow or (reply.status < 300 and reply.data is not None):
            return reply
        raise self._refusal(url, reply)

    def _attempt(self, method: str, url: httpx.URL, body: object, retries: Retries) -> Reply | Failure:
        """Send the request once. The result is a Failure only if another attempt may help."""

        def failed(cause: str) -> ProviderError:
            count = f"{retries.failures + 1} times" if retries.failures else "once"
            return ProviderError(f"{self._url} failed {count} ({cause}). Check it, or try later.")

        response = self._connection.send(method, url, body, time.monotonic() + _REPLY_SECONDS)
        if isinstance(response, NoResponse):
            return Failure(error=failed(self._quoted(response.cause)), outcome=response.outcome)
        reply = self._parsed(url, response)
        if (wait := self._rate_limit_wait(reply, retries.rate_limits)) is not None:
            return Failure(error=self._rate_limit_error(wait), outcome="throttled", retry_after=wait)
        if vendor.outcome_of(reply.status) == "unknown" or reply.status == _CONFLICT:
            wait = vendor.retry_after(reply.headers)
            return Failure(error=failed(f"HTTP {reply.status}"), outcome="unknown", retry_after=wait)
        return reply

    def _parsed(self, url: httpx.URL, response: Response) -> Reply:
        data = None
        with suppress(ValueError, RecursionError):
            data = json.loads(self.without_token((response.content or b"").decode(errors="replace")))
        date = datetime.now(UTC)
        with suppress(ValueError, OverflowError):
            date = parsedate_to_datetime(response.headers.get("date", "")).astimezone(UTC)
        next_page = str(url.join(response.next_link)) if response.next_link else None
        return Reply(status=response.status, data=data, headers=response.headers, next=next_page, date=date)

    def _announce(self, failure: Failure, seconds: float) -> None:
        if failure.outcome == "throttled" and seconds >= _ANNOUNCED_PAUSE_SECONDS:
            self._warn(f"{self._url.host} asks for a pause: waiting {seconds:.0f} s.")

    def _rate_limit_error(self, seconds: float) -> ProviderError:
        until = datetime.now(UTC) + timedelta(seconds=min(seconds, _DAY_SECONDS))
        when = f"until {until:%H:%M} UTC" if seconds else "for now"
        hint = "" if self._token else " A token raises the limit."
        return ProviderError(f"The rate limit of {self._url.host} is used up {when}.{hint}")

    def _refusal(self, url: httpx.URL, reply: Reply) -> ProviderError:
        answered = f"{self._url.host} answered {self._quoted(url.path)} with HTTP {reply.status}"
        if reply.status < 400:
            what = "no JSON" if reply.status < 300 else "a redirect that leads nowhere"
            return ProviderError(f"{answered} and {what}. Check --url.")
        no_token = "No token was sent: name its variable with --token-env."
        if reply.status == 401:  # The body is not quoted, since vendors echo parts of the token.
            fix = "The token is wrong or has expired." if self._token else no_token
            return ProviderError(f"{answered}. {fix}")
        reason = self._quoted(vendor.explanation(json.dumps(reply.data) if reply.data else ""))
        if self._token:
            fix = "Check the connector's options, and that the token may read this."
        else:
            fix = f"Check the connector's options. {no_token}"
        return ProviderError(f"{answered} ({reason}). {fix}")

    def _quoted(self, text: str) -> str:
        return vendor.quoted(text, self._token, redact=redacted)


def url_option(url: str) -> httpx.URL:
    """Parse a connector's `--url`. A bad one raises InvalidInputError, since the user typed it."""
    try:
        return vendor.parse_base_url(url, _OPTIONS)
    except ProviderError as error:
        raise InvalidInputError(str(error)) from None


def token_in(variable: str | None, url: str) -> str | None:
    """The token for `url` that an environment variable holds. None if no variable is named."""
    return vendor.key_for(vendor.parse_base_url(url, _OPTIONS), variable or None, _OPTIONS)
