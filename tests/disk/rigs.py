"""What tests of faults share: a server behind a proxy, small file systems, and a clean look at a disk."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import pytest
from mounts import Sandbox, until
from proxy import Proxy
from servers import Server
from support import need, unavailable

from keepfs.disk import Disk
from keepfs.mount.control import Caller


class Site:
    """A server, a proxy before its data plane, and the sandboxes that were made for it."""

    def __init__(self, folder, **settings):
        self.folder, self._sandboxes = Path(folder), []
        with ExitStack() as stack:
            self.proxy = stack.enter_context(Proxy())
            self.server = stack.enter_context(Server(self.folder / "server", **self.proxy.settings, **settings))
            stack.callback(self.tidy)
            self.close = stack.pop_all().close

    def sandbox(self, agent=None, **token):
        name = f"box-{len(self._sandboxes)}"
        self._sandboxes.append(Sandbox(self.folder / name, self.server, agent or name, **token))
        return self._sandboxes[-1]

    def tidy(self):
        for sandbox in self._sandboxes:
            sandbox.discard()
        self.proxy.heal()
        if self.server.process.poll() is not None:
            self.server.start()

    @contextmanager
    def disk(self, agent, *, state=None, **options):
        """Open a disk with no cache, so that every byte comes from the server."""
        with tempfile.TemporaryDirectory(dir=self.folder) as home:
            own = {"XDG_CACHE_HOME": home, "XDG_STATE_HOME": str(state or home), "KEEPFS_CACHE_SIZE": "0"}
            with patch.dict(os.environ, own | self.server.mount_env(agent)), Disk.from_env(**options) as disk:
                yield disk

    def tree(self, agent):
        with self.disk(agent, read_only=True) as disk:
            return tree_of(disk)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def tree_of(disk, folder=""):
    tree = {}
    for info in disk.list(folder or "/"):
        path = os.path.join(folder, info.name)
        if info.type == "folder":
            tree |= {path: None, **tree_of(disk, path)}
        else:
            tree[path] = disk.read_bytes(path)
    return tree


def tree_at(point):
    return {str(path.relative_to(point)): None if path.is_dir() else path.read_bytes() for path in point.rglob("*")}


def status_of(sandbox):
    """What `keepfs disk status` shows, without the cost of a process."""
    caller = Caller.of(str(sandbox.point))
    try:
        return caller.ask("status")
    finally:
        caller.close()


def rescue_files(sandbox):
    return sorted((sandbox.folder / "state").rglob("*.rescue"))


def has_ended(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    return True


def end_in_outage(sandbox):
    """Stop the mount as a container is stopped: SIGTERM, and then SIGKILL before the mount would give up."""
    pid = sandbox.pid
    os.kill(pid, signal.SIGTERM)
    until(lambda: rescue_files(sandbox) or has_ended(pid))
    sandbox.kill()


def python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-IS", "-c", code, *map(str, arguments)], **options)


@contextmanager
def small_file_system(folder, size):
    folder.mkdir(parents=True, exist_ok=True)
    need("root")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], capture_output=True).returncode:
        unavailable("mounting a tmpfs needs root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


@contextmanager
def filled(folder, spare=0):
    """Fill a `small_file_system` for the length of the block, leaving `spare` bytes free."""
    assert os.path.ismount(folder)
    with open(folder / "ballast", "wb", buffering=0) as ballast:
        try:
            while (free := os.statvfs(folder).f_bavail * os.statvfs(folder).f_frsize - spare) > 0:
                with suppress(OSError):  # another process took some of the space first
                    os.posix_fallocate(ballast.fileno(), os.fstat(ballast.fileno()).st_size, free)
            yield
        finally:
            ballast.truncate(0)


def write_durably(path, data, mode="wb"):
    with open(path, mode) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def flip(path, needle):
    """Flip one bit where a file first has these bytes. Returns False if it does not have them."""
    if (at := path.read_bytes().find(needle)) < 0:
        return False
    with path.open("r+b") as file:
        file.seek(at)
        file.write(bytes([needle[0] ^ 1]))
    return True


@contextmanager
def failing_with(code):
    with pytest.raises(OSError, match=os.strerror(code)):
        yield
