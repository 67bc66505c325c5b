"""What every client of a vendor's API needs: a connection, a bounded reply, and safe words about a failure."""

import json
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache

import httpx

from keepfs.net.addresses import is_loopback

_MAX_REPLY_BYTES = 64 * 1024 * 1024
_MAX_QUOTED_CHARACTERS = 200


def open_client(url: httpx.URL, key: str | None, timeout: float, headers: Mapping[str, str] = {}) -> httpx.Client:
    return httpx.Client(
        headers={**headers, **({"Authorization": f"Bearer {key}"} if key else {})},
        timeout=timeout,
        follow_redirects=False,
        verify=_trusted_authorities(),
        # A proxy would carry what is meant for this computer, key included, to another.
        trust_env=not is_loopback(url.host),
    )


@cache
def _trusted_authorities() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def body_of(response: httpx.Response, deadline: float) -> bytes | None:
    """None if it is far too long. `deadline` is on the monotonic clock."""
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > _MAX_REPLY_BYTES:
            return None
        if time.monotonic() > deadline:
            raise httpx.ReadTimeout("the reply is too slow")
    return bytes(content)


def quoted(text: str, key: str | None) -> str:
    if key:
        text = text.replace(key, "[key]")
    return "".join(c if c.isprintable() else " " for c in text[:_MAX_QUOTED_CHARACTERS]).strip()


def explanation(text: str) -> str:
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case (
                {"error": {"message": str(said)}}
                | {"error": str(said)}
                | {"detail": str(said)}
                | {"message": str(said)}
            ):
                return said
    return text or "no reason given"


def seconds_of(retry_after: str) -> float:
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0.0
