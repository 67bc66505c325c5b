"""A killed mount loses nothing that it had answered, so `sync` holds although the kernel does not pass it on."""

import ctypes
import os
import random
import subprocess
from pathlib import Path

import pytest
from disk.load import bytes_of
from disk.rigs import Site, tree_at, write_durably
from mounts import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def module_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), lease_seconds=2) as site:
        yield site


@pytest.fixture
def site(module_site):
    yield module_site
    module_site.tidy()


def journals(box):
    return list((box.folder / "state").rglob("*.journal"))


def change(folder, seed):
    """One random change, which is the same in any folder that has the same files."""
    choose = random.Random(seed)
    path, other = (folder / name for name in choose.sample("abcd", 2))
    at, data = choose.randrange(600_000), choose.randbytes(choose.choice([5, 5000, 700_000]))
    with open(os.open(path, os.O_RDWR | os.O_CREAT), "r+b", buffering=0) as file:
        match choose.randrange(9):
            case 0:
                file.truncate(at)
            case 1:
                path.rename(other)
            case 2:
                path.unlink()
            case 3:
                subprocess.run(["cp", path, other], check=True)
            case 4:
                assert not ctypes.CDLL(None).fallocate(
                    file.fileno(), 3, ctypes.c_long(at), ctypes.c_long(len(data))
                )  # a hole
            case 5 | 6:
                os.pwrite(file.fileno(), data, at)
            case _:
                file.seek(0, os.SEEK_END)
                file.write(data)


def test_a_kill_loses_no_change_whatever_part_the_server_has(site, tmp_path):
    box = site.sandbox().mount()
    for turn in range(4):
        for step in range(40):
            if step == 15:
                box.sync()
                if turn % 2:
                    site.proxy.lose_reply(then_down=True, least_bytes=1000)
            for folder in (box.point, tmp_path):
                change(folder, turn * 100 + step)
        if not turn:
            subprocess.run(["sync", "-f", box.point], check=True)
        box.kill()
        site.proxy.heal()
        assert tree_at(box.mount().point) == site.tree(box.agent) == tree_at(tmp_path)
    assert site.server.control.fsck(box.agent).ok
    assert not journals(box)


def test_a_kill_keeps_the_tail_of_a_stream_and_a_file_that_was_just_given_a_name(site):
    box, data = site.sandbox().mount(), bytes_of(1, 40 << 20)
    with open(os.open(box.point, os.O_TMPFILE | os.O_WRONLY), "wb", buffering=0) as unnamed:
        unnamed.write(data[:300_000])
        box.sync()
        assert not journals(box)
        (box.point / "stream").write_bytes(data)
        until(lambda: site.server.control.get(box.agent).used_bytes > 1 << 20)
        site.proxy.down()
        os.link(f"/proc/self/fd/{unnamed.fileno()}", box.point / "named", src_dir_fd=0, follow_symlinks=True)
    box.kill()
    site.proxy.heal()
    box.mount()
    assert site.tree(box.agent) == {"stream": data, "named": data[:300_000]}


def test_after_another_writer_a_journal_undoes_nothing_and_recover_gives_its_files(site):
    box = site.sandbox().mount()
    (box.point / "folder").mkdir()
    write_durably(box.point / "folder/log", b"sent")
    site.proxy.down()
    with open(box.point / "folder/log", "ab") as log:
        log.write(b", unsent")
    (box.point / "new").write_bytes(b"mine")
    box.kill()
    site.proxy.heal()
    with site.disk(box.agent) as disk:
        disk.write_bytes("new", b"another's")
    assert tree_at(box.mount().point) == {"folder": None, "folder/log": b"sent", "new": b"another's"}
    [recovered] = box.json("disk", "recover", box.folder / "out")["recovered"]
    assert tree_at(Path(recovered["folder"])) == {"folder": None, "folder/log": b"sent, unsent", "new": b"mine"}
