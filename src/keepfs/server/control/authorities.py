"""The route that shows the certificate authorities. `keepfs admin rotate-ca` adds one."""

from __future__ import annotations

from fastapi import APIRouter, Depends
from pydantic import BaseModel

from keepfs.server.certificates import pem
from keepfs.server.control.access import Shared, require_admin
from keepfs.server.control.shapes import Time
from keepfs.server.logs import rfc3339

router = APIRouter(prefix="/v1", tags=["enrolment"], dependencies=[Depends(require_admin)])


class TrustedAuthority(BaseModel):
    generation: int
    certificate: str
    created_at: Time
    retires_at: Time | None


class Authorities(BaseModel):
    authorities: list[TrustedAuthority]


@router.get("/authorities")
def list_authorities(services: Shared) -> Authorities:
    """Those that are trusted, oldest first. There are several during a rotation."""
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
