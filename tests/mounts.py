"""A real mount of an agent's disk, in a sandbox of its own, for tests and benchmarks.

with Sandbox(tmp_path / "a", server, "agent-7") as sandbox:
    (sandbox.point / "MEMORY.md").write_text("...")
"""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from support import Command, need


def need_fuse():
    need("FUSE, open to this user", os.access("/dev/fuse", os.R_OK | os.W_OK))


def until(condition, seconds=60):
    """Poll a condition, and return its first true value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "It never happened."
        time.sleep(0.02)
    return value


class Sandbox:
    """A place to mount one agent's disk, with its own cache and state folders, as another machine would have."""

    def __init__(self, folder, server, agent, *flags, **token):
        self.folder, self.server, self.agent, self.flags, self.token = Path(folder), server, agent, flags, token
        self.point, self.cache = self.folder / "mnt", self.folder / "cache"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.env = {"XDG_CACHE_HOME": str(self.cache), "XDG_STATE_HOME": str(self.folder / "state")}
        self.pid = None

    def keepfs(self, *arguments, env=None, **options):
        return Command(self.folder)(*arguments, env=self.env | (env or {}), **options)

    def json(self, *arguments, env=None, **options):
        return Command(self.folder).json(*arguments, env=self.env | (env or {}), **options)

    def new_token(self):
        self.env |= self.server.mount_env(self.agent, mount_point=self.point, **self.token)
        return self

    def mount(self, *flags, new_token=True):
        need_fuse()
        if new_token:
            self.new_token()
        mounted = self.json("mount", "--from-env", *self.flags, *flags)
        self.pid, self.log = mounted["pid"], Path(mounted["log"])
        return self

    def unmount(self):
        self.keepfs("unmount", self.point)
        self.pid = None

    def remount(self):
        self.unmount()
        return self.mount()

    def status(self):
        return self.json("disk", "status", self.point)

    def sync(self):
        descriptor = os.open(self.point, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def kill(self):
        """SIGKILL. The dead mount stays until the next mount, or `discard`."""
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        until(self.is_dead)
        self.pid = None

    def discard(self):
        if self.pid and self._is_mounted():
            self.kill()
        if self._is_mounted():
            subprocess.run(["fusermount3", "-uz", self.point], check=True)

    def _is_mounted(self):
        return f" {self.point} " in Path("/proc/self/mounts").read_text()

    def is_dead(self):
        with suppress(OSError):
            return (
                Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
                and len(os.listdir(f"/proc/{self.pid}/task")) == 1
            )
        return True

    def __enter__(self):
        return self.mount()

    def __exit__(self, *_):
        self.discard()
