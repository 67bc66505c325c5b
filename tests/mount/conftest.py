import os
import subprocess
from pathlib import Path

import pytest
from support import need, unavailable

from keepfs import KeepfsError
from keepfs.mount import points, process


class Mount:
    def __init__(self, path, started):
        self.path, self.pid, self.agent, self.log = Path(path), started["pid"], started["agent"], started["log"]

    def __truediv__(self, name):
        return self.path / name

    def sh(self, script, at=".", *, fails=False, shell="bash", prefix=()):
        """Run a script, which stops at its first failing command. Returns its output, or its errors if it `fails`."""
        command = [*prefix, shell, "-ec", f'cd "$0"\n{script}', self.path / at]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60, cwd="/")
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        assert fails or not done.stderr, done.stderr
        return done.stderr if fails else done.stdout

    @property
    def last_error(self):
        return (self / "_errors.txt").read_text().splitlines()[-1]


@pytest.fixture
def mount_points(home, monkeypatch):
    """Whatever is put in this list is unmounted at the end."""
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    need("FUSE")
    try:
        process.check_fuse()
    except KeepfsError as error:
        unavailable(str(error))
    used = []
    yield used
    for point in used:
        try:
            points.unmount(os.path.realpath(point))
        except LookupError:
            pass
        except KeepfsError:
            subprocess.run(["fusermount3", "-uz", point], check=True)


@pytest.fixture
def mount(keepfs, tmp_path, mount_points):
    def mount(agent="ann", *options, at=None):
        point = at or tmp_path / f"mount {len(mount_points)}"
        mount_points.append(point)
        if agent:
            options += ("--agent", agent)
        return Mount(point, keepfs.json("mount", point, *options))

    return mount


@pytest.fixture
def clock():
    """The real clock, since a mount's process cannot use a test's."""
    from keepfs.model.times import system_clock

    return system_clock


@pytest.fixture
def ann(mount):
    return mount("ann")
