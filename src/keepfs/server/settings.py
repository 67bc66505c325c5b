"""A server's settings. A flag wins over a KEEPFS_* variable, which wins over the TOML file."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from keepfs.disk.sizes import parse_size
from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.model.fields import check_version
from keepfs.net.addresses import is_loopback
from keepfs.system.files import decode, explained

_CONFIG_VARIABLE = "KEEPFS_SERVER_CONFIG"
_SECRETS = ("admin_token", "metrics_token", "encryption_key", "database")
"""Each of these settings may also be read from a file, named by the setting NAME_file."""
_PATHS = ("data_dir", "chunks", "tls_cert", "tls_key", "audit_log", *(f"{name}_file" for name in _SECRETS))
_YEAR_SECONDS = 365 * 86400


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(value: object) -> Address:
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9_.-]*)):([0-9]{1,5})", str(value))
    if not found or int(found[3]) > 65535:
        raise ValueError("give HOST:PORT, such as 127.0.0.1:8470 or [::]:8470")
    return Address(found[1] or found[2], int(found[3]))


_Address = Annotated[Address, BeforeValidator(_address)]
_Secret = Annotated[str, Field(pattern=r"^[!-~]+$")]


class Settings(BaseModel):
    """Create these with `load_settings`, which fills in the defaults that depend on other settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    data_dir: Path = Path("keepfs-data")
    database: str = Field("", repr=False)
    chunks: str = Field("", repr=False)
    encryption_key: str | None = Field(None, repr=False)

    listen: _Address = Address("127.0.0.1", 8470)
    data_listen: _Address = Address("127.0.0.1", 8471)
    data_address: _Address | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_proxy: bool = False
    admin_token: _Secret | None = Field(None, repr=False)
    metrics_token: _Secret | None = Field(None, repr=False)
    auth_failures_per_minute: int = Field(20, ge=1)

    default_grant: Annotated[int, BeforeValidator(parse_size), Field(gt=0)] = 1 << 30
    mount_prefix: str = "/mnt/keepfs"
    token_seconds: float = Field(600, gt=0, le=_YEAR_SECONDS)
    certificate_seconds: float = Field(3600, ge=2, le=_YEAR_SECONDS / 12)
    lease_seconds: float = Field(10, ge=0.1, le=3600)
    gc_grace_seconds: float = Field(86400, ge=0)
    gc_interval_seconds: float = Field(3600, ge=0, le=_YEAR_SECONDS)

    facts_provider: str | None = None
    facts_model: str | None = None
    facts_base_url: str | None = None
    facts_api_key_env: str | None = None
    facts_timeout: float | None = Field(None, gt=0)
    facts_workers: int = Field(4, ge=0, le=256)

    audit_log: str = ""
    log_level: str = Field("info", pattern="^(debug|info|warning|error)$")

    @property
    def is_exposed(self) -> bool:
        """Whether other machines can reach the control plane."""
        return self.behind_proxy or not is_loopback(self.listen.host)


NAMES = (*Settings.model_fields, *(f"{name}_file" for name in _SECRETS))


def load_settings(config: str | None = None, **flags: Any) -> Settings:
    """Merges the file, the variables and the flags. It creates nothing on disk."""
    config = config or os.environ.get(_CONFIG_VARIABLE)
    variables = {name: os.environ.get(f"KEEPFS_{name.upper()}") for name in NAMES}
    values: dict[str, Any] = {}
    for layer in (_read_file(config) if config else {}, variables, flags):
        values |= _with_secrets({name: value for name, value in layer.items() if value not in (None, "")})
    try:
        return _completed(Settings(**values))
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        subject = f"The setting {name} (KEEPFS_{name.upper()})"
        raise InvalidInputError(f"{subject} is wrong: {cause}.").about(name, called=subject) from None


def _completed(given: Settings) -> Settings:
    """Fills in the defaults that follow from `data_dir` and `listen`."""
    if given.data_address and not given.data_address.port:
        message = "The setting data_address needs the port that sandboxes connect to, which is not 0."
        raise InvalidInputError(message).about("data_address", called="The setting data_address")
    folder = given.data_dir.expanduser().absolute()
    database = given.database or str(folder / "keepfs.db")
    filled: dict[str, Any] = {
        "data_dir": folder,
        "database": database if "://" in database else f"sqlite:///{os.path.abspath(database)}",
        "chunks": given.chunks or str(folder / "chunks"),
        "audit_log": given.audit_log or str(folder / "audit.jsonl"),
    }
    if "data_listen" not in given.model_fields_set:
        host, port = given.listen
        filled["data_listen"] = Address(host, (port + 1) % 65536 if port else 0)
    return given.model_copy(update=filled)


def _read_file(path: str) -> dict[str, Any]:
    """The settings in a TOML file, with its relative paths taken from the file's folder."""
    try:
        with explained("read", path):
            values = tomllib.loads(decode(Path(path).read_bytes()))
    except tomllib.TOMLDecodeError as error:
        raise InvalidInputError(f"{path} is not valid TOML: {error}.") from None
    check_version(path, values.pop("keepfs", 1))
    for name, value in values.items():
        if name not in NAMES:
            nearest = "".join(f" The nearest is {one}." for one in get_close_matches(name, NAMES, 1))
            raise InvalidInputError(f"{path}: there is no setting {name[:60]!r}.{nearest}")
        if name in (*_PATHS, "database") and isinstance(value, str) and value not in ("", "-") and "://" not in value:
            values[name] = os.path.join(os.path.dirname(os.path.abspath(path)), os.path.expanduser(value))
    return values


def _with_secrets(layer: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces each NAME_file with NAME, set to that file's contents."""
    values = dict(layer)
    for name in _SECRETS:
        if (path := values.pop(f"{name}_file", None)) is not None:
            if name in values:
                raise InvalidInputError(f"Give {name} or {name}_file, not both.")
            try:
                with explained(f"read the {name}_file", str(path)):
                    values[name] = decode(Path(str(path)).read_bytes()).strip()
                if not values[name]:
                    raise InvalidInputError(f"The {name}_file {path} is empty.")
            except KeepfsError as error:
                error.about(f"{name}_file")
                raise
    return values
