"""A disk as its users meet it: allocate, enroll, mount, write, unmount, and mount it again somewhere else."""

import errno
import os
import random
import shutil
import subprocess

import pytest
from mounts import need_fuse

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def cost_of(sandbox, action):
    sandbox.sync()
    before = sandbox.status()
    action()
    sandbox.sync()
    after = sandbox.status()
    return {name: after[name] - before[name] for name in ("bytes_sent", "chunks_sent", "chunks_fetched", "requests")}


def test_the_five_steps_work_with_orlops_variables_and_the_token_is_good_once(new_sandbox, shared_server, new_agent):
    need_fuse()
    agent, first, second = new_agent(), new_sandbox(), new_sandbox()
    for sandbox in (first, second):
        token = sandbox.json("token", "issue", "--agent", agent, "--size", "1G", env=shared_server.admin_env)["token"]
        sandbox.env |= {"ORLOP_AGENT_ID": agent, "ORLOP_CONTROL_PLANE": shared_server.url}
        sandbox.env |= {"ORLOP_MOUNT_POINT": str(sandbox.point), "ORLOP_ENROLL_TOKEN": token}
        sandbox.mount(new_token=False)
        subprocess.run('echo "the build uses Go 1.24" >> "$ORLOP_MOUNT_POINT/MEMORY.md"', shell=True, env=sandbox.env)
        written = (sandbox.point / "MEMORY.md").read_text()
        sandbox.unmount()
        assert not list(sandbox.point.iterdir())
    assert written == "the build uses Go 1.24\n" * 2
    assert "token" in first.keepfs("mount", "--from-env", status=3).stderr
    assert not list((first.folder / "state/keepfs/identities").iterdir())


def test_what_is_wrong_in_the_sandbox_is_told_before_the_token_is_spent(new_sandbox):
    need_fuse()
    sandbox = new_sandbox()
    assert "KEEPFS_ENROLL_TOKEN" in sandbox.keepfs("mount", "--from-env", status=2).stderr
    sandbox.new_token().point.mkdir()
    (sandbox.point / "mine").touch()
    assert "would hide" in sandbox.keepfs("mount", "--from-env", status=2).stderr
    (sandbox.point / "mine").unlink()
    assert "not a size" in sandbox.keepfs("mount", "--from-env", "--cache-size", "big", status=2).stderr
    inside = {"XDG_CACHE_HOME": str(sandbox.point / "cache")}
    assert "its own cache" in sandbox.keepfs("mount", "--from-env", status=2, env=inside).stderr
    assert not (sandbox.folder / "state/keepfs/identities").exists()
    assert sandbox.mount(new_token=False).status()["trouble"] is None


def test_only_what_changed_is_shipped_and_a_warm_cache_fetches_nothing(new_sandbox):
    sandbox, data = new_sandbox().mount(), noise(80 * MIB)
    first, second = sandbox.point / "first", sandbox.point / "second"
    assert cost_of(sandbox, lambda: first.write_bytes(data))["bytes_sent"] > len(data)
    # A copy that stalls for half a second has its unfinished chunk made durable, so a busy machine gets more tries.
    assert 0 in (cost_of(sandbox, lambda: shutil.copyfile(first, second))["chunks_sent"] for _ in range(3))
    assert cost_of(sandbox, lambda: subprocess.run(["cp", first, sandbox.point / "third"]))["chunks_sent"] == 0
    data = data[: 7 * MIB] + b"!" + data[7 * MIB :]
    assert cost_of(sandbox, lambda: first.write_bytes(data))["bytes_sent"] < MIB
    sandbox.remount()
    assert first.read_bytes() == data
    assert sandbox.status()["chunks_fetched"] == 0


def test_the_cache_stays_within_its_size(new_sandbox):
    writer, files = new_sandbox().mount(), {f"{n}.bin": noise(30_000, n) for n in range(400)}
    for name, data in files.items():
        (writer.point / name).write_bytes(data)
    writer.unmount()
    reader = new_sandbox("--cache-size", "4M", agent=writer.agent).mount()
    assert {name: (reader.point / name).read_bytes() for name in files} == files
    reader.unmount()
    assert 2 * MIB < sum(path.stat().st_size for path in reader.cache.rglob("*") if path.is_file()) <= 4 * MIB


def test_past_the_grant_a_write_fails_the_old_file_is_intact_and_rm_frees_space(new_sandbox, shared_server):
    sandbox = new_sandbox(size="8M").mount()
    kept, draft = sandbox.point / "notes", sandbox.point / "notes.tmp"
    assert shutil.disk_usage(sandbox.point) == (8 * MIB, 0, 8 * MIB)
    kept.write_bytes(old := noise(5 * MIB))
    with pytest.raises(OSError, match="No space") as refused:
        draft.write_bytes(noise(5 * MIB, 1))
    assert refused.value.errno == errno.ENOSPC
    sandbox.remount()
    assert kept.read_bytes() == old
    assert shutil.disk_usage(sandbox.point).used >= shared_server.control.get(sandbox.agent).used_bytes > 7 * MIB
    draft.unlink()
    kept.unlink()
    draft.write_bytes(noise(7 * MIB, 2))
    shared_server.control.resize(sandbox.agent, 16 * MIB)
    kept.write_bytes(old)
    sandbox.sync()
    assert shutil.disk_usage(sandbox.point).total == 16 * MIB


def test_an_owners_budget_caps_its_disks_together(new_sandbox, shared_server, new_agent):
    shared_server.control.set_budget(owner := f"owner-of-{new_agent()}", 6 * MIB)
    first, second = new_sandbox(owner=owner, size="5M").mount(), new_sandbox(owner=owner, size="5M")
    (first.point / "a").write_bytes(noise(4 * MIB))
    first.sync()
    with pytest.raises(OSError, match="No space"):
        (second.mount().point / "b").write_bytes(noise(4 * MIB))
    second.sync()
    assert 5 * MIB <= shared_server.control.usage(owner).used_bytes <= 6 * MIB


@pytest.mark.parametrize("before", [None, "# Rules\n\nBe brief.\n", "\ufeff# Rules\r\n\r\nBe brief.\r\n"])
def test_a_project_gets_one_stanza_however_often_it_mounts(new_sandbox, before):
    sandbox = new_sandbox()
    (sandbox.folder / ".git").mkdir()
    rules = sandbox.folder / "AGENTS.md"
    if before:
        rules.write_bytes(before.encode())
    sandbox.mount()
    once = rules.read_bytes().decode()
    assert once.startswith(before or "<!-- keepfs-disk:begin -->")
    assert once.count(f"`{sandbox.point}`") == 1
    assert once.count("\r\n") in (0, once.count("\n"))
    sandbox.remount()
    assert rules.read_bytes().decode() == once


def test_no_stanza_goes_outside_a_project_or_with_no_inject(new_sandbox):
    sandbox = new_sandbox().mount()
    sandbox.unmount()
    (sandbox.folder / "go.mod").touch()
    sandbox.mount("--no-inject")
    assert not (sandbox.folder / "AGENTS.md").exists()


def test_changes_to_a_large_folder_that_was_never_listed_show_in_its_listing(new_sandbox):
    sandbox = new_sandbox().mount()
    for number in range(4500):
        os.mkfifo(sandbox.point / str(number))
    (sandbox.point / "note").write_text("here")
    sandbox.remount()
    assert (sandbox.point / "note").read_text() == "here"
    (sandbox.point / "17").unlink()
    (sandbox.point / "18").rename(sandbox.point / "eighteen")
    assert set(os.listdir(sandbox.point)) == {*map(str, range(4500)), "note", "eighteen"} - {"17", "18"}


def test_a_token_issued_read_only_mounts_a_disk_that_takes_no_write(new_sandbox):
    sandbox = new_sandbox(read_only=True).mount()
    with pytest.raises(OSError, match="Read-only"):
        (sandbox.point / "a").touch()
    assert sandbox.status()["read_only"]
