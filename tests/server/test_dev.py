"""`keepfs dev`, with a real server and a real mount."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from mounts import until
from support import KEEPFS, Command, git, need, unavailable

from keepfs import KeepfsError
from keepfs.disk import ControlPlane
from keepfs.mount.process import check_device
from keepfs.server.dev import DevStack

NOTE = "the build uses Go 1.24\n"


@pytest.fixture
def folder():
    """A temporary folder outside pytest's own, which other users cannot enter."""
    need("FUSE")
    try:
        check_device()
    except KeepfsError as error:
        unavailable(str(error))
    folder = Path(tempfile.mkdtemp(prefix="keepfs dev ")).resolve()
    yield folder
    DevStack(folder / "keepfs-dev", print).down(force=True)
    shutil.rmtree(folder)


@pytest.fixture
def keepfs(folder):
    return Command(folder)


@pytest.fixture
def note(folder):
    return folder / "keepfs-dev/mnt/MEMORY.md"


def write_durably(path, text):
    with path.open("w") as file:
        print(text, end="", file=file, flush=True)
        os.fsync(file.fileno())


def kill(folder, started, *which):
    for name in which:
        os.kill(started[name], signal.SIGKILL)
    stack = DevStack(folder / "keepfs-dev", print)
    until(lambda: not any(getattr(stack.status(), name) for name in which))


def test_the_round_trip(keepfs, folder, note):
    git(folder, "init")
    (folder / "keepfs.py").write_text("raise SystemExit('a file of the project ran')")
    keepfs = Command(folder, ["env", "PYTHONSAFEPATH=1"])
    assert keepfs.json("dev", "status")["running"] is False
    assert "Nothing is up" in keepfs("dev", "down").stdout
    started = keepfs.json(
        "dev", "up", "-d", env={"KEEPFS_DATABASE": str(folder / "real.db"), "KEEPFS_ADMIN_TOKEN": "x"}
    )
    assert (started["mount_point"], started["mounted"]) == (str(note.parent), True)
    assert ControlPlane(started["control_plane"], started["admin_token"]).get("dev").quota_bytes == 64 << 30
    note.write_text(NOTE)
    assert keepfs.json("dev", "up", "-d") == Command(note.parent).json("dev", "status") == started
    assert git(folder, "status", "--porcelain") == "?? keepfs.py\n"

    with note.open():
        assert "Nothing was stopped" in keepfs("dev", "down", status=1).stderr
    keepfs("dev", "down")
    assert list(note.parent.iterdir()) == []
    with pytest.raises(KeepfsError, match="Cannot reach"):
        ControlPlane(started["control_plane"], started["admin_token"]).get("dev")
    assert started["admin_token"] in keepfs("dev", "up", "-d").stdout
    assert note.read_text() == NOTE


def test_it_comes_back_after_any_part_is_killed(keepfs, folder, note):
    started = keepfs.json("dev", "up", "-d")
    write_durably(note, NOTE)
    kill(folder, started, "mount_pid")
    again = keepfs.json("dev", "up", "-d")
    assert (note.read_text(), again["server_pid"]) == (NOTE, started["server_pid"])

    kill(folder, again, "server_pid")
    note.write_text("written with no server")
    keepfs("dev", "down")
    again = keepfs.json("dev", "up", "-d")
    assert note.read_text() == "written with no server"

    ControlPlane(again["control_plane"], again["admin_token"]).revoke("dev")
    until(lambda: not DevStack(folder / "keepfs-dev", print).status().mounted)
    again = keepfs.json("dev", "up", "-d")
    write_durably(note, NOTE)

    # As after a reboot: another process has the server's id, and another has its port.
    kill(folder, again, "server_pid", "mount_pid")
    (folder / "keepfs-dev/data/server.pid").write_text(str(os.getpid()))
    with socket.create_server(("127.0.0.1", int(again["control_plane"].rpartition(":")[2]))):
        assert keepfs.json("dev", "up", "-d")["control_plane"] != again["control_plane"]
    assert note.read_text() == NOTE


def test_ctrl_c_ends_it_in_the_foreground(keepfs, folder, note):
    command = [*KEEPFS, "dev", "up", "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert json.loads(process.stdout.readline())["mounted"]
        note.write_text(NOTE)
        os.killpg(process.pid, signal.SIGINT)
    assert (process.returncode, note.exists(), keepfs.json("dev", "status")["running"]) == (0, False, False)

    note.write_text("stray")
    assert "Move them away" in keepfs("dev", "up", "-d", status=1).stderr
    assert (note.read_text(), keepfs.json("dev", "status")["running"]) == ("stray", False)


def test_other_users_reach_the_mount_and_not_the_data(keepfs, folder, note):
    need("root, to act as another user", os.geteuid() == 0)
    as_nobody = {"user": 65534, "group": 65534, "extra_groups": [], "capture_output": True, "text": True}
    Command(folder, ["sh", "-c", 'umask 077; exec "$@"', "sh"])("dev", "up", "-d")
    note.write_text(NOTE)
    assert f"chmod o+x '{folder}'" in keepfs("dev", "up", "-d", "--allow-other").stderr
    folder.chmod(0o755)
    assert subprocess.run(["cat", note], **as_nobody).stdout == NOTE
    assert subprocess.run(["ls", folder / "keepfs-dev/data"], **as_nobody).returncode


def test_with_no_fuse_the_server_starts_alone(folder, note, monkeypatch, capsys):
    from keepfs.cli import main

    monkeypatch.setattr("keepfs.mount.process._DEVICE", str(folder / "no-device"))
    assert main(["dev", "up", "-d", "--json", "--root", str(folder)]) == 0
    said = capsys.readouterr()
    started = json.loads(said.out)
    assert (started["mounted"], note.parent.exists(), "disk put" in said.err) == (False, False, True)
    assert ControlPlane(started["control_plane"], started["admin_token"]).allocate("other")
