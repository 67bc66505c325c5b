"""The routes for enroll tokens, the enrollments that they are traded for, and the certificate authorities."""

from __future__ import annotations

import secrets
import time

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field, StrictBool
from sqlalchemy import delete, insert, select

from keepfs.errors import NotFoundError
from keepfs.server.certificates import pem, requested_key
from keepfs.server.control.access import Bearer, Shared, auth_failure, hashed, require_admin
from keepfs.server.control.disks import Id, Time, handle_of
from keepfs.server.logs import rfc3339
from keepfs.server.storage import ledger, snapshots
from keepfs.server.storage.installation import live_servers
from keepfs.server.storage.tables import disks, enroll_tokens, enrollments

router = APIRouter(prefix="/v1", tags=["enrolment"])
_TOKEN_PREFIX = "kfe_"
_BAD_TOKEN = "The enroll token is spent, expired, revoked or unknown. Each works once: issue another."


class TokenOptions(BaseModel):
    read_only: StrictBool = False
    snapshot: Id | None = Field(None, description="Makes the token read-only, and lets it read this snapshot too")


class Token(BaseModel):
    token: str
    expires_at: Time
    enrollment_id: str = Field(description="Names this token, and the enrollment that it is traded for. No secret")


class Enrollment(BaseModel):
    enrollment_id: str
    read_only: bool
    snapshot: str | None
    created_at: Time
    expires_at: Time = Field(description="Unless its certificate is renewed")


class Enrollments(BaseModel):
    enrollments: list[Enrollment]


class Enrolment(BaseModel):
    agent_id: Id
    csr: str = Field(max_length=4096, description="A PEM certificate request. Only its key is used")


class Credentials(BaseModel):
    certificate: str
    authorities: str
    servers: list[str] = Field(description="Data planes, as host:port. With no host, it is the control plane's")
    disk: str
    read_only: bool
    expires_at: Time


class TrustedAuthority(BaseModel):
    generation: int
    certificate: str
    created_at: Time
    retires_at: Time | None


class Authorities(BaseModel):
    authorities: list[TrustedAuthority]


@router.post("/agents/{agent_id}/enroll-token", dependencies=[Depends(require_admin)])
def issue_token(services: Shared, agent_id: Id, body: TokenOptions | None = None) -> Token:
    """Issues an enroll token. It is short-lived, works once, and is stored only as a hash."""
    token = _TOKEN_PREFIX + secrets.token_hex(24)
    snapshot = body.snapshot if body else None
    read_only = bool(body and body.read_only) or bool(snapshot)
    now = time.time()
    expires = now + services.settings.token_seconds
    row = {"hash": hashed(token), "read_only": read_only, "snapshot": snapshot, "expires": expires}
    with services.database.writing() as connection:
        disk = ledger.disk_of(connection, agent_id, lock=True)
        if snapshot:
            snapshots.find(connection, disk, snapshot)
        for table in (enroll_tokens, enrollments):
            connection.execute(delete(table).where(table.c.disk == disk.id, table.c.expires < now))
        connection.execute(insert(enroll_tokens).values(disk=disk.id, **row))
    services.audit.record(
        "token.issue", agent=agent_id, token_id=_token_id(token), read_only=read_only, snapshot=snapshot
    )
    return Token(token=token, expires_at=rfc3339(expires), enrollment_id=_enrollment_id(hashed(token)))


@router.post("/enroll")
def enroll(services: Shared, request: Request, token: Bearer, body: Enrolment) -> Credentials:
    """Trades an enroll token, given as the bearer, for a certificate. A request that fails does not spend the token."""
    is_valid = (enroll_tokens.c.hash == hashed(token)) & (enroll_tokens.c.expires > time.time())
    query = select(enroll_tokens, disks.c.agent).join(disks, disks.c.id == enroll_tokens.c.disk).where(is_valid)
    with services.database.reading() as connection:
        found = connection.execute(query).first()
    if not found:
        raise auth_failure(request, _BAD_TOKEN)
    if found.agent != body.agent_id:
        raise auth_failure(request, f"The enroll token is not for {body.agent_id}. Check the agent's id.")

    enrollment = _enrollment_id(found.hash)
    expires = services.authority.next_expiry()
    signed = services.authority.sign(requested_key(body.csr), found.agent, enrollment, expires)
    servers = live_servers(services.database)
    with services.database.writing() as connection:
        ledger.find_disk(connection, found.agent, lock=True)  # a revocation comes wholly before this, or after
        was_unspent = connection.execute(delete(enroll_tokens).where(is_valid)).rowcount
        if was_unspent:
            row = {"disk": found.disk, "read_only": found.read_only, "created": time.time(), "expires": expires}
            connection.execute(insert(enrollments).values(id=enrollment, snapshot=found.snapshot, **row))
    if not was_unspent:
        raise auth_failure(request, _BAD_TOKEN)

    services.metrics.certificates.labels("enrolment").inc()
    services.audit.record("agent.enroll", agent=found.agent, token_id=_token_id(token), enrollment=enrollment)
    return Credentials(
        certificate=signed.certificate,
        authorities=signed.authorities,
        servers=servers,
        disk=handle_of(found.disk),
        read_only=found.read_only,
        expires_at=rfc3339(expires),
    )


@router.get("/agents/{agent_id}/enrollments", dependencies=[Depends(require_admin)])
def list_enrollments(services: Shared, agent_id: Id) -> Enrollments:
    """Lists the enrollments whose keys open the agent's disk, oldest first."""
    with services.database.reading() as connection:
        disk = ledger.disk_of(connection, agent_id).id
        is_live = (enrollments.c.disk == disk) & (enrollments.c.expires > time.time())
        rows = connection.execute(select(enrollments).where(is_live).order_by(enrollments.c.created)).all()
    return Enrollments(
        enrollments=[
            Enrollment(
                enrollment_id=row.id,
                read_only=row.read_only,
                snapshot=row.snapshot,
                created_at=rfc3339(row.created),
                expires_at=rfc3339(row.expires),
            )
            for row in rows
        ]
    )


@router.delete("/agents/{agent_id}/enrollments/{enrollment_id}", status_code=204, dependencies=[Depends(require_admin)])
def revoke_enrollment(services: Shared, agent_id: Id, enrollment_id: Id) -> None:
    """Voids one enrollment and cuts its connections, or voids its token if that is unspent. The others stay."""
    with services.database.writing() as connection:
        disk = ledger.disk_of(connection, agent_id, lock=True).id
        unspent = connection.scalars(select(enroll_tokens.c.hash).where(enroll_tokens.c.disk == disk))
        its_token = enroll_tokens.c.hash.in_([one for one in unspent if _enrollment_id(one) == enrollment_id])
        its_row = (enrollments.c.disk == disk) & (enrollments.c.id == enrollment_id)
        voided = connection.execute(delete(enroll_tokens).where(its_token)).rowcount
        voided += connection.execute(delete(enrollments).where(its_row)).rowcount
    if not voided:
        raise NotFoundError(
            f"{agent_id} has no enrollment {enrollment_id}. It has ended already, or the id is wrong: "
            f"see `keepfs disk enrollments {agent_id}`."
        )
    services.audit.record("disk.revoke", agent=agent_id, enrollment=enrollment_id)


def _enrollment_id(token_hash: bytes) -> str:
    """It follows from the token, so the host knows it before the sandbox starts."""
    return token_hash.hex()[:32]


def _token_id(token: str) -> str:
    """The start of a token's hash, which ties its issue to its use in the audit log."""
    return hashed(token).hex()[:12]


@router.get("/authorities", dependencies=[Depends(require_admin)])
def list_authorities(services: Shared) -> Authorities:
    """Lists the trusted authorities, oldest first. There are several during a rotation (`keepfs admin rotate-ca`)."""
    return Authorities(
        authorities=[
            TrustedAuthority(
                generation=one.number,
                certificate=pem(one.signer.certificate),
                created_at=rfc3339(one.created),
                retires_at=rfc3339(one.retires) if one.retires else None,
            )
            for one in services.authority.trusted()
        ]
    )
