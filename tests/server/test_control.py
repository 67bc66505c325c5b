"""The control API over HTTP, its Python client, and `keepfs token` and `disk`."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest
from mounts import until
from sandboxes import Client, ask, csr_for
from servers import Server
from support import Command, files_holding

from keepfs import ConflictError, InvalidInputError, NotFoundError, ProviderError, RefusedError
from keepfs.disk import ControlPlane
from keepfs.disk.control import enroll
from keepfs.server.control.access import RateLimiter
from keepfs.wire import messages as wire


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("control"), default_grant="2G", auth_failures_per_minute=10_000) as server:
        yield server


@pytest.fixture(scope="module")
def http(server):
    """A client with the headers of orlop's SDK, which sends a content type even when there is no body."""
    headers = {"Authorization": f"Bearer {server.admin_token}", "Content-Type": "application/json"}
    with httpx2.Client(base_url=server.url, headers=headers | {"Orlop-API-Version": "1"}, trust_env=False) as client:
        yield client


@pytest.mark.slow
def test_the_calls_of_orlops_sdk(http):
    body = {"entity_type": "agent", "entity_id": "sdk", "owner_id": "auth0|7", "grant_bytes": 1000, "newer": 1}
    made = http.post("/v1/entities", json=body)
    disk = made.json()
    assert made.headers["Orlop-API-Version"] == "1"
    assert (disk["virtual_path"], disk["quota_bytes"]) == ("/mnt/keepfs/agents/sdk", 1000)
    assert http.post("/v1/entities", json=body | {"grant_bytes": 5}).json() == disk
    assert http.get("/v1/entities/agent/sdk").json() == disk
    assert http.patch("/v1/entities/agent/sdk", json={"grant_bytes": 7}).json() == disk | {"quota_bytes": 7}

    token = http.post("/v1/agents/sdk/enroll-token").json()
    assert token["token"]
    assert datetime.fromisoformat(token["expires_at"]) > datetime.now(UTC)
    budget = http.post("/v1/entities/account/auth0%7C7/budget", json={"disk_bytes": 9}).json()
    assert (budget["owner_id"], budget["disk_bytes"]) == ("auth0|7", 9)
    assert http.get("/v1/tenants/unheard-of/usage").json()["used_bytes"] == 0
    for _ in range(2):
        assert http.post("/v1/entities/agent/sdk/reassign", json={"owner_id": "b@x.org"}).status_code == 204
    assert [http.delete("/v1/entities/agent/sdk").status_code for _ in range(2)] == [204, 204]
    assert http.get("/v1/entities/agent/sdk").json()["error"] == "not_found"
    assert http.post("/v1/entities", json=body).json()["handle"] != disk["handle"]


@pytest.mark.parametrize(
    ("given", "owner", "grant"),
    [
        ({}, "default", 2 << 30),
        ({"owner_id": "", "grant_bytes": 0}, "default", 2 << 30),
        ({"owner_id": "x", "quota_bytes": 1e6}, "x", 10**6),
    ],
)
def test_defaults(http, given, owner, grant):
    disk = http.post("/v1/entities", json={"entity_type": "agent", "entity_id": f"d{len(given)}{owner}"} | given).json()
    assert (disk["owner_id"], disk["quota_bytes"]) == (owner, grant)


@pytest.mark.parametrize(
    "wrong",
    [
        *({"entity_id": name} for name in ("", "..", "a/b", "a b", "a\n", "a\0", "\ud800", "x" * 129, 7, None)),
        *({"grant_bytes": size} for size in (-1, 1 << 64, "5", 1.5, True, float("inf"))),
        {"entity_type": "user"},
        {"owner_id": "../x"},
    ],
    ids=ascii,
)
def test_a_bad_field_is_named(http, wrong):
    reply = http.post("/v1/entities", content=json.dumps({"entity_type": "agent", "entity_id": "bad"} | wrong))
    assert (reply.status_code, reply.json()["error"]) == (400, "invalid_request")
    assert reply.json()["error_description"].startswith(next(iter(wrong)))


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "/v1/entities", b"{", 400),
        ("POST", "/v1/entities", b"\xff\xfe\xfd", 400),
        ("POST", "/v1/entities", b"[" * 50_000, 400),
        ("POST", "/v1/entities", b" " * 70_000, 413),
        ("POST", "/v1/entities", iter([b" " * 40_000] * 2), 413),
        ("POST", "/v1/agents/nobody/enroll-token", b"", 404),
        ("PATCH", "/v1/entities/agent/nobody", b'{"grant_bytes": 0}', 400),
        ("POST", "/v1/entities/account/nobody/budget", b'{"disk_bytes": 0}', 400),
        ("GET", "/v1/nothing", b"", 404),
        ("PUT", "/v1/entities", b"", 405),
    ],
    ids=range(10),
)
def test_every_error_has_one_shape(http, method, path, body, status):
    reply = http.request(method, path, content=body)
    assert (reply.status_code, list(reply.json())) == (status, ["error", "error_description"])
    assert reply.headers["X-Request-ID"]


def test_no_admin_route_takes_another_token(server, http):
    enroll_token = server.mount_env("guarded")["KEEPFS_ENROLL_TOKEN"]
    paths = http.get("/openapi.json").json()["paths"]
    routes = [
        (m, p)
        for p in paths
        for m in paths[p]
        if p.startswith(("/v1/entities", "/v1/agents", "/v1/tenants", "/v1/authorities"))
    ]
    assert len(routes) >= 10
    for method, path in routes:
        for header in ("", "Bearer", f"Bearer {enroll_token}", f"Basic {server.admin_token}"):
            url = path.format(agent_id="guarded", owner_id="default", name="x", enrollment_id="x")
            reply = http.request(method, url, json={}, headers={"Authorization": header})
            assert (reply.status_code, reply.json()["error"]) == (401, "invalid_token"), (method, path)


def test_a_disk_is_not_handed_to_another_owner(server):
    server.control.allocate("owned", "alice")
    with pytest.raises(ConflictError, match="belongs to alice"):
        server.control.allocate("owned", "bob")
    assert server.control.allocate("owned").owner_id == "alice"


def test_usage_follows_a_disk_and_is_held_to_the_budget(server):
    control = server.control
    used = Client(server, "mover", owner="giver").add_file()
    assert control.usage("giver").used_bytes == control.get("mover").used_bytes == used > 0
    control.set_budget("taker", used - 1)
    with pytest.raises(RefusedError, match="Raise the budget") as refusal:
        control.reassign("mover", "taker")
    assert refusal.value.cause == "quota"

    control.set_budget("taker", used)
    control.reassign("mover", "taker")
    assert [control.usage(owner).used_bytes for owner in ("giver", "taker")] == [0, used]
    with pytest.raises(RefusedError):
        control.allocate("one-more", "taker")
    with pytest.raises(NotFoundError):
        control.get("one-more")
    control.delete("mover")
    assert control.usage("taker").used_bytes == 0
    assert control.allocate("one-more", "taker", 1 << 40).quota_bytes == 1 << 40


def test_the_list_comes_in_pages(server, http):
    for name in "cab":
        server.control.allocate(f"paged-{name}", "pager")
    first = http.get("/v1/entities", params={"owner_id": "pager", "limit": 2}).json()
    rest = http.get("/v1/entities", params={"owner_id": "pager", "after": first["next"]}).json()
    assert [disk["agent_id"] for disk in first["entities"] + rest["entities"]] == ["paged-a", "paged-b", "paged-c"]
    assert rest["next"] is None


def test_a_token_is_spent_once_when_twenty_race(server):
    token, csr, start = server.mount_env("raced")["KEEPFS_ENROLL_TOKEN"], csr_for(), threading.Barrier(20)

    def attempt():
        start.wait()
        return enroll(server.url, token, "raced", csr)

    with ThreadPoolExecutor(20) as pool:
        errors = [future.exception() for future in [pool.submit(attempt) for _ in range(20)]]
    assert [type(error) for error in errors if error] == [RefusedError] * 19
    assert files_holding(token, server.folder) == files_holding(server.admin_token, server.folder) == []
    issued, spent = (record for record in server.audited() if record.get("agent") == "raced" and "token_id" in record)
    assert (issued["action"], spent["action"], spent["token_id"]) == ("token.issue", "agent.enroll", issued["token_id"])


def test_a_mistake_does_not_spend_the_token(server):
    token = server.mount_env("careful")["KEEPFS_ENROLL_TOKEN"]
    server.control.allocate("care")
    with pytest.raises(RefusedError, match="not for care"):
        enroll(server.url, token, "care", csr_for())
    with pytest.raises(InvalidInputError, match="certificate request"):
        enroll(server.url, token, "careful", csr_for()[:-100])
    with pytest.raises(RefusedError):
        enroll(server.url, server.admin_token, "careful", csr_for())
    reply = enroll(server.url, token, "careful", csr_for())
    assert (reply["disk"], reply["servers"]) == (server.control.get("careful").handle, [server.data_address])


@pytest.mark.parametrize("end", ["revoke", "delete"])
@pytest.mark.slow
def test_revoking_cuts_connections_and_voids_tokens(server, end):
    sandbox, bystander = Client(server, end), Client(server, f"{end}-2")
    used, unspent = sandbox.add_file(), server.control.issue_token(end).token
    with sandbox.connect() as connection:
        assert ask(connection, wire.Acquire(b"s" * 16, "sandbox-9", take_over=True)).used == used
        assert server.control.get(end).holder == "sandbox-9"
        getattr(server.control, end)(end)
        assert connection.recv(1) == b""
    again = Client(server, end)
    assert (sandbox.is_admitted(), bystander.is_admitted()) == (False, True)
    assert again.ask(wire.Ping()).used == (used if end == "revoke" else 0)
    with pytest.raises(RefusedError):
        enroll(server.url, unspent, end, csr_for())


def test_a_read_only_token_cannot_write(server):
    sandbox = Client(server, "reader", read_only=True)
    sandbox.renew()
    assert sandbox.reply["read_only"]
    assert sandbox.ask(wire.Acquire(b"s" * 16, "")).code == wire.DENIED


@pytest.mark.slow
def test_tokens_expire_and_failures_are_limited_but_lock_nobody_out(tmp_path):
    with Server(tmp_path, token_seconds=0.2, auth_failures_per_minute=1) as server:
        server.control.allocate("late")
        late = server.control.issue_token("late")
        until(lambda: (datetime.now(UTC) - late.expires_at).total_seconds() > 1)
        with pytest.raises(RefusedError, match="expired"):
            enroll(server.url, late.token, "late", csr_for())
        for number in range(3):
            reply = httpx2.get(f"{server.url}/v1/entities", headers={"X-Forwarded-For": f"127.0.0.{number}"})
            assert (reply.status_code, reply.json()["error"]) == (429, "rate_limited")
            assert 0 < int(reply.headers["Retry-After"]) <= 60
        assert server.control.get("late").agent_id == "late"
        assert [record["route"] for record in server.audited("auth.fail")] == ["/v1/enroll"]


def test_the_limiter_refills():
    now = [0.0]
    limiter = RateLimiter(3, lambda: now[0])
    assert [limiter.take("a") for _ in range(5)] + [limiter.take("b")] == [0, 0, 0, 20, 20, 0]
    now[0] = 25
    assert [limiter.take("a") for _ in range(2)] == [0, 15]


@pytest.mark.slow
def test_the_commands(server, tmp_path, monkeypatch):
    for name, value in server.admin_env.items():
        monkeypatch.setenv(name, value)
    keepfs = Command(tmp_path)
    issued = keepfs.json("token", "issue", "--agent", "cli", "--size", "1.5G", "--owner", "ops")
    assert (issued["quota_bytes"], issued["owner_id"], issued["expires_at"][-1]) == (3 << 29, "ops", "Z")
    again = keepfs("token", "issue", "--agent", "cli", "--size", "1M", "--read-only")
    assert "keeps its grant of 1.5G" in again.stderr
    assert enroll(server.url, again.stdout, "cli", csr_for())["read_only"]

    keepfs("disk", "resize", "cli", "10MiB")
    keepfs("disk", "reassign", "cli", "ops2")
    assert keepfs("disk", "list", "--owner", "ops2").stdout.split()[5:] == ["cli", "ops2", "0B", "10M", "-"]
    assert "0B of 10M" in keepfs("disk", "show", "cli").stdout
    assert keepfs.json("disk", "budget", "ops2", "1T")["disk_bytes"] == 1 << 40
    for zero in (("resize", "cli", "0"), ("budget", "ops2", "0")):
        assert "greater than or equal to 1" in keepfs("disk", *zero, status=2).stderr
    assert "no budget" in keepfs("disk", "budget", "ops2", "none").stdout
    keepfs("disk", "revoke", "cli")
    assert "--yes" in keepfs("disk", "delete", "cli", status=2).stderr
    keepfs("disk", "delete", "cli", "--yes")
    assert "has no disk" in keepfs("disk", "show", "cli", status=1).stderr

    assert "--agent" in keepfs("token", "issue", status=2).stderr
    assert "not a size" in keepfs("token", "issue", "--agent", "x", "--size", "lots", status=2).stderr
    assert "admin token" in keepfs("disk", env={"KEEPFS_ADMIN_TOKEN": "wrong"}, status=3).stderr
    assert "Set KEEPFS_ADMIN_TOKEN" in keepfs("disk", env={"KEEPFS_ADMIN_TOKEN": ""}, status=2).stderr


@pytest.mark.parametrize("url", ["", "localhost:1", "ftp://x", "http://", "http://[", "https://u:p@x", "https://x:y"])
def test_the_client_refuses_a_bad_address(url):
    with pytest.raises(InvalidInputError, match="must look like"):
        ControlPlane(url, "token")


def test_the_client_sends_no_token_in_the_clear(monkeypatch):
    """Making a client opens no connection."""
    with pytest.raises(InvalidInputError, match="KEEPFS_ALLOW_HTTP"):
        ControlPlane("http://control.invalid", "token")
    monkeypatch.setenv("KEEPFS_ALLOW_HTTP", "1")
    assert ControlPlane("http://control.invalid/", "token").url == "http://control.invalid"


def test_the_client_follows_no_redirect_and_no_proxy(server, monkeypatch):
    asked = []

    class Redirecting(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(307 if "moved" in self.path else 502)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirecting) as other:
        threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{other.server_port}"
        monkeypatch.setenv("http_proxy", url)
        monkeypatch.setenv("no_proxy", "")
        assert server.control.usage("x").used_bytes == 0
        with pytest.raises(ProviderError, match="redirects"):
            ControlPlane(url, "token").get("moved")
        with pytest.raises(ProviderError, match="answered 502"):
            ControlPlane(url, "token").get("broken")
        other.shutdown()
    assert asked == ["/v1/entities/agent/moved", "/v1/entities/agent/broken"]


def test_the_client_needs_no_extra():
    script = "import sys; from keepfs.disk import ControlPlane; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cryptography", "msgspec", "fastapi", "sqlalchemy", "httpx"} & {*loaded}
