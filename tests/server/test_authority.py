"""Certificates: what they say, their renewal, and the rotation of their authority."""

import ssl
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from mounts import until
from sandboxes import Client, ask, csr_for
from servers import Server
from support import Command, files_holding

from keepfs import RefusedError
from keepfs.disk.control import enroll
from keepfs.server import certificates
from keepfs.server.authority import Signers
from keepfs.server.services import open_services
from keepfs.server.settings import load_settings
from keepfs.wire import messages as wire


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("authority")) as server:
        yield server


@pytest.fixture(scope="module")
def services(server):
    """The services of a second server on the same database."""
    services = open_services(load_settings(data_dir=server.data_dir))
    yield services
    services.close()


def parsed(pem):
    return x509.load_pem_x509_certificate(pem.encode())


def der(certificate):
    return certificate.public_bytes(serialization.Encoding.DER)


@pytest.mark.parametrize(("agent", "path"), [("agent-7", "agent-7"), ("a@b", "hex/614062")])
@pytest.mark.slow
def test_only_the_key_of_a_request_is_used(server, agent, path):
    key = ec.generate_private_key(ec.SECP384R1())
    names = [x509.DNSName(wire.SERVER_NAME), x509.UniformResourceIdentifier("spiffe://keepfs/agent/other")]
    csr = csr_for(key, x509.SubjectAlternativeName(names), x509.BasicConstraints(ca=True, path_length=None))
    reply = enroll(server.url, server.mount_env(agent)["KEEPFS_ENROLL_TOKEN"], agent, csr)
    certificate = parsed(reply["certificate"])
    certificate.verify_directly_issued_by(parsed(reply["authorities"]))
    extension = {type(one.value): one.value for one in certificate.extensions}
    assert [name.value for name in extension[x509.SubjectAlternativeName]] == [f"spiffe://keepfs/agent/{path}"]
    assert list(extension[x509.ExtendedKeyUsage]) == [x509.ExtendedKeyUsageOID.CLIENT_AUTH]
    assert not extension[x509.BasicConstraints].ca
    assert certificate.public_key() == key.public_key()
    assert "asked-for" not in certificate.subject.rfc4514_string()
    assert certificate.not_valid_after_utc.timestamp() <= time.time() + 3600


def test_a_weak_key_or_a_wrong_signature_is_refused():
    request = x509.load_pem_x509_csr(csr_for().encode())
    altered = x509.load_der_x509_csr(der(request).replace(b"asked-for", b"asked-fur"))
    weak = csr_for(rsa.generate_private_key(65537, 1024)), csr_for(ec.generate_private_key(ec.SECP256K1()))
    for csr in (*weak, altered.public_bytes(serialization.Encoding.PEM).decode(), "", "\ud800"):
        with pytest.raises(wire.FailureError, match="P-256"):
            certificates.requested_key(csr)


def test_the_data_plane_wants_tls_13_and_its_own_authority(server):
    sandbox = Client(server, "strict")
    with sandbox.connect() as connection:
        ask(connection, wire.Ping())
        assert (connection.version(), connection.session.has_ticket) == ("TLSv1.3", False)
    enrollment, _, expires = certificates.read_claims(der(parsed(sandbox.certificate)))
    foreign = certificates.new_signer().for_agent(sandbox.key.public_key(), "strict", enrollment, expires)
    sandbox.certificate = certificates.pem(foreign)
    with pytest.raises((ssl.SSLError, ConnectionError)):
        sandbox.ask(wire.Ping())


def test_a_certificate_must_match_its_enrollment(server, services):
    sandbox, authority = Client(server, "matched"), services.authority
    who = authority.identify(der(parsed(sandbox.certificate)))
    assert (who.agent, f"{who.disk:016x}", who.read_only) == ("matched", sandbox.reply["disk"], False)
    key, past = sandbox.key.public_key(), time.time() - 1
    for claims in (
        ("match", who.enrollment, who.expires),
        ("matched", "0", who.expires),
        ("matched", who.enrollment, past),
    ):
        with pytest.raises(wire.FailureError, match="Enroll again"):
            authority.identify(der(parsed(authority.sign(key, *claims).certificate)))
    for other in (b"", der(parsed(sandbox.authorities))):
        with pytest.raises(wire.FailureError):
            authority.identify(other)


def test_renewal_keeps_the_enrollment_and_cannot_undo_a_revoke(server, services):
    authority = services.authority
    who = authority.identify(der(parsed(Client(server, "renewed").certificate)))
    renewed = der(parsed(authority.renew(who, csr_for()).certificate))
    assert authority.identify(renewed).enrollment == who.enrollment
    server.control.revoke("renewed")
    for use in (lambda: authority.renew(who, csr_for()), lambda: authority.identify(renewed)):
        with pytest.raises(wire.FailureError, match="revoked"):
            use()


@pytest.mark.slow
def test_a_rotation_cuts_nobody_off(tmp_path):
    with Server(tmp_path) as server:
        sandbox, idle = Client(server, "steady"), Client(server, "idle")
        old = parsed(sandbox.authorities)
        Command(tmp_path)("admin", "rotate-ca", env=server.settings_env)
        until(lambda: sandbox.renew() or parsed(sandbox.certificate).issuer != old.subject)
        newcomer, listed = Client(server, "newcomer"), server.control.request("GET", "/v1/authorities")["authorities"]
        assert [(one["generation"], bool(one["retires_at"])) for one in listed] == [(1, True), (2, False)]
        assert [one.is_admitted() for one in (sandbox, idle, newcomer)] == [True, True, True]

        # Drop the old authority, as a server does once a certificate's lifetime has passed.
        services = open_services(load_settings(data_dir=server.data_dir))
        (new,) = Signers(services.database, services.packs.keys, certificate_seconds=0).trusted()
        services.close()
        until(lambda: not idle.is_admitted())
        sandbox.renew()
        assert (sandbox.authorities, newcomer.is_admitted()) == (certificates.pem(new.signer.certificate), True)

        unspent = server.control.issue_token("steady").token
        with sandbox.connect() as connection:
            ask(connection, wire.Ping())
            Command(tmp_path)("admin", "rotate-ca", "--revoke-all", env=server.settings_env)
            assert connection.recv(1) == b""
        with pytest.raises(RefusedError):
            enroll(server.url, unspent, "steady", csr_for())
        assert (Client(server, "steady").is_admitted(), sandbox.is_admitted()) == (True, False)


def test_an_authority_near_its_end_is_replaced(tmp_path, monkeypatch):
    services = open_services(load_settings(data_dir=tmp_path))
    signers, later = Signers(services.database, services.packs.keys, 3600), time.time() + 9.5 * 365 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert [one.number for one in signers.trusted()] == [1, 2]
    later += 4000
    assert [one.number for one in signers.trusted()] == [2]
    services.close()


def test_the_encryption_key_seals_the_private_key_of_the_authority(tmp_path):
    def bundle(**settings):
        services = open_services(load_settings(data_dir=tmp_path, **settings))
        signed = services.authority.sign(certificates.new_key().public_key(), "a", "0", time.time())
        services.close()
        return signed.authorities

    first = bundle()
    assert files_holding("PRIVATE KEY", tmp_path)
    assert bundle(encryption_key="k" * 32) == bundle(encryption_key="k" * 32) == first
    assert not files_holding("PRIVATE KEY", tmp_path)
