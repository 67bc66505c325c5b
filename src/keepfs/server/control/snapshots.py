"""The routes for snapshots, forks and fsck."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Depends
from pydantic import BaseModel, Field, StrictBool

from keepfs.errors import ConflictError
from keepfs.server.control.access import Shared, require_admin
from keepfs.server.control.disks import Bytes, Disk, Id, Time, disk_from, handle_of
from keepfs.server.logs import rfc3339
from keepfs.server.storage import flushes, ledger, snapshots
from keepfs.server.storage.fsck import check_disk

router = APIRouter(prefix="/v1/entities/agent/{agent_id}", tags=["snapshots"], dependencies=[Depends(require_admin)])

_FLUSHED = "False if the disk has a writer that did not flush when asked, whose latest changes may be missing"


class NewSnapshot(BaseModel):
    name: Id | None = Field(None, description="By default the time, as in 20260302-091500")


class Snapshot(BaseModel):
    name: str
    created_at: Time
    used_bytes: int


class TakenSnapshot(Snapshot):
    flushed: bool = Field(description=_FLUSHED)


class ForkedDisk(Disk):
    flushed: bool = Field(description=_FLUSHED)


class Snapshots(BaseModel):
    snapshots: list[Snapshot]


class Restoration(BaseModel):
    force: StrictBool = Field(False, description="Cut off a writer that holds the disk")


class Fork(BaseModel):
    entity_id: Id = Field(description="The new agent")
    snapshot: Id | None = Field(None, description="By default the disk as it is")
    grant_bytes: Bytes | None = Field(None, description="0 is the grant of the original")


class Check(BaseModel):
    repair: StrictBool = Field(False, description="Forget bad chunks, and correct the usage")


class DamagedFile(BaseModel):
    path: str
    live: bool
    snapshots: list[str]


class Findings(BaseModel):
    agent_id: str
    ok: bool
    chunks: int
    bad_chunks: int
    bad_objects: list[str]
    damaged: list[DamagedFile]
    problems: list[str]
    repaired: bool


@router.get("/snapshots")
def list_snapshots(services: Shared, agent_id: Id) -> Snapshots:
    """Lists the disk's snapshots, oldest first."""
    with services.database.reading() as connection:
        rows = snapshots.listed(connection, ledger.disk_of(connection, agent_id))
    return Snapshots(snapshots=[_snapshot_from(row) for row in rows])


@router.post("/snapshots")
def create_snapshot(services: Shared, agent_id: Id, body: NewSnapshot | None = None) -> TakenSnapshot:
    """Has the disk's writer flush, and takes a snapshot. The writer keeps running."""
    flushed = flushes.flush_writer(services.database, agent_id)
    with services.database.writing() as connection:
        row = snapshots.take(connection, ledger.disk_of(connection, agent_id, lock=True), body.name if body else None)
    services.audit.record("snapshot.create", agent=agent_id, snapshot=row.name)
    return TakenSnapshot(**dict(_snapshot_from(row)), flushed=flushed)


@router.delete("/snapshots/{name}", status_code=204)
def delete_snapshot(services: Shared, agent_id: Id, name: Id) -> None:
    with services.database.writing() as connection:
        snapshots.remove(connection, ledger.disk_of(connection, agent_id, lock=True), name)
    services.audit.record("snapshot.delete", agent=agent_id, snapshot=name)


@router.post("/snapshots/{name}/restore")
def restore_snapshot(services: Shared, agent_id: Id, name: Id, body: Restoration | None = None) -> Disk:
    """Puts the disk back to a snapshot. What it held is kept as the snapshot `before-restore-TIME`."""
    force = bool(body and body.force)
    with services.database.writing() as connection:
        undo = snapshots.restore(connection, ledger.disk_of(connection, agent_id, lock=True), name, force=force)
        row = ledger.disk_of(connection, agent_id)
    services.audit.record("snapshot.restore", agent=agent_id, snapshot=name, force=force, kept_as=undo)
    return disk_from(row, services.settings)


@router.post("/fork")
def fork_disk(services: Shared, agent_id: Id, body: Fork) -> ForkedDisk:
    """Makes a copy of the disk for a new agent of the same owner.

    No bytes are copied, but it counts in full against the owner's budget. Unless a snapshot is named, the disk's
    writer flushes first.
    """
    flushed = bool(body.snapshot) or flushes.flush_writer(services.database, agent_id)
    with services.database.writing() as connection:
        source = ledger.disk_of(connection, agent_id, lock=True)
        if not ledger.create_disk(connection, body.entity_id, source.owner, body.grant_bytes or source.grant_bytes):
            raise ConflictError(f"{body.entity_id} has a disk already. Fork to a new agent, or delete that disk.")
        snapshots.fork(connection, source, body.snapshot, ledger.disk_of(connection, body.entity_id))
        row = ledger.disk_of(connection, body.entity_id)
    services.audit.record("disk.fork", agent=row.agent, disk=handle_of(row.id), source=agent_id, snapshot=body.snapshot)
    return ForkedDisk(**dict(disk_from(row, services.settings)), flushed=flushed)


@router.post("/fsck")
def check_files(services: Shared, agent_id: Id, body: Check | None = None) -> Findings:
    """Checks the disk for damage. This reads every chunk of the disk and of its snapshots, so it can take long."""
    with services.database.reading() as connection:
        disk = ledger.disk_of(connection, agent_id)
    report = check_disk(services.database, services.packs, disk.id, repair=bool(body and body.repair))
    services.audit.record("disk.fsck", agent=agent_id, ok=report.ok, repaired=report.repaired)
    return Findings(**report.as_dict())


def _snapshot_from(row: Any) -> Snapshot:
    return Snapshot(name=row.name, created_at=rfc3339(row.created), used_bytes=row.used)
