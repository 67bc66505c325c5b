"""Which keys open a disk, and for how long."""

import shutil

import pytest
from disk.rigs import Site, status_of, write_durably
from mounts import until
from support import Command

from keepfs.disk.identity import Identity
from keepfs.disk.link import Link
from keepfs.errors import NotFoundError, RefusedError
from keepfs.wire import messages as wire

pytestmark = pytest.mark.slow


def test_a_copy_of_the_key_opens_nothing_after_an_unmount(new_sandbox, shared_server):
    box = new_sandbox().mount()
    write_durably(box.point / "plan", b"first")
    box.kill()
    box.mount(new_token=False)
    image = {"XDG_STATE_HOME": str(shutil.copytree(box.folder / "state", box.folder / "image"))}
    assert "plan" in box.keepfs("disk", "ls", env=image).stdout
    assert box.keepfs("unmount", box.point).stderr == ""
    assert shared_server.control.enrollments(box.agent) == ()
    following = new_sandbox(agent=box.agent).mount()
    for command in (("disk", "ls"), ("mount", "--from-env", "--take-over")):
        assert "revoked" in box.keepfs(*command, env=image, status=3).stderr
    write_durably(following.point / "plan", b"second")


def test_the_last_of_the_mounts_that_share_a_token_ends_it(new_sandbox, shared_server):
    box = new_sandbox().mount()
    box.keepfs("mount", "--from-env", "--read-only", box.folder / "view")
    box.keepfs("unmount", box.folder / "view")
    assert len(shared_server.control.enrollments(box.agent)) == 1
    write_durably(box.point / "plan", b"first")
    box.unmount()
    assert shared_server.control.enrollments(box.agent) == ()


def test_an_unmount_that_cannot_tell_the_server_says_so(tmp_path):
    with Site(tmp_path) as site:
        box = site.sandbox().mount("--read-only")
        site.server.stop()
        assert "a copy of its key would still work" in box.keepfs("unmount", box.point).stderr


def test_the_host_revokes_one_enrollment_and_the_others_stay(new_sandbox, shared_server, tmp_path):
    control = shared_server.control
    writer = new_sandbox().mount()
    reader = new_sandbox(agent=writer.agent, read_only=True).mount()
    host = shared_server.admin_env
    writing, reading = Command(tmp_path).json("disk", "enrollments", writer.agent, env=host)["enrollments"]
    assert (writing["read_only"], reading["read_only"]) == (False, True)
    Command(tmp_path)("disk", "revoke-enrollment", writer.agent, "", env=host, status=2)
    Command(tmp_path)("disk", "revoke-enrollment", writer.agent, reading["enrollment_id"], env=host)
    until(lambda: status_of(reader)["is_lost"])
    write_durably(writer.point / "plan", b"first")
    assert [one.enrollment_id for one in control.enrollments(writer.agent)] == [writing["enrollment_id"]]


def test_a_revoked_token_or_key_takes_no_disk(shared_server, new_agent):
    control, agent, other = shared_server.control, new_agent(), new_agent()
    for name in (agent, other):
        control.allocate(name)
    unspent, spent = control.issue_token(agent), control.issue_token(agent)
    link = Link(Identity(shared_server.url, agent, spent.token))
    link.call(wire.Ping(), wire.Status)
    for token in (unspent, spent):
        with pytest.raises(NotFoundError):
            control.revoke_enrollment(other, token.enrollment_id)
        control.revoke_enrollment(agent, token.enrollment_id)
    with pytest.raises(wire.FailureError, match="revoked"):
        link.call(wire.Acquire(bytes(16), "a test", take_over=True), wire.Status)
    link.drop()
    assert control.get(agent).holder is None
    with pytest.raises(RefusedError, match="revoked"):
        Identity(shared_server.url, agent, unspent.token)
