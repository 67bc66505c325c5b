import json
import os
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import Command, files_holding, texts
from sync.teamwork import Project, at_rest, file, post, shared_files, write

from keepfs import ConflictError, InvalidInputError, Memory, NotFoundError, ProviderError, RefusedError
from keepfs.sync import protocol
from keepfs.sync.client import Client, Upload
from keepfs.sync.protocol import Remote

pytestmark = pytest.mark.slow


@pytest.fixture
def admin(server, tmp_path):
    return lambda *arguments, **options: Command(tmp_path).json(*arguments, env=server.admin_env, **options)


def invitation(project, member="dana", **options):
    body = {"project": project.name, "member": member, **options}
    return project.server.control.request("POST", "/v1/invitations", body)


def remote(path, data):
    return Remote(protocol.key_of(path), path, protocol.digest(data), len(data), 0, "")


def test_the_public_contract(admin, server, tmp_path):
    made = admin("key", "create", "--project", "contract", "--hosted-mcp")
    assert (made["project"]["name"], made["mcp_url"]) == ("default/contract", f"{server.url}/mcp")
    env = {"KEEPFS_CONTROL_PLANE": server.url, "KEEPFS_KEY": made["key"]}
    reader = {**env, "KEEPFS_KEY": admin("key", "create", "--project", "contract", "--read-only")["key"]}
    one, other = (Command(Memory.init(tmp_path / name).root) for name in "ab")
    one("remember", "We deploy from main only.")
    assert one.json("sync", "push", env=env)["applied"]
    assert other.json("sync", "status", env=reader)["incoming"]
    other("sync", "pull", env=reader)
    assert other.recall("deploy") == ["We deploy from main only."]
    assert "read-only" in other("sync", "push", env=reader, status=3).stderr
    assert made["key"] not in json.dumps(admin("key", "list"))
    assert made["key"].encode() not in at_rest(server) + server.log.read_bytes()
    for wrong in ("00.", made["key"]):
        with pytest.raises(NotFoundError, match="no key of that id"):
            server.control.request("DELETE", f"/v1/keys/{wrong}")
    assert admin("key", "revoke", made["id"])["state"] == "revoked"
    assert "revoked" in one("sync", "pull", env=env, status=3).stderr


def test_from_an_invitation_to_a_briefing_in_two_commands(admin, project, ann, tmp_path, home):
    ann.remember("We deploy from main only.", kind="constraint")
    ann.sync.push()
    command = admin("team", "invite", project.name, "dana")["command"].split()[1:]
    (checkout := tmp_path / "dana").mkdir()
    dana, env = Command(checkout), {"XDG_CONFIG_HOME": str(home / "dana")}
    dana(*command, env=env)
    assert "We deploy from main only." in dana("context").stdout
    assert "used or expired" in dana(*command, env=env, status=3).stderr
    saved = home / "dana/keepfs/credentials.json"
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert not files_holding(json.loads(saved.read_text())["logins"][0]["key"], checkout)
    assert "dana" in [member["name"] for member in admin("team", "members", "acme")["members"]]
    admin("team", "remove", "acme", "dana")
    dana("sync", "pull", env=env, status=3)


def test_one_who_has_run_init_brings_their_memories(project, ann):
    ann.remember("We deploy from main only.")
    ann.config.set("project", "Shop")
    file(ann, "core.md").write_text(file(ann, "core.md").read_text() + "The shop sells tea.\n")
    ann.sync.push()
    with Memory.init(project.folder / "eve", project="my shop") as eve:
        eve.remember("Refunds need a second approver.")
        assert eve.sync.login(project.server.url, invitation(project, "eve")["invitation"]).conflicts == ()
        assert all(words in eve.context().text for words in ("Shop", "sells tea", "main only", "second approver"))
        assert ann.sync.pull().incoming == ()
        eve.sync.push()
    ann.sync.pull()
    assert len(ann.list()) == 2


def test_an_invitation_is_spent_once_even_in_a_race(project):
    secret = invitation(project, "racer", read_only=True)["invitation"]
    with ThreadPoolExecutor(8) as pool:
        replies = [*pool.map(lambda _: post(f"{project.server.url}/v1/sync/join", secret, b""), range(8))]
    assert sorted(status for status, _ in replies) == [200] + [401] * 7
    assert protocol.unpack(min(replies)[1])[0]["project"]["read_only"]


def test_keys_and_invitations_expire_and_neither_stands_for_the_other(project, server):
    voided, unused = invitation(project), invitation(project)
    server.control.request("DELETE", f"/v1/invitations/{voided['id']}")
    key, late = project.new_key(expires_in_seconds=0.001), invitation(project, expires_in_seconds=0.001)
    time.sleep(0.01)
    for secret in (voided["invitation"], late["invitation"], project.key):
        with pytest.raises(RefusedError):
            Client(server.url, secret).join()
    for secret in (key, unused["invitation"], server.admin_token):
        with pytest.raises(RefusedError):
            Client(server.url, secret).project()
    assert post(f"{server.url}/v1/keys", project.key, b'{"project": "mine"}')[0] == 401


def test_a_saved_key_goes_only_to_its_own_server(project, ann, relay, monkeypatch):
    monkeypatch.setenv("KEEPFS_CONTROL_PLANE", relay.url)
    ann.sync.pull()
    link = file(ann, "local/sync/link.json")
    link.write_text(link.read_text().replace(project.server.url, relay.url))
    with pytest.raises(NotFoundError, match="no key"):
        ann.sync.pull()
    assert relay.routes == []


def test_a_second_checkout_uses_the_saved_key_until_logout(project, ann):
    with project.store("second") as second:
        assert second.sync.login(project.server.url).project.name == project.name
        assert second.sync.logout()
        assert not second.sync.is_set_up()
    with pytest.raises(NotFoundError, match="keepfs login"):
        ann.sync.pull()


def test_a_key_follows_no_redirect_and_crosses_no_network_in_the_clear(memory, relay):
    class Redirecting(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(307)
            self.send_header("Location", relay.url + self.path)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirecting) as redirecting:
        threading.Thread(target=redirecting.handle_request, daemon=True).start()
        with pytest.raises(ProviderError, match="redirects"):
            memory.sync.login(f"http://127.0.0.1:{redirecting.server_port}", "kfk_0123456789abcdef")
    assert relay.routes == []
    with pytest.raises(InvalidInputError, match="Use https"):
        Client("http://keepfs.invalid", "kfk_0123456789abcdef")  # making one sends nothing


def test_a_hash_is_no_permission_across_projects(project, ann, server, tmp_path):
    write(ann, "memory/shared/a.md", "Only for this project.\n")
    ann.sync.push()
    stolen = remote("memory/shared/a.md", b"Only for this project.\n")
    stranger = Client(server.url, Project(server, tmp_path).key)
    assert stranger.missing([stolen.hash]) == {stolen.hash}
    assert not stranger.news(ann.sync.status().cursor).files
    for attempt in (
        lambda: stranger.download({stolen.hash: b""}),
        lambda: stranger.commit("", [stolen], purge=False),
        lambda: stranger.upload([Upload(stolen.hash, b"", stolen.hash)]),
    ):
        with pytest.raises(ConflictError):
            attempt()


def test_the_server_checks_hashes_paths_sizes_and_rights(project, server):
    client, good = Client(server.url, project.key), remote("memory/shared/a.md", b"Good.")
    with pytest.raises(InvalidInputError, match="does not have the hash"):
        client.upload([Upload(good.hash, b"Evil.", None)])
    huge = remote("memory/shared/huge.md", b"x" * 700_000)
    client.upload([Upload(good.hash, b"Good.", None), Upload(huge.hash, b"x" * 700_000, None)])
    for wrong in (
        *(good._replace(path=p) for p in ("../a.md", "memory/private/bot/a.md", "local/sessions/a/b.md")),
        huge,
    ):
        with pytest.raises(InvalidInputError):
            client.commit("", [good, wrong], purge=False)
    with pytest.raises(RefusedError, match="read-only"):
        Client(server.url, project.new_key(read_only=True)).commit("", [good], purge=False)
    assert not client.news("").files
    for body in (b"", b"{}", protocol.pack({"cursor": 7}), protocol.pack({"keepfs": 2, "cursor": ""})):
        assert post(f"{server.url}/v1/sync/changes", project.key, body)[0] == 400


def test_a_quota_bounds_files_and_uploads_but_not_a_purge(project, ann, server):
    saved = ann.remember("A decision that fills the project.")
    ann.sync.push()
    project.change(quota_bytes=1000)
    note = write(ann, "memory/shared/more.md", "More.\n")
    with pytest.raises(RefusedError, match="past its quota"):
        ann.sync.push()
    noise = os.urandom(1_500_000)
    with pytest.raises(RefusedError, match="past its quota"):
        Client(server.url, project.key).upload([Upload(protocol.digest(noise), noise, None)])
    assert noise[:64] not in at_rest(server)
    note.unlink()
    ann.purge(saved.id)
    assert "purged" in [change.change for change in ann.sync.push().outgoing]


def test_deleting_a_project_erases_it_and_a_store_can_fill_its_successor(admin, project, ann, server):
    ann.remember("The aardvark service owns billing.")
    ann.sync.push()
    admin("team", "delete-project", project.name, status=2)
    admin("team", "delete-project", project.name, "--yes")
    assert b"aardvark" not in at_rest(server)
    project.key = project.new_key()
    ann.sync.login(server.url, project.key)
    ann.sync.push()
    with project.replica("bob") as bob:
        assert texts(bob.list()) == ["The aardvark service owns billing."]


@pytest.mark.parametrize(("count", "words"), [(20, 100_000), (1600, 1)])
def test_a_large_project_comes_in_pages_even_as_it_changes(project, ann, relay, count, words):
    notes = [write(ann, f"memory/shared/{n}.md", f"Page {n}. " + "word " * words) for n in range(count)]
    ann.sync.push()

    def change_the_first_page(_):
        if relay.routes.count("changes") == 2:
            relay.before = lambda _: None
            ann.sync.delete(str(notes[0]))
            notes[1].write_text("Changed between two pages.")
            ann.sync.push()

    relay.before = change_the_first_page
    with project.replica("bob", relay.url) as bob:
        assert not notes[0].exists()
        assert shared_files(bob) == shared_files(ann)


def test_the_admins_commands(admin, project):
    assert admin("team", "project", "solo/notes", "--quota", "1G", "--hosted-mcp")["quota_bytes"] == 1 << 30
    assert admin("key", "create", "--project", "solo/notes", "--name", "ci", "--expires", "12h")["expires_at"]
    Client(project.server.url, admin("team", "invite", "solo/notes", "kim")["invitation"]).join()
    admin("team", "role", "solo", "kim", "admin")
    keys = admin("key", "list", "--project", "solo/notes")["keys"]
    assert [(key["name"], key["role"]) for key in keys] == [("ci", None), ("kim", "admin")]
    assert "letters, digits" in admin("key", "create", "--project", "a b", status=2)["error"]
    assert "still has projects" in admin("team", "delete", "solo", status=4)["error"]
