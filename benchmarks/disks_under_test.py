"""The three file systems that the disk benchmark compares, each with `point` and `make_cold`."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from mounts import Sandbox, until
from proxy import Proxy
from servers import Server


class Local:
    def __init__(self, point):
        self.point = point
        point.mkdir(parents=True)

    def make_cold(self):
        """Drop these files from the page cache. Making the other two systems cold leaves their servers' pages in it."""
        os.sync()
        for path in filter(Path.is_file, self.point.rglob("*")):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Keepfs(Sandbox):
    def make_cold(self):
        self.unmount()
        shutil.rmtree(self.cache, ignore_errors=True)
        self.mount()


class Seaweed:
    def __init__(self, weed, folder, flags):
        self.point, self._cache = folder / "mnt", folder / "cache"
        self._command = [weed, "mount", f"-dir={self.point}", f"-cacheDir={self._cache}", *flags]
        self._command.append(f"-localSocket={folder}/mount.sock")
        self.point.mkdir()

    def mount(self):
        self._cache.mkdir()
        self._process = _quietly(self._command)
        until(self.point.is_mount)

    def unmount(self):
        subprocess.run(["fusermount3", "-uz", self.point], check=True)
        _end(self._process)
        shutil.rmtree(self._cache, ignore_errors=True)

    def make_cold(self):
        self.unmount()
        self.mount()


@contextmanager
def local(folder, delay):
    yield Local(folder)


@contextmanager
def keepfs(folder, delay):
    with ExitStack() as stack:
        settings = stack.enter_context(Proxy(delay=delay / 2)).settings if delay else {}
        server = stack.enter_context(Server(folder / "server", **settings))
        yield stack.enter_context(Keepfs(folder / "sandbox", server, "bench", size="64G"))


@contextmanager
def seaweed(folder, delay):
    """A SeaweedFS mount with its defaults. The delay is between the mount and the servers, not among the servers."""
    if not (weed := os.environ.get("KEEPFS_TEST_WEED") or shutil.which("weed")):
        sys.exit("Put SeaweedFS's `weed` on PATH, or name it in KEEPFS_TEST_WEED.")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    with ExitStack() as stack:
        held = [socket.create_server(("127.0.0.1", 0)) for _ in names]
        ports = {name: listener.getsockname()[1] for name, listener in zip(names, held, strict=True)}
        seen = ports  # by the mount
        if delay:
            seen = {name: stack.enter_context(Proxy(port, delay=delay / 2)).port for name, port in ports.items()}
        for listener in held:
            listener.close()
        (folder / "data").mkdir(parents=True)
        flags = [f"-dir={folder}/data", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        flags += ["-master.volumeSizeLimitMB=1024", "-volume.max=20", f"-filer.localSocket={folder}/filer.sock"]
        flags += [f"-volume.publicUrl=127.0.0.1:{seen['volume.port']}", *(f"-{n}={port}" for n, port in ports.items())]
        stack.callback(_end, _quietly([weed, "server", "-filer", *flags]))
        until(lambda: _listens(ports["filer.port.grpc"]))
        filer = f"-filer=127.0.0.1:{seen['filer.port']}.{seen['filer.port.grpc']}"
        mount_flags = [filer]
        if delay:
            mount_flags.append("-volumeServerAccess=publicUrl")
        mount = Seaweed(weed, folder, mount_flags)
        mount.mount()
        stack.callback(mount.unmount)
        yield mount


def _quietly(command):
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _end(process):
    with suppress(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.kill()
    process.wait()


def _listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))
