"""Real programs on a mount. What they leave is checked again from the server, through a mount with an empty cache."""

import mmap
import os
import random
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count

import pytest
from mounts import Sandbox, need_fuse, until
from support import KEEPFS, PROJECT, commit, git, need

PYTHON = shlex.quote(sys.executable)
MIB = 1 << 20
_numbers = count()


def sh(script, folder, *needs, env=None):
    for program in needs:
        need(program, shutil.which(program))
    command, env = ["bash", "-euo", "pipefail", "-c", script], os.environ | (env or {})
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def python(script, folder):
    """A process that has printed a line, and lives until the block ends."""
    command = [sys.executable, "-uc", f"{script}\nprint()\nimport sys; sys.stdin.read()"]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process


@pytest.fixture(scope="module")
def writer(tmp_path_factory, shared_server):
    with Sandbox(tmp_path_factory.mktemp("programs"), shared_server, "programs", size="1G") as sandbox:
        yield sandbox
        sandbox.unmount()


@pytest.fixture(scope="module")
def reader(tmp_path_factory, writer):
    with Sandbox(tmp_path_factory.mktemp("elsewhere"), writer.server, writer.agent, "--read-only") as sandbox:
        yield sandbox


@pytest.fixture
def here(writer):
    (folder := writer.point / f"test-{next(_numbers)}").mkdir()
    return folder


@pytest.fixture
def elsewhere(writer, reader, here):
    """Gives the test's folder on another machine, once all of it is there."""

    def elsewhere():
        here.rename(done := here.with_suffix(".done"))
        writer.sync()
        until((reader.point / done.name).exists)
        return reader.point / done.name

    return elsewhere


@pytest.fixture
def varied(tmp_path):
    script = f"""mkdir -p varied/empty; cd varied; cp -r {PROJECT}/src/keepfs/wire code; ln code/limits.py hard
        ln -s code/limits.py soft; mkfifo fifo
        head -c 3M /dev/urandom > large; truncate -s 50M large; echo end >> large
        echo old > 'é x'; chmod 4751 'é x'; touch -d '1999-12-31 23:59:59.123456789' 'é x'"""
    sh(script, tmp_path)
    with suppress(OSError):  # a tmpfs has no user xattrs before Linux 6.6
        os.setxattr(tmp_path / "varied/large", "user.note", b"\0kept")
    return tmp_path / "varied"


def test_git(here, elsewhere):
    shutil.copytree(PROJECT / "src/keepfs/disk", here / "repo", ignore=shutil.ignore_patterns("__pycache__"))
    git(here / "repo", "init")
    commit(here / "repo")
    git(here, "clone", "repo", "clone")
    git(here / "clone", "mv", "fuse", "moved")
    commit(here / "clone")
    git(here / "repo", "pull", "../clone")
    git(here / "repo", "gc", "--prune=now")
    repo = elsewhere() / "repo"
    git(repo, "fsck", "--strict")
    assert git(repo, "status", "--porcelain") == ""
    assert (repo / "moved/abi.py").read_bytes() == (PROJECT / "src/keepfs/disk/fuse/abi.py").read_bytes()


def test_sqlite_in_wal_mode_from_several_processes(here, elsewhere):
    (here / "sql.py").write_text(
        "import sqlite3, sys\n"
        "db = sqlite3.connect(sys.argv[1], timeout=200, isolation_level=None, uri=True)\n"
        "for statement in sys.argv[3:] * int(sys.argv[2]):\n"
        "    for row in db.execute(statement): print(*row)\n"
    )
    script = f"""{PYTHON} sql.py db 1 'pragma journal_mode=wal' 'create table t(n unique, data)'
        for _ in 1 2 3 4; do {PYTHON} sql.py db 15 'pragma mmap_size=9999999' 'pragma wal_autocheckpoint=20' \
            'begin immediate' 'insert into t select count(*), randomblob(9000) from t' commit >/dev/null & done; wait"""
    assert sh(script, here) == "wal\n"
    check = f"{PYTHON} sql.py file:db?immutable=1 1 'pragma integrity_check' 'select count(*), max(n) from t'"
    assert sh(check, elsewhere()) == "ok\n60 59\n"


def test_a_virtual_environment_runs(here, elsewhere):
    script = f"{PYTHON} -m venv --copies env; env/bin/pip --version"
    assert str(here) in sh(script, here)
    assert ".done/env/lib" in sh("env/bin/python -m pip --version", elsewhere())


def test_rsync_and_tar_keep_everything(here, elsewhere, varied):
    pack = "tar --format=posix --xattrs --sparse"
    sh(f"rsync -aHXS --modify-window=-1 {varied}/ synced", here, "rsync")
    sh(f"mkdir untarred; {pack} -cC {varied} . | {pack} -xpC untarred", here)
    there = elsewhere()
    for copy in ("synced", "untarred"):
        assert sh(f"rsync -naHXci --modify-window=-1 --delete {varied}/ {copy}", there) == ""
    assert sh(f"{pack} -cC synced . | {pack} -dC {varied}", there) == ""


def test_ripgrep(here, elsewhere, varied):
    search = "rg --no-ignore --sort path -n 'import|BYTES' code; rg --mmap -ac end large"
    sh(f"cp -a {varied}/. .", here, "rg")
    assert sh(search, here) == sh(search, varied) == sh(search, elsewhere())


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_a_lock_holds_across_hard_links_and_renames_until_its_process_dies(here, lock):
    take = "import fcntl; fcntl.{}(file := open('{}', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)".format
    with python(take(lock, "first"), here) as holder:
        sh("ln first second; mv first third", here)
        for name in ("second", "third"):
            assert "BlockingIOError" in sh(f'! {PYTHON} -c "{take(lock, name)}" 2>&1', here)
        holder.kill()
    sh(f'{PYTHON} -c "{take(lock, "second")}"', here)


def test_a_shared_mapping_is_seen_at_once_through_every_name(here, elsewhere):
    sh("truncate -s 3M file; ln file link", here)
    with (here / "file").open("r+b", buffering=0) as file, mmap.mmap(file.fileno(), 0) as mapped:
        with python(
            "import mmap; f = open('link', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[-3:] = b'end'", here
        ) as other:
            assert mapped[-3:] == (here / "file").read_bytes()[-3:] == b"end"
            sh("cp file copy; cmp file copy", here)  # cp asks where the holes are
            other.kill()
        file.write(b"written")
        mapped[7:14] = mapped[:7]
    assert (elsewhere() / "link").read_bytes() == b"writtenwritten".ljust(3 * MIB - 3, b"\0") + b"end"


def test_a_mapping_that_was_never_synced_survives_its_process_and_the_mount(new_sandbox):
    sandbox = new_sandbox().mount()
    script = "import mmap; f = open('file', 'w+b'); f.truncate(40 << 20); m = mmap.mmap(f.fileno(), 0)"
    with python(f"{script}; m[:] = b'x' * len(m)", sandbox.point) as process:
        process.kill()
    sandbox.unmount()
    assert (new_sandbox(agent=sandbox.agent).mount().point / "file").read_bytes().count(b"x") == 40 * MIB


def test_a_binary_runs_and_goes_on_running_once_it_is_removed(here, elsewhere):
    assert sh("cp /bin/bash shell; cp shell kept; ./shell -c 'rm shell; printf %s $((6 * 7))'", here) == "42"
    assert sh("./kept -c 'printf %s $((6 * 7))'", elsewhere()) == "42"


def test_df_du_and_sparse_copies(new_sandbox):
    point = new_sandbox(size="64M").mount().point

    def used():
        return int(sh("df --output=used -k .", point).split()[1])

    assert sh("df --output=size,fstype -m . | tail -1", point).split() == ["64", "fuse.keepfs"]
    empty = used()
    (point / "sparse").write_bytes(random.Random(0).randbytes(MIB))
    sh(
        "truncate -s 100G sparse; echo end >> sparse; cp sparse copy; cp --sparse=always sparse again; ln copy link",
        point,
    )
    assert sh("du -k sparse copy again; du -sk", point).split()[::2] == ["1028", "1028", "1028", "3084"]
    assert sh("cmp -n 2M sparse copy; cmp -i 100G sparse again; tail -c 4 copy", point) == "end\n"
    assert 3084 <= used() - empty <= 3088
    sh("rm *", point)
    until(lambda: used() == empty)


def test_a_folder_of_20_000_is_read_while_it_is_emptied(here):
    names = [f"entry-{number}" for number in range(20_000)]
    for name in names:
        os.mknod(f"{here}/{name}")
    seen = []
    with os.scandir(here) as entries, os.scandir(here) as late:
        next(late)
        for entry in entries:
            seen.append(entry.name)
            os.unlink(entry)
        assert len(list(late)) < 5000  # no more than it had buffered
    assert sorted(seen) == sorted(names)
    here.rmdir()


def test_fio_verifies_what_it_wrote(here, elsewhere):
    jobs = """--name=sequential --rw=write --bs=256k --name=random --rw=randwrite --bsrange=512-64k --fsync=100
        --name=direct --rw=randwrite --bs=16k --direct=1 --numjobs=2
        --name=mapped --rw=randwrite --bs=4k --ioengine=mmap"""
    fio = f"fio --size=8m --verify=crc32c --verify_fatal=1 --verify_state_save=0 --randseed=7 {' '.join(jobs.split())}"
    assert sh(fio, here, "fio").count("err= 0") == 5
    assert sh("sha256sum *", here) == sh("sha256sum *", elsewhere())


def test_a_user_who_is_not_root_mounts_and_owns_what_another_made(new_sandbox):
    """In a mount namespace with a /dev/fuse of its own, since the machine's may be closed to that user."""
    need_fuse()
    need("root, to become another user", os.geteuid() == 0)
    sandbox = new_sandbox()
    with sandbox:
        (sandbox.point / "by-root").write_text("one\n")
        sandbox.unmount()
    keepfs = shlex.join(KEEPFS)
    work = f"""{keepfs} mount --from-env >/dev/null; trap '{keepfs} unmount /mnt/disk >/dev/null' EXIT
        (cd /mnt/disk; echo two >> by-root; mkdir mine; cp /bin/true mine; mine/true; stat -c %u:%g . by-root mine)"""
    # That user may read anything, since Python and this checkout may be under root's home.
    user = (
        "setpriv --reuid=65534 --regid=4322 --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
    )
    script = f"""mount -t tmpfs tmpfs /mnt; mknod -m 666 /mnt/fuse c 10 229; mount --bind /mnt/fuse /dev/fuse; cd /mnt
        HOME=/mnt XDG_CACHE_HOME=/mnt/cache XDG_STATE_HOME=/mnt/state KEEPFS_MOUNT_POINT=/mnt/disk \
        {user} bash -ec {shlex.quote(work)}"""
    output = sh(f"unshare --mount bash -ec {shlex.quote(script)}", sandbox.folder, env=sandbox.new_token().env)
    assert output.split() == ["65534:4322"] * 3
    assert sh("cat by-root; stat -c %u:%g mine", sandbox.mount().point) == "one\ntwo\n0:0\n"
