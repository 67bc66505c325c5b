"""Where a key or a token may be sent: over TLS, or to this machine."""

from __future__ import annotations

import ipaddress
import os
import re
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from keepfs.errors import InvalidInputError

if TYPE_CHECKING:
    from urllib.request import OpenerDirector

ALLOW_HTTP, CA_FILE = "KEEPFS_ALLOW_HTTP", "KEEPFS_CA_FILE"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def server_address(url: str) -> str:
    """That of a keepfs server, in the one spelling that a key is bound to."""
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.port != 0 and re.fullmatch(r"[!-~]+", url)
    except ValueError:
        is_sound = False
    if not is_sound or not parts.hostname or parts.query or parts.fragment or "@" in parts.netloc:
        raise InvalidInputError("The server's address must look like https://keepfs.example.com.")
    if parts.scheme == "http" and not is_loopback(parts.hostname) and os.environ.get(ALLOW_HTTP) not in ("1", "true"):
        raise InvalidInputError(
            f"A secret sent to {url} could be read on the way. Use https, or set {ALLOW_HTTP}=1 on a network you trust."
        )
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path}"


def opener_for(address: str, ca_file: str | None = None) -> OpenerDirector:
    """It has no handler for redirects, so none is followed."""
    import ssl
    from urllib import request

    opener, ca_file = request.OpenerDirector(), ca_file or os.environ.get(CA_FILE) or None
    if address.startswith("http:"):
        opener.add_handler(request.HTTPHandler())
        return opener
    try:
        opener.add_handler(request.HTTPSHandler(context=ssl.create_default_context(cafile=ca_file)))
    except OSError as error:
        raise InvalidInputError(f"Cannot read PEM certificates from {ca_file} ({CA_FILE}): {error.strerror}.") from None
    if not is_loopback(urlsplit(address).hostname or ""):
        opener.add_handler(request.ProxyHandler())
    return opener
