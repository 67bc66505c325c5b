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
# The everyday list describes these by their names alone. A reply explains each when it is needed.
_SELF_EVIDENT = {"id", "query", "offset", "limit", "section", "file", "durable"}
_NAMES_OF_A_WRITER = {"agent", "author", "actor", "actor_id", "by"}


def _as_list(value: object) -> object:
    """Accept one string for a list, or the list's JSON in a string. Models send both."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(value), list):
            return parsed
    return [value]


def _filled(value: object) -> object:
    """A list without its blank items."""
    return [item for item in value if not is_blank(item)] if isinstance(value, list) else value


def is_blank(value: object) -> bool:
    """Whether a value says nothing. Many models fill in every argument, with such values for those they do not mean."""
    if isinstance(value, list):
        return all(item is None or (isinstance(item, str) and not item.strip()) for item in value)
    return value in (None, {}) or (isinstance(value, str) and value.strip() in ("", "[]"))


def _not_the_user(value: object) -> object:
    if str(value).strip().lower() == "user":
        raise RefusedError("Refused: an agent cannot write on the channel `user`. Leave it out, or use `agent`.")
    return value


def choice(values: tuple[str, ...], description: str, default: Any = None) -> Any:
    """A field whose schema lists its values. They are not checked here: `Memory` does that, with a better message."""
    return Field(default, description=description, json_schema_extra={"enum": list(values)})


CHANNELS = ("agent", *OUTSIDE)
Labels = Annotated[list[str], BeforeValidator(lambda value: _filled(_as_list(value)))]
Channel = Annotated[str, BeforeValidator(_not_the_user)]
Offset = Annotated[int, Field(ge=0, description="To go on where a reply was cut: the number that it gave.")]
Most = Annotated[Annotated[int, Field(ge=1)] | None, BeforeValidator(lambda value: None if value == 0 else value)]
"""A limit. 0 is how a model leaves a number blank."""


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: ClassVar[str]
    title: ClassVar[str]
    description: ClassVar[str]
    effect: ClassVar[Literal["reads", "adds", "removes"]] = "reads"
    is_idempotent: ClassVar[bool] = True
    rare: ClassVar[tuple[str, ...]] = ()
    """The arguments that the everyday list leaves out. A call may still give them."""

    def run(self, memory: Memory) -> str:
        """Make the call, and return the text for the model."""
        raise NotImplementedError

    @classmethod
    def listed(cls, *, everyday: bool) -> types.Tool:
        """The tool as `tools/list` describes it. The everyday form has only what a model or a host acts on."""
        schema = cls.model_json_schema()
        hidden = cls.rare if everyday else ()
        properties = {name: _plain(field) for name, field in schema["properties"].items() if name not in hidden}
        inputs = {"type": "object", "properties": properties, "required": schema.get("required", [])}
        hints = types.ToolAnnotations(read_only_hint=True)
        if cls.effect != "reads":
            hints = types.ToolAnnotations(destructive_hint=cls.effect == "removes", open_world_hint=False)
        if everyday:
            for name, field in properties.items():
                for key in ("default", "minimum", *(["description"] if name in _SELF_EVIDENT else [])):
                    field.pop(key, None)
            return types.Tool(name=cls.name, description=cls.description, input_schema=inputs, annotations=hints)
        hints = types.ToolAnnotations(
            title=cls.title,
            read_only_hint=cls.effect == "reads",
            destructive_hint=cls.effect == "removes",
            idempotent_hint=cls.is_idempotent,
            open_world_hint=False,
        )
        return types.Tool(
            name=cls.name, title=cls.title, description=cls.description, input_schema=inputs, annotations=hints
        )

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> Self:
        """Check a call's arguments. No error repeats a value, since that may be a secret."""
        given: dict[str, Any] = {}
        blank: dict[str, Any] = {}
        for spelling, value in arguments.items():
            name = cls._field_named(spelling)
            if is_blank(value):
                blank[name] = value
            elif given.setdefault(name, value) != value:
                raise InvalidInputError(f"`{name}` is given twice, under two names. Give it once.")
        given = {name: value for name, value in blank.items() if cls._is_meant(name, value, blank)} | given
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = dict.fromkeys(f"`{each['loc'][0]}`: {each['msg']}." for each in error.errors())
            raise InvalidInputError(" ".join([*problems, cls._usage()])) from None

    @classmethod
    def _is_meant(cls, name: str, value: object, blank: Mapping[str, object]) -> bool:
        """Whether a blank argument counts as given. `blank` has all the blank arguments of the call."""
        return value is not None and cls.model_fields[name].is_required()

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
