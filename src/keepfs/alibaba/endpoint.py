"""Where requests go, and whether they may go there unencrypted."""

from __future__ import annotations

import re
from contextlib import suppress
from urllib.parse import urlsplit

from keepfs.errors import InvalidInputError
from keepfs.model.addresses import is_loopback
from keepfs.model.value import Value

DEFAULT_ENDPOINT = "cms.cn-hangzhou.aliyuncs.com"

_SHAPE = re.compile(r"(?:(https?)://)?((?:[a-z0-9][a-z0-9.-]*|\[[0-9a-f:]+\])(?::[0-9]{1,5})?)/?")
# Not all of aliyuncs.com: anyone can rent a host there, such as the bucket cms.oss-cn-hangzhou.aliyuncs.com.
_OFFICIAL = re.compile(r"(?:cms|metrics)(?:-vpc)?\.(?:af|ap|cn|eu|me|na|sa|us)-[a-z0-9-]+\.aliyuncs\.com")


class Endpoint(Value):
    scheme: str
    address: str
    """The host, with its port if it has one."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}"

    @property
    def is_loopback(self) -> bool:
        return _is_loopback(self.address)

    @property
    def is_official(self) -> bool:
        return bool(_OFFICIAL.fullmatch(self.address))


def parse_endpoint(text: str) -> Endpoint:
    """With no scheme, loopback is plain HTTP and all else HTTPS."""
    shape = _SHAPE.fullmatch(text.lower())
    if not shape or not _is_address(shape[2]):
        raise InvalidInputError(f"The endpoint is not usable. Give a host with no path, such as {DEFAULT_ENDPOINT}.")
    scheme, address = shape.groups()
    if scheme == "http" and not _is_loopback(address):
        raise InvalidInputError("Plain HTTP is only for an endpoint on this machine. Use https://, or no scheme.")
    return Endpoint(scheme=scheme or ("http" if _is_loopback(address) else "https"), address=address)


def _is_address(address: str) -> bool:
    with suppress(ValueError):
        return urlsplit(f"//{address}").port != 0
    return False


def _is_loopback(address: str) -> bool:
    return is_loopback(urlsplit(f"//{address}").hostname or "")
