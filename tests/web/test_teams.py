"""Managing a team in a browser: on a plain server with SQLite, and behind nginx with TLS on PostgreSQL."""

import re
import secrets
from contextlib import ExitStack
from types import SimpleNamespace

import backends
import pytest
from playwright.sync_api import expect
from servers import Server
from support import texts
from web.client import press
from web.tls_proxy import find_nginx, tls_proxy

from keepfs import RefusedError
from keepfs.sync.client import Client


@pytest.fixture(scope="module", params=["plain-sqlite", "nginx-postgres"])
def installation(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teams")
    with ExitStack() as stack:
        if request.param == "plain-sqlite":
            server = stack.enter_context(Server(folder, auth_failures_per_minute=1000))
            yield server, server.url
        else:
            find_nginx()
            settings = {"database": backends.postgres().new_database(), "behind_proxy": True}
            server = stack.enter_context(Server(folder, auth_failures_per_minute=1000, **settings))
            yield server, stack.enter_context(tls_proxy(folder, server.url))


@pytest.fixture
def site(installation, browse, monkeypatch):
    """A new team with the projects `blog` and `shop`."""
    server, url = installation
    team = f"t{secrets.token_hex(4)}"
    if url.startswith("https"):
        monkeypatch.setenv("KEEPFS_CA_FILE", str(server.folder / "cert.pem"))
    for name in ("blog", "shop"):
        server.control.request("PUT", f"/v1/teams/{team}/projects/{name}", {})

    def join(member, project=f"{team}/shop", **terms):
        made = server.control.request("POST", "/v1/invitations", {"project": project, "member": member, **terms})
        return Client(url, made["invitation"]).join()[1]

    def open_with(secret, path=""):
        page = browse(f"{url}/ui/{path}", ignore_https_errors=True)
        page.on("dialog", lambda dialog: dialog.accept())
        sign_in(page, secret)
        return page

    return SimpleNamespace(
        url=url, team=team, shop=f"{team}/shop", token=server.admin_token, server=server, join=join, open=open_with
    )


def sign_in(page, secret):
    page.get_by_label("Key or admin token").fill(secret)
    press(page, "Sign in")


def row_of(page, name, team):
    named = page.get_by_role("rowheader").filter(has_text=re.compile(rf"^\s*{name}"))
    return page.get_by_role("row").filter(has=named).filter(has_text=team)


def shown_secret(page):
    return page.locator(".command code").inner_text().split()[-1]


def make_key(page, name):
    page.get_by_role("link", name="Keys", exact=True).click()
    page.get_by_label("Name").fill(name)
    page.get_by_label("Access").select_option("read-write")
    press(page, "Create")
    return shown_secret(page)


def invite(page, name, access, project=None):
    page.get_by_label("Name").fill(name)
    if project:
        page.get_by_label("Project").select_option(project)
    page.get_by_label("Access").select_option(access)
    press(page, "Invite")


def test_a_removed_admin_loses_what_she_made_unless_it_is_kept(site):
    hers = site.open(site.join("dana", role="admin"))
    spare, ci = make_key(hers, "spare"), make_key(hers, "ci")
    expect(row_of(hers, "spare", site.team)).to_contain_text("dana")
    hers.get_by_role("link", name="Members").click()
    invite(hers, "alias", "admin")
    invitation = shown_secret(hers)
    invite(hers, "noor", "read-write")
    noor = Client(site.url, shown_secret(hers)).join()[1]

    page = site.open(site.token, "members")
    row_of(page, "dana", site.team).get_by_label("Keep the key ci").check()
    press(row_of(page, "dana", site.team), "Remove")
    expect(page.get_by_role("status")).to_contain_text("so are those that they made")
    expect(row_of(page, "noor", site.team)).to_contain_text("invited by dana")
    with pytest.raises(RefusedError):
        Client(site.url, spare).project()
    with pytest.raises(RefusedError):
        Client(site.url, invitation).join()
    assert [Client(site.url, key).project().name for key in (ci, noor)] == [site.shop] * 2
    hers.goto(f"{site.url}/ui/members")
    expect(hers.get_by_role("heading", name="Sign in to keepfs")).to_be_visible()


def test_a_member_has_the_access_that_the_page_shows(site):
    key = site.join("mira", read_only=True)
    page, hers = site.open(site.token, "members"), site.open(key)
    row = row_of(page, "mira", site.team)
    for button, access, role in (
        ("Make admin", "admin", "Team admin"),
        ("Make read-only", "read-only", "Read-only"),
        ("Make read-write", "read-write", "Read-write"),
    ):
        page.wait_for_load_state()
        press(row, button)
        expect(row.locator(".badge")).to_have_text(access)
        assert Client(site.url, key).project().read_only == (access == "read-only")
        hers.reload()
        expect(hers.locator(".visitor small")).to_have_text(role)
        assert hers.get_by_role("link", name="Members").count() == (access == "admin")

    for access in ("admin", "read-only"):
        invite(page, "mira", access, site.shop)
        expect(page.get_by_role("alert")).to_contain_text("already, as read-write")
        expect(page.get_by_label("Name")).to_have_value("mira")
        expect(page.locator(".command")).to_have_count(0)


def test_the_invite_form_keeps_its_project_and_access(site):
    def expect_the_choices():
        expect(page.get_by_label("Project")).to_have_value(site.shop)
        expect(page.get_by_label("Access")).to_have_value("read-only")

    page = site.open(site.token, "members")
    expect(page.get_by_label("Project")).to_have_value("")
    invite(page, "kim", "read-only", site.shop)
    expect(page.get_by_role("status")).to_contain_text(f"kim read-only access to {site.shop}")
    expect_the_choices()
    page.get_by_label("Name").fill("not a name")
    press(page, "Invite")
    expect(page.get_by_role("alert")).to_contain_text("cannot name this member")
    expect_the_choices()
    press(row_of(page, "kim", site.team), "Withdraw")
    expect(page.get_by_role("status")).to_contain_text("withdrawn")
    expect_the_choices()


def test_the_admin_of_a_short_named_project_has_no_say_in_another(site):
    one, other = f"{site.team}-one", f"{site.team}-other"
    page = site.open(site.token)
    for name in (one, other):
        page.get_by_role("link", name="Projects").click()
        page.get_by_label("New project").fill(name)
        press(page, "Create")
        expect(page.locator(".brand b")).to_have_text(name)
    theirs = site.join("bob", other)
    hers = site.open(site.join("ann", one, role="admin"), "members")
    expect(hers.get_by_role("rowheader")).to_have_text(["ann"])
    hers.locator("[name=team]").evaluate("(field, team) => (field.value = team)", other)
    hers.locator("[type=hidden][name=member]").evaluate("(field) => (field.value = 'bob')")
    press(hers, "Remove")
    expect(hers.get_by_role("heading")).to_have_text("There is no such team")
    assert Client(site.url, theirs).project().name == f"default/{other}"


def test_no_policy_hides_a_memory_from_the_servers_admin(site, root, memory):
    memory.remember("Salaries are reviewed in March.", namespace="shared/hr")
    memory.notes.write("shared/plan.md", "The offsite is in Lyon.")
    memory.notes.share("shared/plan.md", ["scout"])
    (root / ".keepfs/policy.toml").write_text(
        f'format = 1\n[default]\ndeny = ["shared/hr"]\n[agents."{memory.agent}"]\nroles = ["admin"]\n'
    )
    memory.sync.login(site.url, key := site.join("mira"))
    memory.sync.push()
    page = site.open(site.token, f"projects/{site.shop}/")
    for text in ("Salaries are reviewed", "The offsite is in Lyon"):
        expect(page.get_by_role("link", name=text)).to_be_visible()
    expect(page.get_by_role("note")).to_have_count(0)
    hers = site.open(key)
    expect(hers.get_by_role("note")).to_contain_text("policy.toml limits what mira may read")
    expect(hers.get_by_role("link", name="Salaries")).to_have_count(0)


def test_typed_text_outlasts_the_sign_in(site, memory):
    key, text = site.join("mira"), 'Ovens are <b>hot</b> & "loud".\nSo is the mixer, größtenteils.'
    page = site.open(key, f"projects/{site.shop}/write")
    page.get_by_label("Text").fill(text)
    page.get_by_label("Tags").fill("kitchen")
    page.context.clear_cookies()  # as the browser does when the cookie expires
    press(page, "Remember")
    expect(page.get_by_role("alert")).to_contain_text("session has ended")
    sign_in(page, "kfk_wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown")
    expect(page.get_by_label("What you typed")).to_have_value(text)
    sign_in(page, key)
    press(page, "Send")
    expect(page.get_by_role("status")).to_contain_text("Remembered")

    page.goto(f"{site.url}/ui/projects/{site.shop}/write")
    page.get_by_label("Text").fill("Rye needs two days.")
    other_tab = page.context.new_page()
    other_tab.goto(f"{site.url}/ui/sign-in")
    sign_in(other_tab, key)
    expect(other_tab.get_by_role("button", name="Sign out")).to_be_visible()
    press(page, "Remember")
    press(page, "Send")
    expect(page.get_by_role("status")).to_contain_text("Remembered")
    memory.sync.login(site.url, key)
    assert sorted(texts(memory.list())) == [text, "Rye needs two days."]
    assert texts(memory.list(tag="kitchen")) == [text]

    page.goto(f"{site.url}/ui/projects/{site.shop}/write")
    page.get_by_label("Text").fill("Spelt is dear.")
    site.server.control.request("PATCH", f"/v1/teams/{site.team}/members/mira", {"access": "read-only"})
    press(page, "Remember")
    expect(page.get_by_role("heading")).to_have_text("You may only read")
    expect(page.get_by_label("What you typed")).to_have_value("Spelt is dear.")
