"""A server's data, a sandbox's state and a checkout's sync state, all in format 1, open whole in every later keepfs."""

import hashlib
import json
import os
import sqlite3
from contextlib import closing
from unittest import mock

import pytest
from mounts import Sandbox
from promise.samples import ADMIN_TOKEN, HOLE_BYTES, LOG, NOISE, SERVERS, unpacked
from servers import Server
from support import Command, texts

from keepfs import Memory, NewerFormatError
from keepfs.cli.app import main
from keepfs.disk.identity import Identity

FILES = {"MEMORY.md", "logs", "noise", "noise-again", "latest", "sparse"}


def read_json(path):
    return json.loads(path.read_bytes())


@pytest.fixture(scope="module", params=SERVERS)
def server(request, tmp_path_factory):
    folder = unpacked(request.param, tmp_path_factory.mktemp("fixture"))
    with Server(folder, admin_token=ADMIN_TOKEN, **SERVERS[request.param]) as server:
        server.first_authorities = server.control.request("GET", "/v1/authorities")["authorities"]
        # The fixture's authority is good only for the ten years after it was made.
        with mock.patch.dict(os.environ, server.settings_env):
            assert main(["admin", "rotate-ca", "--revoke-all"]) == 0
        yield server


@pytest.fixture
def checkout(server, tmp_path, monkeypatch):
    """The fixture's synced checkout, pointed at the running server."""
    folder = tmp_path / "copy"
    unpacked("server-encrypted" if "encryption_key" in server.settings else "server-plain", folder)
    link = folder / "checkout/.keepfs/local/sync/link.json"
    old = read_json(link)["server"]
    for path in (link, folder / "config/keepfs/credentials.json"):
        path.write_text(path.read_text().replace(old, server.url))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    return folder / "checkout"


@pytest.fixture
def identity(server, home):
    """The fixture's identity file, named for this server, and a function that opens it before it expires."""
    token = (server.folder / "enrolment.txt").read_text()
    (kept,) = (server.folder / "identities").iterdir()
    name = hashlib.sha256(f"{server.url}\0agent-7\0{token}".encode()).hexdigest()[:32]
    (path := home / f"state/keepfs/identities/{name}.json").parent.mkdir(parents=True)
    path.write_bytes(kept.read_bytes())

    def opened():
        with mock.patch("time.time", return_value=read_json(kept)["renew_at"]):
            return Identity(server.url, "agent-7", token)

    return path, opened


def check_the_unchanged_files(disk):
    assert (disk / "logs/app.log").read_bytes() == LOG
    assert os.readlink(disk / "latest") == "logs/app.log"
    assert (disk / "noise").read_bytes() == NOISE
    noise = (disk / "noise").stat()
    assert (noise.st_mode & 0o777, noise.st_nlink, noise.st_mtime) == (0o751, 2, 1_700_000_000)
    assert os.getxattr(disk / "noise-again", "user.origin") == b"shake"
    with open(disk / "sparse", "rb") as file:
        file.seek(HOLE_BYTES - 2)
        assert file.read() == b"\0\0end"


@pytest.mark.slow
def test_the_disk_its_snapshot_and_the_rescue_file(server):
    assert server.control.fsck("agent-7").ok
    disk = server.control.get("agent-7")
    assert (disk.owner_id, disk.quota_bytes, server.control.usage("alice").disk_bytes) == ("alice", 1 << 30, 10 << 30)

    with Sandbox(server.folder, server, "agent-7", "--take-over") as sandbox:
        assert set(os.listdir(sandbox.point)) == {*FILES, "unsent.txt"}
        assert (sandbox.point / "MEMORY.md").read_text() == "The build uses Go 1.25.\n"
        assert (sandbox.point / "unsent.txt").read_text() == "Written in an outage.\n"
        check_the_unchanged_files(sandbox.point)
    with Sandbox(server.folder / "reader", server, "agent-7", "--snapshot", "first") as sandbox:
        assert set(os.listdir(sandbox.point)) == {*FILES, "doomed"}
        assert (sandbox.point / "MEMORY.md").read_text() == "The build uses Go 1.24.\n"
        assert (sandbox.point / "doomed").read_text() == "Only the snapshot has this.\n"
        check_the_unchanged_files(sandbox.point)


def test_the_identity_and_the_authority(server, identity):
    path, opened = identity
    assert opened().disk == server.control.get("agent-7").handle
    assert server.first_authorities[0]["certificate"] == read_json(path)["authorities"]


def test_the_team_its_project_and_the_sync_state(server, checkout, tmp_path):
    (project,) = server.control.request("GET", "/v1/projects")["projects"]
    assert (project["name"], project["quota_bytes"], project["hosted_mcp"]) == ("acme/shop", 64 << 20, True)
    (member,) = server.control.request("GET", "/v1/members")["members"]
    assert (member["name"], member["role"]) == ("dana", "admin")

    with Memory.open(checkout) as memory:
        due = memory.sync.status()
    assert ([change.change for change in due.incoming], due.outgoing) == (["restored"], ())
    with Memory.init(tmp_path / "second") as memory:
        memory.sync.login(server.url)
        pushed = {"Use D1 for tenant metadata.", "Invoices are numbered by year.", "Refunds need a second approval."}
        assert set(texts(memory.list())) == pushed


def test_a_newer_identity_is_refused(identity):
    path, opened = identity
    path.write_text(json.dumps(read_json(path) | {"keepfs": 2}))
    with pytest.raises(NewerFormatError, match="Upgrade"):
        opened()


@pytest.mark.parametrize("file", [".keepfs/local/sync/state.db", ".keepfs/local/sync/link.json", "credentials.json"])
def test_newer_sync_state_is_refused_untouched(checkout, file):
    path = checkout / file if "/" in file else checkout.parent / "config/keepfs" / file
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 3")
    else:
        path.write_text(json.dumps(read_json(path) | {"keepfs": 2}))
    later = path.read_bytes()
    with Memory.open(checkout) as memory, pytest.raises(NewerFormatError, match="Upgrade"):
        memory.sync.pull()
    assert path.read_bytes() == later


def test_a_newer_rescue_file_is_refused_untouched(tmp_path):
    (path,) = (unpacked("server-plain", tmp_path) / "state/keepfs/unsent").iterdir()
    path.write_bytes(later := path.read_bytes().replace(b"keepfs\x01", b"keepfs\x02", 1))
    done = Command(tmp_path)("disk", "recover", "out", status=1, env={"XDG_STATE_HOME": str(tmp_path / "state")})
    assert "Upgrade" in done.stderr
    assert path.read_bytes() == later


@pytest.mark.slow
def test_newer_server_settings_are_refused(tmp_path):
    (tmp_path / "server.toml").write_text("keepfs = 2\n")
    assert "Upgrade" in Command(tmp_path)("admin", "status", "--config", "server.toml", status=1).stderr
