"""The routes for the certificate authority."""

from __future__ import annotations

from itertools import zip_longest

from fastapi import APIRouter, Depends
from pydantic import BaseModel, Field, StrictBool

from keepfs.server.certificates import pem
from keepfs.server.control.access import Shared, require_admin
from keepfs.server.control.shapes import Time
from keepfs.server.logs import rfc3339

router = APIRouter(prefix="/v1", tags=["authorities"], dependencies=[Depends(require_admin)])


class Rotation(BaseModel):
    revoke_all: StrictBool = Field(False, description="For a leaked key: trust no earlier certificate or token")


class TrustedAuthority(BaseModel):
    generation: int
    certificate: str
    created_at: Time
    retires_at: Time | None


class Authorities(BaseModel):
    authorities: list[TrustedAuthority]


@router.get("/authorities")
def list_authorities(services: Shared) -> Authorities:
    """Those that are trusted, oldest first."""
    trusted, overlap = services.authority.trusted(), services.authority.signers.overlap_seconds
    return Authorities(
        authorities=[
            TrustedAuthority(
                generation=one.number,
                certificate=pem(one.signer.certificate),
                created_at=rfc3339(one.created),
                retires_at=rfc3339(later.created + overlap) if later else None,
            )
            for one, later in zip_longest(trusted, trusted[1:])
        ]
    )


@router.post("/authorities/rotate")
def rotate_authority(services: Shared, body: Rotation | None = None) -> Authorities:
    """Mounts move to the new authority as they renew, and the old one retires once all have had to."""
    latest, revoke_all = services.authority.trusted()[-1].number, bool(body and body.revoke_all)
    services.authority.signers.add(after=latest, revoke_all=revoke_all)
    services.audit.record("authority.rotate", generation=latest + 1, revoke_all=revoke_all)
    return list_authorities(services)
