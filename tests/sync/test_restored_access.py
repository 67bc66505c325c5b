"""Access that was taken away after a backup stays away when the backup is restored."""

import shutil

import backends
import pytest
from servers import Server
from support import Command
from sync.teamwork import Backup, Project

from keepfs import RefusedError
from keepfs.sync.client import Client

pytestmark = pytest.mark.slow


def access_of(server, key):
    try:
        return "reads" if Client(server.url, key).project().read_only else "writes"
    except RefusedError:
        return None


@pytest.mark.parametrize("left", ["chunks", "postgres", "moved chunks", "database", "nothing", "all but the database"])
def test_revocations_outlive_a_restore(tmp_path, left):
    keepfs, backup = Command(tmp_path), tmp_path / "backup"
    settings = {"database": backends.postgres().new_database()} if left == "postgres" else {}
    with Server(tmp_path, **settings) as server:
        project, api = Project(server, tmp_path), server.control.request
        made = api("POST", "/v1/keys", {"project": project.name, "name": "leaked"})
        keys = [project.key, made["key"], *map(project.join, ("gone", "lowered", "raised"))]
        invitation = api("POST", "/v1/invitations", {"project": project.name, "member": "late"})["invitation"]
        keepfs("admin", "backup", backup, env=server.settings_env)
        if not settings:
            Backup(server, tmp_path / "dump")
        api("DELETE", f"/v1/keys/{made['id']}")
        api("DELETE", "/v1/teams/acme/members/gone")
        for who, access in (("lowered", "read-only"), ("raised", "read-only"), ("raised", "read-write")):
            api("PATCH", f"/v1/teams/acme/members/{who}", {"access": access})
        Client(server.url, invitation).join()
    (tmp_path / "new").mkdir()
    again, old = Server(tmp_path / "new"), server.data_dir
    if left in ("moved chunks", "database", "nothing"):
        old = old.rename(tmp_path / "aside")
    if left == "all but the database":  # as when PostgreSQL is taken back in time
        shutil.copytree(old, again.data_dir, ignore=shutil.ignore_patterns("keepfs.db*"))
        shutil.copy(tmp_path / "dump/keepfs.db", again.data_dir)
    else:
        options = {"moved chunks": ["--old-chunks", old / "chunks"], "database": ["--old-database", old / "keepfs.db"]}
        said = keepfs("admin", "restore", backup, "--data-dir", again.data_dir, *options.get(left, ())).stdout
        assert f"{project.name}  lowered" in said
        assert (f"key {made['id']}" in said) == ("Nothing of the original" in said) == (left == "nothing")
    if left == "nothing":
        return
    with again:
        assert [access_of(again, key) for key in keys] == ["writes", None, None, "reads", "writes"]
        assert [each["name"] for each in again.control.request("GET", "/v1/members")["members"]] == [
            "lowered",
            "raised",
        ]
        with pytest.raises(RefusedError):
            Client(again.url, invitation).join()
