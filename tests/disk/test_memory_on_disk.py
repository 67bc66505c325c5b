"""`mount --from-env --memory`: one mount gives an agent its files and its recall."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from disk.rigs import has_ended, status_of, write_durably
from mounts import until
from support import TOKEN, files_holding, need

from keepfs.system.files import UNSETTLED, settled_stamp
from keepfs.system.mounts import mount_table


def search(sandbox, query):
    return (sandbox.point / f"memory/stores/default/search/{query}.txt").read_text()


def recall(sandbox, query):
    return [
        hit["text"] for hit in sandbox.json("--root", sandbox.point, "--agent", sandbox.agent, "recall", query)["hits"]
    ]


def test_another_machine_with_an_empty_cache_gets_the_files_and_the_recall_back(new_sandbox):
    first = new_sandbox("--memory").mount()
    (first.point / "MEMORY.md").write_text("The build uses Go 1.24.\n")
    (first.point / "memory/stores/default/_add.txt").write_text("The user prefers dark mode.\n")
    (first.point / "transcripts").mkdir()
    turn = {"type": "user", "sessionId": "s1", "uuid": "u1", "timestamp": "2026-01-05T10:00:00Z"}
    turn["message"] = {"role": "user", "content": "We moved the staging cluster to Frankfurt last week."}
    (first.point / "transcripts/s1.jsonl").write_text(json.dumps(turn) + "\n")
    first.unmount()
    assert not list(first.point.iterdir())

    second = new_sandbox("--memory", agent=first.agent).mount()
    assert (second.point / "MEMORY.md").read_text() == "The build uses Go 1.24.\n"
    assert "Go 1.24" in search(second, "what does the build use")
    assert "dark mode" in search(second, "what does the user prefer")
    assert ["Frankfurt" in text for text in recall(second, "where is the staging cluster")] == [True]
    second.unmount()
    assert str(second.point) not in Path("/proc/self/mounts").read_text()


def test_recall_follows_notes_as_they_are_written_edited_and_removed(new_sandbox):
    sandbox = new_sandbox("--memory").mount()
    for folder in ("notes", "clone/.git", "node_modules/left-pad"):
        (sandbox.point / folder).mkdir(parents=True)
    (sandbox.point / "clone/README.md").write_text("Their database listens on port 1111.\n")
    (sandbox.point / "node_modules/left-pad/README.md").write_text("Its database listens on port 2222.\n")
    (sandbox.point / "notes/keys.md").write_text(f"The deploy token is {TOKEN}.\n")
    (note := sandbox.point / "notes/db.md").write_text("The database listens on port 5432.\n")
    found = until(lambda: recall(sandbox, "database port"))
    assert ["5432" in text for text in found] == [True]
    assert not files_holding(TOKEN, sandbox.point / ".keepfs")
    note.write_text("The database listens on port 5433.\n")
    until(lambda: "5433" in search(sandbox, "database port"))
    assert ["5433" in text for text in recall(sandbox, "database port")] == [True]
    note.unlink()
    until(lambda: not recall(sandbox, "database port"))


def test_the_tree_hides_no_file_and_comes_back_after_a_crash(new_sandbox):
    sandbox = new_sandbox().mount()
    (sandbox.point / "memory").mkdir()
    (sandbox.point / "memory/plan.md").write_text("Ship the parser first.\n")
    sandbox.unmount()
    sandbox.mount("--memory").kill()
    sandbox.mount("--memory")
    assert (sandbox.point / "memory/plan.md").read_text() == "Ship the parser first.\n"
    until(lambda: "parser" in (sandbox.point / "keepfs-memory/stores/default/search/what to ship.txt").read_text())
    sandbox.sync()
    reader = new_sandbox("--memory", "--read-only", agent=sandbox.agent).mount()
    assert "parser" in (reader.point / "keepfs-memory/stores/default/search/what to ship.txt").read_text()


def test_an_unmount_that_finds_the_disk_busy_leaves_its_memory_showing(new_sandbox):
    box = new_sandbox("--memory").mount()
    with open(box.point / "held", "w"):
        assert "busy" in box.keepfs("unmount", box.point, status=1).stderr
    assert (box.point / "memory/_help.txt").exists()
    box.unmount()


def errors(sandbox):
    return (sandbox.point / "memory/_errors.txt").read_text()


def test_a_secret_leaves_the_rest_of_its_note_in_search_and_is_reported(new_sandbox):
    box = new_sandbox("--memory").mount()
    (box.point / "MEMORY.md").write_text(f"The build uses Go 1.24.\nThe token is {TOKEN}.\n")
    until(lambda: "MEMORY.md: A secret was withheld" in errors(box))
    assert "Go 1.24" in search(box, "build")
    assert TOKEN not in search(box, "token") + errors(box)


def test_a_note_that_is_edited_on_a_full_disk_is_indexed_once_there_is_room(new_sandbox):
    box = new_sandbox("--memory", size="2M").mount()
    (note := box.point / "MEMORY.md").write_text("The build uses Go 1.24.\n")
    until(lambda: "Go 1.24" in search(box, "build"))
    box.server.control.resize(box.agent, 1)
    until(lambda: status_of(box)["limit_bytes"] == 1)
    with note.open("a") as file:
        file.write("Deploys are on Friday.\n")
    until(lambda: "Search lacks the latest changes" in errors(box))
    box.server.control.resize(box.agent, 2 << 20)
    until(lambda: "Friday" in search(box, "deploys"))


def test_a_fork_recalls_the_transcripts_that_it_holds(new_sandbox):
    box = new_sandbox("--memory").mount()
    turn = {"type": "user", "sessionId": "s1", "uuid": "u1", "timestamp": "2026-01-05T10:00:00Z"}
    turn["message"] = {"role": "user", "content": "We moved the staging cluster to Frankfurt last week."}
    (box.point / "s1.jsonl").write_text(json.dumps(turn) + "\n")
    (box.point / "data.jsonl").write_text("[1, 2]\n")
    until(lambda: settled_stamp((box.point / "data.jsonl").stat()) != UNSETTLED)
    (box.point / "MEMORY.md").write_text("The build uses Go 1.24.\n")
    until(lambda: "Go 1.24" in search(box, "build"))
    assert errors(box) == "# No errors\n"
    box.unmount()
    box.server.control.snapshots.fork(box.agent, f"{box.agent}-fork")
    fork = new_sandbox("--memory", agent=f"{box.agent}-fork").mount()
    until(lambda: any("Frankfurt" in text for text in recall(fork, "where is the staging cluster")))


@pytest.mark.parametrize("flags", [(), ("--force",)])
def test_a_revoked_reader_unmounts_with_its_memory(new_sandbox, flags):
    writer = new_sandbox("--memory").mount()
    writer.sync()
    reader = new_sandbox("--memory", "--read-only", agent=writer.agent).mount()
    (tree_pid,) = (name.partition(":")[2] for name, at in mount_table() if at == str(reader.point / "memory"))
    write_durably(writer.point / "change", b"")  # the reader then forgets what it has loaded
    until(lambda: status_of(reader)["used_bytes"] == status_of(writer)["used_bytes"])
    reader.server.control.revoke(reader.agent)
    until(lambda: status_of(reader)["is_lost"] and not os.path.exists(reader.point / "memory"))
    reader.keepfs("unmount", reader.point, *flags)
    assert str(reader.point) not in Path("/proc/self/mounts").read_text()
    until(lambda: has_ended(tree_pid))


def test_the_user_who_owns_the_mount_point_writes_memories_beside_the_tree(new_sandbox):
    need("root")
    box = new_sandbox("--memory", "--allow-other").mount()
    (box.point / "roots").write_text("")
    (box.point / ".keepfs/link").symlink_to("../roots")
    os.chown(box.point, 7001, 7001)
    until(lambda: {path.lstat().st_uid for path in (box.point / ".keepfs").rglob("*")} == {7001})
    (box.point / "MEMORY.md").write_text("The build uses Go 1.24.\n")
    until(lambda: "Go 1.24" in search(box, "build"))
    assert {path.lstat().st_uid for path in (box.point / ".keepfs").rglob("*")} == {7001}
    assert (box.point / "MEMORY.md").stat().st_uid == (box.point / "roots").stat().st_uid == 0

    (home := box.folder / "home").mkdir()
    os.chown(home, 7001, 7001)
    # The user may read anywhere, since Python may be installed in root's home, but writes only as itself.
    user = ["setpriv", "--reuid=7001", "--regid=7001", "--clear-groups"]
    user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    command = [sys.executable, "-m", "keepfs", "--root", box.point, "--agent", box.agent, "remember", "Dogs bark."]
    subprocess.run([*user, *command], env={"HOME": str(home), "KEEPFS_MEANING": "off"}, cwd=home, check=True)
    assert "Dogs bark." in search(box, "dogs")
