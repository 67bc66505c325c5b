"""One call of the Memory API: screened, signed by the SDK, and repeated where that is safe."""

from __future__ import annotations

import logging
import os
import random
import re
import socket
import ssl
import time
from collections.abc import Iterator
from typing import Any, Literal

from alibabacloud_cms20240330 import models
from alibabacloud_cms20240330.client import Client
from alibabacloud_tea_openapi.exceptions import AlibabaCloudException
from alibabacloud_tea_openapi.models import Config

from keepfs.alibaba.settings import Settings
from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError, ProviderError, RefusedError
from keepfs.gate.screen import screen
from keepfs.gate.secrets import redacted, watch_for
from keepfs.model.value import Value

# The checks on all that leaves this machine.

_NAME_CHARS = 255


def check_name(what: str, name: str) -> None:
    """An empty name would widen a request's scope to everyone."""
    if not name.strip() or len(name) > _NAME_CHARS or any(char < " " for char in name):
        raise InvalidInputError(f"The {what} needs a name of 1 to {_NAME_CHARS} characters, on one line.")


def check_segment(what: str, name: str) -> None:
    """The SDK escapes all but dots, and deleting the memory `..` would delete its store."""
    check_name(what, name)
    if name in (".", ".."):
        raise InvalidInputError(f"The {what} cannot be named `{name}`. Choose another name.")


def screen_request(**parts: str | None) -> None:
    for what, text in parts.items():
        if text is None:
            continue
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidInputError(f"The {what} is not valid UTF-8. Nothing was sent. Convert it.") from None
        try:
            screen({"text": text}, "allow")
        except RefusedError as error:
            raise RefusedError(str(error).replace("the text", f"the {what}", 1)) from None


# What a failed call means: whether it took effect, whether to try again, and what to tell the user.

# Codes come before statuses, since the gateway answers an unknown key or route with 404.
_BAD_KEY = re.compile(r"AccessKey|Signature|SecurityToken|InvalidCredentials")
_BAD_ROUTE = re.compile(r"Invalid(?:Action|Api|Version|Url)")
_ABSENT = re.compile(r"NotExist|NotFound")
_QUOTED_CHARS = 200


class Failure(Value):
    error: KeepfsError
    outcome: Literal["refused", "throttled", "unknown"] = "refused"
    """Only after `unknown` may the request have been applied."""
    wait: float = 0.0
    """Seconds that the service asked for."""


def judge(error: Exception, action: str, settings: Settings) -> Failure:
    if isinstance(error, AlibabaCloudException) and error.status_code:
        return _answered(error, action, settings)
    return _unanswered(list(_causes(error)), action, settings)


def malformed(action: str, problem: str) -> ProviderError:
    return ProviderError(f"The reply to {action} is not the Memory API's: {problem}. Check the endpoint.")


def quote(text: object, settings: Settings) -> str:
    """The service's own words, as one short line with no key in it."""
    line = str(text).replace(settings.access_key_secret, "[key]").replace(settings.access_key_id, "[key]")
    return "".join(c if c.isprintable() else " " for c in redacted(line[:4096])[:_QUOTED_CHARS]).strip().rstrip(".")


def _answered(error: AlibabaCloudException, action: str, settings: Settings) -> Failure:
    status, code, body = error.status_code, str(error.code), error.data or {}
    # A complaint about a signature repeats the whole request.
    words = None if _BAD_KEY.search(code) else body.get("message") or body.get("Message")
    request = body.get("requestId") or body.get("RequestId")
    parts = (f"HTTP {status}", body.get("code") or body.get("Code"), words, request and f"request {request}")
    said = f"Alibaba Cloud failed {action} ({'; '.join(quote(part, settings) for part in parts if part)})."
    wait = (error.retry_after or 0) / 1000  # the SDK's own back-off reads it as milliseconds
    if status == 429 or code.startswith("Throttling") or (wait and status < 500):
        message = f"{said} It is throttling this account, and changed nothing. Try again later."
        return Failure(error=ProviderError(message), outcome="throttled", wait=wait)
    if status >= 500 or status == 408:
        return Failure(error=ProviderError(f"{said} Try again later."), outcome="unknown", wait=wait)
    return Failure(error=_refusal(said, status, code, action))


def _refusal(said: str, status: int, code: str, action: str) -> KeepfsError:
    if status == 401 or _BAD_KEY.search(code):
        return ProviderError(
            f"{said} It rejects the credentials: check ALIBABA_CLOUD_ACCESS_KEY_ID and ALIBABA_CLOUD_ACCESS_KEY_SECRET."
        )
    if code.startswith("InvalidTimeStamp"):
        return ProviderError(f"{said} Check this machine's clock.")
    if "Quota" in code:
        return RefusedError(f"{said} Delete something, or raise the quota.", "quota")
    if status == 403:
        return RefusedError(f"{said} Grant the key's RAM user this action in this workspace.", "policy")
    if "AlreadyExist" in code:
        return ConflictError(f"{said} Use that store, or choose another name.")
    if _BAD_ROUTE.match(code) or "Workspace" in code or action == "ListMemoryStores":
        return ProviderError(f"{said} Check the workspace, and that the endpoint is that of its region.")
    if status == 404 or _ABSENT.search(code):
        return NotFoundError(f"{said} List the folder to see what exists.")
    return InvalidInputError(f"{said} Change the name or the text.")


def _unanswered(causes: list[BaseException], action: str, settings: Settings) -> Failure:
    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    endpoint = settings.endpoint
    if caused_by(ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError):
        message = f"Cannot reach {endpoint} ({quote(causes[-1], settings)}). Check the endpoint and the network."
        return Failure(error=ProviderError(message))
    if caused_by(TimeoutError):
        message = f"{endpoint} did not answer {action} in time. Check the endpoint and the network."
    elif caused_by(OSError):
        message = f"The connection to {endpoint} failed during {action} ({quote(causes[-1], settings)}). Try again."
    else:
        message = str(malformed(action, quote(causes[-1], settings)))
    return Failure(error=ProviderError(message), outcome="unknown")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    # One of keepfs's own is only what the caller was handling.
    while error is not None and not isinstance(error, KeepfsError):
        yield error
        error = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__


# One call of the Memory API: screened, signed by the SDK, and repeated where that is safe.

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
