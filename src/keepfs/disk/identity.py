"""Who this sandbox is: a key made here, and the certificate that an enroll token bought for it."""

from __future__ import annotations

import hashlib
import json
import os
import ssl
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from keepfs.disk.control import enroll
from keepfs.errors import InvalidInputError, NewerFormatError
from keepfs.system.files import replacing
from keepfs.system.machine import state_home
from keepfs.wire.messages import Certificate

_FORMAT = 1
_SPARE_SERVERS = 4
_LOCK = ".lock"
_STALE_SECONDS = 7 * 86400
"""An identity's file that has not been written for this long is removed at the next enrolment."""


def variables(*names: str, environment: Mapping[str, str] = os.environ) -> list[str]:
    """Read each variable as KEEPFS_NAME, or else as ORLOP_NAME. Raises InvalidInputError if any is unset."""
    values = [(environment.get(f"KEEPFS_{name}") or environment.get(f"ORLOP_{name}") or "").strip() for name in names]
    if missing := [f"KEEPFS_{name}" for name, value in zip(names, values, strict=True) if not value]:
        raise InvalidInputError(
            f"Set {', '.join(missing)}. `keepfs token issue --agent ID` prints what a sandbox needs."
        )
    return values


@dataclass
class _Credentials:
    agent: str
    disk: str
    read_only: bool
    servers: list[str]
    certificate: str
    authorities: str
    renew_at: float
    expires: float
    key: str = field(repr=False)


class Identity:
    """An agent's key and certificate, from the user's state folder or else from a new enrolment.

    They stay in that folder until `forget`, since a token can be spent only once but must serve many commands.
    """

    def __init__(self, control_plane: str, agent: str, token: str) -> None:
        self._host = urlsplit(control_plane).hostname or ""
        name = hashlib.sha256(os.fsencode(f"{control_plane.rstrip('/')}\0{agent}\0{token}")).hexdigest()[:32]
        self._path = Path(state_home(), "identities", f"{name}.json")
        self._credentials = self._read() or self._enroll(control_plane, agent, token)
        self._mounts: int | None = None
        self.agent = agent
        self.disk = self._credentials.disk
        self.read_only = self._credentials.read_only
        self.context = self._tls_context()

    @property
    def has_expired(self) -> bool:
        return time.time() > self._credentials.expires

    @property
    def needs_renewal(self) -> bool:
        return time.time() > self._credentials.renew_at

    @property
    def servers(self) -> list[tuple[str, int]]:
        places = (address.rpartition(":") for address in self._credentials.servers)
        return [(host.strip("[]") or self._host, int(port)) for host, _, port in places]

    def learn_servers(self, servers: list[str]) -> None:
        """Take the server's latest list of data planes, and keep a few that have dropped off it.

        A data plane that is down drops off the list, and may be the only one that comes back.
        """
        known = dict.fromkeys([*servers, *self._credentials.servers])
        self._credentials.servers = list(known)[: len(servers) + _SPARE_SERVERS]

    def csr(self) -> str:
        return _csr(self._credentials.key)

    def renewed(self, reply: Certificate) -> None:
        """Use a renewed certificate from now on, and save it unless the identity was forgotten."""
        credentials = self._credentials
        credentials.certificate = reply.certificate
        credentials.authorities = reply.authorities
        self.context = self._tls_context()  # if this fails, renewal stays due
        credentials.renew_at, credentials.expires = _times(reply.certificate)
        if self._path.exists():
            self._save(credentials)

    def note_mount(self) -> None:
        """Tell other mounts with the same token that this process uses the identity, until `is_last_mount`."""
        import fcntl

        with suppress(OSError):  # with no writable home, no other process has the key
            self._mounts = os.open(self._path.with_suffix(_LOCK), os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._mounts, fcntl.LOCK_SH)

    def is_last_mount(self) -> bool:
        """Take back `note_mount`, and return whether no other mount uses the identity."""
        import fcntl

        if self._mounts is None:
            return True
        try:
            fcntl.flock(self._mounts, fcntl.LOCK_UN)  # first, so that one of two mounts that end together is the last
            fcntl.flock(self._mounts, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def forget(self) -> None:
        _remove(self._path)

    def _read(self) -> _Credentials | None:
        try:
            stored = json.loads(self._path.read_bytes())
            if stored.pop("keepfs") > _FORMAT:
                raise NewerFormatError(f"{self._path} is from a later keepfs. Upgrade, or use a new token.")
            credentials = _Credentials(**stored)
            return credentials if time.time() < credentials.expires else None
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def _enroll(self, control_plane: str, agent: str, token: str) -> _Credentials:
        pem = serialization.Encoding.PEM
        pkcs8 = serialization.PrivateFormat.PKCS8
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(pem, pkcs8, serialization.NoEncryption()).decode()
        reply = enroll(control_plane, token, agent, _csr(key))
        renew_at, expires = _times(reply["certificate"])
        credentials = _Credentials(
            agent=agent,
            disk=reply["disk"],
            read_only=reply["read_only"],
            servers=reply["servers"],
            certificate=reply["certificate"],
            authorities=reply["authorities"],
            renew_at=renew_at,
            expires=expires,
            key=key,
        )
        self._save(credentials)
        with suppress(OSError):
            for path in self._path.parent.iterdir():
                if path.suffix != _LOCK and path.stat().st_mtime < time.time() - _STALE_SECONDS:
                    _remove(path)
        return credentials

    def _save(self, credentials: _Credentials) -> None:
        with suppress(OSError):  # a sandbox with no writable home can still mount
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(self._path, mode=0o600) as file:
                file.write(json.dumps({"keepfs": _FORMAT, **asdict(credentials)}).encode())

    def _tls_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.load_verify_locations(cadata=self._credentials.authorities)
        pem = f"{self._credentials.certificate}\n{self._credentials.key}"
        # OpenSSL takes a key only by a path. This file is in memory, so a full disk cannot stop a renewal.
        if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
            with open(os.memfd_create("key"), "w") as file:
                print(pem, file=file, flush=True)
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        else:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "key")
                path.write_text(pem)
                context.load_cert_chain(path)
        return context


def _remove(path: Path) -> None:
    for file in (path, path.with_suffix(_LOCK)):
        with suppress(OSError):
            file.unlink()


def _csr(key_pem: str) -> str:
    key = serialization.load_pem_private_key(key_pem.encode(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    request = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([])).sign(key, hashes.SHA256())
    return request.public_bytes(serialization.Encoding.PEM).decode()


def _times(certificate: str) -> tuple[float, float]:
    """When to renew a certificate, and when it expires. Two thirds of its life are left to ride out an outage."""
    now = time.time()
    expires = x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc.timestamp()
    return now + (expires - now) / 3, expires
