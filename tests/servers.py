"""A real `keepfs serve` process on free loopback ports, for tests and benchmarks.

with Server(tmp_path, lease_seconds=2) as server:
    keepfs("mount", "--from-env", env=server.mount_env("agent-7", mount_point=tmp_path / "mnt"))
"""

import json
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

from keepfs.disk.control import ControlPlane
from keepfs.disk.sizes import parse_size


class Server:
    def __init__(self, folder, *, env=None, **settings):
        """Keywords are settings, such as `database=URL`. They can be changed in `settings` before a restart."""
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "server.log"
        self.data_dir = self.folder / "data"
        own = {"data_dir": self.data_dir, "listen": "127.0.0.1:0", "admin_token": secrets.token_hex(16)}
        self.settings = own | {"gc_interval_seconds": 0} | settings
        self.admin_token = self.settings["admin_token"]
        self.process = None
        self._env = env or {}

    @property
    def settings_env(self):
        """The settings as variables, which `keepfs admin` reads too."""
        return {f"KEEPFS_{name.upper()}": str(value) for name, value in self.settings.items()} | self._env

    @property
    def admin_env(self):
        """For `keepfs token`, `disk`, `key` and `team`."""
        return {"KEEPFS_CONTROL_PLANE": self.url, "KEEPFS_ADMIN_TOKEN": self.admin_token}

    @property
    def control(self):
        return ControlPlane(self.url, self.admin_token)

    def start(self):
        """Returns once it answers. A restart takes the same ports."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("KEEPFS_")}
        inherited["KEEPFS_MEANING"] = "off"
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "keepfs", "serve", "--json"],
                cwd=self.folder,
                env=inherited | self.settings_env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        with self.process.stdout as output:
            started = json.loads(output.readline() or "{}")
        if "control_plane" not in started:
            self.kill()
            raise RuntimeError(f"The server did not start:\n{self.log.read_text()[-4000:]}")
        self.url, self.data_address = started["control_plane"], started["data_plane"]
        self.settings["listen"] = self.url.partition("://")[2]
        if "data_address" not in self.settings:
            self.settings["data_listen"] = self.data_address
        return self

    def stop(self):
        """Gracefully. Gives the exit status."""
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def mount_env(self, agent, *, size=0, owner="", read_only=False, mount_point=None):
        """The variables of `mount --from-env`, with a fresh token. The disk is allocated if it is new."""
        self.control.allocate(agent, owner, parse_size(size))
        return {
            "KEEPFS_AGENT_ID": agent,
            "KEEPFS_CONTROL_PLANE": self.url,
            "KEEPFS_MOUNT_POINT": str(mount_point or self.folder / "mounts" / agent),
            "KEEPFS_ENROLL_TOKEN": self.control.issue_token(agent, read_only=read_only).token,
        }

    def audited(self, action=None):
        records = map(json.loads, (self.data_dir / "audit.jsonl").read_text().splitlines())
        return [record for record in records if action in (None, record["action"])]

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
