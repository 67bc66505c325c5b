"""The base class of the tools: a pydantic model of one call's arguments, which accepts loose spellings and can run."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self

from mcp import types
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from keepfs import InvalidInputError, KeepfsError, Memory, RefusedError
from keepfs.gate.secrets import redacted
from keepfs.model.record import OUTSIDE

# What other memory servers, and keepfs's own CLI and SDK, call the same things.
_OTHER_NAMES = {
    "content": "text", "k": "limit", "tag": "tags", "anchor": "anchors", "id": "session_id", "session": "session_id",
}  # fmt: skip
_NAMES_OF_A_WRITER = {"agent", "author", "actor", "actor_id", "by"}


def _as_list(value: object) -> object:
    """Accept one string for a list, or the list's JSON in a string. Models send both."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(value), list):
            return parsed
    return [value]


def _not_the_user(value: object) -> object:
    if str(value).strip().lower() == "user":
        raise RefusedError("Refused: an agent cannot write on the channel `user`. Leave it out, or use `agent`.")
    return value


def choice(values: tuple[str, ...], description: str, default: Any = None) -> Any:
    """A field whose schema lists its values. They are not checked here: `Memory` does that, with a better message."""
    return Field(default, description=description, json_schema_extra={"enum": list(values)})


CHANNELS = ("agent", *OUTSIDE)
Labels = Annotated[list[str], BeforeValidator(_as_list)]
Channel = Annotated[str, BeforeValidator(_not_the_user)]
Offset = Annotated[int, Field(ge=0, description="To go on where a reply was cut: the number that it gave.")]


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: ClassVar[str]
    title: ClassVar[str]
    description: ClassVar[str]
    effect: ClassVar[Literal["reads", "adds", "removes"]] = "reads"
    is_idempotent: ClassVar[bool] = True

    def run(self, memory: Memory) -> str:
        """Make the call, and return the text for the model."""
        raise NotImplementedError

    @classmethod
    def listed(cls) -> types.Tool:
        """The tool as `tools/list` describes it."""
        schema = cls.model_json_schema()
        properties = {name: _plain(field) for name, field in schema["properties"].items()}
        return types.Tool(
            name=cls.name,
            title=cls.title,
            description=cls.description,
            input_schema={"type": "object", "properties": properties, "required": schema.get("required", [])},
            annotations=types.ToolAnnotations(
                title=cls.title,
                read_only_hint=cls.effect == "reads",
                destructive_hint=cls.effect == "removes",
                idempotent_hint=cls.is_idempotent,
                open_world_hint=False,
            ),
        )

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> Self:
        """Check a call's arguments. No error repeats a value, since that may be a secret."""
        given: dict[str, Any] = {}
        for spelling, value in arguments.items():
            name = cls._field_named(spelling)
            if value is not None and given.setdefault(name, value) != value:
                raise InvalidInputError(f"`{name}` is given twice, under two names. Give it once.")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = dict.fromkeys(f"`{each['loc'][0]}`: {each['msg']}." for each in error.errors())
            raise InvalidInputError(" ".join([*problems, cls._usage()])) from None

    @classmethod
    def explain(cls, error: KeepfsError) -> str:
        """The error's message, naming the tool's argument where `Memory` calls that something else."""
        name = _OTHER_NAMES.get(error.argument or "")
        if name and name in cls.model_fields and error.argument not in cls.model_fields:
            return error.naming(name)
        return str(error)

    @classmethod
    def _field_named(cls, spelling: str) -> str:
        """The field that an argument's name means, also in camelCase, in kebab-case or as another server's word."""
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", spelling[:100]).lower()
        for name in (snake, _OTHER_NAMES.get(snake)):
            if name in cls.model_fields:
                return str(name)
        why = " The caller's name is set when the server starts." if snake in _NAMES_OF_A_WRITER else ""
        raise InvalidInputError(
            f"There is no argument {redacted(spelling[:1000])[:40]!r}, so nothing was done.{why} {cls._usage()}"
        )

    @classmethod
    def _usage(cls) -> str:
        names = (f"{name} (required)" if field.is_required() else name for name, field in cls.model_fields.items())
        return f"{cls.name} takes: {', '.join(names)}."

    def given(self, *names: str) -> dict[str, Any]:
        """The named arguments that have a value, as keyword arguments."""
        return {name: value for name in names if (value := getattr(self, name)) not in (None, [])}


def _plain(field: dict[str, Any]) -> dict[str, Any]:
    """A field's schema with one type and no null, since some models' APIs refuse `anyOf`. Omitting it means null."""
    merged = {**field.get("anyOf", [{}])[0], **field}
    return {key: value for key, value in merged.items() if key not in ("anyOf", "title") and value not in (None, [])}
