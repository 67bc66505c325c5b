"""With no FUSE: `Disk`, and `keepfs disk ls|get|put`."""

import io
import os
import random
from contextlib import suppress
from types import SimpleNamespace

import pytest

from keepfs import ConflictError, InvalidInputError, KeepfsError, NotFoundError, RefusedError
from keepfs.disk import Disk, lease

pytestmark = pytest.mark.slow


@pytest.fixture
def attach(shared_server, new_agent):
    own, opened = new_agent(), []

    def attach(agent=own, size=0, **options):
        token = shared_server.mount_env(agent, size=size)["KEEPFS_ENROLL_TOKEN"]
        opened.append(Disk(shared_server.url, agent, token, **options))
        return opened[-1]

    yield attach
    for disk in opened:
        disk.close()


def test_a_path_is_replaced_only_at_the_version_that_was_read(attach):
    disk, reader = attach(), attach(read_only=True)
    first = disk.write_bytes("notes/today.md", b"one", if_version=0)
    assert reader.stat("/notes/today.md") == first
    second = disk.write_bytes("notes/today.md", b"two", if_version=first.version)
    for stale in (0, first.version):
        with pytest.raises(ConflictError, match=f"at version {second.version}"):
            disk.write_bytes("notes/today.md", b"three", if_version=stale)
    assert reader.read_bytes("notes/today.md") == b"two"


def test_names_can_be_made_moved_and_removed(attach):
    disk = attach()
    disk.mkdir("a/b")
    disk.mkdir("a/b")
    disk.write_bytes("a/b/ü.txt", b"")
    disk.rename("a/b", "c")
    assert [(info.name, info.type) for info in disk.list()] == [("a", "folder"), ("c", "folder")]
    assert disk.read_bytes("../../a/../c/./ü.txt") == b""
    for wrong in (lambda: disk.remove("c"), lambda: disk.rename("c", "c/d"), lambda: disk.read_bytes("c")):
        with pytest.raises(InvalidInputError):
            wrong()
    for name in ("c/ü.txt/x", "x" * 256, "a\0b", "/", "c"):
        with pytest.raises(InvalidInputError):
            disk.write_bytes(name, b"x")
    disk.remove("c/ü.txt")
    disk.remove("c")
    with pytest.raises(NotFoundError, match="has no c"):
        disk.stat("c")


def test_an_upload_that_does_not_fit_or_breaks_off_leaves_the_old_file_and_no_usage(attach, shared_server, new_agent):
    class Broken(io.BytesIO):
        def read(self, size):
            return super().read(size) or 1 / 0

    disk = attach(agent := new_agent(), size="4M")
    disk.write_bytes("data", b"old")
    used = shared_server.control.get(agent).used_bytes
    with pytest.raises(RefusedError, match="grant"):
        disk.write_bytes("data", bytes(5 << 20))
    with pytest.raises(ZeroDivisionError):
        disk.upload("data", Broken(bytes(2 << 20)))
    assert disk.read_bytes("data") == b"old"
    disk.close()
    assert shared_server.control.get(agent).used_bytes == used


def test_a_download_is_one_version_whatever_is_written_meanwhile(attach):
    class Interrupting(io.BytesIO):
        def writelines(self, parts):
            writer.write_bytes("data", b"new")
            reader.stat("data")
            super().writelines(parts)

    writer, reader, old = attach(), attach(read_only=True), random.Random(0).randbytes(3 << 20)
    writer.write_bytes("data", old)
    reader.download("data", target := Interrupting())
    assert target.getvalue() == old


def test_the_commands_and_a_mount_reach_the_same_files_with_one_token(new_sandbox):
    sandbox = new_sandbox().new_token()
    (script := sandbox.folder / "run.sh").write_text("echo hi\n")
    script.chmod(0o755)
    assert sandbox.json("disk", "put", script, "bin/")["name"] == "run.sh"
    sandbox.keepfs("disk", "put", "-", "MEMORY.md", stdin="remember\n")
    sandbox.keepfs("disk", "put", "-", "MEMORY.md", "--if-version", "1", stdin="lost\n", status=4)
    assert [entry["name"] for entry in sandbox.json("disk", "ls")["entries"]] == ["MEMORY.md", "bin"]
    assert "has no nothing" in sandbox.keepfs("disk", "get", "nothing", "out", status=1).stderr
    assert not (sandbox.folder / "out").exists()

    sandbox.mount(new_token=False)
    assert os.access(sandbox.point / "bin/run.sh", os.X_OK)
    (sandbox.point / "out").symlink_to("/../../MEMORY.md")
    sandbox.sync()
    assert sandbox.keepfs("disk", "get", "out").stdout == "remember\n"
    sandbox.keepfs("disk", "get", "bin/run.sh", "copy.sh")
    assert (sandbox.folder / "copy.sh").read_text() == "echo hi\n"
    assert f"process {sandbox.pid}" in sandbox.keepfs("disk", "put", script, status=4).stderr


def test_two_copies_of_one_writer_are_never_told_that_a_lost_write_is_stored(attach, monkeypatch):
    monkeypatch.setattr(lease, "secrets", SimpleNamespace(token_bytes=bytes))  # as in a sandbox that was cloned
    copies, stored = {"a": attach(), "b": attach()}, []
    for name, disk in copies.items():
        with suppress(KeepfsError):
            disk.write_bytes(name, b"x")
            stored.append(name)
    assert [info.name for info in attach(read_only=True).list()] == stored != []
    with pytest.raises(KeepfsError, match="They are kept in"):
        copies["b"].close()
    monkeypatch.setattr(copies["b"], "close", lambda: None)
