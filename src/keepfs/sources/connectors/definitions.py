"""A store's connectors as `connectors.toml` defines them: reading and saving, approving, and starting one.

The file is committed, so it may come from a stranger, and could send any variable to any host or read any folder
into the store. So a user approves a whole definition, and the approval is kept outside every store.
"""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from inspect import signature
from typing import Any

from keepfs.errors import InvalidInputError, KeepfsError, ProviderError, StorageError
from keepfs.gate.secrets import redacted
from keepfs.model import limits
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import FORMAT
from keepfs.model.value import Value
from keepfs.providers.options import check_names
from keepfs.sources.connectors.contract import Connector
from keepfs.system import files
from keepfs.system.machine import config_home

FILE = ".keepfs/connectors.toml"
IMPORT = "import"
"""The type of the definition that `import` leaves for a file or folder of the project."""
_MOST_BYTES = 256 * 1024
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,59}")
_ENTRY_POINT_GROUP = "keepfs.connectors"
# These are not entry points, so that no plug-in can take their names.
_BUILT_IN = {"folder": "Folder", "git": "Git", "github": "GitHub", "notion": "Notion"}


class Definition(Value):
    name: str
    type: str
    namespace: str
    options: Mapping[str, str]

    @property
    def digest(self) -> str:
        return files.sha256(json.dumps(self.as_dict(), sort_keys=True).encode())

    def __str__(self) -> str:
        return " ".join([self.type, *(f"{name}={value}" for name, value in self.options.items())])


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InvalidInputError(
            f"{limits.echo(name)} cannot name a connector. Use up to 60 small letters, digits, '-' and '_'."
        )
    return name


def load(root: str) -> dict[str, Definition]:
    """Every definition, by its name."""
    try:
        document = tomllib.loads(_text(root))
        check_version(FILE, document.pop("format", FORMAT))
        return {name: _definition(name, table) for name, table in document.items()}
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{FILE} cannot be used: {str(error).rstrip('.')}. Fix that file.") from None


def _definition(name: str, table: object) -> Definition:
    if not isinstance(table, dict) or "type" not in table or not all(isinstance(v, str) for v in table.values()):
        raise InvalidInputError(f"[{check_name(name)}] must be a table with a type, and all its values text")
    options = {key.lower().replace("-", "_"): value for key, value in table.items()}
    kind = options.pop("type").lower()
    namespace = options.pop("namespace", f"shared/{name}")
    return Definition(name=check_name(name), type=kind, namespace=namespace, options=options)


def save(root: str, name: str, definition: Definition | None) -> None:
    """Write a definition, or with None remove it. Comments and other definitions stay as they are."""
    import tomlkit

    document = tomlkit.parse(
        _text(root) or f"# What keepfs follows: see `keepfs connector`. It holds no token.\nformat = {FORMAT}\n"
    )
    document.pop(name, None)
    if definition:
        document[name] = {"type": definition.type, "namespace": definition.namespace, **definition.options}
    with files.explained("write", FILE):
        files.replace_file(os.path.join(root, FILE), tomlkit.dumps(document).encode())


def _text(root: str) -> str:
    with files.explained("read", FILE), suppress(FileNotFoundError):
        return files.decode(files.read_bytes(os.path.join(root, FILE), _MOST_BYTES))
    return ""


def is_approved(root: str, definition: Definition) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError), open(_approval_path(root, definition.name), "rb") as file:
        return bool(json.load(file)["digest"] == definition.digest)
    return False


def approve(root: str, definition: Definition) -> None:
    path = _approval_path(root, definition.name)
    approval = {VERSION_KEY: FORMAT, "root": root, "name": definition.name, "digest": definition.digest}
    with files.explained("write", path):
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        files.replace_file(path, json.dumps(approval).encode() + b"\n")


def withdraw(root: str, name: str) -> None:
    """Take back an approval."""
    path = _approval_path(root, name)
    with files.explained("delete", path), suppress(FileNotFoundError):
        os.remove(path)


def _approval_path(root: str, name: str) -> str:
    return os.path.join(config_home(), "connectors", f"{name}-{files.sha256(os.fsencode(root))[:16]}.json")


def start(kind: str, options: Mapping[str, str]) -> Connector:
    """Make a connector of this type, built in or from a plug-in, with these options."""
    factory = _factory(kind)
    try:
        check_names(f"The {kind} connector", factory, options)
    except ProviderError as error:
        raise InvalidInputError(str(error).replace("Add it to the settings", "Give it to `connector add`")) from None
    try:
        connector: Connector = factory(**options)
    except KeepfsError:
        raise
    except Exception as error:
        raise InvalidInputError(f"The {kind} connector cannot use its options: {described(error)}.") from None
    if not hasattr(connector, "read"):
        raise ProviderError(f"The {kind} connector has no method `read`. Update its plug-in.")
    return connector


def target_option(kind: str) -> str:
    """The option that `connector add TYPE TARGET` sets."""
    if not (name := next(iter(signature(_factory(kind)).parameters), None)):
        raise InvalidInputError(f"The {kind} connector takes no target. Leave it out.")
    return name


def described(error: Exception) -> str:
    """A plug-in's exception as a short text with no secret in it."""
    return redacted(f"{type(error).__name__}: {error}")[:300]


def _factory(kind: str) -> Any:
    if kind in _BUILT_IN:
        return getattr(import_module(f"keepfs.sources.connectors.{kind}"), _BUILT_IN[kind])
    from importlib.metadata import entry_points

    installed = entry_points(group=_ENTRY_POINT_GROUP)
    if kind not in installed.names:
        known = ", ".join(sorted({*_BUILT_IN, *installed.names}))
        raise InvalidInputError(
            f"There is no type of connector {limits.echo(kind)}. Use one of {known}, "
            f"or install a plug-in that registers it under {_ENTRY_POINT_GROUP}."
        )
    try:
        return installed[kind].load()
    except Exception as error:
        raise ProviderError(f"The {kind} connector failed to load ({described(error)}). Update its plug-in.") from None
