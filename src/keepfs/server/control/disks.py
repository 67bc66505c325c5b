"""The routes for disks and their owners, and the field types that the other routes share.

The paths and fields are those that orlop's SDK uses. Unknown fields are ignored, so that a newer SDK still works.
"""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, WithJsonSchema
from sqlalchemy import select, update

from keepfs.disk.sizes import MOST_BYTES
from keepfs.errors import ConflictError
from keepfs.server.control.access import Shared, require_admin
from keepfs.server.logs import rfc3339
from keepfs.server.settings import Settings
from keepfs.server.storage import ledger
from keepfs.server.storage.tables import disks, owners

_ID_PATTERN = "[A-Za-z0-9_:@+=|~-][A-Za-z0-9._:@+=|~-]{0,127}"
Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]

router = APIRouter(prefix="/v1", tags=["disks"], dependencies=[Depends(require_admin)])
_DISK_PATH = "/entities/agent/{agent_id}"


def _checked_id(text: str) -> str:
    if not re.fullmatch(_ID_PATTERN, text):
        raise ValueError("an id is 1 to 128 letters, digits and . _ - : @ + = | ~, and does not start with a dot")
    return text


def _whole_number(value: object) -> object:
    """Accepts a float such as 1e9 as an integer, since JSON has only one kind of number."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Id = Annotated[str, AfterValidator(_checked_id), WithJsonSchema({"type": "string", "pattern": f"^{_ID_PATTERN}$"})]
OptionalId = Annotated[
    str,
    AfterValidator(lambda text: text and _checked_id(text)),
    WithJsonSchema({"type": "string", "pattern": f"^({_ID_PATTERN})?$"}),
]
Bytes = Annotated[int, Field(strict=True, ge=0, le=MOST_BYTES), BeforeValidator(_whole_number)]

Cap = Annotated[int, Field(strict=True, ge=1, le=MOST_BYTES), BeforeValidator(_whole_number)]


class Allocation(BaseModel):
    entity_type: Literal["agent"]
    entity_id: Id
    owner_id: OptionalId | None = Field(None, description="Empty is the owner `default`")
    grant_bytes: Bytes | None = Field(None, description="0 is the server's default")
    quota_bytes: Bytes | None = Field(None, description="Another name for grant_bytes")


class Grant(BaseModel):
    grant_bytes: Cap


class NewOwner(BaseModel):
    owner_id: OptionalId


class NewBudget(BaseModel):
    disk_bytes: Cap | None = Field(description="null lifts the cap")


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


@router.post("/entities")
def allocate_disk(services: Shared, body: Allocation) -> Disk:
    """Creates the agent's disk. A disk that already exists is returned unchanged."""
    agent = body.entity_id
    owner = body.owner_id or ledger.DEFAULT_OWNER
    grant = body.grant_bytes or body.quota_bytes or services.settings.default_grant
    is_new = False
    with services.database.writing() as connection:
        while not (row := ledger.find_disk(connection, agent)):  # another server may be making or deleting it
            is_new = ledger.create_disk(connection, agent, owner, grant)
    if body.owner_id and row.owner != owner:
        raise ConflictError(f"The disk of {agent} belongs to {row.owner}. Reassign it, or use another agent id.")
    if is_new:
        services.audit.record("disk.create", agent=agent, disk=handle_of(row.id), owner=owner, grant_bytes=grant)
    return disk_from(row, services.settings)


@router.get("/entities")
def list_disks(
    services: Shared,
    owner_id: OptionalId = "",
    after: OptionalId = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 1000,
) -> Disks:
    """Lists disks in the order of their agents' ids, a page at a time."""
    query = select(disks).where(disks.c.agent > after).order_by(disks.c.agent).limit(limit + 1)
    if owner_id:
        query = query.where(disks.c.owner == owner_id)
    with services.database.reading() as connection:
        rows = connection.execute(query).all()
    page = [disk_from(row, services.settings) for row in rows[:limit]]
    return Disks(entities=page, next=page[-1].agent_id if len(rows) > limit else None)


@router.get(_DISK_PATH)
def get_disk(services: Shared, agent_id: Id) -> Disk:
    with services.database.reading() as connection:
        return disk_from(ledger.disk_of(connection, agent_id), services.settings)


@router.patch(_DISK_PATH)
def resize_disk(services: Shared, agent_id: Id, body: Grant) -> Disk:
    """Changes the grant. If the disk already holds more, nothing is lost, but it cannot grow."""
    grant = body.grant_bytes
    with services.database.writing() as connection:
        this = disks.c.id == ledger.disk_of(connection, agent_id, lock=True).id
        row = connection.execute(update(disks).where(this).values(grant_bytes=grant).returning(disks)).one()
    services.audit.record("disk.resize", agent=agent_id, grant_bytes=grant)
    return disk_from(row, services.settings)


@router.delete(_DISK_PATH, status_code=204)
def delete_disk(services: Shared, agent_id: Id) -> None:
    """Revokes the agent, and erases its files and snapshots. It is no error if there is no such disk."""
    with services.database.writing() as connection:
        if not (row := ledger.find_disk(connection, agent_id, lock=True)):
            return
        ledger.delete_disk(connection, row)
    services.audit.record("disk.delete", agent=agent_id, disk=handle_of(row.id), owner=row.owner, used_bytes=row.used)


@router.post(f"{_DISK_PATH}/reassign", status_code=204)
def reassign_disk(services: Shared, agent_id: Id, body: NewOwner) -> None:
    """Gives the disk to another owner, against whose budget it then counts. No data moves."""
    owner = body.owner_id or ledger.DEFAULT_OWNER
    with services.database.writing() as connection:
        row = ledger.disk_of(connection, agent_id, lock=True)
        if row.owner == owner:
            return
        ledger.reassign(connection, row, owner)
    services.audit.record("disk.reassign", agent=agent_id, owner=owner, former_owner=row.owner)


@router.post("/agents/{agent_id}/revoke", status_code=204)
def revoke_agent(services: Shared, agent_id: Id) -> None:
    """Voids the agent's certificates and unspent tokens, and cuts its connections. Its files stay."""
    with services.database.writing() as connection:
        ledger.revoke(connection, ledger.disk_of(connection, agent_id, lock=True).id)
    services.audit.record("disk.revoke", agent=agent_id)


@router.post("/entities/account/{owner_id}/budget")
def set_budget(services: Shared, owner_id: Id, body: NewBudget) -> Usage:
    """Caps the total that all of the owner's disks may hold."""
    with services.database.writing() as connection:
        row = ledger.set_budget(connection, owner_id, body.disk_bytes)
    services.audit.record("owner.budget", owner=owner_id, disk_bytes=body.disk_bytes)
    return Usage(owner_id=owner_id, used_bytes=row.used, disk_bytes=row.budget)


@router.get("/tenants/{owner_id}/usage")
def get_usage(services: Shared, owner_id: Id) -> Usage:
    with services.database.reading() as connection:
        row = connection.execute(select(owners).where(owners.c.id == owner_id)).first()
    return Usage(owner_id=owner_id, used_bytes=row.used if row else 0, disk_bytes=row.budget if row else None)


def handle_of(disk: int) -> str:
    """A disk's id as the API shows it."""
    return f"{disk:016x}"


def disk_from(row: Any, settings: Settings) -> Disk:
    """Describes a row of the table `disks`."""
    return Disk(
        agent_id=row.agent,
        owner_id=row.owner,
        handle=handle_of(row.id),
        virtual_path=f"{settings.mount_prefix.rstrip('/')}/agents/{row.agent}",
        quota_bytes=row.grant_bytes,
        used_bytes=row.used,
        created_at=rfc3339(row.created),
        holder=row.holder if ledger.is_leased(row) else None,
    )
