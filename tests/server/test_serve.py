"""`keepfs serve`: its settings, TLS, health, metrics, logs and shutdown."""

import json
import signal
import socket
import ssl
import stat
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from mounts import until
from prometheus_client.parser import text_string_to_metric_families
from sandboxes import Client
from servers import Server
from support import PROJECT, Command

from keepfs import InvalidInputError, KeepfsError, ProviderError
from keepfs.disk import ControlPlane
from keepfs.server import certificates
from keepfs.server.settings import Settings, load_settings

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("serve")) as server:
        yield server


def get(server, path, **headers):
    return httpx2.get(server.url + path, headers=headers, trust_env=False, timeout=60)


def logged(server):
    return [json.loads(line) for line in server.log.read_text().splitlines()]


def test_flags_win_over_variables_which_win_over_the_file(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("from-a-file\r\n")
    lines = ["keepfs = 1", 'data_dir = "state"', "lease_seconds = 1", "token_seconds = 2", 'default_grant = "3M"']
    (tmp_path / "server.toml").write_text("\r\n".join([*lines, 'admin_token = "old"']), encoding="utf-8-sig")
    monkeypatch.setenv("KEEPFS_SERVER_CONFIG", str(tmp_path / "server.toml"))
    monkeypatch.setenv("KEEPFS_ADMIN_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("KEEPFS_LEASE_SECONDS", "5")
    monkeypatch.setenv("KEEPFS_LISTEN", "127.0.0.1:1000")
    settings = load_settings(listen="[::1]:2000")
    assert (settings.lease_seconds, settings.token_seconds, settings.default_grant) == (5, 2, 3 << 20)
    assert (str(settings.data_listen), settings.admin_token) == ("[::1]:2001", "from-a-file")
    assert settings.database == f"sqlite:///{tmp_path}/state/keepfs.db"
    assert "from-a-file" not in repr(settings)
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("lease_second = 1", "nearest is lease_seconds"),
        ("lease_seconds = -1", "KEEPFS_LEASE_SECONDS"),
        ("token_seconds = nan", "token_seconds"),
        ('listen = "8470"', "HOST:PORT"),
        ('data_address = "host:0"', "data_address"),
        ('default_grant = "big"', "not a size"),
        ('admin_token_file = "missing"', "no such file"),
        ("listen =", "not valid TOML"),
        ("keepfs = 2", "Upgrade keepfs"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, line, said):
    (tmp_path / "server.toml").write_text(line)
    with pytest.raises(KeepfsError, match=said):
        load_settings(str(tmp_path / "server.toml"))


def test_the_manual_names_every_setting():
    manual = (PROJECT / "docs/server.md").read_text(encoding="utf-8")
    assert [name for name in Settings.model_fields if f"`{name}`" not in manual] == []


def test_what_would_be_unsafe_or_cannot_work_is_refused(server, tmp_path):
    keepfs = Command(tmp_path)
    assert "--behind-proxy" in keepfs("serve", "--listen", "0.0.0.0:0", status=2).stderr
    weak = {"KEEPFS_ADMIN_TOKEN": "secret"}
    assert "guessed" in keepfs("serve", "--listen", "127.0.0.1:0", "--behind-proxy", env=weak, status=2).stderr
    assert "--tls-key" in keepfs("serve", "--listen", "127.0.0.1:0", "--tls-cert", "chain.pem", status=2).stderr
    assert "already in use" in keepfs("serve", "--listen", server.settings["listen"], status=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_missing_extra_gives_the_install_command():
    script = "import sys; sys.modules['fastapi'] = None; from keepfs.cli import main; main(['serve'])"
    assert (
        'pip install ".[server]"'
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_it_needs_no_settings_and_keeps_all_across_a_graceful_stop(tmp_path):
    with Server(tmp_path, admin_token="", data_dir="") as server:
        (ready,) = logged(server)
        token_file = tmp_path / "keepfs-data/admin-token"
        assert ready["admin_token_file"] == str(token_file)
        assert [stat.S_IMODE(path.stat().st_mode) for path in (token_file, token_file.parent)] == [0o600, 0o700]
        server.admin_token = token_file.read_text().strip()
        sandbox = Client(server, "kept")

        body = b'{"grant_bytes": 5}'
        head = f"PATCH /v1/entities/agent/kept HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.admin_token}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n"
        with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as under_way:
            under_way.sendall(head.encode())
            assert under_way.recv(100).startswith(b"HTTP/1.1 100")
            server.process.terminate()
            time.sleep(0.3)
            under_way.sendall(body)
            assert under_way.recv(100).startswith(b"HTTP/1.1 200")
        assert (server.process.wait(), logged(server)[-1]["message"]) == (0, "stopped")

        server.start()
        assert (server.control.get("kept").quota_bytes, sandbox.is_admitted()) == (5, True)


def test_ready_follows_the_chunk_store_and_healthy_does_not(server):
    assert get(server, "/readyz").json() == {"status": "ready"}
    away = (server.data_dir / "chunks").rename(server.data_dir / "away")
    until(lambda: get(server, "/readyz").status_code == 503)
    assert get(server, "/healthz").status_code == 200
    away.rename(server.data_dir / "chunks")
    until(lambda: get(server, "/readyz").status_code == 200)


def test_metrics_count_by_route_and_name_no_agent(server):
    assert Client(server, "counted").is_admitted()
    get(server, "/counted")
    text = get(server, "/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["keepfs_http_requests_total", "POST", "/v1/agents/{agent_id}/enroll-token", "200"] >= 1
    assert values["keepfs_certificates_total", "enrolment"] >= 1
    assert "counted" not in text


def test_one_id_ties_a_reply_to_the_log_and_the_audit_log(server):
    server.control.allocate("traced")
    (server.data_dir / "audit.jsonl").rename(server.data_dir / "audit.jsonl.1")
    headers = {"Authorization": f"Bearer {server.admin_token}", "X-Request-ID": "trace-1"}
    assert httpx2.delete(f"{server.url}/v1/entities/agent/traced", headers=headers).headers["X-Request-ID"] == "trace-1"
    (record,) = server.audited("disk.delete")
    assert (record["keepfs"], record["request_id"], record["address"]) == (1, "trace-1", "127.0.0.1")
    (line,) = until(lambda: [line for line in logged(server) if line.get("request_id") == "trace-1"])
    assert (line["method"], line["status"]) == ("DELETE", 204)


def test_behind_a_proxy(tmp_path):
    settings = {"auth_failures_per_minute": 1, "audit_log": "-", "metrics_token": "m" * 16, "log_level": "error"}
    with Server(tmp_path, behind_proxy=True, data_address=":9", **settings) as server:
        callers = ("127.0.0.8, 127.0.0.2", "127.0.0.9, 127.0.0.2", "127.0.0.3")
        assert [get(server, "/metrics", **{"X-Forwarded-For": one}).status_code for one in callers] == [401, 429, 401]
        assert [line["audit"]["address"] for line in logged(server)] == ["127.0.0.2", "127.0.0.3"]
        assert get(server, "/metrics", Authorization=f"Bearer {'m' * 16}").status_code == 200
        assert get(server, "/v1/entities", Authorization=f"Bearer {'m' * 16}").status_code == 401
        assert Client(server, "far").reply["servers"] == [":9"]


def write_certificate(folder):
    key, name, now = certificates.new_key(), x509.Name.from_rfc4514_string("CN=localhost"), datetime.now(UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    signed = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False).sign(
        key, hashes.SHA256()
    )
    (folder / "cert.pem").write_text(certificates.pem(signed))
    (folder / "key.pem").write_bytes(certificates.key_pem(key))
    return certificates.pem(signed)


def test_tls_with_a_private_authority_and_a_certificate_that_is_replaced(tmp_path, monkeypatch):
    write_certificate(tmp_path)
    with Server(tmp_path, tls_cert="cert.pem", tls_key="key.pem") as server:
        server.url = server.url.replace("127.0.0.1", "localhost")
        with pytest.raises(ProviderError, match="KEEPFS_CA_FILE"):
            server.control.usage("x")
        with pytest.raises(InvalidInputError, match="PEM"):
            ControlPlane(server.url, "token", ca_file=str(tmp_path / "key.pem"))
        monkeypatch.setenv("KEEPFS_CA_FILE", str(tmp_path / "cert.pem"))
        assert Client(server, "private").is_admitted()

        (tmp_path / "key.pem").write_bytes(certificates.key_pem(certificates.new_key()))
        server.process.send_signal(signal.SIGHUP)
        until(lambda: "stays in use" in server.log.read_text())
        assert server.control.get("private")
        new = write_certificate(tmp_path)
        server.process.send_signal(signal.SIGHUP)
        until(lambda: ssl.get_server_certificate(("127.0.0.1", int(server.url.rpartition(":")[2]))) == new)
