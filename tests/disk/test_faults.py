"""Outages, damage and lack of room, each at the moment that hurts most."""

import errno
import mmap
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from disk.load import bytes_of
from disk.rigs import (
    Site,
    failing_with,
    filled,
    flip,
    has_ended,
    python,
    rescue_files,
    small_file_system,
    status_of,
    write_durably,
)
from mounts import until

pytestmark = pytest.mark.slow

MIB = 1 << 20


@pytest.fixture(scope="module")
def module_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), lease_seconds=2) as site:
        yield site


@pytest.fixture
def site(module_site):
    yield module_site
    module_site.tidy()


@pytest.fixture
def beside():
    """Starts a blocking call on another thread, and returns its future."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


def test_a_server_restart_only_pauses_a_mount(site, beside):
    with site.disk("restarted") as disk:
        disk.write_bytes("cold", cold := bytes_of(1, MIB))
    box = site.sandbox("restarted").mount()
    site.server.kill()
    calls = beside((box.point / "cold").read_bytes), beside(write_durably, box.point / "new", b"new")
    until(lambda: status_of(box)["trouble"])
    assert not any(call.done() for call in calls)
    site.server.start()
    assert [call.result(60) for call in calls] == [cold, None]
    until(lambda: not status_of(box)["trouble"])
    assert site.tree(box.agent) == {"cold": cold, "new": b"new"}


def test_a_rename_that_races_a_pending_upload_loses_nothing(site):
    box, data = site.sandbox().mount(), bytes_of(2, 6 * MIB)
    write_durably(box.point / "notes", b"old")
    site.proxy.hold_request()
    with open(box.point / "draft", "wb", buffering=0) as draft:
        draft.write(data)
        assert site.proxy.sprung.wait(60)
        (box.point / "draft").rename(box.point / "notes")
        draft.write(b"tail")
    (box.point / "draft").write_bytes(b"the next")
    site.proxy.heal()
    box.sync()
    assert site.tree(box.agent) == {"notes": data + b"tail", "draft": b"the next"}


def test_a_flipped_byte_in_the_cache_is_fetched_again(site):
    box, data = site.sandbox().mount(), bytes_of(3, MIB)
    (box.point / "file").write_bytes(data)
    box.unmount()
    assert sum(flip(path, data[:64]) for path in box.cache.rglob("*") if path.is_file()) == 1
    assert (box.mount().point / "file").read_bytes() == data
    assert status_of(box)["chunks_fetched"] == 1


@pytest.mark.parametrize("is_forgotten", [False, True], ids=["as it is", "after a repair"])
def test_a_flipped_byte_in_the_store_is_eio_and_the_disk_goes_on(site, is_forgotten):
    box, data = site.sandbox(), bytes_of(4 + is_forgotten, 2 * MIB)
    with site.disk(box.agent) as disk:
        disk.write_bytes("damaged", data)
        disk.write_bytes("sound", b"sound")
    assert sum(flip(path, data[:64]) for path in (site.server.data_dir / "chunks/packs").glob("*/*")) == 1
    assert [one.path for one in site.server.control.fsck(box.agent, repair=is_forgotten).damaged] == ["/damaged"]
    box.mount()
    with failing_with(errno.EIO):
        (box.point / "damaged").read_bytes()
    write_durably(box.point / "damaged", b"more", "ab")
    write_durably(box.point / "sound", b" still", "ab")
    box.kill()
    with open(site.sandbox(box.agent).mount().point / "damaged", "rb", buffering=0) as damaged:
        assert os.pread(damaged.fileno(), 2 * MIB, MIB) == data[MIB:] + b"more"
        assert Path(damaged.name).with_name("sound").read_bytes() == b"sound still"
        with failing_with(errno.EIO):
            damaged.read(1)


def test_sigterm_flushes_even_what_is_open_or_mapped(site):
    box = site.sandbox().mount()
    write_durably(box.point / "mapped", b"....")
    with open(box.point / "mapped", "r+b") as file, mmap.mmap(file.fileno(), 4) as mapped:
        mapped[:] = b"kept"
        (box.point / "plain").write_bytes(b"plain")
        os.kill(box.pid, signal.SIGTERM)
        until(lambda: has_ended(box.pid))
    assert not os.listdir(box.point)
    assert site.tree(box.agent) == {"mapped": b"kept", "plain": b"plain"}


@pytest.mark.parametrize("outage", ["down", "stall"])
def test_a_process_that_an_outage_blocks_can_be_killed(site, outage):
    box = site.sandbox()
    with site.disk(box.agent) as disk:
        disk.write_bytes("folder/file", b"cold")
        disk.write_bytes("file", b"cold")
    assert sorted(os.listdir(box.mount().point)) == ["file", "folder"]
    getattr(site.proxy, outage)()
    jobs = ["os.fsync(os.open('new', os.O_CREAT))", "os.listdir('folder')", *["open('file', 'a').truncate(2)"] * 2]
    jobs.append("open('large', 'wb').write(bytes(200 << 20))")
    blocked = [python(f"import os; os.chdir({str(box.point)!r}); {job}") for job in jobs]
    until(lambda: status_of(box)["trouble"] and status_of(box)["used_bytes"] > 40 * MIB)
    for process in blocked:
        process.kill()
    assert [process.wait(60) for process in blocked] == [-signal.SIGKILL] * len(jobs)
    assert status_of(box)["used_bytes"] < 68 * MIB, "An outage must not fill the memory."


@pytest.mark.parametrize("cap", ["grant", "budget"])
def test_room_that_is_taken_away_under_unsent_changes_comes_back_with_rm(site, beside, cap):
    box, control = site.sandbox(owner=f"owner-of-{cap}").mount(), site.server.control
    write_durably(box.point / "old", b"old")
    site.proxy.down()
    for name in ("first", "second"):
        (box.point / name).write_bytes(bytes_of(name, MIB))
    (box.point / "small").write_bytes(b"small")
    control.resize(box.agent, MIB // 2) if cap == "grant" else control.set_budget(f"owner-of-{cap}", MIB // 2)
    site.proxy.heal()
    with failing_with(errno.ENOSPC):
        box.sync()
    (box.point / "first").unlink()
    with failing_with(errno.ENOSPC):
        box.sync()
    assert site.tree(box.agent) == {"old": b"old"}
    site.proxy.stall()
    time.sleep(0.7)  # a batch that will be refused is now on its way. It must not fail the next fsync
    (box.point / "second").unlink()
    syncing = beside(box.sync)
    time.sleep(0.1)
    site.proxy.heal()
    syncing.result(60)
    assert site.tree(box.agent) == {"old": b"old", "small": b"small"}
    assert control.fsck(box.agent).ok


def test_a_full_disk_refuses_a_write_in_an_outage_too(site):
    box = site.sandbox(size="64K").mount()
    os.listdir(box.point)
    site.proxy.down()
    writer = python(f"open({str(box.point / 'large')!r}, 'wb').write(bytes(1 << 20))", stderr=subprocess.PIPE)
    assert os.strerror(errno.ENOSPC).encode() in writer.communicate(timeout=30)[1]


def test_a_full_database_refuses_fsync_wastes_no_storage_and_costs_no_mount(tmp_path):
    with (
        small_file_system(tmp_path / "small", "16m") as small,
        Site(tmp_path, database=small / "keepfs.db", lease_seconds=1) as site,
    ):
        box, data = site.sandbox().mount(), bytes_of(6, MIB)
        with filled(small):
            site.proxy.cut()  # to take up its lease again, the mount needs a write
            (box.point / "file").write_bytes(data)
            for _ in range(4):
                with failing_with(errno.ENOSPC):
                    box.sync()
            until(lambda: rescue_files(box))
            assert not status_of(box)["is_lost"]
        box.sync()
        assert site.tree(box.agent) == {"file": data}
        stored = 0
        for path in (site.server.data_dir / "chunks/packs").glob("*/*"):
            with suppress(FileNotFoundError):
                stored += path.stat().st_size
        assert stored < 2 * MIB
        until(lambda: not rescue_files(box))


@pytest.mark.parametrize("size", [200_000, 2 * MIB])
@pytest.mark.parametrize("is_cached", [False, True], ids=["on another machine", "with the chunk in the cache"])
def test_writing_a_damaged_chunks_bytes_again_heals_it(site, size, is_cached):
    box, data = site.sandbox().mount(), bytes_of(size + is_cached, size)
    write_durably(box.point / "first", data)
    box.keepfs("admin", "gc", env=site.server.settings_env)  # moves a small pack out of the database
    assert sum(flip(path, data[:64]) for path in (site.server.data_dir / "chunks/packs").glob("*/*")) == 1
    if not is_cached:
        box.unmount()
        box = site.sandbox(box.agent).mount()
    write_durably(box.point / "second", data)
    assert site.tree(box.agent) == {"first": data, "second": data}
    assert site.server.control.fsck(box.agent).ok


def test_snapshots_and_forks_hold_every_closed_file(site, beside):
    box, snapshots = site.sandbox().mount(), site.server.control.snapshots
    (box.point / "first").write_bytes(b"1")
    assert all(one.result().flushed for one in [beside(snapshots.create, box.agent, name) for name in "abc"])
    (box.point / "second").write_bytes(b"2")
    assert snapshots.fork(box.agent, "as-it-is").flushed
    snapshots.fork(box.agent, "as-it-was", snapshot="b")
    assert (site.tree("as-it-was"), site.tree("as-it-is")) == ({"first": b"1"}, {"first": b"1", "second": b"2"})
    box.unmount()
    assert snapshots.create(box.agent).flushed


def test_a_snapshot_or_fork_says_that_the_writer_did_not_flush(site):
    box = site.sandbox().mount()
    os.kill(box.pid, signal.SIGSTOP)
    assert site.server.control.snapshots.create(box.agent).flushed is False
    box.kill()
    for command in (["snapshot", box.agent], ["fork", box.agent, "of-the-killed"]):
        assert "did not flush" in box.keepfs("disk", *command, env=site.server.admin_env).stderr


def test_an_append_to_a_file_whose_last_chunk_is_damaged_commits(tmp_path):
    with Site(tmp_path) as site:
        box, data = site.sandbox(), bytes_of(7, 400_001)
        with site.disk(box.agent) as disk:
            disk.write_bytes("log", data)
        assert sum(flip(path, data[-64:]) for path in (site.server.data_dir / "chunks/packs").glob("*/*")) == 1
        box.mount()
        for _ in range(5):
            write_durably(box.point / "log", b"x" * 1000, "ab")
        with open(box.remount().point / "log", "rb", buffering=0) as log:
            assert os.pread(log.fileno(), 9999, 401_408) == b"x" * 3593
            with failing_with(errno.EIO):
                os.pread(log.fileno(), 10, 399_990)


def test_tar_finds_what_a_mapping_has_written_to_a_hole(site):
    box = site.sandbox().mount()
    with open(box.point / "mapped", "w+b") as file:
        file.truncate(MIB)
        with mmap.mmap(file.fileno(), MIB) as mapping:
            mapping[:5] = b"hello"
            done = subprocess.run("tar -cS mapped | tar -xO", shell=True, cwd=box.point, capture_output=True)
    assert done.stdout == b"hello".ljust(MIB, b"\0")


@pytest.mark.parametrize("with_child", [False, True], ids=["alone", "with its child"])
def test_a_mount_that_is_killed_while_the_kernel_drops_its_pages_ends_and_frees_its_user(site, with_child):
    box = site.sandbox().mount("--cache-size", "0")
    with open(box.point / "sparse", "wb") as file:
        file.seek(8192)
        file.write(data := bytes_of(9, 100_000))
    box.unmount()
    pid = box.mount("--cache-size", "0").pid

    def is_dropping():
        with suppress(OSError):
            return any(
                (task / "stat").read_text().rpartition(") ")[2][0] == "D"
                for task in Path(f"/proc/{child}/task").iterdir()
            )

    # Use a separate process, since a process that has a stuck mount's file open cannot start another.
    code = "import os, sys; f = os.open(sys.argv[1], 0); os.lseek(f, 0, os.SEEK_HOLE); print(flush=True); input(); "
    code += "os.posix_fadvise(f, 0, 65536, os.POSIX_FADV_WILLNEED); os.lseek(f, 0, os.SEEK_HOLE)"
    with python(code, box.point / "sparse", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as seeker:
        seeker.stdout.readline()
        child = int(subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(pid)]))
        site.server.process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, site.server.process.pid, os.WSTOPPED)  # its threads stop one by one
            os.write(seeker.stdin.fileno(), b"\n")
            until(is_dropping)
            for one in [child, pid] if with_child else [pid]:
                os.kill(one, signal.SIGKILL)
            until(lambda: box.is_dead() and has_ended(child) and seeker.poll() is not None, 20)
        finally:
            site.server.process.send_signal(signal.SIGCONT)
            subprocess.run(["umount", "-f", box.point], capture_output=True)  # frees them all, had that failed
        assert (box.mount().point / "sparse").read_bytes() == bytes(8192) + data
