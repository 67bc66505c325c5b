"""What a failed call means: whether it took effect, whether to try again, and what to tell the user."""

from __future__ import annotations

import re
import socket
import ssl
from collections.abc import Iterator
from typing import Literal

from alibabacloud_tea_openapi.exceptions import AlibabaCloudException

from keepfs.alibaba.settings import Settings
from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError, ProviderError, RefusedError
from keepfs.gate.secrets import redacted
from keepfs.model.value import Value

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
