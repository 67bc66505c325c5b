"""Decides which key, if any, a server gets."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import httpx

from keepfs.errors import ProviderError
from keepfs.net.addresses import is_loopback


class OptionNames(NamedTuple):
    """What the user calls the address, and the name of the key's variable."""

    url: str = "base_url"
    key_env: str = "api_key_env"


_OF_MODELS = OptionNames()


def parse_base_url(base_url: str, called: OptionNames = _OF_MODELS) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(base_url.rstrip("/"))
        # The address goes into messages and into the cache, so it must have no room for a secret.
        if url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query or url.fragment):
            return url
    raise ProviderError(
        f"{called.url} is not usable. Write it as https://host/path with no user, password or query, "
        f"and name a key with {called.key_env}."
    )


def check_encrypted(url: httpx.URL, called: OptionNames) -> None:
    if url.scheme != "https" and not is_loopback(url.host):
        raise ProviderError(f"A key is never sent to {url.host} over plain HTTP. Use https in {called.url}.")


def key_for(
    url: httpx.URL,
    api_key_env: str | None,
    *,
    vendor_env: str,
    vendor_hosts: Collection[str],
    called: OptionNames = _OF_MODELS,
) -> str | None:
    """The vendor's own variable is read only for the vendor's own hosts."""
    variable = api_key_env or (vendor_env if url.host in vendor_hosts else None)
    if variable is None:
        return None
    check_encrypted(url, called)
    # Anything else may be the key itself, pasted where its variable's name belongs.
    shown = variable if re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)*", variable) else f"that {called.key_env} names"
    key = os.environ.get(variable, "").strip()
    if not key:
        raise ProviderError(f"The environment variable {shown} is not set. Set it to your key for {url.host}.")
    if not re.fullmatch(r"[!-~]+", key):
        raise ProviderError(f"The environment variable {shown} holds more than a key. Set it to the key alone.")
    return key
