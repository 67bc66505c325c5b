"""What keepfs does on macOS, with stand-ins for mount_nfs, mount and umount that speak NFS through libnfs.

This checks keepfs's own side. It says nothing of Apple's client.
"""

import json
import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest
from disk import nfs_client as nfs
from mounts import Sandbox, until
from servers import Server
from support import PROJECT

pytestmark = pytest.mark.slow

AS_A_MAC = """
import os, types
from keepfs.mount import nfs, points
from keepfs.system import mounts

mounts.sys = nfs.sys = points.sys = types.SimpleNamespace(platform="darwin")
mounts.MOUNT, nfs.MOUNT_NFS = (os.path.join(os.path.dirname(__file__), name) for name in ("mount", "mount_nfs"))
"""
CLIENT = """
import json, os, sys
from pathlib import Path

sys.path.append({tests!r})
from disk.nfs_client import UNSTABLE, Client

here, arguments = Path(__file__).parent, sys.argv[1:]
"""
MOUNT_NFS = """
_, options, source, point = arguments
port, export = int(options.split(",port=")[1].split(",")[0]), source.partition(":")[2]
client = Client(port)
if (here / "thief").exists():
    client.mount(export)
status, root = client.mount(export)
if status:
    sys.exit(f"mount_nfs: can't mount {export} from 127.0.0.1 onto {point}: Permission denied")
client.getattr(root), client.fsinfo(root)
early = client.lookup(root, b".", status=None).status
state = dict(options=options.split(","), port=port, export=export, root=root.hex(), early=early)
(here / "state").write_text(json.dumps(state))
(here / "table").write_text(f"{source} on {point} (nfs, nodev, nosuid, nobrowse, mounted by pat)\\n")
"""
UMOUNT = """
state = json.loads((here / "state").read_text())
if (here / "dirty").exists():
    Client(state["port"]).new_file(bytes.fromhex(state["root"]), (here / "dirty").read_bytes(), b"a dirty page")
    (here / "dirty").unlink()
(here / "flags").write_text(" ".join(arguments[:-1]))
(here / "table").write_text("")
"""


class Mac(Sandbox):
    def __init__(self, folder, server, agent):
        super().__init__(folder / "a folder", server, agent)
        nfs.library()
        self.system = system = folder / "system"
        system.mkdir()
        (system / "sitecustomize.py").write_text(AS_A_MAC)
        (system / "table").touch()
        python = f"#!{sys.executable} -E" + CLIENT.format(tests=str(PROJECT / "tests"))
        table = f"#!/bin/sh\necho '/dev/disk3s1s1 on / (apfs, sealed, local)'; cat '{system}/table'"
        for name, text in ("mount_nfs", python + MOUNT_NFS), ("umount", python + UMOUNT), ("mount", table):
            (system / name).write_text(text)
            (system / name).chmod(0o755)
        self.env |= {"PYTHONPATH": str(system), "PATH": f"{system}:{os.environ['PATH']}"}

    def mount(self):
        self.said = self.new_token().json("mount", "--from-env", "--take-over")
        self.pid = self.said["pid"]
        return self

    @property
    def state(self):
        return json.loads((self.system / "state").read_text())

    def read(self, name):
        with closing(nfs.Client(self.state["port"])) as client:
            return client.read(client.lookup(bytes.fromhex(self.state["root"]), name).handle, 0, 99).data

    def discard(self):
        if self.pid:
            self.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


def test_the_export_in_the_mount_table_is_a_spent_ticket_and_an_unmount_is_noticed(server, tmp_path):
    with Mac(tmp_path, server, "ticket") as mac:
        state = mac.state
        assert {"vers=3", "locallocks", "nfc", "noresvport", f"mountport={state['port']}"} <= set(state["options"])
        assert state["early"] == nfs.ACCES
        assert "nfs_url" not in mac.said
        with closing(nfs.Client(state["port"])) as client:
            assert client.mount(state["export"]) == (nfs.ACCES, None)
            client.lookup(bytes.fromhex(state["root"]), b".")
        assert "mounted already" in mac.keepfs("mount", "--from-env", status=4).stderr
        (mac.system / "table").write_text("")
        until(mac.is_dead)
        mac.pid = None

        (mac.system / "thief").touch()
        said = mac.new_token().keepfs("mount", "--from-env", status=1).stderr
        assert f"Cannot mount {mac.point}: Permission denied." in said


def test_a_signal_ends_it_after_the_last_writes_and_a_killed_one_is_cleared(server, tmp_path):
    with Mac(tmp_path, server, "ending") as mac:
        (mac.system / "dirty").write_text("late")
        os.kill(mac.pid, signal.SIGTERM)
        until(mac.is_dead)
        assert mac.mount().read(b"late") == b"a dirty page"
        mac.kill()
        (mac.system / "flags").unlink()
        mac.unmount()
        assert (mac.system / "flags").read_text() == "-f"


def test_dev_up_and_down(tmp_path):
    mac = Mac(tmp_path, None, "dev")
    try:
        assert mac.json("dev", "up", "-d")["mounted"]
        (mac.system / "dirty").write_text("late")
        mac.keepfs("unmount", Path("keepfs-dev/mnt"))
        assert (mac.system / "flags").read_text() == ""
        mac.keepfs("dev", "up", "-d")
        assert mac.read(b"late") == b"a dirty page"
    finally:
        mac.keepfs("dev", "down")
    assert (mac.system / "table").read_text() == ""
