"""The endpoint, workspace and key: from flags, then the environment, then a `.env` file."""

from __future__ import annotations

import io
import os
import re
from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast
from urllib.parse import urlsplit

from dotenv import dotenv_values

from keepfs.errors import InvalidInputError, checking
from keepfs.model import limits
from keepfs.model.value import Value
from keepfs.net.addresses import is_loopback
from keepfs.system.files import decode

_DEFAULT_ENDPOINT = "cms.cn-hangzhou.aliyuncs.com"

_SHAPE = re.compile(r"(?:(https?)://)?((?:[a-z0-9][a-z0-9.-]*|\[[0-9a-f:]+\])(?::[0-9]{1,5})?)/?")
# Not all of aliyuncs.com: anyone can rent a host there, such as the bucket cms.oss-cn-hangzhou.aliyuncs.com.
_OFFICIAL = re.compile(r"(?:cms|metrics)(?:-vpc)?\.(?:af|ap|cn|eu|me|na|sa|us)-[a-z0-9-]+\.aliyuncs\.com")
_VARIABLES = {
    "access_key_id": "ALIBABA_CLOUD_ACCESS_KEY_ID",
    "access_key_secret": "ALIBABA_CLOUD_ACCESS_KEY_SECRET",
    "workspace": "CMS_WORKSPACE",
    "endpoint": "CMS_ENDPOINT",
}
_KEY = ("access_key_id", "access_key_secret")
_ENV_FILE = ".env"
_ENV_FILE_BYTES = 256 * 1024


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


@dataclass(frozen=True, kw_only=True)
class Settings:
    endpoint: Endpoint
    workspace: str
    access_key_id: str = field(repr=False)
    access_key_secret: str = field(repr=False)


def read_settings(options: Namespace) -> Settings:
    """Read the settings, with no network. They are cached on `options`, since the file may be a pipe."""
    if not hasattr(options, "agentloop"):
        options.agentloop = _gather(options)
    return cast(Settings, options.agentloop)


def _gather(options: Namespace) -> Settings:
    given = {name: value for name, variable in _VARIABLES.items() if (value := os.environ.get(variable, "").strip())}
    given |= _from_flags(options)
    is_default_file = options.env is None
    in_file = {} if is_default_file and given.keys() == _VARIABLES.keys() else _from_file(options.env)
    values = {"endpoint": _DEFAULT_ENDPOINT, **in_file, **given}
    if missing := [name for name in _VARIABLES if name not in values]:
        raise InvalidInputError(
            f"--backend agentloop needs {', '.join(_VARIABLES[name] for name in missing)}. Set each in the "
            f"environment or in a {_ENV_FILE} file, or give {', '.join(map(_flag, missing))}."
        )
    for name in _KEY:
        if not re.fullmatch(r"[!-~]+", values[name]):
            raise InvalidInputError(f"{_VARIABLES[name]} ({_flag(name)}) holds more than a key. Give the key alone.")
    with checking("endpoint"):
        endpoint = parse_endpoint(values.pop("endpoint"))
    # The file may have come with a clone, and whoever receives a signed request can pass it on to the real service.
    file_directs_our_key = is_default_file and "endpoint" not in given and any(name in given for name in _KEY)
    if file_directs_our_key and not (endpoint.is_official or endpoint.is_loopback):
        raise InvalidInputError(
            f"The {_ENV_FILE} file in this folder names the endpoint {endpoint.address}, which is not Alibaba "
            f"Cloud's, for a key that was set elsewhere. Nothing was sent. If you trust the file, "
            f"add `-e {_ENV_FILE}`; if not, give --endpoint."
        )
    return Settings(endpoint=endpoint, **values)


def _from_flags(options: Namespace) -> dict[str, str]:
    flags = {name: value.strip() for name in (*_VARIABLES, "project") if (value := getattr(options, name)) is not None}
    for name, value in flags.items():
        if not value:  # as from an unset shell variable: falling back could reach the wrong account
            message = f"{_flag(name)} is empty. Give a value, or leave it out."
            raise InvalidInputError(message).about(name, called=_flag(name))
    project = flags.pop("project", None)
    if project and flags.setdefault("workspace", project) != project:
        raise InvalidInputError("--project is another name for --workspace, and they differ. Give one of them.")
    return flags


def _from_file(path: str | None) -> dict[str, str]:
    if path is None and not os.path.isfile(_ENV_FILE):  # a folder of that name is often a virtualenv
        return {}
    shown = _ENV_FILE if path is None else "given to --env"
    try:
        with open(_ENV_FILE if path is None else path, "rb") as file:
            text = decode(file.read(2 * _ENV_FILE_BYTES + 4))
    except OSError as error:
        raise InvalidInputError(f"Cannot read the file {shown}: {error.strerror}. Check its path and mode.") from None
    except InvalidInputError:
        raise InvalidInputError(f"The file {shown} is not text. Save it as UTF-8.") from None
    limits.check_size(f"The file {shown}", text, _ENV_FILE_BYTES, "Give a file of NAME=value lines.")
    # With interpolation, the file could copy any variable of this process into a request.
    values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {name: value for name, variable in _VARIABLES.items() if (value := (values.get(variable) or "").strip())}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_endpoint(text: str) -> Endpoint:
    """Check an endpoint. If it names no scheme, a loopback host gets plain HTTP and any other HTTPS."""
    shape = _SHAPE.fullmatch(text.lower())
    if not shape or not _is_address(shape[2]):
        raise InvalidInputError(f"The endpoint is not usable. Give a host with no path, such as {_DEFAULT_ENDPOINT}.")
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
