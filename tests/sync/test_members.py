"""Members' access and removal, through the CLI and the admin API."""

import re
import secrets
from types import SimpleNamespace

import pytest
from support import Command
from web.client import csrf_of, sign_in, words

from keepfs import ConflictError, InvalidInputError, RefusedError
from keepfs.sync.client import Client

pytestmark = pytest.mark.slow


@pytest.fixture
def team(server, tmp_path):
    name = f"t{secrets.token_hex(4)}"
    api = server.control.request
    for project in ("shop", "blog"):
        api("PUT", f"/v1/teams/{name}/projects/{project}", {})

    def invite(member, project="shop", **terms):
        return api("POST", "/v1/invitations", {"project": f"{name}/{project}", "member": member, **terms})

    def on_the_page(key, path, **fields):
        """Sends a form as a team's admin, and returns the secret that is shown, if any."""
        page = sign_in(server.url, key)
        reply = page.post(f"/ui/{path}", data={"csrf": csrf_of(page.get("/")), "project": f"{name}/shop", **fields})
        assert reply.status_code == 200, words(reply)
        return next(iter(re.findall("kf[ki]_[0-9a-f]{48}", reply.text)), None)

    def access_of(key):
        try:
            return "read-only" if Client(server.url, key).project().read_only else "writes"
        except RefusedError:
            return None

    return SimpleNamespace(
        name=name,
        api=api,
        invite=invite,
        redeem=lambda secret: Client(server.url, secret).join()[1],
        join=lambda *who, **terms: Client(server.url, invite(*who, **terms)["invitation"]).join()[1],
        page=on_the_page,
        access_of=access_of,
        member=lambda who: next(m for m in api("GET", f"/v1/members?team={name}")["members"] if m["name"] == who),
        change=lambda who, **body: api("PATCH", f"/v1/teams/{name}/members/{who}", body),
        cli=lambda *arguments, **options: Command(tmp_path)("team", *arguments, env=server.admin_env, **options),
    )


def test_removal_revokes_what_a_member_made_and_a_kept_key_passes_to_the_remover(team):
    dana, lee, bob = team.join("dana", role="admin"), team.join("lee", role="admin"), team.join("bob")
    spare, ci = (team.page(dana, "keys", name=name, access="read-write") for name in ("spare", "ci"))
    as_bob = team.redeem(team.page(dana, "members", member="bob", access="read-write"))
    noor = team.redeem(team.page(dana, "members", member="noor", access="read-write"))
    waiting = team.page(dana, "members", member="alias", access="admin")
    ci_id = next(key["id"] for key in team.member("dana")["made"]["keys"] if key["name"] == "ci")

    planned = team.cli("remove", team.name, "dana", "--dry-run").stdout
    assert all(part in planned for part in (ci_id, "(spare)", "for alias", "and stay: noor"))
    assert "Nothing was changed" in team.cli("remove", team.name, "dana", "--keep", "0" * 12, status=2).stderr
    assert team.access_of(dana) == team.access_of(spare) == "writes"

    team.page(lee, "members/remove", team=team.name, member="dana", **{f"keep-{ci_id}": "on"})
    assert [team.access_of(key) for key in (dana, spare, as_bob)] == [None] * 3
    assert [team.access_of(key) for key in (ci, bob, noor)] == ["writes"] * 3
    with pytest.raises(RefusedError):
        team.redeem(waiting)

    kept = team.page(lee, "keys", name="kept", access="read-write")
    kept_id = team.member("lee")["made"]["keys"][-1]["id"]
    assert f"Revoked the key {ci_id}" in team.cli("remove", team.name, "lee", "--keep", kept_id).stdout
    assert (team.access_of(ci), team.access_of(kept)) == (None, "writes")


def test_a_lowered_admin_keeps_nothing_that_gives_more_than_she_has(team):
    dana = team.join("dana", role="admin")
    writes, reads = (team.page(dana, "keys", name="k", access=access) for access in ("read-write", "read-only"))
    waiting = team.page(dana, "members", member="alias", access="admin")
    assert "Revoked the invitation" in team.cli("role", team.name, "dana", "member").stdout
    with pytest.raises(RefusedError):
        team.redeem(waiting)
    assert team.access_of(writes) == "writes"
    assert "read-only in" in team.cli("access", team.name, "dana", "read-only").stdout
    assert [team.access_of(key) for key in (dana, writes, reads)] == ["read-only", None, "read-only"]
    team.api("DELETE", f"/v1/teams/{team.name}/members/dana")
    assert team.access_of(reads) is None


def test_access_is_changed_for_one_project_or_all_and_a_bots_key_is_never_raised(team):
    shop, blog = team.join("mira", read_only=True), team.join("mira", "blog", read_only=True)
    owned = {"project": f"{team.name}/shop", "member": "mira", "name": "bot", "read_only": True}
    bot, waiting = team.api("POST", "/v1/keys", owned)["key"], team.invite("mira")
    assert waiting["access"] == "read-only"
    team.cli("access", team.name, "mira", "read-write", "--project", f"{team.name}/shop")
    keys = (shop, team.redeem(waiting["invitation"]), blog, bot)
    assert [team.access_of(key) for key in keys] == ["writes", "writes", "read-only", "read-only"]
    assert set(team.change("mira", role="admin")["access"].values()) == {"admin"}
    assert [team.access_of(key) for key in keys] == ["writes", "writes", "writes", "read-only"]
    assert team.change("mira", access="read-only")["role"] == "member"
    assert {team.access_of(key) for key in keys} == {"read-only"}
    for body in ({}, {"role": "admin", "access": "admin"}, {"access": "owner"}):
        with pytest.raises(InvalidInputError):
            team.change("mira", **body)


def test_an_invitation_gives_what_it_shows_or_is_refused(team):
    team.join("bob"), team.join("lee", role="admin"), team.invite("new", role="admin")
    for member, terms in (
        ("bob", {"role": "admin"}),
        ("bob", {"read_only": True}),
        ("lee", {"role": "member"}),
        ("lee", {"read_only": True}),
        ("new", {"role": "member"}),
    ):
        with pytest.raises(ConflictError, match=member):
            team.invite(member, **terms)
    with pytest.raises(InvalidInputError):
        team.invite("kim", role="admin", read_only=True)
    assert "gives admin access" in team.cli("invite", f"{team.name}/blog", "lee").stderr
    team.join("bob", "blog", read_only=True)
    assert team.member("bob")["access"] == {f"{team.name}/blog": "read-only", f"{team.name}/shop": "read-write"}


def test_a_short_name_never_joins_a_team_that_exists(team):
    project = team.api("POST", "/v1/keys", {"project": team.name})["project"]
    assert (project["name"], project["team"]) == (f"default/{team.name}", f"{team.name}-2")
    assert team.api("PUT", f"/v1/teams/default/projects/{team.name}", {})["id"] == project["id"]
    assert "team of its own" in team.cli("remove", "default", "dana", status=1).stderr
    team.cli("delete-project", team.name, "--yes")
    assert project["team"] not in [each["name"] for each in team.api("GET", "/v1/teams")["teams"]]
