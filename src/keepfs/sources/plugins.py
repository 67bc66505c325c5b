"""Find a type of connector by name, and start it with its options."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from inspect import signature
from typing import Any

from keepfs.errors import InvalidInputError, KeepfsError, ProviderError
from keepfs.gate.secrets import redacted
from keepfs.model import limits
from keepfs.providers.options import check_names
from keepfs.sources.contract import Connector

GROUP = "keepfs.connectors"
# Not entry points, so that no plug-in can take these names.
_BUILT_IN = {"folder": "Folder", "github": "GitHub", "notion": "Notion"}


def start(kind: str, options: Mapping[str, str]) -> Connector:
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
    return redacted(f"{type(error).__name__}: {error}")[:300]


def _factory(kind: str) -> Any:
    if kind in _BUILT_IN:
        return getattr(import_module(f"keepfs.sources.connectors.{kind}"), _BUILT_IN[kind])
    from importlib.metadata import entry_points

    installed = entry_points(group=GROUP)
    if kind not in installed.names:
        known = ", ".join(sorted({*_BUILT_IN, *installed.names}))
        raise InvalidInputError(
            f"There is no type of connector {limits.echo(kind)}. Use one of {known}, "
            f"or install a plug-in that registers it under {GROUP}."
        )
    try:
        return installed[kind].load()
    except Exception as error:
        raise ProviderError(f"The {kind} connector failed to load ({described(error)}). Update its plug-in.") from None
