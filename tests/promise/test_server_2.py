"""A server's database at 0004, its changes of access, and a sync state of version 2 open whole from now on."""

import json
import sqlite3
from contextlib import closing

import pytest
from promise.samples import ADMIN_TOKEN, SERVERS, unpacked
from servers import Server
from support import texts

from keepfs import Memory

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", SERVERS)
def test_the_history_the_revocations_and_an_unpushed_deletion(name, tmp_path, monkeypatch):
    folder = unpacked(name, tmp_path / "fixture", generation=2)
    with closing(sqlite3.connect(folder / "data/keepfs.db")) as database, database:
        # Now only the chunk store knows of the revocation.
        database.executescript("DELETE FROM access_changes; UPDATE project_keys SET revoked = NULL")
    with Server(folder, admin_token=ADMIN_TOKEN, **SERVERS[name]) as server:
        assert server.control.fsck("agent-7").ok
        keys = server.control.request("GET", "/v1/keys")["keys"]
        assert {key["name"]: key["state"] for key in keys} == {"dana": "active", "revoked": "revoked"}

        link = folder / "checkout/.keepfs/local/sync/link.json"
        old = json.loads(link.read_bytes())["server"]
        for path in (link, folder / "config/keepfs/credentials.json"):
            path.write_text(path.read_text().replace(old, server.url))
        monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
        with Memory.open(folder / "checkout") as memory:
            due = memory.sync.status()
            assert (due.incoming, [change.change for change in due.outgoing]) == ((), ["deleted"])
            assert [each.summary for each in memory.sync.deleted()] == ["The old queue is RabbitMQ."]
            assert [each.text for each in memory.sync.history("core.md")] == ["Deploy on Monday.\n"]
        with Memory.init(tmp_path / "second") as memory:
            memory.sync.login(server.url)
            live = {"Use D1 for tenant metadata.", "Invoices are numbered by year.", "Refunds need a second approval."}
            assert set(texts(memory.list())) == live
