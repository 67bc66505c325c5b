"""Refusals, signals and mounts that cannot start."""

import errno
import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support import KEEPFS, TOKEN, files_holding, texts, unavailable

ADD = "stores/default/_add.txt"


def refusal(path, *chunks):
    """The errno of the open or of a write, which is all that a shell reports."""
    descriptor = None
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        for chunk in chunks:
            os.write(descriptor, chunk if isinstance(chunk, bytes) else chunk.encode())
    except OSError as error:
        return error.errno
    finally:
        with suppress(OSError, TypeError):
            os.close(descriptor)


def wait_for_the_end(pid):
    with suppress(OSError):
        while Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z":
            time.sleep(0.01)


def test_a_secret_fails_the_write_itself_and_nothing_of_the_file_is_kept(ann, memory, root, home):
    (ann / "memory/shared/old.md").write_text("Before.\n")
    escaped = json.dumps([{"role": "user", "content": TOKEN}]).replace("ghp", "\\u0067hp")
    for path in (ADD, "memory/shared/new.md", "memory/shared/old.md", "memory/shared/old.md:tags", "tell/bob"):
        assert "not permitted" in ann.sh(f"echo {TOKEN} > {path}", fails=True)
        assert refusal(ann / path, f"Harmless start {TOKEN[:12]}", f"{TOKEN[12:]}\n") == errno.EPERM
        assert path in ann.last_error
        assert "holds a secret" in ann.last_error
    ann.sh(f"exec 3> {ADD}; printf 'Harmless {TOKEN[:12]}' >&3; echo {TOKEN[12:]} >&3", fails=True)
    ann.sh(f'echo "Harmless line\n{TOKEN}\nHarmless end" > {ADD}', fails=True)
    ann.sh(f"sed -i s/Before/{TOKEN}/ memory/shared/old.md", fails=True)
    assert refusal(ann / ADD, escaped) == refusal(ann / f"memory/shared/{TOKEN}.md", "Harmless.") == errno.EPERM
    assert (texts(memory.list(all=True)), os.listdir(ann / "memory/shared")) == (["Before."], ["old.md"])
    assert files_holding(TOKEN[:12], root, home) == files_holding("harmless", root, home) == []
    assert TOKEN not in (ann / "_errors.txt").read_text()


def test_each_refusal_has_its_errno_and_its_reason(ann, memory, root):
    ann.sh("mkdir memory/shared/hr; echo Kept. > memory/shared/n.md")
    policy = root / ".keepfs/policy.toml"
    cases = [
        ("memory/shared/big.md", ["word " * 20_000] * 6, errno.EFBIG, "512 KiB"),
        ("memory/shared/a.png", [b"\x89PNG\r\n"], errno.EINVAL, "UTF-8"),
        ("memory/shared/n.md:ttl", ["soon\n"], errno.EINVAL, "30m"),
        ("memory/shared/n.md:meta", ["{nope}\n"], errno.EINVAL, "JSON"),
        ("memory/shared/n.md:history", ["Text.\n"], errno.EACCES, "read-only"),
        ("memory/private/ann2/n.md", ["Text.\n"], errno.ENOENT, "Yours is /memory/private/ann"),
        ("stores/default/n.md", ["Text.\n"], errno.EACCES, "can be made here"),
        ("tell/bob?priority=high", ["Text.\n"], errno.EINVAL, "urgent, normal, low"),
        'agents.ann = {deny = ["shared/n*"], write = ["shared/hr"], max_bytes = 20}',
        ("memory/shared/other.md", ["Text.\n"], errno.EACCES, "may not write"),
        ("memory/shared/news/n.md", ["Text.\n"], errno.ENOENT, 'denies "shared/n*"'),
        (ADD, ["Text.\n"], errno.EACCES, "may not write"),
        ("memory/shared/hr/n.md", ["0123456789\n"] * 2, errno.EDQUOT, "quota"),
        "\n[agents.ann\n",
        ("memory/shared/n.md", ["Text.\n"], errno.EACCES, "line 2"),
    ]
    for case in cases:
        if isinstance(case, str):
            policy.write_text(case)
        else:
            path, chunks, number, reason = case
            assert refusal(ann / path, *chunks) == number, path
            assert reason in ann.last_error
    policy.unlink()
    assert texts(memory.list(all=True)) == ["Kept."]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_no_acknowledged_write_is_lost(ann, mount, memory, root, ending):
    ann.sh(f"echo 'Closed in time.' > {ADD}; echo Start. > memory/shared/log.md")
    opened = {ADD: os.O_TRUNC, "memory/shared/n.md": os.O_CREAT, "memory/shared/log.md": os.O_APPEND}
    descriptors = [os.open(ann / path, os.O_WRONLY | flag) for path, flag in opened.items()]
    for number, descriptor in enumerate(descriptors):
        for chunk in (b"Still op\xc3", b"\xa9n %d.\n" % number):
            os.write(descriptor, chunk)
    os.rename(ann / "memory/shared/log.md", ann / "memory/shared/moved.md")
    os.write(descriptors[2], b"End.\n")
    os.kill(ann.pid, ending)
    wait_for_the_end(ann.pid)
    for descriptor in descriptors:
        with suppress(OSError):
            os.close(descriptor)
    again = mount("ann", at=ann.path)
    assert sorted(texts(memory.list())) == [
        *("Closed in time.", "Start.\nStill opén 2.\nEnd.", "Still opén 0.", "Still opén 1."),
    ]
    assert (again / "memory/shared/n.md").read_text() == "Still opén 1.\n"
    assert os.listdir(root / ".keepfs/local/writes") == []


def test_a_second_mount_leaves_an_open_write_alone_and_purge_erases_it(ann, mount, memory, root):
    saved = memory.remember("The launch is in Lisbon.")
    with (ann / "memory/shared/n.md").open("wb", buffering=0) as file:
        file.write(b"The launch is in Lisbon.")
        mount("ann")
        assert len(memory.list()) == 1
        assert memory.purge(saved.id).clean
        file.truncate(0)
    assert files_holding("lisbon", root) == []


def test_the_foreground_logs_and_ends_on_unmount(keepfs, root, tmp_path, mount_points):
    mount_points.append(point := tmp_path / "m")
    command = [*KEEPFS, "mount", point, "-f", "-d"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Mounted" in process.stdout.readline()
            with (point / "_help.txt").open():
                assert "Close its open files" in keepfs("unmount", point, status=1).stderr
            assert "mounted already" in keepfs("mount", point, status=4).stderr
            keepfs("unmount", point)
            assert "open '/_help.txt': ok" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == 0


def test_a_read_only_mount_changes_nothing(mount, open_as):
    open_as("bob").messages.tell("ann", "Hello.")
    ann = mount("ann", "--read-only")
    assert refusal(ann / ADD, "Text.\n") == errno.EROFS
    assert ann.sh("cat ':inbox?mark=read' :inbox").count("## Unread") == 2


def test_another_unix_user_is_the_mounts_agent_and_never_its_owner(mount, memory, keepfs):
    if os.getuid():
        unavailable("only root can become another user")
    memory.notes.write("private/diary.md", "Mine.")
    nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        served = mount(None, "--allow-other", at=Path(folder) / "m")
        try:
            script = "echo Hi. > shared/n.md; sed -i s/Hi/Hello/ shared/n.md; ls private; ! grep -r Mine ../"
            assert served.sh(script, "memory", prefix=nobody) == "_help.txt\nguest\n"
        finally:
            keepfs("unmount", served.path)
    assert [(e.author, e.channel, e.text) for e in memory.list(namespace="shared")] == [("guest", "agent", "Hello.")]


def test_what_cannot_be_mounted_is_explained(keepfs, root, tmp_path, mount_points):
    (tmp_path / "full").mkdir()
    (tmp_path / "full/file").touch()
    mount_points += [tmp_path / "full", root, root / ".keepfs/m", tmp_path / "m"]
    assert "would hide" in keepfs("mount", tmp_path / "full", status=2).stderr
    assert "would cover" in keepfs("mount", root / ".keepfs/m", status=2).stderr
    assert "no mount on" in keepfs("unmount", tmp_path, status=1).stderr
    message = keepfs("mount", tmp_path / "m", status=1, env={"FUSE_LIBRARY_NAME": "no-such-library"}).stderr
    assert "apt-get install fuse3" in message
    assert "`keepfs cat`" in message
