"""Who an agent is: issue its certificates, and recognise them."""

from __future__ import annotations

import logging
import math
import secrets
import ssl
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, cast

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client import Counter
from sqlalchemy import bindparam, delete, insert, select, update
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from keepfs.errors import ConflictError, StorageError
from keepfs.server import certificates
from keepfs.server.certificates import PublicKey, Signer, key_pem, new_signer, pem
from keepfs.server.storage.database import Database
from keepfs.server.storage.keys import Keys
from keepfs.server.storage.tables import authorities, disks, enroll_tokens, enrollments
from keepfs.wire.messages import DENIED, Certificate, FailureError

# The certificate authorities in the database, and their rotation.
#
# A rotation adds one, and for the life of a certificate both are trusted. The data plane keeps to the old one, which
# every client knows. Agents get certificates of the new one, each time with both to trust. Then the old one is dropped.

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


# Who an agent is: issue its certificates, and recognise them.

_OWN_SECONDS = 7 * 86400
_ENROLLED = (
    select(enrollments.c.disk, enrollments.c.read_only, disks.c.agent)
    .join(disks, disks.c.id == enrollments.c.disk)
    .where(enrollments.c.id == bindparam("enrollment"), disks.c.deleted.is_(None))
)
_NOT_GOOD = "This certificate is revoked, expired or unknown. Enroll again with a new token."
_log = logging.getLogger("keepfs.authority")


@dataclass(frozen=True)
class Identity:
    enrollment: str
    disk: int
    agent: str
    read_only: bool
    expires: float


class Authority:
    def __init__(self, database: Database, keys: Keys, certificate_seconds: float, issued: Counter) -> None:
        self._database = database
        self._seconds = certificate_seconds
        self._issued = issued
        self._signers = Signers(database, keys, self._seconds)
        self._lock = threading.Lock()
        self._trusted = self._signers.trusted()
        self._context = _server_context(self._trusted)
        self._made = self._looked = time.time()

    def tls_context(self) -> ssl.SSLContext:
        """The data plane's. Ask for each connection, since it follows rotation and renews itself."""
        if not 0 <= time.time() - self._looked < REFRESH_SECONDS:
            try:
                self.trusted()
            except (SQLAlchemyError, StorageError, OSError) as error:
                self._looked = time.time()
                _log.error("Cannot read the authorities: %s", getattr(error, "orig", None) or error)
        return self._context

    def identify(self, peer_certificate_der: bytes) -> Identity:
        """For a certificate whose chain and key the handshake has checked."""
        if claims := certificates.read_claims(peer_certificate_der):
            enrollment, name, expires = claims
            with self._database.reading() as connection:
                row = connection.execute(_ENROLLED, {"enrollment": enrollment}).first()
            if row and name == certificates.spiffe_id(row.agent) and expires > time.time():
                return Identity(enrollment, row.disk, row.agent, row.read_only, expires)
        raise FailureError(DENIED, _NOT_GOOD)

    def next_expiry(self) -> float:
        """A certificate counts in whole seconds."""
        return math.floor(time.time() + self._seconds)

    def sign(self, key: PublicKey, agent: str, enrollment: str, expires: float) -> Certificate:
        """It is good only while `enrollments` has the row."""
        trusted = self.trusted()
        certificate = signer_for_agents(trusted).for_agent(key, agent, enrollment, expires)
        return Certificate(pem(certificate), _bundle(trusted))

    def renew(self, identity: Identity, csr_pem: str) -> Certificate:
        """It only ever updates the enrollment's row, so it cannot bring back one that a revoke deletes."""
        key, expires = certificates.requested_key(csr_pem), self.next_expiry()
        extend = update(enrollments).where(enrollments.c.id == identity.enrollment).values(expires=expires)
        with self._database.writing() as connection:
            if identity.expires < time.time() or not connection.execute(extend).rowcount:
                raise FailureError(DENIED, _NOT_GOOD)
        self._issued.labels("renewal").inc()
        return self.sign(key, identity.agent, identity.enrollment, expires)

    def trusted(self) -> list[Generation]:
        """The authorities as the database has them now."""
        with self._lock:
            now, trusted = time.time(), self._signers.trusted()
            if trusted != self._trusted or now > self._made + _OWN_SECONDS / 2:
                self._context, self._made = _server_context(trusted), now
            self._trusted, self._looked = trusted, now
            return trusted


def _bundle(trusted: list[Generation]) -> str:
    return "".join(pem(one.signer.certificate) for one in trusted)


def _server_context(trusted: list[Generation]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.num_tickets = 0  # a resumed session would skip the check of the certificate
    context.options |= ssl.OP_NO_TICKET
    context.load_verify_locations(cadata=_bundle(trusted))
    key, password = certificates.new_key(), secrets.token_hex(32).encode()
    certificate = trusted[0].signer.for_data_plane(key.public_key(), time.time() + _OWN_SECONDS)
    with tempfile.TemporaryDirectory() as folder:  # `ssl` takes a key only from a file, so that is encrypted
        path = Path(folder, "data-plane.pem")
        path.write_bytes(pem(certificate).encode() + certificates.key_pem(key, password))
        context.load_cert_chain(path, password=password)
    return context
