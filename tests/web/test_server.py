"""The page on two real servers that share one database."""

import secrets
import time
from types import SimpleNamespace

import pytest
from installations import Agent
from mounts import until
from playwright.sync_api import expect
from servers import Server
from support import texts
from web.client import csrf_of, press, sign_in, visit, words
from web.sample import HELD

from keepfs.disk import Disk
from keepfs.server.page import site
from keepfs.sync.client import Client


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    with Server(folder / "one", auth_failures_per_minute=1000) as one:
        shared = {"data_dir": one.data_dir, "admin_token": one.admin_token}
        with Server(folder / "two", behind_proxy=True, auth_failures_per_minute=1, **shared) as proxied:
            yield one, proxied


@pytest.fixture
def server(servers):
    return servers[0]


@pytest.fixture
def shop(server, root, memory, open_as):
    """A project that `memory` has pushed to, with one live and one held memory."""
    name = f"t{secrets.token_hex(4)}/shop"

    def new_key(project=name, **options):
        return server.control.request("POST", "/v1/keys", {"project": project, **options})

    (root / "prices.py").write_text("CENTS = 100\n")
    live = memory.remember("Prices are in cents.", anchors="prices.py").id
    held = open_as("claude").remember(HELD, channel="tool").id
    new_key()
    invitation = server.control.request("POST", "/v1/invitations", {"project": name, "member": "mira"})["invitation"]
    Client(server.url, invitation).join()
    key = new_key(member="mira")
    memory.sync.login(server.url, key["key"])
    memory.sync.push()
    return SimpleNamespace(name=name, base=f"/ui/projects/{name}", key=key, new_key=new_key, live=live, held=held)


def test_a_key_signs_in_and_its_decisions_reach_the_next_pull(browse, server, shop, memory):
    page = browse(f"{server.url}{shop.base}/inbox?only=held")
    page.get_by_label("Key or admin token").fill("kfk_wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("unknown, expired or revoked")
    page.get_by_label("Key or admin token").fill(shop.key["key"])
    press(page, "Sign in")
    press(page.get_by_role("region", name="Held"), "Approve")
    expect(page.get_by_role("status")).to_contain_text("Approved")
    expect(page.get_by_role("navigation", name="Server")).to_have_count(0)
    page.get_by_role("link", name="Memories", exact=True).click()
    page.get_by_role("link", name="Prices are in cents.").click()
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Text").fill("Prices are in pence.")
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved")

    memory.sync.pull()
    assert sorted(texts(memory.list())) == [HELD, "Prices are in pence."]
    assert [(event.action, event.by) for event in memory.show(shop.held).events] == [("approved", "mira")]
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in to keepfs")).to_be_visible()
    page.goto(f"{server.url}{shop.base}/")
    expect(page.get_by_role("heading", name="Sign in to keepfs")).to_be_visible()


def test_the_admin_manages_members_and_keys_and_sees_disks(browse, server, shop, keepfs, tmp_path):
    server.control.allocate("builder", "acme", 1 << 20)
    server.control.allocate("idle", "acme", 1 << 20)
    server.control.set_budget("acme", 4 << 20)
    page = browse(server.url)
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Key or admin token").fill(server.admin_token)
    press(page, "Sign in")
    page.get_by_role("link", name=shop.name).click()
    expect(page.get_by_role("link", name="Prices are in cents.")).to_be_visible()

    page.get_by_role("link", name="Members").click()
    page.get_by_label("Name").fill("noor")
    page.get_by_label("Project").select_option(shop.name)
    press(page, "Invite")
    (checkout := tmp_path / "noor").mkdir()
    keepfs(*page.locator(".command code").inner_text().split()[1:], "--root", checkout)
    assert keepfs.recall("prices", "--root", checkout) == ["Prices are in cents."]
    page.reload()
    expect(page.locator(".command")).to_have_count(0)
    press(page.get_by_role("row", name="noor"), "Remove")
    expect(page.get_by_role("status")).to_contain_text("Removed")
    assert keepfs("sync", "pull", "--root", checkout, status=3).stderr

    page.get_by_role("link", name="Keys").click()
    page.get_by_label("Name").fill("nightly")
    page.get_by_label("Project").select_option(shop.name)
    press(page, "Create")
    reader = sign_in(server.url, page.locator(".command code").inner_text())
    assert "Read-only" in words(reader.get("/"))
    press(page.get_by_role("row", name="nightly"), "Revoke")
    expect(page.get_by_role("row", name="nightly")).to_contain_text("revoked")
    assert reader.get("/").url.path == "/ui/sign-in"
    assert server.audited("key.revoke")[-1]["by"] == "admin"

    with Disk(server.url, "builder", server.control.issue_token("builder").token) as disk:
        disk.write_bytes("/data", bytes(range(256)) * 2048)
        page.get_by_role("link", name="Disks").click()
        expect(page.get_by_role("row", name="builder")).to_contain_text("KiB of 1 MiB")
        expect(page.get_by_role("row", name="builder")).to_contain_text(f"held {server.control.get('builder').holder}")
    expect(page.get_by_role("row", name="idle")).to_contain_text("free")
    expect(page.get_by_role("row", name="of 4 MiB")).to_contain_text("acme")
    page.set_viewport_size({"width": 340, "height": 700})
    for section in ("projects", "members", "keys", "disks", "disks?q=%25%00"):
        assert page.goto(f"{server.url}/ui/{section}").status == 200
        assert page.evaluate("() => document.documentElement.scrollWidth") == 340, section


def test_a_key_reaches_only_what_is_its_own(server, shop, memory):
    other = shop.new_key(project=shop.name.replace("shop", "blog"))
    outsider, reader = sign_in(server.url, other["key"]), sign_in(server.url, shop.new_key(read_only=True)["key"])
    forget = f"{shop.base}/memory/{shop.live}/forget"
    for path in ("/", "/?q=prices", "/inbox", "/graph", "/briefing", "/activity", f"/memory/{shop.live}"):
        assert visit(server.url).get(shop.base + path).url.path == "/ui/sign-in"
        assert outsider.get(shop.base + path).status_code == 404
        page = reader.get(shop.base + path)
        assert (page.status_code, page.text.count('method="post"'), "/write" in page.text) == (200, 1, False)
    assert outsider.post(forget, data={"csrf": csrf_of(outsider.get("/"))}).status_code == 404
    assert reader.post(forget, data={"csrf": csrf_of(reader.get("/"))}).status_code == 403
    form = {"csrf": csrf_of(outsider.get("/")), "id": shop.key["id"], "project": shop.name, "name": "x", "member": "x"}
    for path in ("projects", "members", "keys", "disks"):
        assert outsider.get(f"/ui/{path}").status_code == 403
    for path in ("projects", "members", "members/role", "members/remove", "members/withdraw", "keys", "keys/revoke"):
        assert outsider.post(f"/ui/{path}", data=form).status_code == 403

    writer = sign_in(server.url, shop.key["key"])
    assert writer.post(forget, data={"csrf": csrf_of(reader.get("/"))}).status_code == 403
    form = {"csrf": csrf_of(writer.get("/"))}
    assert writer.post(forget, data=form, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert writer.get("/ui/", headers={"Host": "rebound.example"}).status_code == 403
    assert "Remembered" in words(writer.post(f"{shop.base}/write", data=form | {"text": "Rye is sold out. " * 6000}))
    memory.sync.pull()
    assert memory.show(shop.live).status.lifecycle == "active"


def test_a_teams_admin_manages_their_own_project_only(server, shop, keepfs):
    blog, team = shop.new_key(project=shop.name.replace("shop", "blog"), name="blogger"), shop.name.partition("/")[0]
    made = server.control.request("POST", "/v1/invitations", {"project": shop.name, "member": "lee", "role": "admin"})
    keepfs("login", server.url, made["invitation"])
    lee = sign_in(server.url, shop.new_key(member="lee")["key"])
    form, keys = {"csrf": csrf_of(lee.get("/")), "name": "x", "member": "x"}, words(lee.get("/ui/keys"))
    assert ("mira" in keys, "blogger" in keys) == (True, False)
    assert lee.get("/ui/disks").status_code == lee.get("/ui/projects").status_code == 403
    for path, fields in (
        ("keys", {"project": f"{team}/blog"}),
        ("members", {"project": f"{team}/blog"}),
        ("keys/revoke", {"id": blog["id"]}),
        ("members/remove", {"team": "default"}),
    ):
        assert lee.post(f"/ui/{path}", data=form | fields).status_code == 404
    assert lee.post("/ui/keys", data=form | {"project": shop.name, "days": "soon"}).status_code == 400
    assert "keepfs login" in words(lee.post("/ui/members", data=form | {"project": shop.name}))
    assert sign_in(server.url, shop.new_key(member="lee", read_only=True)["key"]).get("/ui/keys").status_code == 403
    lee.post("/ui/members/role", data=form | {"team": team, "member": "lee", "role": "member"})
    assert lee.get("/ui/keys").status_code == 403


def test_a_session_holds_on_every_server_until_its_key_is_revoked(servers, shop):
    one, proxied = servers
    door = visit(proxied.url)
    door.follow_redirects = False
    answer = door.post("/ui/sign-in", data={"secret": shop.key["key"], "next": "//elsewhere.example/"})
    cookie, *attributes = answer.headers["set-cookie"].split("; ")
    assert (answer.headers["location"], shop.key["key"] in cookie) == ("/ui/", False)
    assert {"Secure", "HttpOnly", "SameSite=lax"} <= set(attributes)

    def is_let_in(server, cookie):
        return "in cents" in visit(server.url).get(f"{shop.base}/", headers={"Cookie": cookie}).text

    plain = cookie.removeprefix("__Host-")
    assert (is_let_in(proxied, cookie), is_let_in(one, plain), is_let_in(proxied, plain)) == (True, True, False)
    assert not is_let_in(one, plain.replace(shop.key["id"], site.THE_ADMIN))
    one.control.request("DELETE", f"/v1/keys/{shop.key['id']}")
    assert (is_let_in(proxied, cookie), is_let_in(one, plain)) == (False, False)
    assert [door.post("/ui/sign-in", data={"secret": ""}).status_code for _ in range(2)] == [401, 429]


def test_signing_out_ends_every_copy_of_the_cookie(server, shop):
    client, other = (sign_in(server.url, shop.key["key"]) for _ in range(2))
    copy = visit(server.url, cookies=dict(client.cookies))
    assert "in cents" in copy.get(f"{shop.base}/").text
    client.post("/ui/sign-out", data={"csrf": csrf_of(client.get(f"{shop.base}/"))})
    assert ["in cents" in each.get(f"{shop.base}/").text for each in (copy, other)] == [False, True]


def test_a_session_ends_in_time_and_with_the_admin_token(monkeypatch):
    ours = site.Sessions("token", "installation")
    cookie = ours.begin("key")
    assert ours.read(cookie).key_id == "key"
    assert site.Sessions("another", "installation").read(cookie) is None
    later = time.time() + site.SECONDS + 1
    monkeypatch.setattr(site, "time", SimpleNamespace(time=lambda: later))
    assert ours.read(cookie) is None


def test_a_writer_that_crashed_is_shown_with_the_time_of_its_end(server):
    writer = Agent(server.mount_env("crashed"))
    writer.acquire()
    writer.link.drop()
    until(lambda: server.control.get("crashed").holder is None)
    shown = words(sign_in(server.url, server.admin_token).get("/ui/disks?q=crashed"))
    assert "just now" in shown.partition("lapsed")[2].partition("without unmounting")[0]
