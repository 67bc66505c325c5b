"""The real `keepfs` and a real mount, through the real SDK."""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest
from alibaba.fake_agentloop import KEY_ID, KEY_SECRET, THROTTLED, WORKSPACE, failure
from support import KEEPFS, TOKEN, Command, files_holding, need

DOWN = failure(503, "ServiceUnavailable")


@pytest.fixture
def keepfs(tmp_path, home, monkeypatch):
    """Runs the command in a folder that has no local store."""
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("TMPDIR", str(home))
    return Command(tmp_path)


@pytest.fixture
def point(tmp_path):
    need("FUSE", find_spec("mfusepy") and shutil.which("fusermount") and os.access("/dev/fuse", os.R_OK | os.W_OK))
    (point := tmp_path / "memory").mkdir()
    yield point
    subprocess.run(["fusermount", "-uz", point], capture_output=True)


@pytest.fixture
def sh(point):
    def sh(script, *, fails=None):
        """Runs a shell command and returns its output. With `fails`, it must end with that error."""
        environment = {**os.environ, "M": str(point), "S": f"{point}/stores/notes", "LC_ALL": "C"}
        done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, timeout=60)
        assert (done.returncode != 0 and fails in done.stderr) if fails else not (done.returncode or done.stderr), done
        return done.stdout

    return sh


@pytest.fixture
def mounted(keepfs, point, service):
    service.fill("notes")
    keepfs("mount", point, "--backend", "agentloop")


@contextmanager
def calling(service, action):
    service.requests.clear()
    yield
    assert action in service.actions
    assert all(other == action or other.startswith(("Get", "List")) for other in service.actions)


def test_each_shell_command_makes_its_call(keepfs, point, sh, service, monkeypatch):
    Path(".env").write_text("".join(f"{name}={value}\n" for name, value in service.environment.items()))
    for name in service.environment.keys() - {"CMS_ENDPOINT"}:
        monkeypatch.delenv(name)
    service.asynchronous = True
    keepfs("mount", point, "--backend", "agentloop")
    store = "$M/stores/my_memories"

    assert "_add.txt" in sh("cat $M/_help.txt")
    with calling(service, "ListMemoryStores"):
        assert sh("ls $M/stores/") == "_help.txt\n"
    with calling(service, "CreateMemoryStore"):
        sh(f"mkdir {store}")
    with calling(service, "AddMemories"):
        sh(f'echo "User prefers dark mode" > {store}/_add.txt')
    assert sh(f"cat {store}/search/preferences.txt") == "# No memories found for: preferences\n"

    service.settle()
    [id] = service.memories["my_memories"]
    with calling(service, "SearchMemories"):
        assert sh(f"cat {store}/search/preferences.txt").splitlines() == [
            "# Search results: preferences",
            "# Found 1 matches",
            "",
            f"[{id}] (score:1.00) (default_user) User prefers dark mode",
        ]
    assert id in sh(f'cat "{store}/search/What language does the user prefer.txt"')
    assert sh(f"cat {store}/users/default_user/_all.txt") == f"[{id}] (default_user) User prefers dark mode\n"
    with calling(service, "GetMemory"):
        assert json.loads(sh(f"cat {store}/memories/{id}.json"))["memory"] == "User prefers dark mode"
    with calling(service, "DeleteMemory"):
        sh(f"rm {store}/memories/{id}.json")
    with calling(service, "GetMemoryStore"):
        assert json.loads(sh(f"cat {store}/_info.json"))["memoryStoreName"] == "my_memories"
    with calling(service, "DeleteMemoryStore"):
        sh(f"rmdir {store}")
    assert service.stores == {}
    sh("cd /; fusermount -u $M")
    assert not point.is_mount()


def test_bad_credentials_do_not_mount(keepfs, point):
    done = keepfs("mount", point, "--backend", "agentloop", "-d", "--access-key-secret", KEY_SECRET[::-1], status=1)
    assert "rejects the credentials" in done.stderr
    assert KEY_SECRET[::-1] not in done.stdout + done.stderr
    assert not point.is_mount()


def test_flags_mount_it_and_no_file_gets_the_secret(keepfs, point, sh, service, home, monkeypatch):
    for name in service.environment.keys() - {"CMS_ENDPOINT"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DEBUG", "sdk")
    key = ("--access-key-id", KEY_ID, "--access-key-secret", KEY_SECRET)
    log = keepfs.json("mount", point, "-d", "--endpoint", service.endpoint, "-p", WORKSPACE, *key)["log"]
    sh("mkdir $S; echo 'Likes tea' > $S/agents/cook/_add.txt")
    assert "Likes tea" in sh("cat $S/agents/cook/_all.txt")
    sh(f"echo 'It is {KEY_SECRET}' > $S/_add.txt", fails="Operation not permitted")
    sh(f"cat $S/search/{KEY_SECRET}.txt", fails="Operation not permitted")
    assert KEY_SECRET not in sh("cat $M/_errors.txt")
    assert "AddMemories" in Path(log).read_text()
    assert files_holding(KEY_SECRET, home) == []


def test_a_secret_fails_the_command_and_never_leaves(mounted, sh, service, home):
    escaped = json.dumps([{"role": "user", "content": TOKEN}]).replace("ghp", r"\u0067hp")
    for script in (
        f"echo 'Use {TOKEN}' > $S/_add.txt",
        f"echo '{escaped}' > $S/_add.txt",
        f"""echo '{{"role": "{TOKEN}", "content": "Hello"}}' > $S/_add.txt""",
        f"echo Hello > $S/users/{TOKEN}/_add.txt",
        f"cat $S/agents/{TOKEN}/_all.txt",
        f"cat $S/search/{TOKEN}.txt",
        f"mkdir $M/stores/{TOKEN}",
    ):
        sh(script, fails="Operation not permitted")
    assert "holds a secret" in (errors := sh("cat $M/_errors.txt"))
    assert TOKEN not in errors
    assert not service.received(TOKEN)
    assert (service.texts("notes"), files_holding(TOKEN, home)) == ([], [])


def test_an_outage_fails_each_command_and_then_passes(mounted, sh, service):
    sh("ls $S")
    service.outage = failure(404, "InvalidAccessKeyId.NotFound")
    for script in ("cat $S/search/tea.txt", "cat $S/users/ann/_all.txt", "cat $S/_info.json", "ls $S/memories"):
        assert sh(script, fails="Input/output error") == ""
    sh("echo 'Likes tea' > $S/_add.txt", fails="Input/output error")
    assert "rejects the credentials" in sh("tail -1 $M/_errors.txt")
    service.outage = None
    service.script(THROTTLED, THROTTLED)
    sh("echo 'Likes coffee' > $S/_add.txt")
    assert service.texts("notes") == ["Likes coffee"]


def test_listings_are_complete_and_run_no_search(mounted, sh, service):
    ids = service.fill("notes", *map(str, range(250)), metadata={"topic": "茶"})
    assert set(sh("ls $S/memories").split()) == {"_help.txt", *(f"{id}.json" for id in ids)}
    assert len(sh("cat $S/users/default_user/_all.txt").splitlines()) == 250
    sh("ls -lR $M; stat $S/search/tea.txt")
    assert "SearchMemories" not in service.actions
    assert sh(f"stat -c %s $S/memories/{ids[0]}.json") == sh(f"cat $S/memories/{ids[0]}.json | wc -c")


def test_a_key_file_may_be_a_pipe(keepfs, point, service, monkeypatch):
    monkeypatch.delenv("CMS_WORKSPACE")
    keepfs("mount", point, "-e", "/dev/stdin", stdin=f"CMS_WORKSPACE={WORKSPACE}\n")
    assert (point / "stores").is_dir()


def test_ls_cat_and_write_need_no_mount(keepfs, service):
    remote = ("--backend", "agentloop")
    keepfs("write", "/stores/notes/", *remote)
    keepfs("write", "/stores/notes/users/ann/_add.txt", *remote, stdin='[{"role": "user", "content": "Likes tea"}]')
    assert keepfs("ls", "/stores/notes/users", *remote).stdout.split() == ["_help.txt", "ann/"]
    assert "(ann) Likes tea" in keepfs("cat", "/stores/notes/search/tea.txt", *remote).stdout
    keepfs("write", "/stores/notes/_add.txt", *remote, stdin=f"Use {TOKEN}", status=3)
    service.outage = DOWN
    assert "ServiceUnavailable" in keepfs("cat", "/stores/notes/search/tea.txt", *remote, status=1).stderr


def test_an_agent_can_follow_the_install_and_usage_prompts(keepfs, point, sh, service):
    def blocks(prompt):
        return re.findall(r"```sh\n(.*?)```", prompt, re.DOTALL)

    generate = ("generate", "prompt", "--backend", "agentloop")
    assert "--store" in keepfs(*generate, "skill", status=2).stderr
    installing, *steps = blocks(keepfs(*generate, "install", "--mount", point, "--source", ".").stdout)
    assert '".[alibaba,mount]"' in installing
    printed = sh(f'keepfs() {{ {shlex.join(KEEPFS)} "$@" 2>&1; }}\n' + "".join(steps).replace("NAME", "notes"))
    mounting, adding, reading, removing, unmounted = blocks(printed)
    keepfs("unmount", point)
    kim = sh(mounting + adding + reading).splitlines()[-1]
    assert kim.endswith("(kim) Kim reads release notes in German.")
    assert "Tuesdays" in sh(removing.replace("ID.json", f"{kim[1 : kim.index(']')]}.json") + unmounted)
    assert service.texts("notes") == ["The user prefers short commit messages.", "Releases go out on Tuesdays."]
    assert not Path(".keepfs").exists()
