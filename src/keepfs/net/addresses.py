"""Where a key or a token may be sent: over TLS, or to this machine."""

from __future__ import annotations

import ipaddress
import os
import re
from urllib.parse import urlsplit

from keepfs.errors import InvalidInputError

_ALLOW_HTTP = "KEEPFS_ALLOW_HTTP"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def server_address(url: str) -> str:
    """Check the address of a keepfs server, and return it in the one spelling that a saved key is bound to."""
    url = url.strip().rstrip("/")
    if not _is_well_formed(url):
        raise InvalidInputError("The server's address must look like https://keepfs.example.com.")
    parts = urlsplit(url)
    is_exposed = parts.scheme == "http" and not is_loopback(parts.hostname or "")
    if is_exposed and os.environ.get(_ALLOW_HTTP) not in ("1", "true"):
        raise InvalidInputError(
            f"A secret sent to {url} could be read on the way. "
            f"Use https, or set {_ALLOW_HTTP}=1 on a network you trust."
        )
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path}"


def _is_well_formed(url: str) -> bool:
    try:
        parts = urlsplit(url)
        port = parts.port
        host = (parts.hostname or "").encode("idna")  # fails as a connection would, on an empty or overlong label
    except ValueError:
        return False
    if parts.query or parts.fragment or "@" in parts.netloc or not re.fullmatch(r"[!-~]+", url):
        return False
    return parts.scheme in ("http", "https") and bool(host) and port != 0
