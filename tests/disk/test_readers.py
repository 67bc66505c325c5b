"""A read-only mount beside the writer."""

import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from mounts import Sandbox, until

from keepfs.disk import Disk
from keepfs.wire.messages import List

MIB = 1 << 20
_numbers = count()


@pytest.fixture(scope="module")
def mounts(tmp_path_factory, shared_server):
    with (
        Sandbox(tmp_path_factory.mktemp("writer"), shared_server, "followed") as writer,
        Sandbox(tmp_path_factory.mktemp("reader"), shared_server, "followed", "--read-only") as reader,
    ):
        yield writer, reader


@pytest.fixture
def here(mounts):
    (folder := mounts[0].point / f"test-{next(_numbers)}").mkdir()
    return folder


@pytest.fixture
def there(mounts, here):
    return mounts[1].point / here.name


@pytest.fixture
def catch_up(mounts, here, there):
    def catch_up():
        (here / (mark := f"mark-{next(_numbers)}")).touch()
        mounts[0].sync()
        until((there / mark).exists)

    return catch_up


def test_it_follows_every_kind_of_change_with_no_fsync(here, there):
    def state(folder):
        paths = sorted(folder.rglob("*"))
        return [(path.relative_to(folder), *facts(path)) for path in paths]

    def facts(path):
        found = path.lstat()
        held = path.is_file() and (path.read_bytes(), os.listxattr(path))
        return found.st_ino, found.st_mode, found.st_nlink, found.st_size, found.st_mtime_ns, found.st_ctime_ns, held

    def is_level():
        midway = errno.ENOENT, errno.ESTALE, errno.ENOTDIR  # a change can arrive in the middle of a walk
        try:
            return state(there) == state(here)
        except OSError as error:
            return error.errno not in midway and pytest.fail(str(error))

    (here / "folder").mkdir()
    for name in "abcd":
        (here / "folder" / name).write_text(name * 9000)
    until(is_level)
    (here / "folder").rename(here / "moved")
    (here / "moved/a").unlink()
    (here / "moved/a").symlink_to("b")
    (here / "moved/b").write_text("shorter")
    (here / "moved/c").chmod(0o600)
    os.link(here / "moved/d", here / "folder")
    os.setxattr(here / "folder", "user.note", b"new")
    until(is_level)


def test_an_open_file_follows_appends_and_a_rewrite_that_keeps_its_size_and_time(here, there, catch_up):
    (here / "log").write_bytes(b"one ")
    catch_up()
    with (there / "log").open("rb", buffering=0) as log, (here / "log").open("r+b", buffering=0) as written:
        assert log.read() == b"one "
        os.pwrite(written.fileno(), b"two", 4)
        assert until(log.read) == b"two"
        before = os.fstat(written.fileno())
        written.write(b"ONE")
        os.utime(written.fileno(), ns=(before.st_atime_ns, before.st_mtime_ns))
        until(lambda: os.pread(log.fileno(), 99, 0) == b"ONE two", 20)


def test_an_open_file_stays_whole_when_it_is_replaced(here, there, catch_up):
    (here / "file").write_bytes(old := os.urandom(5 * MIB))
    catch_up()
    with (there / "file").open("rb") as opened:
        (here / "new").write_bytes(b"new")
        (here / "new").replace(here / "file")
        catch_up()
        until(lambda: os.fstat(opened.fileno()).st_nlink == 0)
        assert opened.read() == old
    until(lambda: (there / "file").read_bytes() == b"new")


def test_what_is_read_under_constant_change_is_a_version_that_was_written(mounts, here, there, catch_up):
    """A version is one byte repeated, to a length that this byte gives. One file is replaced, and one rewritten."""
    stop = threading.Event()

    def version(number):
        return bytes([number % 256]) * (1000 + number % 256 * 100)

    def write(number):
        (here / "new").write_bytes(version(number))
        (here / "new").replace(here / "replaced")
        with (here / "rewritten").open("r+b", buffering=0) as file:
            file.write(version(min(number, 255)))
        mounts[0].sync()

    def keep_writing():
        for number in count(1):
            write(number)
            if stop.wait(0.05):
                return

    def keep_reading(name):
        seen = set()
        while len(seen) < 4 and 255 not in seen and not stop.is_set():
            with (there / name).open("rb", buffering=0) as file:
                data = file.read(MIB)
            assert (len(data), set(data)) == (len(version(data[0])), {data[0]})
            seen.add(data[0])

    (here / "rewritten").touch()
    write(0)
    catch_up()
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(keep_writing)
        try:
            list(pool.map(keep_reading, ["replaced", "replaced", "rewritten"], timeout=120))
        finally:
            stop.set()
        writing.result()


def test_it_refuses_every_change(here, there, catch_up):
    (here / "file").write_text("kept")
    (here / "folder").mkdir()
    catch_up()
    file, new = there / "file", there / "new"
    changes = [(os.open, file, os.O_WRONLY), (os.open, file, os.O_TRUNC), (os.open, new, os.O_CREAT), (os.mkdir, new)]
    changes += [
        (os.mkfifo, new),
        (os.symlink, "x", new),
        (os.link, file, new),
        (os.rename, file, new),
        (os.unlink, file),
    ]
    changes += [(os.rmdir, there / "folder"), (os.chmod, file, 0), (os.chown, file, 1, 1), (os.truncate, file, 0)]
    changes += [(os.utime, file), (os.setxattr, file, "user.a", b""), (os.removexattr, file, "user.a")]
    for change, *arguments in changes:
        with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
            change(*arguments)
    assert file.read_text() == "kept"


def test_a_reply_that_crosses_a_change_does_not_leave_a_reader_behind(shared_server, new_agent):
    agent = new_agent()
    tokens = [shared_server.mount_env(agent)["KEEPFS_ENROLL_TOKEN"] for _ in range(2)]
    with (
        Disk(shared_server.url, agent, tokens[0]) as writer,
        Disk(shared_server.url, agent, tokens[1], read_only=True) as reader,
    ):
        writer.write_bytes("x", b"")
        link = reader._volume.link

        def crossing(request, expected):
            reply = type(link).call(link, request, expected)
            if isinstance(request, List):
                del link.call
                writer.write_bytes("x", b"new")
                reader._attachment.refresh()
            return reply

        link.call = crossing
        reader.stat("x")
        assert reader.read_bytes("x") == b"new"
