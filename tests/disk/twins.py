"""Make each call on a mount and on a local folder, and require the same result and the same effect on everything."""

import errno
import os
import stat
import subprocess
import time
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from disk import calls
from support import need

BLOCK = 4096
_TIMES = ("st_atime_ns", "st_mtime_ns", "st_ctime_ns")
_DAY = 86_400 * 10**9
_COARSE_CLOCK = 5
_TIMED_OTHERWISE_ON_TMPFS = (calls.truncate, calls.fallocate, calls.setxattr, calls.write_mapped)


class User(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    umask: int = 0


ROOT = User(0, 0)


@contextmanager
def acting_as(user):
    groups, umask = os.getgroups(), os.umask(user.umask)
    os.setgroups(user.groups)
    os.setresgid(user.gid, user.gid, 0)
    os.setresuid(user.uid, user.uid, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        os.setgroups(groups)
        os.umask(umask)


class Oracle(NamedTuple):
    folder: Path
    is_ext4: bool
    has_xattrs: bool
    has_fine_times: bool
    """On ext4 since Linux 6.13, a change that follows a stat always gets a new time."""


@contextmanager
def local_oracle(folder):
    """The local folder to compare with: this one if it is on ext4, and otherwise a tmpfs on it.

    It is mounted with a disk's options, so no device can be opened.
    """
    need("root, to act as several users", os.geteuid() == 0)
    is_ext4 = subprocess.check_output(["stat", "-fc", "%t %S", folder], text=True).split() == ["ef53", str(BLOCK)]
    source = ["--bind", folder] if is_ext4 else ["-t", "tmpfs", "tmpfs"]
    subprocess.run(["mount", *source, "-o", "noatime,nodev,nosuid", folder], check=True)
    try:
        stamps = {os.utime(folder) or folder.stat().st_ctime_ns for _ in range(200)}
        has_xattrs = _attempt(os.setxattr, folder, "user.probe", b"") is None
        yield Oracle(folder, is_ext4, has_xattrs, is_ext4 and len(stamps) == 200)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Twins:
    """A local folder and a folder on a mount, kept alike. In each pair of values, the local folder's comes first."""

    def __init__(self, oracle, point, name):
        self.oracle, self.name = oracle, name
        self.roots, self.files = (str(oracle.folder / name), str(point / name)), ({}, {})
        self.history = []
        self._loose = set()  # files in which ext4 may have blocks where a disk has holes
        for root in self.roots:
            os.mkdir(root)
            os.chmod(root, 0o777)
        self.seen = self._look()

    def do(self, user, call, *arguments):
        """Make a call on both sides and compare them. Returns the result, or the errno's name."""
        self.history.append(f"{user} {call.__name__}{arguments!r:.200}")
        if not self.oracle.has_fine_times:
            _await_tick(after=max(local.st_ctime_ns for local, _ in self.seen.values()))
        expected, got = (self._run(side, user, call, arguments) for side in (0, 1))
        if call is not calls.seek or self._has_exact_holes(arguments[0]):
            self._require(expected == got, f"the result is {got!r:.200}, not {expected!r:.200}")
        if call in (calls.copy_range, calls.write_mapped) or (
            call is calls.fallocate and not arguments[1] & calls.PUNCH_HOLE
        ):
            self._loose.add(self._local_inode(arguments[0]))
        self.compare_metadata(with_times=self.oracle.is_ext4 or call not in _TIMED_OTHERWISE_ON_TMPFS)
        return got

    def prepare(self, call, *arguments):
        """Make a call on both sides as root, without comparing. It must succeed."""
        for side in (0, 1):
            with chdir(self.roots[side]), acting_as(ROOT):
                call(self.files[side], *arguments)

    def start(self):
        """Note the state to compare with. Call it after the last `prepare`."""
        self.seen = self._look()

    def local_stat(self, target, *, follow=True):
        with chdir(self.roots[0]), suppress(OSError):
            return (os.stat if follow else os.lstat)(self.files[0].get(target, str(target)))
        return None

    def close_files(self):
        for slot in list(self.files[0]):
            self.do(ROOT, calls.close, slot)

    def compare_contents(self):
        for target, (local, _) in self.seen.items():
            if isinstance(target, int):
                paths = [f"/proc/self/fd/{files[target]}" for files in self.files]
            else:
                paths = [f"{root}/{target}" for root in self.roots]
            if stat.S_ISLNK(local.st_mode) and isinstance(target, int):  # opened with O_PATH
                continue
            expected, got = (_described(path, local.st_mode) for path in paths)
            self._require(expected == got, f"{target} holds {got!r:.300}, not {expected!r:.300}")
            if stat.S_ISREG(local.st_mode):
                self._compare_bytes(target, paths)

    def _run(self, side, user, call, arguments):
        with chdir(self.roots[side]), acting_as(user):
            return _attempt(call, self.files[side], *arguments)

    def _look(self):
        """Everything that the local folder has, by path or by slot, on both sides."""
        paths = ["."]
        for path in paths:
            if stat.S_ISDIR(os.lstat(f"{self.roots[0]}/{path}").st_mode):
                paths += [f"{path}/{name}".removeprefix("./") for name in sorted(os.listdir(f"{self.roots[0]}/{path}"))]
        seen = {path: tuple(os.lstat(f"{root}/{path}") for root in self.roots) for path in paths}
        return seen | {slot: tuple(os.fstat(files[slot]) for files in self.files) for slot in sorted(self.files[0])}

    def compare_metadata(self, *, with_times=True):
        before, self.seen = {_identity(pair): pair for pair in self.seen.values()}, self._look()
        identities = set(map(_identity, self.seen.values()))
        self._require(all(len(set(side)) == len(identities) for side in zip(*identities, strict=True)), "links differ")
        for target, pair in self.seen.items():
            expected, got = map(_facts, pair, before.get(_identity(pair), (None, None)) if with_times else pair)
            self._require(expected == got, f"{target} has {got}, not {expected}")

    def _compare_bytes(self, target, paths):
        with open(paths[0], "rb", buffering=0) as local, open(paths[1], "rb", buffering=0) as mounted:
            expected, got = _data_ranges(local), _data_ranges(mounted)
            self._require(expected == got or not self._has_exact_holes(target), f"{target}: data at {got}, {expected}")
            blocks = sum(-(-(stop - start) // BLOCK) for start, stop in got)
            info = os.fstat(mounted.fileno())
            self._require(
                info.st_blocks == (blocks * BLOCK // 512 or min(info.st_size, 1)), f"{target}: st_blocks is wrong"
            )
            for start, stop in {*expected, *got}:
                first, second = (os.pread(file.fileno(), stop - start + BLOCK, start) for file in (local, mounted))
                self._require(first == second, f"{target} differs between {start} and {stop}")

    def _local_inode(self, target):
        found = self.local_stat(target)
        return found.st_ino if found and stat.S_ISREG(found.st_mode) else None

    def _has_exact_holes(self, target):
        return self.oracle.is_ext4 and self._local_inode(target) not in {None, *self._loose}

    def _require(self, condition, difference):
        if not condition:
            raise AssertionError("\n".join([f"In {self.name}, {difference}, after:", *self.history[-6:]]))


def _attempt(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode.get(error.errno, str(error))


def _await_tick(after):
    while time.clock_gettime_ns(_COARSE_CLOCK) <= after:
        time.sleep(0.0005)


def _identity(pair):
    return pair[0].st_ino, pair[1].st_ino


def _facts(found, before):
    facts = {"mode": oct(found.st_mode), "links": found.st_nlink, "owner": (found.st_uid, found.st_gid)}
    facts |= {"device": found.st_rdev, "size": None if stat.S_ISDIR(found.st_mode) else found.st_size}
    for name in _TIMES:
        value = getattr(found, name)
        if before and value == getattr(before, name):
            facts[name] = "kept"
        elif abs(value - time.time_ns()) < _DAY:
            facts[name] = "now"
        else:
            facts[name] = value
    return facts


def _described(path, mode):
    if stat.S_ISLNK(mode):
        return os.readlink(path)
    xattrs = {name: os.getxattr(path, name) for name in os.listxattr(path) if name != "security.selinux"}
    return xattrs, calls.listdir({}, path) if stat.S_ISDIR(mode) else None


def _data_ranges(file):
    ranges = [(0, 0)]
    while (start := _attempt(file.seek, ranges[-1][1], os.SEEK_DATA)) != "ENXIO":
        ranges.append((start, file.seek(start, os.SEEK_HOLE)))
    return ranges[1:]
