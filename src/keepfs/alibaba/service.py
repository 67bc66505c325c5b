"""Calls to the Memory API: what may be sent, sending it through the SDK, and what a failure means."""

from __future__ import annotations

import logging
import os
import re
import socket
import ssl
import time
from collections.abc import Iterator
from typing import Any

from alibabacloud_cms20240330 import models
from alibabacloud_cms20240330.client import Client
from alibabacloud_tea_openapi.exceptions import AlibabaCloudException
from alibabacloud_tea_openapi.models import Config

from keepfs.alibaba.settings import Settings
from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError, ProviderError, RefusedError
from keepfs.gate.screen import screen
from keepfs.gate.secrets import redacted, watch_for
from keepfs.net import vendor
from keepfs.net.vendor import Failure

Reply = dict[str, Any]

_READ_ACTIONS = ("Get", "List", "Search")
_READ_RETRIES = 2
_RATE_LIMIT_RETRIES = 16  # enough that the deadline ends them
_LONGEST_BACK_OFF = 4.0
_CONNECT_SECONDS = 5.0
_NAME_CHARS = 255

# Error codes. They are checked before statuses, since the gateway answers an unknown key or route with 404.
_BAD_KEY = re.compile(r"AccessKey|Signature|SecurityToken|InvalidCredentials")
_BAD_ROUTE = re.compile(r"Invalid(?:Action|Api|Version|Url)")
_ABSENT = re.compile(r"NotExist|NotFound")

_log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings, *, timeout: float = 15.0, deadline: float = 20.0, pause: float = 0.2):
        """In seconds: `timeout` for one reply, `deadline` for starting the last attempt, and the first `pause`."""
        self.settings = settings
        self._timeout = timeout
        self._deadline = deadline
        pauses = tuple(min(pause * 2**step, _LONGEST_BACK_OFF) for step in range(_RATE_LIMIT_RETRIES))
        self._patience = vendor.Patience(pauses=pauses[:_READ_RETRIES], rate_limit_pauses=pauses, jitter=True)
        watch_for(settings.access_key_secret)
        check_segment("workspace", settings.workspace)
        screen_request(workspace=settings.workspace)

    def call(self, action: str, *path: str, **fields: Any) -> Reply:
        """Make one API call, and return its reply. A write that may have taken effect is never repeated.

        `path` is the store and the memory's id, as far as the action takes them. `fields` have the API's own names.
        """
        request = getattr(models, f"{action}Request")().from_map(fields)

        def attempt() -> Reply | Failure:
            result = self._attempt(action, path, request)
            if isinstance(result, Failure):
                _log.debug("%s", result.error)
            return result

        is_read = action.startswith(_READ_ACTIONS)
        retries = vendor.Retries(self._patience, is_repeatable=is_read, deadline=time.monotonic() + self._deadline)
        return retries.run(attempt)

    def _attempt(self, action: str, path: tuple[str, ...], request: Any) -> Reply | Failure:
        exchange = _Exchange(self._config())
        method = getattr(exchange, re.sub(r"\B(?=[A-Z])", "_", action).lower())
        try:
            method(self.settings.workspace, *path, request)
        except Exception as error:  # the SDK's errors share no base class
            if isinstance(error, AlibabaCloudException) and error.status_code:
                return _answered(error, action, self.settings)
            return _unanswered(list(_causes(error)), action, self.settings)
        status, body = exchange.reply["statusCode"], exchange.reply["body"]
        if status >= 300 or not isinstance(body, dict):
            return Failure(error=malformed(action, f"HTTP {status} with no result"), outcome="unknown")
        if body.get("success") is False or (body.get("code") and body.keys() <= {"code", "message", "requestId"}):
            reason = quote(f"{body.get('code')}; {body.get('message')}", self.settings)
            return Failure(error=ProviderError(f"Alibaba Cloud failed {action} ({reason}). Try again later."))
        _log.debug("%s: HTTP %s, request %s", action, status, quote(body.get("requestId"), self.settings))
        return body

    def _config(self) -> Config:
        endpoint = self.settings.endpoint
        proxied = os.environ.get("HTTP_PROXY") or os.environ.get("http_proxy")
        return Config(
            # Given the id and the secret, the SDK looks for no other credentials, such as at a metadata address.
            access_key_id=self.settings.access_key_id,
            access_key_secret=self.settings.access_key_secret,
            endpoint=endpoint.address,
            protocol=endpoint.scheme,
            connect_timeout=int(1000 * min(self._timeout, _CONNECT_SECONDS)),
            read_timeout=int(1000 * self._timeout),
            # The SDK ignores NO_PROXY. Naming a loopback endpoint as its own proxy keeps plain HTTP on this machine.
            http_proxy=str(endpoint) if proxied and endpoint.scheme == "http" else None,
        )


class _Exchange(Client):  # type: ignore[misc]
    """An SDK client that keeps the raw reply, since the SDK's models turn an unreadable one into an empty result."""

    reply: Reply

    def call_api(self, *arguments: Any) -> Reply:
        self.reply = dict(super().call_api(*arguments))
        return self.reply


def check_name(what: str, name: str) -> None:
    """Refuse a name that is too long, on several lines, or empty, which would widen a request to everyone."""
    if not name.strip() or len(name) > _NAME_CHARS or any(char < " " for char in name):
        raise InvalidInputError(f"The {what} needs a name of 1 to {_NAME_CHARS} characters, on one line.")


def check_segment(what: str, name: str) -> None:
    """Check a name that goes into a URL. The SDK leaves dots unescaped, so deleting `..` would delete the store."""
    check_name(what, name)
    if name in (".", ".."):
        raise InvalidInputError(f"The {what} cannot be named `{name}`. Choose another name.")


def screen_request(**parts: str | None) -> None:
    """Refuse to send a text that is not valid UTF-8 or holds a secret. Each keyword names its text in the error."""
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


def malformed(action: str, problem: str) -> ProviderError:
    return ProviderError(f"The reply to {action} is not the Memory API's: {problem}. Check the endpoint.")


def quote(text: object, settings: Settings) -> str:
    """The service's own words, as one short line with no key in it."""
    return vendor.quoted(str(text), settings.access_key_secret, settings.access_key_id, redact=redacted).rstrip(".")


def _answered(error: AlibabaCloudException, action: str, settings: Settings) -> Failure:
    """The failure that an error reply stands for."""
    status = error.status_code
    code = str(error.code)
    body = error.data or {}
    # A complaint about a signature repeats the whole request, so it is not quoted.
    words = None if _BAD_KEY.search(code) else body.get("message") or body.get("Message")
    request = body.get("requestId") or body.get("RequestId")
    parts = (f"HTTP {status}", body.get("code") or body.get("Code"), words, request and f"request {request}")
    summary = f"Alibaba Cloud failed {action} ({'; '.join(quote(part, settings) for part in parts if part)})."
    wait = (error.retry_after or 0) / 1000  # the SDK's own back-off reads it as milliseconds
    outcome = vendor.outcome_of(status)
    if outcome == "throttled" or code.startswith("Throttling") or (outcome == "refused" and wait):
        message = f"{summary} It is throttling this account, and changed nothing. Try again later."
        return Failure(error=ProviderError(message), outcome="throttled", retry_after=wait)
    if outcome == "unknown":
        return Failure(error=ProviderError(f"{summary} Try again later."), outcome=outcome, retry_after=wait)
    return Failure(error=_refusal(summary, status, code, action))


def _refusal(summary: str, status: int, code: str, action: str) -> KeepfsError:
    if status == 401 or _BAD_KEY.search(code):
        return ProviderError(
            f"{summary} It rejects the credentials: "
            "check ALIBABA_CLOUD_ACCESS_KEY_ID and ALIBABA_CLOUD_ACCESS_KEY_SECRET."
        )
    if code.startswith("InvalidTimeStamp"):
        return ProviderError(f"{summary} Check this machine's clock.")
    if "Quota" in code:
        return RefusedError(f"{summary} Delete something, or raise the quota.", "quota")
    if status == 403:
        return RefusedError(f"{summary} Grant the key's RAM user this action in this workspace.", "policy")
    if "AlreadyExist" in code:
        return ConflictError(f"{summary} Use that store, or choose another name.")
    if _BAD_ROUTE.match(code) or "Workspace" in code or action == "ListMemoryStores":
        return ProviderError(f"{summary} Check the workspace, and that the endpoint is that of its region.")
    if status == 404 or _ABSENT.search(code):
        return NotFoundError(f"{summary} List the folder to see what exists.")
    return InvalidInputError(f"{summary} Change the name or the text.")


def _unanswered(causes: list[BaseException], action: str, settings: Settings) -> Failure:
    """The failure of a call that got no readable reply."""

    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    endpoint = settings.endpoint
    if caused_by(ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError):
        message = f"Cannot reach {endpoint} ({quote(causes[-1], settings)}). Check the endpoint and the network."
        return Failure(error=ProviderError(message), outcome="unreachable")
    if caused_by(TimeoutError):
        message = f"{endpoint} did not answer {action} in time. Check the endpoint and the network."
    elif caused_by(OSError):
        message = f"The connection to {endpoint} failed during {action} ({quote(causes[-1], settings)}). Try again."
    else:
        message = str(malformed(action, quote(causes[-1], settings)))
    return Failure(error=ProviderError(message), outcome="unknown")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and its causes. A KeepfsError ends the chain: it is only an error that the caller was handling."""
    while error is not None and not isinstance(error, KeepfsError):
        yield error
        error = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__
