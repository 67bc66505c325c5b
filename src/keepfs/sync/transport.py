"""Requests to one server. A key goes only over a safe connection, and never follows a redirect."""

from __future__ import annotations

import http.client
import json
import random
import re
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from keepfs import __version__
from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NewerFormatError, ProviderError, RefusedError
from keepfs.model.addresses import CA_FILE, opener_for, server_address
from keepfs.sync import protocol

Reply = tuple[dict[str, Any], bytes]

_TIMEOUT_SECONDS = 60
_TRIES_WHEN_BUSY = 4
_LONGEST_PAUSE_SECONDS = 2


def back_off(attempt: int) -> None:
    time.sleep(random.uniform(0, min(0.05 * 2**attempt, _LONGEST_PAUSE_SECONDS)))


class Transport:
    def __init__(self, url: str, key: str) -> None:
        self.url = server_address(url)
        self._key = key.strip()
        if not re.fullmatch(r"[!-~]{1,200}", self._key):
            raise InvalidInputError("The key is empty, or has a space or an odd character in it. Copy it again.")
        self._opener = opener_for(self.url)

    def call(self, route: str, header: Mapping[str, Any], contents: Iterable[bytes] = ()) -> Reply:
        message = protocol.pack(header, contents)
        for attempt in range(1, _TRIES_WHEN_BUSY + 1):
            status, body = self._post(route, message)
            if status not in (429, 503) or attempt == _TRIES_WHEN_BUSY:
                break
            back_off(attempt + 2)
        try:
            if status == 200:
                return protocol.unpack(body)
            reply = json.loads(body)
            error = _error(status, str(reply["error"]), str(reply["error_description"])[:1000])
        except (ValueError, LookupError, TypeError, RecursionError):
            why = "redirects, and a key never follows" if 300 <= status < 400 else f"answered {status}, not as keepfs"
            raise ProviderError(f"{self.url} {why}. Check the address.") from None
        raise error

    def begin(self, route: str, header: Mapping[str, Any]) -> Callable[[], Reply]:
        """Make a call in the background. What it returns waits for the reply."""
        outcome: list[Reply | Exception] = []

        def call() -> None:
            try:
                outcome.append(self.call(route, header))
            except Exception as error:
                outcome.append(error)

        def reply() -> Reply:
            caller.join()
            if isinstance(outcome[0], Exception):
                raise outcome[0]
            return outcome[0]

        (caller := threading.Thread(target=call, daemon=True)).start()
        return reply

    def _post(self, route: str, message: bytes) -> tuple[int, bytes]:
        headers = {
            "Authorization": f"Bearer {self._key}",
            "Content-Type": protocol.MEDIA_TYPE,
            "User-Agent": f"keepfs/{__version__}",
        }
        request = urllib.request.Request(f"{self.url}{protocol.ROUTES}/{route}", message, headers)
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
                body = reply.read(protocol.MESSAGE_BYTES)
                if reply.length:
                    raise ConnectionError("its reply was cut short")
                return reply.status, body
        except (OSError, http.client.HTTPException) as error:
            cause, fix = getattr(error, "reason", error), "Check that it is running, then retry: nothing is lost"
            if isinstance(cause, ssl.SSLCertVerificationError):
                cause, fix = cause.verify_message.rstrip("."), f"If a private authority signed it, set {CA_FILE}"
            cause = getattr(cause, "strerror", None) or str(cause)[:200]
            raise ProviderError(f"Cannot reach {self.url}: {cause}. {fix}.") from None


def _error(status: int, code: str, description: str) -> KeepfsError:
    if code == "quota_exceeded":
        return RefusedError(description, "quota")
    if status in (401, 403):
        return RefusedError(description, "policy")
    if code == "newer_format":
        return NewerFormatError(description)
    return {400: InvalidInputError, 409: ConflictError}.get(status, ProviderError)(description)
