"""Changes that cannot be sent are kept, and come back only where that undoes nothing."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from disk.load import bytes_of
from disk.rigs import (
    Site,
    end_in_outage,
    failing_with,
    filled,
    flip,
    rescue_files,
    small_file_system,
    status_of,
    tree_at,
    write_durably,
)
from mounts import until

pytestmark = pytest.mark.slow

OLD, NEW = bytes_of(1, 900_000), bytes_of(2, 20_000)
SENT = {"log": OLD, "doomed": b"doomed"}
UNSENT = {"log": OLD + b"appended", "folder": None, "folder/new": NEW}


@pytest.fixture(scope="module")
def module_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), lease_seconds=2) as site:
        yield site


@pytest.fixture
def site(module_site):
    yield module_site
    module_site.tidy()


def with_unsent_changes(site, *boxes):
    for box in boxes:
        for name, data in SENT.items():
            write_durably(box.point / name, data)
    site.proxy.down()
    for box in boxes:
        with open(box.point / "log", "ab") as log:
            log.write(b"appended")
        (box.point / "folder").mkdir()
        (box.point / "folder/new").write_bytes(NEW)
        (box.point / "doomed").unlink()


@pytest.fixture
def stopped(site):
    """A sandbox whose mount was stopped in an outage that is now over."""
    with_unsent_changes(site, box := site.sandbox().mount())
    end_in_outage(box)
    site.proxy.heal()
    return box


def warnings_of_mount(box):
    done = box.new_token().keepfs("mount", "--from-env")
    box.pid = status_of(box)["pid"]
    return done.stderr


def test_an_unmount_that_cannot_flush_fails_loudly_and_keeps_the_data(site):
    patient, forced, cramped = boxes = [site.sandbox() for _ in range(3)]
    with small_file_system(cramped.folder / "state", "4m") as state, ThreadPoolExecutor() as pool:
        list(pool.map(lambda box: box.mount(), boxes))
        with filled(state):
            with_unsent_changes(site, *boxes)
            ends = [
                pool.submit(box.keepfs, "unmount", box.point, *(["--force"] if box is forced else []), status=1)
                for box in boxes
            ]
            said = [end.result().stderr for end in ends]
        assert all("not on the server" in one for one in said)
        assert ["stays mounted" in one for one in said] == [True, False, True]
        assert "Nor can they be kept" in said[2]
        assert str(rescue_files(forced)[0]) in said[1]
        assert not os.listdir(forced.point)
        site.proxy.heal()
        for box in (patient, cramped):
            box.unmount()
            assert (site.tree(box.agent), rescue_files(box)) == (UNSENT, [])
    assert site.tree(forced.agent) == SENT
    assert tree_at(forced.mount(new_token=False).point) == site.tree(forced.agent) == UNSENT
    assert not rescue_files(forced)


def test_a_mount_that_is_killed_in_a_long_outage_has_kept_its_changes(site):
    with_unsent_changes(site, box := site.sandbox().mount())
    until(lambda: rescue_files(box))
    assert box.json("disk", "recover", box.folder / "out")["recovered"] == [], "Its writer is alive."
    box.kill()
    site.proxy.heal()
    assert "Sent the changes" in warnings_of_mount(box)
    assert site.tree(box.agent) == UNSENT


def test_after_another_writer_nothing_is_replayed_and_recover_gives_the_files(site, stopped):
    with site.disk(stopped.agent) as disk:
        disk.write_bytes("log", b"another's")
    assert "keepfs disk recover" in warnings_of_mount(stopped)
    assert site.tree(stopped.agent) == SENT | {"log": b"another's"}
    [recovered] = stopped.json("disk", "recover", stopped.folder / "out")["recovered"]
    assert tree_at(Path(recovered["folder"])) == UNSENT
    assert not rescue_files(stopped)


def test_recover_fetches_from_the_server_what_the_cache_lacks(stopped):
    shutil.rmtree(stopped.cache, ignore_errors=True)
    out = stopped.folder / "out"
    assert "log has zeros" in stopped.keepfs("disk", "recover", out, env={"KEEPFS_ENROLL_TOKEN": ""}, status=1).stderr
    [recovered] = stopped.json("disk", "recover", out)["recovered"]
    assert tree_at(Path(recovered["folder"])) == UNSENT
    assert not rescue_files(stopped)


def test_a_mount_that_cannot_learn_whether_its_replay_got_in_fails_and_the_next_one_works(site, stopped):
    [rescue] = rescue_files(stopped)
    site.proxy.lose_reply(then_down=True, least_bytes=4000)  # the commit, which carries its chunks
    assert str(rescue) in stopped.new_token().keepfs("mount", "--from-env", status=1).stderr
    site.proxy.heal()
    assert site.tree(stopped.agent) == UNSENT
    write_durably(stopped.mount(new_token=False).point / "later", b"later")
    assert (site.tree(stopped.agent), rescue_files(stopped)) == (UNSENT | {"later": b"later"}, [])


def test_changes_that_did_not_fit_are_replayed_once_the_grant_is_raised(site, stopped):
    site.server.control.resize(stopped.agent, 910_000)
    assert "grant" in warnings_of_mount(stopped)
    assert tree_at(stopped.point) == SENT
    site.server.control.resize(stopped.agent, 9_000_000)
    assert tree_at(stopped.remount().point) == UNSENT


def test_an_old_copy_of_a_rescue_file_undoes_no_later_fsync(site):
    with_unsent_changes(site, box := site.sandbox().mount())
    [path] = until(lambda: rescue_files(box))
    copy = path.read_bytes()
    site.proxy.heal()
    write_durably(box.point / "log", b"later")
    box.unmount()
    path.write_bytes(copy)
    assert "later changes" in warnings_of_mount(box)
    assert site.tree(box.agent) == UNSENT | {"log": b"later"}


def test_a_damaged_rescue_file_is_never_taken_for_data_and_hides_no_other(site, stopped):
    [path] = rescue_files(stopped)
    assert flip(path, NEW[:64])
    (cut_short := path.with_name("0.rescue")).write_bytes(path.read_bytes()[:1000])
    os.utime(cut_short, (0, 0))
    (draft := path.with_name("0.draft")).write_bytes(b"left by a kill")
    assert str(path) in warnings_of_mount(stopped)
    assert site.tree(stopped.agent) == SENT
    out = stopped.folder / "out"
    assert str(cut_short) in stopped.keepfs("disk", "recover", out, status=1).stderr
    assert (out / path.stem / "files/log").read_bytes() == UNSENT["log"]
    cut_short.unlink()
    assert "folder/new has zeros" in stopped.keepfs("disk", "recover", out, status=1).stderr
    assert not draft.exists()


def test_a_fenced_mount_keeps_what_it_had_not_sent(site):
    with_unsent_changes(site, box := site.sandbox().mount())
    site.server.control.snapshots.create(box.agent, "sent")
    site.server.control.snapshots.restore(box.agent, "sent", force=True)
    site.proxy.heal()
    with failing_with(errno.EIO):
        box.sync()
    assert "next mount" not in box.keepfs("unmount", box.point, status=1).stderr
    assert tree_at(box.mount().point) == SENT
    [recovered] = box.json("disk", "recover", box.folder / "out")["recovered"]
    assert tree_at(Path(recovered["folder"])) == UNSENT
