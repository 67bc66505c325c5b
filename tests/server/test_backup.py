# ruff: noqa: F811
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import backends
import pytest
from installations import Site, kind, noise, site  # noqa: F401
from mounts import Sandbox
from servers import Server
from sqlalchemy import Boolean, LargeBinary, Text
from support import Command

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, StorageError
from keepfs.server.storage import backup, tables
from keepfs.server.storage.backup import Place
from keepfs.server.storage.blobs import FolderBlobs
from keepfs.server.storage.fsck import check_disk
from keepfs.server.storage.gc import reclaim
from keepfs.server.storage.installation import open_storage

pytestmark = pytest.mark.slow

KEY = "a key for tests, " * 2


def quiet(*_):
    pass


def is_sound(folder):
    """Whether the backup in this folder has disks, and all of them pass fsck."""
    database, _, packs = open_storage(*Place.of_folder(folder), create=False)
    with closing(database):
        with database.reading() as connection:
            live = connection.execute(tables.disks.select().where(tables.disks.c.deleted.is_(None))).all()
        return bool(live) and all(check_disk(database, packs, disk.id).ok for disk in live)


def stored(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_backup_is_restored_with_its_snapshots_and_without_its_sessions(kind, site, tmp_path):
    agent = site.writer(owner="alice")
    agent.write("f", noise(1))
    site.control.snapshots.create(agent.name, "s")
    agent.write("f", b"small")
    site.control.issue_token(agent.name)
    site.keepfs("admin", "backup", tmp_path / "backup")
    agent.write("f", b"too late")
    place, before = backends.place(kind, tmp_path), stored(tmp_path / "backup")
    Command(tmp_path)("admin", "restore", "backup", "--database", place.database, "--chunks", place.chunks)
    assert stored(tmp_path / "backup") == before
    with Site(tmp_path, place) as restored:
        assert restored.rows(tables.enroll_tokens) == restored.rows(tables.enrollments) == []
        again = restored.writer(agent.name)
        assert (again.files(), again.files("s")) == ({"f": b"small"}, {"f": noise(1)})
        assert restored.control.usage("alice").used_bytes == again.status().used


def test_a_second_backup_copies_only_what_is_new_and_drops_what_is_gone(site, tmp_path):
    agent = site.writer()
    agent.write("old", noise(1))
    old = site.packs_of(agent)
    site.collect()
    backup.back_up(site.place, tmp_path, quiet)
    agent.write("old", noise(2))
    site.collect()
    assert backup.back_up(site.place, tmp_path, quiet).objects_copied == 1
    assert not old & {path.name for path in stored(tmp_path)}
    assert is_sound(tmp_path)


def test_a_backup_beside_a_writer_is_sound(site, tmp_path):
    agent, done = site.writer(), threading.Event()

    def write():
        for number in range(1000):
            agent.write("f", noise(number))
            reclaim(site.database, site.packs, agent.disk)
            if done.is_set():
                return

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            for _ in range(3):
                assert backup.back_up(site.place, tmp_path, quiet).missing == []
                assert is_sound(tmp_path)
        finally:
            done.set()
        writing.result()


def test_an_object_outlasts_the_backup_that_has_read_its_row(site, tmp_path, monkeypatch):
    agent, replace_rows = site.writer(), backup._replace_rows

    def between_two_changes(*arguments):
        agent.write("f", noise(1))
        replace_rows(*arguments)
        agent.remove("f")
        reclaim(site.database, site.packs, agent.disk)

    monkeypatch.setattr(backup, "_replace_rows", between_two_changes)
    assert backup.back_up(site.place, tmp_path, quiet).missing == []
    assert is_sound(tmp_path)


def test_a_backup_that_fails_leaves_the_last_one_whole_and_a_first_one_unusable(site, tmp_path, monkeypatch):
    agent, put = site.writer(), FolderBlobs.put
    backup.back_up(site.place, tmp_path / "old", quiet)
    agent.write("f", noise(1))

    def full(self, name, parts):
        if name.startswith("packs"):
            raise OSError(28, "No space left on device")
        put(self, name, parts)

    with monkeypatch.context() as patched:
        patched.setattr(FolderBlobs, "put", full)
        for name in ("old", "new"):
            with pytest.raises(StorageError, match="No space left"):
                backup.back_up(site.place, tmp_path / name, quiet)
    assert is_sound(tmp_path / "old")
    with pytest.raises(StorageError, match="not finished"):
        open_storage(*Place.of_folder(tmp_path / "new"))
    backup.back_up(site.place, tmp_path / "new", quiet)
    assert is_sound(tmp_path / "new")


def test_an_object_that_the_server_lost_is_reported_or_kept_from_the_last_backup(site, tmp_path):
    agent = site.writer()
    agent.write("f", noise(1))
    backup.back_up(site.place, tmp_path / "old", quiet)
    lost = f"packs/{site.packs_of(agent).pop()}"
    site.blobs.delete(lost)
    backup.back_up(site.place, tmp_path / "old", quiet)
    assert is_sound(tmp_path / "old")
    assert lost in site.keepfs("admin", "backup", tmp_path / "new", status=1).stderr
    site.control.delete(agent.name)
    site.collect()


def test_nothing_that_is_not_this_servers_copy_is_ever_overwritten(site, tmp_path):
    agent = site.writer()
    agent.write("f", b"kept")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InvalidInputError, match="neither empty nor a backup"):
        backup.back_up(site.place, tmp_path, quiet)
    with pytest.raises(NotFoundError, match="not a backup"):
        backup.restore(tmp_path, site.place, quiet)
    backup.back_up(site.place, tmp_path / "backup", quiet)
    with pytest.raises(ConflictError, match="A server has run on the target"):
        backup.restore(tmp_path / "backup", site.place, quiet)
    with pytest.raises(ConflictError, match="A server has run on the target"):
        backup.copy(site.place, site.place, quiet)
    with pytest.raises(InvalidInputError, match="belongs to another database"):
        backup.copy(site.place, Place(str(tmp_path / "other.db"), site.place.chunks), quiet)
    empty = Place.of_folder(tmp_path / "empty")
    open_storage(*empty)[0].close()
    with pytest.raises(ConflictError, match="copy of another installation"):
        backup.back_up(empty, tmp_path / "backup", quiet)
    assert agent.files() == {"f": b"kept"}


def test_every_table_and_every_kind_of_object_goes_to_postgres_and_s3_and_back(tmp_path):
    places = [backends.place(kind, tmp_path / str(at)) for at, kind in enumerate([*backends.KINDS, backends.EMBEDDED])]
    samples = {Text: "tëxt", LargeBinary: b"\0\xff", Boolean: True}
    carried = [
        table for name, table in tables.metadata.tables.items() if name not in ("installation", "duties", "servers")
    ]
    rows = [{column.name: samples.get(type(column.type), 7) for column in table.c} for table in carried]
    database, blobs, _ = open_storage(*places[0])
    with closing(database), database.writing() as connection:
        for table, row in zip(carried, rows, strict=True):
            connection.execute(table.insert().values(row))
    blobs.put("later/abc", [b"of a kind that does not exist yet"])
    for source, target in pairwise(places):
        backup.copy(source, target, quiet)
    database, blobs, _ = open_storage(*places[2])
    with closing(database), database.reading() as connection:
        assert [connection.execute(table.select()).one()._asdict() for table in carried] == rows
    assert blobs.get("later/abc") == b"of a kind that does not exist yet"
    assert "project_files" in tables.metadata.tables


def test_a_mount_carries_on_while_its_server_moves_from_the_embedded_default_to_postgres_and_s3(tmp_path):
    target = backends.place(backends.SCALED, tmp_path)
    with Server(tmp_path, encryption_key=KEY) as server, Sandbox(tmp_path / "sandbox", server, "agent-7") as sandbox:

        def admin(*arguments):
            return Command(tmp_path).json("admin", *arguments, "--data-dir", server.data_dir)

        (sandbox.point / "early").write_bytes(noise(1))
        sandbox.sync()
        assert not admin("copy", *target)["complete"]
        (sandbox.point / "late").write_bytes(noise(2))
        sandbox.sync()
        server.stop()
        last = admin("copy", *target)
        assert (last["complete"], last["objects_copied"]) == (True, 1)
        server.settings |= target._asdict()
        shutil.rmtree(server.data_dir)
        server.start()
        (sandbox.point / "after").write_bytes(noise(3))
        sandbox.unmount()
        with Sandbox(tmp_path / "another", server, "agent-7") as another:
            files = {path.name: path.read_bytes() for path in another.point.iterdir()}
        assert files == {"early": noise(1), "late": noise(2), "after": noise(3)}
        status = Command(tmp_path).json("admin", env=server.settings_env)
        assert (status["encrypted"], status["servers"], status["disks"]) == (True, 1, 1)
