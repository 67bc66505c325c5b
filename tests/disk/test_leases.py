"""Who may write a disk, and for how long."""

import errno
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from disk.rigs import Site, failing_with, rescue_files, status_of, write_durably
from mounts import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def module_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), lease_seconds=5) as site:
        yield site


@pytest.fixture
def site(module_site):
    yield module_site
    module_site.tidy()


def test_a_second_writer_is_told_who_holds_the_disk_and_take_over_fences_the_first(site):
    first = site.sandbox().mount()
    write_durably(first.point / "notes", b"first")
    second = site.sandbox(first.agent).new_token()
    refusal = second.keepfs("mount", "--from-env", status=4).stderr
    assert f"process {first.pid} on" in refusal
    assert "--take-over" in refusal
    second.mount("--take-over", new_token=False)
    with failing_with(errno.EIO):
        write_durably(first.point / "notes", b"stale")
    assert f"process {second.pid} on" in status_of(first)["trouble"]
    write_durably(second.point / "notes", b", second", "ab")
    assert site.tree(first.agent) == {"notes": b"first, second"}


def test_a_killed_mount_is_replaced_in_its_place_with_the_same_token(site):
    box = site.sandbox().mount()
    write_durably(box.point / "notes", b"notes")
    os.kill(box.pid, signal.SIGKILL)
    write_durably(box.mount(new_token=False).point / "notes", b", more", "ab")
    assert site.tree(box.agent) == {"notes": b"notes, more"}


def test_a_silent_mount_is_waited_out_and_no_command_hangs_on_it(site):
    first = site.sandbox().mount()
    write_durably(first.point / "notes", b"notes")
    os.kill(first.pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        commands = [("unmount", "--force", first.point), ("mount", "--from-env"), ("disk", "status")]
        failures = [pool.submit(first.keepfs, *command, status=1) for command in commands]
        try:
            assert (site.sandbox(first.agent).mount().point / "notes").read_bytes() == b"notes"
            assert all(f"kill -CONT {first.pid}" in failure.result(40).stderr for failure in failures)
        finally:
            os.kill(first.pid, signal.SIGCONT)
    until(lambda: status_of(first)["is_lost"])
    first.unmount()


def test_a_lost_reply_to_the_request_for_the_lease_is_asked_for_again(site):
    box = site.sandbox()
    site.proxy.lose_reply(least_bytes=1)
    write_durably(box.mount().point / "notes", b"notes")
    assert site.proxy.sprung.is_set()


def test_revoking_cuts_a_mount_and_what_it_had_not_sent_is_never_sent(site):
    idle, busy = site.sandbox().mount(), site.sandbox().mount()
    site.server.control.revoke(idle.agent)
    assert "revoked" in until(lambda: status_of(idle)["is_lost"] and status_of(idle)["trouble"], seconds=20)
    with failing_with(errno.EIO):
        (idle.point / "notes").write_bytes(b"late")
    os.listdir(busy.point)
    site.proxy.down()
    (busy.point / "notes").write_bytes(b"unsent")
    site.server.control.revoke(busy.agent)
    site.proxy.heal()
    with failing_with(errno.EIO):
        busy.sync()
    assert "disk recover" in busy.keepfs("unmount", busy.point, status=1).stderr
    assert not os.listdir(busy.mount().point)
    assert rescue_files(busy)


def test_certificates_renew_across_a_server_restart_and_one_that_expires_loses_nothing(tmp_path):
    with Site(tmp_path, certificate_seconds=7) as site:
        box = site.sandbox().mount()
        first_expiry = time.time() + 7
        until(lambda: time.time() > first_expiry)
        write_durably(box.point / "notes", b"past the first")
        site.server.stop()
        (box.point / "unsent").write_bytes(b"as it expired")
        until(lambda: status_of(box)["is_lost"])
        assert "expired" in box.keepfs("unmount", box.point, status=1).stderr

        # With a long certificate whose renewal is made due, a slow restart cannot outlast it.
        site.server.settings["certificate_seconds"] = 3600
        site.server.start()
        box.new_token().keepfs("disk", "ls")
        path = max((box.folder / "state").rglob("identities/*.json"), key=os.path.getmtime)
        enrolled, due = json.loads(path.read_text()), time.time() + 2
        path.write_text(json.dumps(enrolled | {"renew_at": due}))
        box.mount(new_token=False)
        site.server.kill()
        until(lambda: time.time() > due)
        site.server.start()
        until(lambda: json.loads(path.read_text())["certificate"] != enrolled["certificate"])
        write_durably(box.point / "notes", b", and a restart", "ab")
        assert site.tree(box.agent) == {"notes": b"past the first, and a restart", "unsent": b"as it expired"}
