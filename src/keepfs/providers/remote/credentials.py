"""Decides which key, if any, a server gets."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address

import httpx

from keepfs.errors import ProviderError


def parse_base_url(base_url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(base_url.rstrip("/"))
        # The address goes into messages and into the cache, so it must have no room for a secret.
        if url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query or url.fragment):
            return url
    raise ProviderError(
        "base_url is not usable. Write it as https://host/path with no user, password or query, "
        "and name a key with api_key_env."
    )


def is_loopback(url: httpx.URL) -> bool:
    try:
        return ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"


def key_for(url: httpx.URL, api_key_env: str | None, *, vendor_env: str, vendor_hosts: Collection[str]) -> str | None:
    """The vendor's own variable is read only for the vendor's own hosts."""
    variable = api_key_env or (vendor_env if url.host in vendor_hosts else None)
    if variable is None:
        return None
    if url.scheme != "https" and not is_loopback(url):
        raise ProviderError(f"A key is never sent to {url.host} over plain HTTP. Use https in base_url.")
    # Anything else may be the key itself, pasted where its variable's name belongs.
    shown = variable if re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)*", variable) else "that api_key_env names"
    key = os.environ.get(variable, "").strip()
    if not key:
        raise ProviderError(f"The environment variable {shown} is not set. Set it to your key for {url.host}.")
    if not re.fullmatch(r"[!-~]+", key):
        raise ProviderError(f"The environment variable {shown} holds more than a key. Set it to the key alone.")
    return key
