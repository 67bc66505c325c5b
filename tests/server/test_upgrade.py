"""A database of schema 0002, on SQLite and PostgreSQL, under today's server."""

# ruff: noqa: F811
import hashlib
from contextlib import closing
from itertools import count
from pathlib import Path

import backends
import pytest
from alembic import command
from alembic.config import Config
from installations import kind  # noqa: F401
from servers import Server
from sqlalchemy import MetaData, insert

from keepfs.server.storage import migrations
from keepfs.server.storage.database import Database

FAR = 4_000_000_000
PROJECTS = ("default/shop", "default/blog", "default/acme", "acme/site")
MEMBERS = {"default/ann": "admin", "default/bob": "member", "default/gone": "member", "acme/eve": "admin"}
KEYS = (  # project, name and member, oldest first
    ("default/shop", "before-ann", None),
    ("default/shop", "ann", "ann"),
    ("default/blog", "bob", "bob"),
    ("default/blog", "blog-ci", None),
    ("default/acme", "ann", "ann"),
    ("default/shop", "shop-ci", None),
    ("acme/site", "eve", "eve"),
)


def old_rows():
    yield from (("teams", {"name": name}) for name in ("default", "acme"))
    for name in PROJECTS:
        counts = {"quota": 1 << 20, "used": 0, "stored": 0, "sequence": 0, "purged": 0, "hosted_mcp": False}
        yield (
            "projects",
            {"id": name.replace("/", "-"), "team": name.split("/")[0], "name": name.split("/")[1], **counts},
        )
    for name, role in MEMBERS.items():
        yield "team_members", {"team": name.split("/")[0], "name": name.split("/")[1], "role": role}
    for number, (project, name, member) in enumerate(KEYS):
        granted = {"id": f"{number:012x}", "project": project.replace("/", "-"), "read_only": False}
        hash = hashlib.sha256(f"kfk_{number:048x}".encode()).hexdigest()
        yield "project_keys", {**granted, "hash": hash, "name": name, "member": member}
    invited = {"id": "a" * 12, "project": "default-shop", "member": "kim", "role": "admin", "read_only": False}
    yield "project_invitations", {**invited, "hash": "a" * 64, "expires": FAR}


@pytest.fixture
def upgraded(kind, tmp_path):
    place = backends.place(kind, tmp_path)
    url = place.database if "://" in place.database else f"sqlite:///{place.database}"
    with closing(Database(url)) as database, database.writing() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(config, "0002")
        (schema := MetaData()).reflect(connection)
        for created, (table, row) in zip(count(1_700_000_000), old_rows()):
            connection.execute(insert(schema.tables[table]).values(**row, created=created))
    with Server(tmp_path / "server", **place._asdict()) as server:
        yield server


def listed(server, what, query=""):
    return server.control.request("GET", f"/v1/{what}?{query}")[what]


@pytest.mark.slow
def test_projects_with_short_names_get_a_team_each(upgraded):
    teams = {project["name"]: project["team"] for project in listed(upgraded, "projects")}
    assert teams == {"acme/site": "acme", "default/acme": "acme-2", "default/blog": "blog", "default/shop": "shop"}
    assert {(each["team"], each["name"], each["role"]) for each in listed(upgraded, "members")} == {
        ("acme", "eve", "admin"),
        ("shop", "ann", "admin"),
        ("acme-2", "ann", "member"),
        ("blog", "bob", "member"),
        ("default", "gone", "member"),
    }
    assert [key["state"] for key in listed(upgraded, "keys")] == ["active"] * len(KEYS)
    assert [each["project"]["name"] for each in listed(upgraded, "invitations")] == ["default/shop"]
    for name in ("acme", "default/acme", "acme-2/acme"):
        assert [key["name"] for key in listed(upgraded, "keys", f"project={name}")] == ["ann"]


@pytest.mark.slow
def test_an_admins_removal_revokes_the_keys_of_unknown_makers_that_she_could_have_made(upgraded):
    upgraded.control.request("PATCH", "/v1/teams/blog/members/bob", {"role": "admin"})
    assert upgraded.control.request("DELETE", "/v1/teams/blog/members/bob")["revoked"]["keys"] == []
    revoked = upgraded.control.request("DELETE", "/v1/teams/shop/members/ann")["revoked"]
    assert [(key["name"], key["made_by"]) for key in revoked["keys"]] == [("shop-ci", None)]
    assert [each["member"] for each in revoked["invitations"]] == ["kim"]
    active = [key["name"] for key in listed(upgraded, "keys") if key["state"] == "active"]
    assert active == ["before-ann", "blog-ci", "ann", "eve"]
