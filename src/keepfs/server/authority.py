"""The certificate authority, which issues agents' certificates and recognises them.

The authorities are rows of the database. A rotation adds a new one, and both are trusted for the lifetime of an agent's
certificate. Meanwhile the data plane keeps its certificate from the old authority, which every client knows. Agents get
their certificates from the new one, along with both authorities to trust. Then the old one is dropped.
"""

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
from sqlalchemy import Connection, bindparam, delete, insert, select, update
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from keepfs.errors import ConflictError, StorageError
from keepfs.server import certificates
from keepfs.server.certificates import PublicKey, Signer, key_pem, new_signer, pem
from keepfs.server.storage.database import Database, cause_of
from keepfs.server.storage.keys import Keys
from keepfs.server.storage.tables import authorities, disks, enroll_tokens, enrollments
from keepfs.wire.messages import DENIED, Certificate, FailureError

_REFRESH_SECONDS = 1
"""How long a server uses the authorities that it last read before it reads them again."""
_NOTICE_SECONDS = 2 * _REFRESH_SECONDS
"""After this long, every server knows of a new authority."""
_RENEW_BEFORE_SECONDS = 365 * 86400
_SEAL_PURPOSE = "key of a certificate authority"

_DATA_PLANE_SECONDS = 7 * 86400
"""The lifetime of the data plane's own certificate, which is replaced half-way through."""
_ENROLLED = (
    select(enrollments.c.disk, enrollments.c.read_only, enrollments.c.snapshot, disks.c.agent)
    .join(disks, disks.c.id == enrollments.c.disk)
    .where(enrollments.c.id == bindparam("enrollment"), disks.c.deleted.is_(None))
)
_BAD_CERTIFICATE = "This certificate is revoked, expired or unknown. Enroll again with a new token."
_log = logging.getLogger("keepfs.authority")


@dataclass(frozen=True)
class Identity:
    """Who a client is, as its certificate and its enrollment say."""

    enrollment: str
    disk: int
    agent: str
    read_only: bool
    expires: float
    snapshot: str | None = None
    """The one snapshot that a read-only client may read. A writer may read them all."""


@dataclass(frozen=True)
class Generation:
    """One authority in the series that rotation makes."""

    number: int
    created: float
    retires: float | None
    signer: Signer


class Authority:
    def __init__(self, database: Database, keys: Keys, certificate_seconds: float, issued: Counter) -> None:
        self._database = database
        self._seconds = certificate_seconds
        self._issued = issued
        self._signers = Signers(database, keys, self._seconds)
        self._lock = threading.Lock()
        self._trusted = self._signers.trusted()
        self._context = _server_context(self._trusted)
        self._context_made_at = self._read_at = time.time()

    def tls_context(self) -> ssl.SSLContext:
        """The data plane's TLS context. Call this for each connection, so that rotation and renewal take effect."""
        if not 0 <= time.time() - self._read_at < _REFRESH_SECONDS:
            try:
                self.trusted()
            except (SQLAlchemyError, StorageError, OSError) as error:
                self._read_at = time.time()
                _log.error("Cannot read the authorities: %s", cause_of(error))
        return self._context

    def identify(self, peer_certificate_der: bytes) -> Identity:
        """The owner of a certificate whose chain and key the handshake has checked. Raises DENIED if it is void."""
        if claims := certificates.read_claims(peer_certificate_der):
            enrollment, name, expires = claims
            with self._database.reading() as connection:
                row = connection.execute(_ENROLLED, {"enrollment": enrollment}).first()
            if row and name == certificates.spiffe_id(row.agent) and expires > time.time():
                return Identity(enrollment, row.disk, row.agent, row.read_only, expires, row.snapshot)
        raise FailureError(DENIED, _BAD_CERTIFICATE)

    def next_expiry(self) -> float:
        """When a certificate issued now expires, in whole seconds, as X.509 counts."""
        return math.floor(time.time() + self._seconds)

    def sign(self, key: PublicKey, agent: str, enrollment: str, expires: float) -> Certificate:
        """Issues an agent's certificate, which is valid only while its row in `enrollments` exists."""
        trusted = self.trusted()
        certificate = _signer_for_agents(trusted).for_agent(key, agent, enrollment, expires)
        return Certificate(pem(certificate), _bundle(trusted))

    def renew(self, identity: Identity, csr_pem: str) -> Certificate:
        """Issues a new certificate for an enrollment. It never inserts the row, so it cannot undo a revocation."""
        key = certificates.requested_key(csr_pem)
        expires = self.next_expiry()
        extend = update(enrollments).where(enrollments.c.id == identity.enrollment).values(expires=expires)
        with self._database.writing() as connection:
            if identity.expires < time.time() or not connection.execute(extend).rowcount:
                raise FailureError(DENIED, _BAD_CERTIFICATE)
        self._issued.labels("renewal").inc()
        return self.sign(key, identity.agent, identity.enrollment, expires)

    def end(self, identity: Identity) -> None:
        """Ends an enrollment, which voids every certificate that it was given."""
        with self._database.writing() as connection:
            connection.execute(delete(enrollments).where(enrollments.c.id == identity.enrollment))

    def trusted(self) -> list[Generation]:
        """Reads the authorities from the database, and rebuilds the TLS context if that is due."""
        with self._lock:
            now = time.time()
            trusted = self._signers.trusted()
            if trusted != self._trusted or now > self._context_made_at + _DATA_PLANE_SECONDS / 2:
                self._context = _server_context(trusted)
                self._context_made_at = now
            self._trusted = trusted
            self._read_at = now
            return trusted


def check_enrolled(connection: Connection, identity: Identity) -> None:
    """Raises DENIED if the enrollment has ended since its connection was made."""
    if not connection.execute(_ENROLLED, {"enrollment": identity.enrollment}).first():
        raise FailureError(DENIED, _BAD_CERTIFICATE)


class Signers:
    """The table `authorities`, with each key unsealed."""

    def __init__(self, database: Database, keys: Keys, certificate_seconds: float) -> None:
        self._database = database
        self._keys = keys
        self._overlap_seconds = certificate_seconds + _NOTICE_SECONDS
        self._opened: dict[str, Signer] = {}

    def trusted(self) -> list[Generation]:
        """The authorities to trust, oldest first.

        This also creates the first authority, adds a successor to one that expires within a year, and deletes those
        that have retired.
        """
        with self._database.reading() as connection:
            rows = sorted(connection.execute(select(authorities)), key=lambda row: int(row.id))
        retirements = [successor.created + self._overlap_seconds for successor in rows[1:]]
        found = [
            Generation(int(row.id), row.created, retires, self._open(row))
            for row, retires in zip_longest(rows, retirements)
        ]
        now = time.time()
        if not found or found[-1].signer.certificate.not_valid_after_utc.timestamp() < now + _RENEW_BEFORE_SECONDS:
            with suppress(ConflictError):  # another server added it first
                self.add(after=found[-1].number if found else 0)
            return self.trusted()
        while found[0].retires and found[0].retires < now:
            with self._database.writing() as connection:
                connection.execute(delete(authorities).where(authorities.c.id == str(found.pop(0).number)))
        return found

    def add(self, after: int, *, revoke_all: bool = False) -> None:
        """Adds the generation after `after`. `revoke_all` deletes every earlier authority, token and enrollment."""
        signer = new_signer()
        number = str(after + 1)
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
            if is_plain and self._keys.encrypting:  # encryption was turned on after this row was written
                with self._database.writing() as connection:
                    this = authorities.c.id == row.id
                    connection.execute(update(authorities).where(this).values(key=self._sealed(row.key)))
            key = serialization.load_pem_private_key(
                row.key if is_plain else self._keys.unseal(row.key, _SEAL_PURPOSE), None
            )
            certificate = x509.load_pem_x509_certificate(row.certificate.encode())
            self._opened[row.certificate] = Signer(certificate, cast(ec.EllipticCurvePrivateKey, key))
        return self._opened[row.certificate]

    def _sealed(self, key: bytes) -> bytes:
        return self._keys.seal(key, _SEAL_PURPOSE) if self._keys.encrypting else key


def _signer_for_agents(trusted: list[Generation]) -> Signer:
    """The newest authority that every server has had time to read."""
    known = [one for one in trusted if one.created + _NOTICE_SECONDS < time.time()]
    return (known[-1] if known else trusted[0]).signer


def _bundle(trusted: list[Generation]) -> str:
    return "".join(pem(one.signer.certificate) for one in trusted)


def _server_context(trusted: list[Generation]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.num_tickets = 0  # a resumed session would skip the check of the certificate
    context.options |= ssl.OP_NO_TICKET
    context.load_verify_locations(cadata=_bundle(trusted))
    key = certificates.new_key()
    password = secrets.token_hex(32).encode()
    certificate = trusted[0].signer.for_data_plane(key.public_key(), time.time() + _DATA_PLANE_SECONDS)
    with tempfile.TemporaryDirectory() as folder:  # `ssl` takes a key only from a file, so the file is encrypted
        path = Path(folder, "data-plane.pem")
        path.write_bytes(pem(certificate).encode() + certificates.key_pem(key, password))
        context.load_cert_chain(path, password=password)
    return context
