"""Each call on each type of file as each kind of user, from POSIX and the man pages. A local folder gives the answers.

Each test also names the outcomes that it must meet, so that a table cannot pass by never reaching its cases.
"""

import errno
import os
import stat
import subprocess
from itertools import count, product

import pytest
from disk import calls
from disk.calls import EXCHANGE, NO_REPLACE, NOW, OMIT
from disk.twins import ROOT, Twins, User, local_oracle
from mounts import Sandbox

UID, GID, SECOND_GID = 1001, 2001, 2009
OWNER, MEMBER, STRANGER = User(UID, GID, (SECOND_GID,)), User(1002, 2002, (GID,)), User(1003, 2003)
OWNER_OUTSIDE_GROUP = User(UID, 2004, (SECOND_GID,))
USERS = [ROOT, OWNER, MEMBER, STRANGER]
MAKERS = {
    "file": lambda path, mode: (calls.open_file, path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode),
    "folder": lambda path, mode: (calls.mkdir, path, mode),
    "fifo": lambda path, mode: (calls.mkfifo, path, mode),
    "block": lambda path, mode: (calls.mknod, path, stat.S_IFBLK | mode, 4095, (1 << 20) - 1),
    "character": lambda path, mode: (calls.mknod, path, stat.S_IFCHR | mode, 240, 2),
    "socket": lambda path, _: (calls.bind, path),
    "link": lambda path, _: (calls.symlink, path),
}
KINDS = list(MAKERS)
_numbers = count()


@pytest.fixture(scope="module")
def sides(tmp_path_factory, shared_server):
    with (
        local_oracle(tmp_path_factory.mktemp("oracle")) as oracle,
        Sandbox(tmp_path_factory.mktemp("posix"), shared_server, "posix", "--allow-other") as sandbox,
    ):
        yield oracle, sandbox.point
        sandbox.unmount()  # this fails if the server refused anything


@pytest.fixture
def given(sides):
    """A new pair of folders with things in them, each as (path, kind, mode, uid, gid). The last three are optional."""

    def given(*things):
        twins = Twins(*sides, f"case-{next(_numbers)}")
        for path, kind, *rest in things:
            mode, uid, gid = *rest, *(0o777, UID, GID)[len(rest) :]
            if kind:
                twins.prepare(*MAKERS[kind](path, 0o777))
                twins.prepare(calls.lchown, path, uid, gid)
            if kind not in (None, "link"):
                twins.prepare(calls.chmod, path, mode)
        twins.start()
        return twins

    return given


def test_making_each_type_in_each_folder(given):
    met = set()
    for folder_mode, user in product([0o777, 0o2777, 0o1777, 0o755, 0o770, 0o666, 0o333], USERS):
        twins = given(("in", "folder", folder_mode))
        for kind, (mode, umask) in product(KINDS, [(0o755, 0), (0o7777, 0o027), (0o2666, 0)]):
            met.add(twins.do(user._replace(umask=umask), *MAKERS[kind]("in/new", mode)))
            twins.do(user, calls.rmdir if kind == "folder" else calls.unlink, "in/new")
    assert met == {None, "EACCES", "EPERM"}


def test_making_what_exists(given):
    met = set()
    for old in KINDS:
        twins = given(("old", old), ("file", "file"))
        met |= {twins.do(ROOT, *MAKERS[new]("old", 0o644)) for new in KINDS}
        met.add(twins.do(ROOT, calls.link, "file", "old"))
    assert met == {"EEXIST", "EADDRINUSE"}


def test_every_call_on_every_bad_path(given):
    twins = given(*[(kind, kind) for kind in KINDS], ("closed", "folder", 0o666), ("closed/x", "file"))
    twins.do(ROOT, calls.symlink, "loop", "loop")
    paths = ["", "none/x", "loop/x", "loop", "closed/x", "folder/.", "folder/..", "none/", "n" * 256, "n" * 256 + "/x"]
    paths += [
        "n" * 255,
        "./" * 2047 + "x",
        "./" * 2047 + "xx",
        *(f"{kind}/{end}" for kind in KINDS for end in ("x", "")),
    ]
    met = set()
    for path in paths:
        steps = [(calls.chmod, path, 0o777), (calls.chown, path, UID, GID), (calls.lchown, path, UID, GID)]
        steps += [(calls.truncate, path, 1), (calls.utimens, path, NOW, NOW), (calls.open_file, path, os.O_RDONLY)]
        steps += [(calls.link, path, "other"), (calls.unlink, "other"), (calls.link, "file", path)]
        steps += [
            (calls.rename, path, "other"),
            (calls.rename, "other", path),
            (calls.rename, "fifo", path, NO_REPLACE),
        ]
        steps += [(calls.rename, path, "fifo", NO_REPLACE)]
        for kind in [kind for kind in KINDS if kind != "socket"]:  # a socket's path has its own limit
            steps += [MAKERS[kind](path, 0o777), (calls.rmdir if kind == "folder" else calls.unlink, path)]
        met |= {twins.do(OWNER, *step) for step in steps}
    assert met >= {None, "ENOENT", "ENOTDIR", "ELOOP", "EACCES", "ENAMETOOLONG", "EINVAL", "EBUSY", "ENOTEMPTY"}


def test_chmod(given):
    met = set()
    for kind, user in product(KINDS, [*USERS, OWNER_OUTSIDE_GROUP]):
        twins = given(("x", kind, 0o644))
        twins.do(ROOT, calls.symlink, "via", "x")
        for path, mode in product(["x", "via"], [0, 0o644, 0o644, 0o1644, 0o2644, 0o2755, 0o4755, 0o7777]):
            met.add(twins.do(user, calls.chmod, path, mode))
    assert met == {None, "EPERM", "ENOENT"}


def test_chown_and_the_bits_that_it_clears(given):
    met, owners = set(), [(-1, -1), (UID, GID), (-1, SECOND_GID), (UID, -1), (1003, -1), (-1, 2003), (0, 0)]
    for kind, user in product(KINDS, [*USERS, OWNER_OUTSIDE_GROUP]):
        twins = given(("x", kind))
        for mode, ids in product([0o644, 0o6755, 0o6644, 0o2644, 0o4644], owners):
            if (user, mode, ids) != (STRANGER, 0o2644, (-1, -1)):
                twins.do(ROOT, calls.lchown, "x", UID, GID)
                twins.do(ROOT, calls.chmod, "x", mode)
                met.add(twins.do(user, calls.lchown if kind == "link" else calls.chown, "x", *ids))
    assert met == {None, "EPERM"}


def test_changing_bytes_clears_setuid_and_setgid(given):
    changes = [(calls.write, "x", 0, 1), (calls.write, "x", 0, 0), (calls.truncate, "x", 5), (calls.truncate, "x", 5)]
    changes += [(calls.open_file, "x", os.O_WRONLY | os.O_TRUNC), (calls.fallocate, "x", 0, 0, 9)]
    changes += [(calls.utimens, "x", NOW, NOW), (calls.copy_range, "x", "y", 0, 0, 9)]
    twins, modes = given(("x", "file"), ("y", "file")), set()
    twins.do(ROOT, calls.write, "y", 0, 9)
    for user, mode, change in product([*USERS, OWNER_OUTSIDE_GROUP], [0o4777, 0o2777, 0o2666, 0o6666, 0o7777], changes):
        twins.do(ROOT, calls.chmod, "x", mode)
        twins.do(user, *change)
        modes.add((mode, stat.S_IMODE(twins.seen["x"][1].st_mode)))
    assert modes >= {(0o4777, 0o777), (0o2777, 0o777), (0o2666, 0o2666), (0o6666, 0o2666), (0o7777, 0o1777)}


def test_link_and_unlink_keep_count(given):
    met = set()
    for kind, user, mode in product(KINDS, USERS, [0o777, 0o600]):
        twins = given(("x", kind, mode), ("in", "folder"), ("closed", "folder", 0o555))
        met |= {twins.do(user, calls.link, *pair) for pair in [("x", "in/y"), ("in/y", "z"), ("x", "closed/y")]}
        twins.do(user, calls.chmod, "z", 0o640)
        twins.do(ROOT, calls.open_file, "x", os.O_PATH | os.O_NOFOLLOW, 0, 0)
        met |= {twins.do(user, calls.unlink, path) for path in ["x", "z", "in/y"]}
        twins.close_files()
    assert met == {None, "EPERM", "EACCES", "ENOENT", "EISDIR"}


def test_removing_and_renaming_in_sticky_and_closed_folders(given):
    met = set()
    folders = [(0o1777, 0), (0o1777, UID), (0o1777, 1003), (0o755, 1003)]
    for kind, (mode, uid), user in product(KINDS, folders, [ROOT, OWNER, STRANGER]):
        things = [("in", "folder", mode, uid), ("mine", kind, 0o755, user.uid)]
        twins = given(*things, *[(f"in/{name}", kind, 0o755) for name in "abcd"])
        steps = [(calls.unlink, "in/a"), (calls.rmdir, "in/a"), (calls.rename, "in/b", "in/e")]
        steps += [
            (calls.rename, "in/c", "out"),
            (calls.rename, "mine", "in/d", EXCHANGE),
            (calls.rename, "mine", "in/d"),
        ]
        met |= {twins.do(user, *step) for step in steps}
    assert met == {None, "EPERM", "EACCES", "ENOENT", "EISDIR"}


def test_renaming_each_type_onto_each(given):
    met = set()
    for old, new, flags, path in product(KINDS, [None, "full", *KINDS], [0, NO_REPLACE, EXCHANGE], ["a/y", "b/y"]):
        target = [(path, "folder"), (f"{path}/z", old)] if new == "full" else [(path, new)]
        twins = given(("a", "folder"), ("b", "folder"), ("a/x", old), *target)
        twins.do(ROOT, calls.open_file, path, os.O_PATH | os.O_NOFOLLOW, 0, 0)
        met.add(twins.do(OWNER, calls.rename, "a/x", path, flags))
        twins.close_files()
    assert met == {None, "EEXIST", "ENOENT", "EISDIR", "ENOTDIR", "ENOTEMPTY"}


def test_renaming_among_relatives(given):
    met, paths = set(), ["a", "a/b", "a/b/c", "a/b/new", "a/file", "same"]
    for old, new, flags in product(paths, paths, [0, NO_REPLACE, EXCHANGE]):
        twins = given(("a", "folder"), ("a/b", "folder"), ("a/b/c", "folder"), ("a/file", "file"))
        twins.do(ROOT, calls.link, "a/file", "same")
        met.add(twins.do(OWNER, calls.rename, old, new, flags))
    assert met >= {None, "EINVAL", "ENOTEMPTY", "EEXIST"}


def test_open(given):
    met = set()
    extras = [0, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY]
    for kind, mode in product(KINDS, [0o642, 0o264, 0o426, 0]):
        twins = given(("x", kind, mode))
        for user, access, extra in product(USERS, [os.O_RDONLY, os.O_WRONLY, os.O_RDWR], extras):
            met.add(twins.do(user, calls.open_file, "x", access | extra))
    assert met == {None, "EACCES", "EEXIST", "EISDIR", "ELOOP", "ENOENT", "ENOTDIR", "ENXIO"}


def test_an_open_file_outlives_its_mode_and_its_name(given):
    twins = given(("in", "folder", 0o2777))
    for slot, (path, flags) in enumerate([("x", os.O_CREAT), ("in", os.O_TMPFILE), ("in", os.O_TMPFILE | os.O_EXCL)]):
        assert twins.do(STRANGER, calls.open_file, path, flags | os.O_RDWR, 0, slot) is None
        twins.do(STRANGER, calls.unlink, "x")
        assert twins.do(STRANGER, calls.write, slot, 5000, 300_000) == 300_000
        assert twins.do(STRANGER, calls.truncate, slot, 200_000) is None
        twins.do(STRANGER, calls.fsync, slot)
        assert twins.do(ROOT, calls.link, slot, f"named-{slot}") == (None if slot == 1 else "ENOENT")
    twins.compare_contents()
    twins.close_files()


def test_truncate(given):
    met = set()
    for kind, user in product(KINDS, USERS):
        twins = given(("x", kind, 0o664))
        twins.do(ROOT, calls.write, "x", 0, 9000 * (kind == "file"))
        for size in [9000, 1_234_567, 567, (1 << 31) + 1, (1 << 32) + 1, (1 << 44) - 4096, -1, 0, 0]:
            met.add(twins.do(user, calls.truncate, "x", size))
            twins.compare_contents()
    assert met == {None, "EACCES", "EINVAL", "EISDIR", "ENOENT"}


def test_utimensat(given):
    met, times = set(), [NOW, OMIT, (-1, 1), (1 << 31, 999_999_999), (1 << 32, 0), (0, 10**9)]
    for kind in KINDS:
        twins = given(("x", kind, 0o464))
        for user, atime, mtime in product(USERS, times, times):
            met.add(twins.do(user, calls.utimens, "x", atime, mtime, False))
    assert met == {None, "EACCES", "EPERM", "EINVAL"}


@pytest.fixture
def file(sides):
    path = sides[1] / f"file-{next(_numbers)}"
    path.touch()
    return path


def test_a_write_stops_at_16_tib(file):
    with file.open("r+b", buffering=0) as opened:
        assert os.pwrite(opened.fileno(), b"abc", (1 << 44) - 2) == 2
        for call, *arguments in [(os.pwrite, b"a", 1 << 44), (os.ftruncate, 10**15), (os.posix_fallocate, 1 << 44, 1)]:
            with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
                call(opened.fileno(), *arguments)
        os.fsync(opened)
        assert os.pread(opened.fileno(), 9, (1 << 44) - 3) == b"\0ab"


def test_times_are_clamped_to_64_bits_of_nanoseconds(file):
    os.utime(file, (-(10**12), 10**12))
    assert (file.stat().st_atime_ns, file.stat().st_mtime_ns) == (1 - (1 << 63), (1 << 63) - 1)
    os.utime(file)
    assert len({(found := file.stat()).st_atime_ns, found.st_mtime_ns, found.st_ctime_ns}) == 1


def test_xattrs_are_bounded_and_acls_are_refused(file):
    os.setxattr(file, "user.large", b"v" * 65_000)
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        os.setxattr(file, "user.more", b"v" * 1000)
    with pytest.raises(OSError, match=os.strerror(errno.EOPNOTSUPP)):
        os.getxattr(file, "system.posix_acl_access")
    assert os.listxattr(file) == ["user.large"]


def test_a_link_cannot_cross_to_another_file_system(file, tmp_path):
    for call in (os.link, os.rename):
        with pytest.raises(OSError, match=os.strerror(errno.EXDEV)):
            call(file, tmp_path / "outside")


def test_a_running_program_cannot_be_written(file):
    subprocess.run(["install", "/bin/cat", file], check=True)
    with subprocess.Popen(["cat"], executable=file, stdin=subprocess.PIPE):
        for change in (lambda: os.truncate(file, 0), lambda: os.open(file, os.O_WRONLY)):
            with pytest.raises(OSError, match=os.strerror(errno.ETXTBSY)):
                change()
