"""Who an agent is: issue its certificates, and recognise them."""

from __future__ import annotations

import logging
import math
import secrets
import ssl
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import bindparam, select, update
from sqlalchemy.exc import SQLAlchemyError

from keepfs.errors import StorageError
from keepfs.server import certificates
from keepfs.server.certificates import PublicKey, pem
from keepfs.server.metrics import Metrics
from keepfs.server.signers import REFRESH_SECONDS, Generation, Signers, signer_for_agents
from keepfs.server.storage.database import Database
from keepfs.server.storage.keys import Keys
from keepfs.server.storage.tables import disks, enrollments
from keepfs.wire.messages import DENIED, Certificate, FailureError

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
    def __init__(self, database: Database, keys: Keys, certificate_seconds: float, metrics: Metrics) -> None:
        self._database = database
        self._seconds = certificate_seconds
        self._issued = metrics.certificates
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
