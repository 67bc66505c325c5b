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


def variables(*names: str, environment: Mapping[str, str] = os.environ) -> list[str]:
    """Each as KEEPFS_NAME, or else as ORLOP_NAME."""
    values = [(environment.get(f"KEEPFS_{name}") or environment.get(f"ORLOP_{name}") or "").strip() for name in names]
    if missing := [f"KEEPFS_{name}" for name, value in zip(names, values, strict=True) if not value]:
        raise InvalidInputError(
            f"Set {', '.join(missing)}. `keepfs token issue --agent ID` prints what a sandbox needs."
        )
    return values


@dataclass
class _Papers:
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
    """Kept in the user's state folder until `forget`, since a token is good for one enrolment but many commands."""

    def __init__(self, control_plane: str, agent: str, token: str) -> None:
        self._host = urlsplit(control_plane).hostname or ""
        name = hashlib.sha256(os.fsencode(f"{control_plane.rstrip('/')}\0{agent}\0{token}")).hexdigest()[:32]
        self._path = Path(state_home(), "identities", f"{name}.json")
        self._papers = self._read() or self._enroll(control_plane, agent, token)
        self.agent, self.disk, self.read_only = agent, self._papers.disk, self._papers.read_only
        self.context = self._tls_context()

    @property
    def has_expired(self) -> bool:
        return time.time() > self._papers.expires

    @property
    def needs_renewal(self) -> bool:
        return time.time() > self._papers.renew_at

    @property
    def servers(self) -> list[tuple[str, int]]:
        places = (address.rpartition(":") for address in self._papers.servers)
        return [(host.strip("[]") or self._host, int(port)) for host, _, port in places]

    def learn_servers(self, servers: list[str]) -> None:
        # One that is down drops off the list, and may be the only one that comes back.
        self._papers.servers = list(dict.fromkeys([*servers, *self._papers.servers]))[: len(servers) + 4]

    def csr(self) -> str:
        return _csr(self._papers.key)

    def renewed(self, reply: Certificate) -> None:
        papers = self._papers
        papers.certificate, papers.authorities = reply.certificate, reply.authorities
        self.context = self._tls_context()  # if this fails, renewal stays due
        papers.renew_at, papers.expires = _times(reply.certificate)
        if self._path.exists():
            self._save(papers)

    def forget(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def _read(self) -> _Papers | None:
        try:
            stored = json.loads(self._path.read_bytes())
            if stored.pop("keepfs") > _FORMAT:
                raise NewerFormatError(f"{self._path} is from a later keepfs. Upgrade, or use a new token.")
            papers = _Papers(**stored)
            return papers if time.time() < papers.expires else None
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def _enroll(self, control_plane: str, agent: str, token: str) -> _Papers:
        pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(pem, pkcs8, serialization.NoEncryption()).decode()
        reply = enroll(control_plane, token, agent, _csr(key))
        given = [reply[name] for name in ("disk", "read_only", "servers", "certificate", "authorities")]
        papers = _Papers(agent, given[0], given[1], given[2], given[3], given[4], *_times(reply["certificate"]), key)
        self._save(papers)
        with suppress(OSError):
            for path in self._path.parent.iterdir():
                if path.stat().st_mtime < time.time() - 7 * 86400:
                    path.unlink()
        return papers

    def _save(self, papers: _Papers) -> None:
        with suppress(OSError):  # a sandbox with no writable home can still mount
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(self._path, mode=0o600) as file:
                file.write(json.dumps({"keepfs": _FORMAT, **asdict(papers)}).encode())

    def _tls_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.load_verify_locations(cadata=self._papers.authorities)
        pem = f"{self._papers.certificate}\n{self._papers.key}"
        # OpenSSL takes a key only by a path. This one is in memory, so a full disk cannot stop a renewal.
        if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
            with open(os.memfd_create("key"), "w") as file:
                print(pem, file=file, flush=True)
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        else:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "key")).write_text(pem)
                context.load_cert_chain(path)
        return context


def _csr(key_pem: str) -> str:
    key = serialization.load_pem_private_key(key_pem.encode(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    request = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([])).sign(key, hashes.SHA256())
    return request.public_bytes(serialization.Encoding.PEM).decode()


def _times(certificate: str) -> tuple[float, float]:
    """When to renew it, and when it expires. Renewing early leaves two thirds of its life to ride out an outage."""
    now, expires = time.time(), x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc.timestamp()
    return now + (expires - now) / 3, expires
