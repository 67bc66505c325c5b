"""The bodies of the control API. A request's unknown fields are ignored, so that a newer SDK still works."""

from __future__ import annotations

import re
import time
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StrictBool, WithJsonSchema

from keepfs.disk.sizes import MOST_BYTES
from keepfs.server.logs import rfc3339
from keepfs.server.settings import Settings

_ID = "[A-Za-z0-9_:@+=|~-][A-Za-z0-9._:@+=|~-]{0,127}"


def checked_id(text: str) -> str:
    if not re.fullmatch(_ID, text):
        raise ValueError("an id is 1 to 128 letters, digits and . _ - : @ + = | ~, and does not start with a dot")
    return text


def _whole(value: object) -> object:
    """JSON has one kind of number, so 1e9 is whole."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Id = Annotated[str, AfterValidator(checked_id), WithJsonSchema({"type": "string", "pattern": f"^{_ID}$"})]
OptionalId = Annotated[
    str,
    AfterValidator(lambda text: text and checked_id(text)),
    WithJsonSchema({"type": "string", "pattern": f"^({_ID})?$"}),
]
Bytes = Annotated[int, Field(strict=True, ge=0, le=MOST_BYTES), BeforeValidator(_whole)]
Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]


class Allocation(BaseModel):
    entity_type: Literal["agent"]
    entity_id: Id
    owner_id: OptionalId | None = Field(None, description="Empty is the owner `default`")
    grant_bytes: Bytes | None = Field(None, description="0 is the server's default")
    quota_bytes: Bytes | None = Field(None, description="Another name for grant_bytes")


class Grant(BaseModel):
    grant_bytes: Bytes = Field(description="0 is the server's default")


class NewOwner(BaseModel):
    owner_id: OptionalId


class NewBudget(BaseModel):
    disk_bytes: Bytes | None = Field(description="null lifts the cap")


class TokenOptions(BaseModel):
    read_only: StrictBool = False


class Enrolment(BaseModel):
    agent_id: Id
    csr: str = Field(max_length=4096, description="A PEM certificate request. Only its key is used")


class Disk(BaseModel):
    agent_id: str
    owner_id: str
    handle: str
    virtual_path: str
    quota_bytes: int
    used_bytes: int
    created_at: Time
    holder: str | None = Field(description="Who has it mounted for writing")


class Disks(BaseModel):
    entities: list[Disk]
    next: str | None = Field(description="The `after` of the next page")


class Usage(BaseModel):
    owner_id: str
    used_bytes: int
    disk_bytes: int | None


class Token(BaseModel):
    token: str
    expires_at: Time


class Credentials(BaseModel):
    certificate: str
    authorities: str
    servers: list[str] = Field(description="Data planes, as host:port. With no host, it is the control plane's")
    disk: str
    read_only: bool
    expires_at: Time


def handle_of(disk: int) -> str:
    return f"{disk:016x}"


def described(row: Any, settings: Settings) -> Disk:
    """From a row of `disks`."""
    return Disk(
        agent_id=row.agent,
        owner_id=row.owner,
        handle=handle_of(row.id),
        virtual_path=f"{settings.mount_prefix.rstrip('/')}/agents/{row.agent}",
        quota_bytes=row.grant_bytes,
        used_bytes=row.used,
        created_at=rfc3339(row.created),
        holder=row.holder if row.session and row.lease_until > time.time() else None,
    )
