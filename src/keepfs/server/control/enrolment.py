"""The routes that issue an enroll token, trade it for a certificate, and list the certificate authorities."""

from __future__ import annotations

import secrets
import time

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field, StrictBool
from sqlalchemy import delete, insert, select

from keepfs.server.certificates import pem, requested_key
from keepfs.server.control.access import Bearer, Shared, auth_failure, hashed, require_admin
from keepfs.server.control.disks import Id, Time, handle_of
from keepfs.server.logs import rfc3339
from keepfs.server.storage import ledger
from keepfs.server.storage.installation import live_servers
from keepfs.server.storage.tables import disks, enroll_tokens, enrollments

router = APIRouter(prefix="/v1", tags=["enrolment"])
_TOKEN_PREFIX = "kfe_"
_BAD_TOKEN = "The enroll token is spent, expired, revoked or unknown. Each works once: issue another."


class TokenOptions(BaseModel):
    read_only: StrictBool = False


class Token(BaseModel):
    token: str
    expires_at: Time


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
    read_only = bool(body and body.read_only)
    now = time.time()
    expires = now + services.settings.token_seconds
    row = {"hash": hashed(token), "read_only": read_only, "expires": expires}
    with services.database.writing() as connection:
        disk = ledger.disk_of(connection, agent_id, lock=True).id
        for table in (enroll_tokens, enrollments):
            connection.execute(delete(table).where(table.c.disk == disk, table.c.expires < now))
        connection.execute(insert(enroll_tokens).values(disk=disk, **row))
    services.audit.record("token.issue", agent=agent_id, token_id=_token_id(token), read_only=read_only)
    return Token(token=token, expires_at=rfc3339(expires))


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

    enrollment = secrets.token_hex(16)
    expires = services.authority.next_expiry()
    signed = services.authority.sign(requested_key(body.csr), found.agent, enrollment, expires)
    servers = live_servers(services.database)
    with services.database.writing() as connection:
        ledger.find_disk(connection, found.agent, lock=True)  # a revocation comes wholly before this, or after
        was_unspent = connection.execute(delete(enroll_tokens).where(is_valid)).rowcount
        if was_unspent:
            row = {"disk": found.disk, "read_only": found.read_only, "created": time.time(), "expires": expires}
            connection.execute(insert(enrollments).values(id=enrollment, **row))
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
