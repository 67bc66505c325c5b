"""Every setting: its default, its meaning, and what it accepts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import limits
from keepfs.model.fields import line, one_of
from keepfs.model.value import Value

MODES = ("lexical", "hybrid", "rerank")
PROVIDER_TABLES = ("embedder", "reranker", "extractor", "verifier")
_DECAY_DAYS = {
    "decision": 365, "constraint": 180, "reference": 180, "goal": 120, "preference": 90, "summary": 60, "note": 30,
}  # fmt: skip


class Setting(Value):
    default: Any
    read: Callable[[str, Any], Any]
    help: str


def _whole_number(key: str, value: object) -> int:
    if not (str(value).isdecimal() and len(str(value)) < 8):
        raise InvalidInputError(f"{key} must be a whole number under ten million, not {limits.echo(value)}.")
    return int(str(value))


def _choice(*choices: str) -> Callable[[str, Any], str]:
    return lambda key, value: one_of(key, value, choices)


SETTINGS = {
    "project": Setting(default="", read=line, help="the name at the top of a briefing; the folder's if empty"),
    "recall.mode": Setting(default="lexical", read=_choice(*MODES), help="lexical, hybrid or rerank"),
    "context.budget": Setting(default=0, read=_whole_number, help="tokens in a briefing; 0 means about 6 KB"),
    "gate.personal_data": Setting(
        default="allow", read=_choice("allow", "redact", "reject"), help="e-mail, phone: allow, redact or reject"
    ),
    "gate.find_anchors": Setting(
        default="all", read=_choice("all", "symbols", "none"), help="anchor to code in the text: all, symbols or none"
    ),
    "hooks.mode": Setting(default="lexical", read=_choice(*MODES), help="recall.mode for the hook on each prompt"),
    "hooks.capture": Setting(
        default="off", read=_choice("off", "private", "shared"), help="keep transcripts: off, private, shared (--user)"
    ),
    "consolidate.archive_after": Setting(default=90, read=_whole_number, help="days past expiry; 0 means never"),
    **{
        f"decay.{kind}": Setting(default=days, read=_whole_number, help="days until unverified; 0 means never")
        for kind, days in _DECAY_DAYS.items()
    },
}


def is_provider_option(key: str) -> bool:
    table, _, option = key.partition(".")
    return table in PROVIDER_TABLES and option.isidentifier()


def is_safe_in_a_store(key: str, value: object) -> bool:
    """A cloned repository may name a public model to run locally. Hosts, keys and code are the user's choice."""
    if key == "hooks.capture":  # nor may it record the user's conversations
        return value == "off"
    if not is_provider_option(key):
        return True
    from keepfs.providers.options import is_hub_model

    return key in ("embedder.model", "reranker.model") and is_hub_model(str(value))


def read_setting(key: str, value: object) -> Any:
    if is_provider_option(key):
        return value
    if key not in SETTINGS:
        raise InvalidInputError(f"There is no setting {key[:60]!r}. `keepfs config` lists them.")
    return SETTINGS[key].read(key, value)
