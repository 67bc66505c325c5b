"""The three kinds of X.509 certificate: an authority's, a data plane's and an agent's."""

from __future__ import annotations

import re
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeGuard

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from keepfs.wire.messages import INVALID, SERVER_NAME, FailureError

PublicKey = ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey | rsa.RSAPublicKey

_TRUST_DOMAIN = "spiffe://keepfs"
_AUTHORITY_SECONDS = 10 * 365 * 86400
_SKEW_SECONDS = 300  # a sandbox's clock may be behind


@dataclass(frozen=True)
class Signer:
    """An authority's certificate and private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    def for_agent(self, key: PublicKey, agent: str, enrollment: str, expires: float) -> x509.Certificate:
        name = x509.UniformResourceIdentifier(spiffe_id(agent))
        return self._leaf(key, enrollment, name, ExtendedKeyUsageOID.CLIENT_AUTH, expires)

    def for_data_plane(self, key: PublicKey, expires: float) -> x509.Certificate:
        return self._leaf(key, SERVER_NAME, x509.DNSName(SERVER_NAME), ExtendedKeyUsageOID.SERVER_AUTH, expires)

    def _leaf(
        self, key: PublicKey, subject: str, name: x509.GeneralName, use: x509.ObjectIdentifier, expires: float
    ) -> x509.Certificate:
        return (
            _draft(key, _name(subject), expires, is_authority=False)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([use]), critical=False)
            .sign(self.key, hashes.SHA256())
        )


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def new_signer() -> Signer:
    key = new_key()
    name = _name(f"keepfs authority {secrets.token_hex(6)}")
    draft = _draft(key.public_key(), name, time.time() + _AUTHORITY_SECONDS, is_authority=True).issuer_name(name)
    domain = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(_TRUST_DOMAIN)])
    return Signer(draft.add_extension(domain, critical=False).sign(key, hashes.SHA256()), key)


def spiffe_id(agent: str) -> str:
    """The URI that names an agent. An id with characters that SPIFFE forbids in a path is given in hex."""
    if re.fullmatch(r"[A-Za-z0-9._-]+", agent):
        return f"{_TRUST_DOMAIN}/agent/{agent}"
    return f"{_TRUST_DOMAIN}/agent/hex/{agent.encode().hex()}"


def requested_key(csr_pem: str) -> PublicKey:
    """The public key of a certificate request. Nothing else in a request is ever used."""
    try:
        request = x509.load_pem_x509_csr(csr_pem.encode())
        key = request.public_key()
        if _is_accepted(key) and request.is_signature_valid:
            return key
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        pass
    kinds = "P-256, P-384, Ed25519, or RSA of 2048 to 4096 bits"
    raise FailureError(INVALID, f"The csr must be a PEM certificate request, signed by its own key: {kinds}.")


def read_claims(certificate_der: bytes) -> tuple[str, str, float] | None:
    """An agent's enrollment, SPIFFE id and expiry, if the certificate has exactly one of each."""
    try:
        certificate = x509.load_der_x509_certificate(certificate_der)
        (name,) = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        (enrollment,) = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    except (ValueError, x509.ExtensionNotFound, x509.DuplicateExtension, x509.InvalidVersion):
        return None
    if not isinstance(name, x509.UniformResourceIdentifier):
        return None
    return str(enrollment.value), name.value, certificate.not_valid_after_utc.timestamp()


def pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def key_pem(key: ec.EllipticCurvePrivateKey, password: bytes | None = None) -> bytes:
    protection = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, protection)


def _is_accepted(key: object) -> TypeGuard[PublicKey]:
    if isinstance(key, ec.EllipticCurvePublicKey):
        return key.curve.name in ("secp256r1", "secp384r1")
    if isinstance(key, rsa.RSAPublicKey):
        return 2048 <= key.key_size <= 4096
    return isinstance(key, ed25519.Ed25519PublicKey)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _draft(key: PublicKey, subject: x509.Name, expires: float, *, is_authority: bool) -> x509.CertificateBuilder:
    """An unsigned certificate with the fields that all three kinds share."""
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(time.time() - _SKEW_SECONDS, UTC))
        .not_valid_after(datetime.fromtimestamp(expires, UTC))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
