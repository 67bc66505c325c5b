"""Several servers on one PostgreSQL and one bucket, and what a server keeps at rest."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import backends
import pytest
from servers import Server
from support import KEEPFS, TOKEN, files_holding, texts
from sync.teamwork import Project, at_rest, shared_files, write

from keepfs import RefusedError
from keepfs.server.services import open_services
from keepfs.server.settings import load_settings
from keepfs.server.storage.installation import open_blobs
from keepfs.server.teams.services import Teams
from keepfs.sync import protocol
from keepfs.sync.client import Client, Upload

pytestmark = pytest.mark.slow

KEY = "an encryption key of more than thirty-two characters"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    settings = {**backends.place(backends.SCALED, folder)._asdict(), "admin_token": "a" * 32, "encryption_key": KEY}
    env = {"XDG_CACHE_HOME": str(folder / "cache")}
    with ExitStack() as stack:
        yield [stack.enter_context(Server(folder / name, env=env, **settings)) for name in "ab"]


@pytest.fixture
def beside(server):
    """Another server's parts, in this process."""
    services = open_services(load_settings(data_dir=server.data_dir))
    yield (teams := Teams(services))
    teams.hosting.close()
    services.close()


def test_twenty_processes_pushing_at_once_to_two_servers_all_land(pair, tmp_path):
    project = Project(pair[0], tmp_path)
    with project.replica("first") as first:
        write(first, "memory/shared/rota.md", "".join(f"Slot {n} is free.\n\n\n" for n in range(5)))
        first.sync.push()
        for number in range(20):
            shutil.copytree(first.root, tmp_path / str(number))
            with project.store(str(number)) as memory:
                memory.remember(f"Service {number} is owned by team {number}.")
                rota = memory.root / ".keepfs/memory/shared/rota.md"
                rota.write_text(rota.read_text().replace(f"Slot {number} is free", f"Slot {number} is taken"))
        pushes = [
            subprocess.Popen(
                [*KEEPFS, "sync", "push"],
                cwd=tmp_path / str(number),
                env=os.environ | project.env(url=pair[number % 2].url),
                stdout=subprocess.DEVNULL,
            )
            for number in range(20)
        ]
        assert [push.wait() for push in pushes] == [0] * 20
        first.sync.pull()
        assert len(first.list()) == 21
        assert shared_files(first)["memory/shared/rota.md"].count(b"is taken") == 5


def test_hosted_mcp_is_one_memory_on_both_servers(pair, tmp_path):
    project, urls = Project(pair[0], tmp_path), [server.url for server in pair]
    project.tool("session_start", url=urls[0], session_id="s1")

    def work(number):
        project.tool(
            "session_append", url=urls[number % 2], session_id="s1", path="working/a.md", text=f"step {number}"
        )
        return project.tool("remember", url=urls[number % 2], text="Invoices are numbered by year.").split()[0]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(work, range(6))) == ["duplicate"] * 5 + ["stored"]
    for url in urls:
        assert project.tool("session_read", url=url, session_id="s1", path="working/a.md").count("step") == 6
    with project.replica("ann", urls[0]) as ann:
        blobs = open_blobs(pair[0].settings["chunks"])
        assert (before := {name: blobs.get(name) for name, _ in blobs.list("replicas")})
        assert not any(
            data[4:8] == b"\x28\xb5\x2f\xfd" or b"nvoices" in data for data in before.values()
        )  # zstd's mark
        ann.purge(ann.list()[0].id)
        ann.sync.push()
        assert before.keys() - {name for name, _ in blobs.list("replicas")}
    assert "No memory matches" in project.tool("recall", url=urls[1], query="invoices")


def test_uploads_that_were_never_committed_are_collected_and_small_packs_joined(project, ann, server, beside):
    for number in range(10):
        write(ann, f"memory/shared/{number}.md", f"Note {number}.\n")
        ann.sync.push()
    Client(server.url, project.key).upload(
        [Upload(protocol.digest(b"an abandoned upload"), b"an abandoned upload", None)]
    )
    server_packs = lambda: len([*beside.contents.blobs.list("replicas")])  # noqa: E731
    id, before = ann.sync.status().project.id, server_packs()
    beside.collector.collect(id)
    assert b"an abandoned upload" in at_rest(server)
    assert server_packs() < before - 15
    beside.collector.collect_all(grace=0)
    assert b"an abandoned upload" not in at_rest(server)
    with project.replica("bob") as bob:
        assert shared_files(bob) == shared_files(ann)


def test_a_project_opens_as_a_memory_that_commits_all_or_nothing(project, ann, beside):
    key = beside.keyring.authenticate(project.key)
    with beside.hosting.opened(key, write=True, as_person=True) as memory:
        memory.remember("Refunds need a second approver.")
        with pytest.raises(RefusedError):
            memory.recall("refunds", mode="hybrid")
    with suppress(RefusedError), beside.hosting.opened(key, write=True) as memory:
        memory.remember("This is never committed, since the next one fails.")
        memory.remember(TOKEN)
    with pytest.raises(RefusedError, match="read-only"), beside.hosting.opened(key) as memory:
        memory.remember("Nor is this, on a reading.")
    with beside.hosting.opened(key) as memory:
        assert len(memory.list()) == 1
    ann.sync.pull()
    assert [(entry.text, entry.channel) for entry in ann.list()] == [("Refunds need a second approver.", "user")]
    ann.purge(ann.list()[0].id)
    ann.sync.push()
    beside.hosting.tidy()
    assert not memory.root.exists()
    beside.keyring.revoke_key(key.id)
    assert beside.keyring.still_good(key.id) is None


def test_replicas_refill_a_server_that_was_restored_from_a_backup_and_encrypted(tmp_path):
    with Server(tmp_path / "server") as server:
        project = Project(server, tmp_path)
        with project.replica("ann") as ann:
            edited, deleted = (write(ann, f"memory/shared/{name}.md", f"Old capybara {name}.\n") for name in "ab")
            ann.sync.push()
            shutil.copytree(server.data_dir, tmp_path / "backup")
            edited.write_text("Edited after the backup.\n")
            ann.sync.delete(str(deleted))
            write(ann, "memory/shared/c.md", "Added after the backup.\n")
            ann.sync.push()
            server.kill()
            server.settings |= {"data_dir": tmp_path / "backup", "encryption_key": KEY}
            server.start()
            with project.replica("bob") as bob:
                for number in range(5):  # past the cursor that Ann has
                    write(bob, f"events/shared/{number}.json", "{}")
                bob.sync.push()
                assert ann.sync.push().conflicts == ()
                bob.sync.pull()
                assert sorted(texts(bob.list())) == ["Added after the backup.", "Edited after the backup."]
    services = open_services(load_settings(data_dir=tmp_path / "backup", encryption_key=KEY))
    Teams(services).collector.collect_all()
    services.close()
    assert not files_holding("after the backup", tmp_path / "backup")
    assert not any(
        path.read_bytes()[4:8] == b"\x28\xb5\x2f\xfd" for path in tmp_path.glob("backup/chunks/replicas/*/*")
    )
