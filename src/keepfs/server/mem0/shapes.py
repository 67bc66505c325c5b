"""What mem0's clients send. An option that is not listed here is refused by name, unless it is off or empty."""

from __future__ import annotations

import ast
import json
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from keepfs.model import limits
from keepfs.model.mem0 import ENTITIES

_CHANGE_NOTHING = {"org_id", "project_id", "org_name", "project_name", "version", "api_version", "source"}
"""The key alone says which project is meant, and the route which version. `source` is a label for mem0's statistics."""
_ALWAYS_ON = {"latest_only", "keyword_search"}
_LONGEST_IN_A_URL = 8000


def _from_url(value: object) -> object:
    """Python's client puts a dict in a URL as its `repr`."""
    if isinstance(value, str) and len(value) <= _LONGEST_IN_A_URL:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value)
    return value


Map = Annotated[dict[str, Any] | None, BeforeValidator(_from_url)]


class Options(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    @model_validator(mode="after")
    def _can_be_honoured(self) -> Self:
        asked = {name[:40] for name, value in (self.model_extra or {}).items() if value and value != "false"}
        if refused := sorted(asked - _CHANGE_NOTHING - _ALWAYS_ON)[:10]:
            raise ValueError(f"keepfs does not support {', '.join(refused)}, so nothing was done. Leave it out")
        return self


class Scoped(Options):
    user_id: str | None = None
    agent_id: str | None = None
    run_id: str | None = None
    app_id: str | None = None
    metadata: Map = None
    filters: Map = None
    output_format: Literal["v1.0", "v1.1"] | None = None

    def entities(self) -> dict[str, str | None]:
        """Those that are given. A `user_id` of null stays, to be refused: it is what a failed login gives."""
        given = {name: getattr(self, name) for name in ENTITIES if name in self.model_fields_set}
        return {name: value for name, value in given.items() if value is not None or name == "user_id"}

    def condition(self) -> dict[str, Any]:
        """Every option that selects memories, as one filter."""
        parts = (self.entities(), self.filters, self.metadata and {"metadata": self.metadata})
        return {"AND": [part for part in parts if part]}


class Mem0Add(Scoped):
    messages: str | dict[str, Any] | list[Any]
    infer: bool | None = None
    timestamp: int | float | str | None = None
    async_mode: bool | None = None


class Mem0Search(Scoped):
    query: str
    top_k: Annotated[int, Field(ge=1, le=limits.PAGE)] | None = None
    limit: Annotated[int, Field(ge=1, le=limits.PAGE)] | None = None
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    fields: list[str] | None = None


class Mem0List(Scoped):
    page: Annotated[int, Field(ge=1)] | None = None
    page_size: Annotated[int, Field(ge=1, le=limits.PAGE)] | None = None
    start_date: str | None = None
    end_date: str | None = None
    fields: list[str] | None = None

    def condition(self) -> dict[str, Any]:
        span = {name: day for name, day in {"gte": self.start_date, "lte": self.end_date}.items() if day}
        return {"AND": [*super().condition()["AND"], *([{"created_at": span}] if span else [])]}


class Mem0Paging(Options):
    page: Annotated[int, Field(ge=1)] | None = None
    page_size: Annotated[int, Field(ge=1, le=limits.PAGE)] | None = None


class Mem0Update(Options):
    text: str | None = None
    metadata: dict[str, Any] | None = None
