"""The gate's first step: secrets and personal data, in the text and in every field."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from keepfs.errors import InvalidInputError, RefusedError
from keepfs.gate.secrets import Finding, find_secrets, redacted
from keepfs.model import limits
from keepfs.model.fields import FIELD_NAMES
from keepfs.model.value import Value

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:T\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)?)?")
_OWN = frozenset({*FIELD_NAMES, "text", "namespace", "user", "extra"})
# These fields identify a memory or its owner. They are never redacted, since that would merge different people.
_IDENTITY = (
    "author",
    "user",
    "namespace",
    "id",
    "ref",
    "thread",
    "created",
    "valid_until",
    "events",
    "session",
    "note_name",
)


def screen(fields: Mapping[str, Any], personal_data: str) -> dict[str, Any]:
    """Refuse fields that hold a secret, and return them with personal data treated as the setting says.

    Call this before anything else, so that no error message can quote a secret.
    """
    texts = {name: _as_text(name, value) for name, value in fields.items()}
    everything = "\n\n".join(texts.values())
    limits.check_size(
        "The memory", everything, limits.FILE_BYTES, f"Its text may have {limits.TEXT_BYTES // 1024} KiB: split it."
    )
    if find_secrets(everything):
        for name, text in texts.items():
            if found := find_secrets(text):
                raise RefusedError(
                    f"Refused: {_place(name)} holds a secret ({_kinds(found)}). Nothing was stored. "
                    "Say where it is kept instead, such as the name of its environment variable."
                ).about(name, called=_place(name))
    if personal_data == "allow":
        return dict(fields)
    from keepfs.gate.personal import find_personal

    for name, text in texts.items():
        if personal_data == "reject" and name not in _IDENTITY and (found := find_personal(text)):
            raise RefusedError(
                f"Refused: {_place(name)} holds personal data ({_kinds(found)}), and gate.personal_data is "
                "`reject`. Nothing was stored. Leave it out, or change the setting."
            ).about(name, called=_place(name))
    return {name: value if name in _IDENTITY else _redacted(value) for name, value in fields.items()}


def harmless(text: str) -> str:
    """The text without its secrets and personal data, for showing what was refused."""
    return str(_redacted(redacted(text)))


def _as_text(name: str, value: Any) -> str:
    """A field as the text that is searched."""
    if name not in _OWN:
        return _joined(_strings(value, str(name), 0))
    if name == "user" and isinstance(value, (str, int)) and str(value).isdecimal():
        return f"user id {value}"  # unlabelled, one 16-digit id in forty would be taken for a card
    if not isinstance(value, str):
        return _joined(_strings(value, "", 0))
    # A time's digits would send every imported line through the slow checks for numbers.
    return "" if name == "created" and _ISO_TIME.fullmatch(value) else value


def _joined(strings: Iterator[str]) -> str:
    """Join the strings by line breaks, stopping just past the size limit.

    A small YAML file whose aliases share their items can expand to gigabytes.
    """
    taken = []
    size = 0
    for string in strings:
        taken.append(string)
        size += len(string) + 1
        if size > limits.FILE_BYTES + 1:
            break
    return "\n".join(taken)


def _strings(value: Any, key: str, depth: int) -> Iterator[str]:
    """Each value, after its key if it has one, so that {"password": "x"} reads as an assignment."""
    if isinstance(value, str):
        yield f"{key}: {value}" if key else value
    elif depth > limits.NESTING + 1:
        raise InvalidInputError(f"Fields are nested more than {limits.NESTING} deep. Flatten them.")
    elif isinstance(value, (Mapping, Value)):
        for name, item in (value.as_dict() if isinstance(value, Value) else value).items():
            yield from _strings(item, str(name), depth + 1)
    elif isinstance(value, (list, tuple, set, frozenset)):
        yield key
        for item in value:
            yield from _strings(item, "", depth + 1)
    else:
        yield key if value is None or isinstance(value, bool) else f"{key}: {value}"


def _redacted(value: Any) -> Any:
    from keepfs.gate.personal import find_personal

    if isinstance(value, str):
        for found in reversed(find_personal(value)):
            value = f"{value[: found.start]}[{found.kind}]{value[found.end :]}"
    elif isinstance(value, Mapping):
        return {key: _redacted(item) for key, item in value.items()}
    elif isinstance(value, (list, tuple)):
        return list(map(_redacted, value))
    return value


def _place(name: str) -> str:
    if name == "text":
        return "the text"
    # The name of an extra field is not shown, since it may be the secret.
    return f"the field `{name}`" if name in _OWN else "an extra field"


def _kinds(found: list[Finding]) -> str:
    return ", ".join(dict.fromkeys(finding.kind for finding in found))
