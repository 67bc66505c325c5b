"""Checks options against a factory's signature. A value may be a misplaced key, so no value is ever quoted."""

import re
from collections.abc import Callable, Mapping
from typing import Any, get_args, get_type_hints

from keepfs.errors import ProviderError

_EXPECTED = {str: "text", int: "a whole number above 0", float: "a number above 0"}


def is_hub_model(model: str) -> bool:
    """Whether this is a hub's `owner/name`. Such a name is never looked up as a folder."""
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model, re.ASCII) is not None


def check_names(title: str, factory: Callable[..., Any], options: Mapping[str, object]) -> None:
    """Refuse an unknown option, or a missing one. `title` names the provider in the message."""
    from inspect import signature  # Slow to import, and a lexical recall never gets here.

    parameters = signature(factory).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if not takes_any and (unknown := sorted(options.keys() - named.keys())):
        raise ProviderError(
            f"{title} has no option {', '.join(unknown)}. Remove it; the options are: {', '.join(named) or 'none'}."
        )
    if missing := [name for name, p in named.items() if p.default is p.empty and name not in options]:
        raise ProviderError(f"{title} needs the option {', '.join(missing)}. Add it to the settings.")


def check_values(title: str, adapter: type[Any], options: Mapping[str, object]) -> None:
    """Check the types of a built-in provider's options, which are all text or positive numbers."""
    hints = get_type_hints(adapter.__init__)
    for name, value in options.items():
        kind = (get_args(hints[name]) or [hints[name]])[0]
        if not _fits(value, kind):
            raise ProviderError(f"{title} cannot use its option {name}. Set it to {_EXPECTED[kind]}.")


def _fits(value: Any, kind: type) -> bool:
    if kind is str:
        return isinstance(value, str)
    return type(value) in (int, kind) and 0 < value < float("inf")
