"""One call of the Memory API: screened, signed by the SDK, and repeated where that is safe."""

from __future__ import annotations

import logging
import os
import random
import re
import time
from collections.abc import Iterator
from typing import Any

from alibabacloud_cms20240330 import models
from alibabacloud_cms20240330.client import Client
from alibabacloud_tea_openapi.models import Config

from keepfs.alibaba.failures import Failure, judge, malformed, quote
from keepfs.alibaba.outgoing import check_segment, screen_request
from keepfs.alibaba.settings import Settings
from keepfs.errors import ProviderError
from keepfs.gate.secrets import watch_for

Reply = dict[str, Any]

_READS = ("Get", "List", "Search")
_READ_ATTEMPTS = 3
_LONGEST_PAUSE = 4.0
_CONNECT_SECONDS = 5.0

_log = logging.getLogger(__name__)


class _Exchange(Client):  # type: ignore[misc]
    """Keeps the reply as it came. The SDK's models turn one that they cannot read into an empty result."""

    reply: Reply

    def call_api(self, *arguments: Any) -> Reply:
        self.reply = dict(super().call_api(*arguments))
        return self.reply


class Service:
    def __init__(self, settings: Settings, *, timeout: float = 15.0, deadline: float = 20.0, pause: float = 0.2):
        """Seconds: to wait for one reply, after which no new attempt starts, and before the first retry."""
        self.settings = settings
        self._timeout = timeout
        self._deadline = deadline
        self._pause = pause
        watch_for(settings.access_key_secret)
        check_segment("workspace", settings.workspace)
        screen_request(workspace=settings.workspace)

    def call(self, action: str, *path: str, **fields: Any) -> Reply:
        """`path` is the store and the memory's id, as far as the action has them. Fields have their wire names."""
        request = getattr(models, f"{action}Request")().from_map(fields)
        give_up = time.monotonic() + self._deadline
        pauses = self._pauses()
        unknowns = 0
        while isinstance(result := self._attempt(action, path, request), Failure):
            _log.debug("%s", result.error)
            if result.outcome == "unknown" and not action.startswith(_READS):
                raise ProviderError(f"{result.error} It may have been applied all the same, so check first.")
            unknowns += result.outcome == "unknown"
            pause = max(next(pauses), result.wait)
            if result.outcome == "refused" or unknowns == _READ_ATTEMPTS or time.monotonic() + pause > give_up:
                # Raised out here to have no context: the SDK's errors hold the signed request.
                raise result.error
            time.sleep(pause)
        return result

    def _pauses(self) -> Iterator[float]:
        pause = self._pause
        while True:
            yield random.uniform(pause / 2, pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _attempt(self, action: str, path: tuple[str, ...], request: Any) -> Reply | Failure:
        exchange = _Exchange(self._config())
        method = getattr(exchange, re.sub(r"\B(?=[A-Z])", "_", action).lower())
        try:
            method(self.settings.workspace, *path, request)
        except Exception as error:  # the SDK's errors share no base class
            return judge(error, action, self.settings)
        status, body = exchange.reply["statusCode"], exchange.reply["body"]
        if status >= 300 or not isinstance(body, dict):
            return Failure(error=malformed(action, f"HTTP {status} with no result"), outcome="unknown")
        if body.get("success") is False or (body.get("code") and body.keys() <= {"code", "message", "requestId"}):
            said = quote(f"{body.get('code')}; {body.get('message')}", self.settings)
            return Failure(error=ProviderError(f"Alibaba Cloud failed {action} ({said}). Try again later."))
        _log.debug("%s: HTTP %s, request %s", action, status, quote(body.get("requestId"), self.settings))
        return body

    def _config(self) -> Config:
        endpoint = self.settings.endpoint
        proxied = os.environ.get("HTTP_PROXY") or os.environ.get("http_proxy")
        return Config(
            # Given both halves of a key, the SDK never looks for another, as at a metadata address.
            access_key_id=self.settings.access_key_id,
            access_key_secret=self.settings.access_key_secret,
            endpoint=endpoint.address,
            protocol=endpoint.scheme,
            connect_timeout=int(1000 * min(self._timeout, _CONNECT_SECONDS)),
            read_timeout=int(1000 * self._timeout),
            # The SDK ignores NO_PROXY. As its own proxy, a loopback endpoint keeps plain HTTP on this machine.
            http_proxy=str(endpoint) if proxied and endpoint.scheme == "http" else None,
        )
