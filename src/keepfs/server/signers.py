"""The certificate authorities in the database, and their rotation.

A rotation adds one, and for the life of a certificate both are trusted. The data plane keeps to the old one, which
every client knows. Agents get certificates of the new one, each time with both to trust. Then the old one is dropped.
"""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, cast

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from sqlalchemy import delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from keepfs.errors import ConflictError
from keepfs.server.certificates import Signer, key_pem, new_signer, pem
from keepfs.server.storage.database import Database
from keepfs.server.storage.keys import Keys
from keepfs.server.storage.tables import authorities, enroll_tokens, enrollments

REFRESH_SECONDS = 1
"""How long a server goes by what it last read."""
_NOTICE_SECONDS = 2 * REFRESH_SECONDS
_RENEW_BEFORE_SECONDS = 365 * 86400
_PURPOSE = "key of a certificate authority"


@dataclass(frozen=True)
class Generation:
    number: int
    created: float
    retires: float | None
    signer: Signer


class Signers:
    def __init__(self, database: Database, keys: Keys, certificate_seconds: float) -> None:
        self._database = database
        self._keys = keys
        self._overlap_seconds = certificate_seconds + _NOTICE_SECONDS
        self._opened: dict[str, Signer] = {}

    def trusted(self) -> list[Generation]:
        """Oldest first. Makes the first, replaces one that nears its end, and drops those that were replaced."""
        with self._database.reading() as connection:
            rows = sorted(connection.execute(select(authorities)), key=lambda row: int(row.id))
        ends = [row.created + self._overlap_seconds for row in rows[1:]]
        found = [Generation(int(row.id), row.created, end, self._open(row)) for row, end in zip_longest(rows, ends)]
        now = time.time()
        if not found or found[-1].signer.certificate.not_valid_after_utc.timestamp() < now + _RENEW_BEFORE_SECONDS:
            with suppress(ConflictError):  # another server was first
                self.add(after=found[-1].number if found else 0)
            return self.trusted()
        while found[0].retires and found[0].retires < now:
            with self._database.writing() as connection:
                connection.execute(delete(authorities).where(authorities.c.id == str(found.pop(0).number)))
        return found

    def add(self, after: int, *, revoke_all: bool = False) -> None:
        signer, number = new_signer(), str(after + 1)
        row = {"id": number, "certificate": pem(signer.certificate), "key": self._sealed(key_pem(signer.key))}
        try:
            with self._database.writing() as connection:
                connection.execute(insert(authorities).values(**row, created=time.time()))
                if revoke_all:
                    connection.execute(delete(authorities).where(authorities.c.id != number))
                    connection.execute(delete(enroll_tokens))
                    connection.execute(delete(enrollments))
        except IntegrityError:
            raise ConflictError("Another rotation came first. Retry if you want one more.") from None

    def _open(self, row: Any) -> Signer:
        if row.certificate not in self._opened:
            is_plain = row.key.startswith(b"-----BEGIN")
            if is_plain and self._keys.encrypting:  # encryption was turned on since
                with self._database.writing() as connection:
                    this = authorities.c.id == row.id
                    connection.execute(update(authorities).where(this).values(key=self._sealed(row.key)))
            key = serialization.load_pem_private_key(
                row.key if is_plain else self._keys.unseal(row.key, _PURPOSE), None
            )
            certificate = x509.load_pem_x509_certificate(row.certificate.encode())
            self._opened[row.certificate] = Signer(certificate, cast(ec.EllipticCurvePrivateKey, key))
        return self._opened[row.certificate]

    def _sealed(self, key: bytes) -> bytes:
        return self._keys.seal(key, _PURPOSE) if self._keys.encrypting else key


def signer_for_agents(trusted: list[Generation]) -> Signer:
    """The newest that every server has heard of."""
    known = [one for one in trusted if one.created + _NOTICE_SECONDS < time.time()]
    return (known[-1] if known else trusted[0]).signer
