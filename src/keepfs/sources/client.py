"""Reads a vendor's JSON API: one request at a time, with retries, and with its token for one host only."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from keepfs import __version__
from keepfs.errors import ProviderError
from keepfs.gate.secrets import redacted, watch_for
from keepfs.model.value import Value
from keepfs.providers.remote import transport
from keepfs.providers.remote.credentials import OptionNames, check_encrypted, key_for, parse_base_url

OPTIONS = OptionNames(url="--url", key_env="--token-env")
LONGEST_WAIT_SECONDS = 15 * 60
_PAUSES = (0.5, 2.0, 8.0, 20.0)
_MOST_WAITS = 6
_MOST_REDIRECTS = 5
_SILENCE_SECONDS, _REPLY_SECONDS = 30, 120
_SHORTEST_TOKEN = 8  # anything shorter is in ordinary text by chance


class Reply(Value):
    status: int
    data: Any
    """The body, parsed. None if it is not JSON."""
    headers: Mapping[str, str]
    next: str | None
    """The next page, if a Link header names one."""
    date: datetime
    """By the server's clock."""


def token_in(variable: str | None, url: str) -> str | None:
    return key_for(parse_base_url(url, OPTIONS), variable, vendor_env="", vendor_hosts=(), called=OPTIONS)


class Client:
    def __init__(self, url: str, token: str | None, headers: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self._url = parse_base_url(url, OPTIONS)
        self._token = token
        self._warn = warn
        if token:
            check_encrypted(self._url, OPTIONS)
            watch_for(token)
        headers = {"User-Agent": f"keepfs/{__version__}", **headers}
        self._http = transport.open_client(self._url, token, _SILENCE_SECONDS, headers)

    def get(self, path: str, params: Mapping[str, Any] | None = None, *, allow: Collection[int] = ()) -> Reply:
        """`path` is added to the base, or is a whole URL on its host. A failure raises unless `allow` has it."""
        return self._request(
            "GET", self._address(path).copy_merge_params(params) if params else self._address(path), None, allow
        )

    def post(self, path: str, body: Mapping[str, Any], *, allow: Collection[int] = ()) -> Reply:
        """For queries: it is retried as a GET is."""
        return self._request("POST", self._address(path), body, allow)

    def without_token(self, text: str) -> str:
        return text.replace(self._token, "[token]") if self._token and len(self._token) >= _SHORTEST_TOKEN else text

    def close(self) -> None:
        self._http.close()

    def _limit_pause(self, reply: Reply, waits: int) -> float | None:
        """How long to wait, if this reply is a rate limit. `waits` have come before it."""
        if reply.status not in (429, 529):
            return None
        return transport.seconds_of(reply.headers.get("retry-after", "")) or 2.0 ** (waits + 1)

    def _address(self, path: str) -> httpx.URL:
        with suppress(httpx.InvalidURL):
            url = httpx.URL(path if path.startswith(("http://", "https://")) else f"{self._url}/{path.lstrip('/')}")
            if (url.scheme, url.netloc, url.userinfo) == (self._url.scheme, self._url.netloc, b""):
                return url
        elsewhere = self._quoted("/".join(path.split("/")[:3]).rpartition("@")[2])
        raise ProviderError(
            f"{self._url.host} points to {elsewhere}, which is not the approved address, so nothing was sent there. "
            "If you trust it, add the connector again with that --url."
        )

    def _request(self, method: str, url: httpx.URL, body: object, allow: Collection[int]) -> Reply:
        failures = waits = redirects = 0
        while True:
            reply = self._attempt(method, url, body)
            if isinstance(reply, Reply) and (pause := self._limit_pause(reply, waits)) is not None:
                self._wait_out(pause, waits := waits + 1)
            elif isinstance(reply, str) or reply.status in (408, 409) or reply.status >= 500:
                if failures == len(_PAUSES):
                    cause = reply if isinstance(reply, str) else f"HTTP {reply.status}"
                    raise ProviderError(f"{self._url} failed {failures + 1} times ({cause}). Check it, or try later.")
                asked = 0 if isinstance(reply, str) else transport.seconds_of(reply.headers.get("retry-after", ""))
                time.sleep(max(_PAUSES[failures], min(asked, LONGEST_WAIT_SECONDS)))
                failures += 1
            elif reply.status in (301, 302, 307, 308) and redirects < _MOST_REDIRECTS and "location" in reply.headers:
                url, redirects = self._address(str(url.join(reply.headers["location"]))), redirects + 1
            elif reply.status in allow or (reply.status < 300 and reply.data is not None):
                return reply
            else:
                raise self._refusal(url, reply)

    def _attempt(self, method: str, url: httpx.URL, body: object) -> Reply | str:
        """The reply, or why there is none. No exception leaves here, as each holds the request and so the token."""
        try:
            with self._http.stream(method, url, json=body) as response:
                content = transport.body_of(response, time.monotonic() + _REPLY_SECONDS)
        except (httpx.HTTPError, OSError) as error:
            return self._quoted(f"{type(error).__name__}: {error}")
        data, date = None, datetime.now(UTC)
        with suppress(ValueError, RecursionError):
            data = json.loads(self.without_token((content or b"").decode(errors="replace")))
        with suppress(ValueError):
            date = parsedate_to_datetime(response.headers.get("date", "")).astimezone(UTC)
        link = response.links.get("next", {}).get("url")
        following = link and str(url.join(link))
        return Reply(status=response.status_code, data=data, headers=response.headers, next=following, date=date)

    def _wait_out(self, seconds: float, waits: int) -> None:
        if not seconds <= LONGEST_WAIT_SECONDS or waits > _MOST_WAITS:
            until = datetime.now(UTC) + timedelta(seconds=seconds if seconds < 86400 else 86400)
            more = "" if self._token else " A token raises the limit."
            raise ProviderError(f"The rate limit of {self._url.host} is used up until {until:%H:%M} UTC.{more}")
        if seconds >= 5:
            self._warn(f"{self._url.host} asks for a pause: waiting {seconds:.0f} s.")
        time.sleep(max(seconds, 0))

    def _refusal(self, url: httpx.URL, reply: Reply) -> ProviderError:
        answered = f"{self._url.host} answered {self._quoted(url.path)} with HTTP {reply.status}"
        if reply.status < 400:
            what = "no JSON" if reply.status < 300 else "a redirect that leads nowhere"
            return ProviderError(f"{answered} and {what}. Check --url.")
        no_token = "No token was sent: name its variable with --token-env."
        if reply.status == 401:  # not quoted: vendors echo parts of the token
            return ProviderError(f"{answered}. {'The token is wrong or has expired.' if self._token else no_token}")
        said = self._quoted(transport.explanation(json.dumps(reply.data) if reply.data else ""))
        fix = "Check the connector's options" + (
            ", and that the token may read this." if self._token else f". {no_token}"
        )
        return ProviderError(f"{answered} ({said}). {fix}")

    def _quoted(self, text: str) -> str:
        return transport.quoted(redacted(text), self._token)
