"""The resident process, through the commands and hooks that start it and ask it."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support import KEEPFS, Command, need

import keepfs as package
from keepfs import Memory
from keepfs.index.database import cache_folder

pytestmark = pytest.mark.slow
ALONE = {"KEEPFS_RESIDENT": "off"}
HERON = "The mascot of the team is a grey heron."


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
    return result


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Resident:
    """This test's resident process, seen from outside."""

    def __init__(self, keepfs, folder):
        self.keepfs = keepfs
        self.folder = folder

    def processes(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                is_resident = b"keepfs.cli.resident_process" in (process / "cmdline").read_bytes()
                if is_resident and os.fsencode(self.folder) in (process / "environ").read_bytes():
                    found.append(int(process.name))
            except OSError:
                pass
        return found

    def about(self):
        return self.keepfs.json("resident")["resident"]

    def start(self):
        """Returns its process id once it has answered a call."""

        def has_answered():
            self.keepfs("recall", "anything")
            return (about := self.about()) and about["calls"] and about["pid"]

        return until(has_answered)

    def answers(self, run):
        """The result of `run`, from a time when the resident process took the call. On a busy machine it may not."""
        for _ in range(20):
            before = self.about()["calls"]
            result = run()
            if self.about()["calls"] > before:
                return result
        raise AssertionError("the resident process takes no calls")


@pytest.fixture
def resident(keepfs, monkeypatch):
    need("Linux", sys.platform == "linux")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        monkeypatch.setenv("KEEPFS_RUNTIME_DIR", folder)
        monkeypatch.delenv("KEEPFS_RESIDENT")
        keepfs("remember", HERON, env=ALONE)
        yield (watched := Resident(keepfs, folder))
        for pid in watched.processes():
            os.kill(pid, signal.SIGKILL)


def prompt(root, session):
    return json.dumps({"session_id": session, "cwd": str(root), "prompt": "what is the mascot of the team?"})


def test_callers_at_once_start_one_process_and_status_shows_it(resident, keepfs, root):
    assert keepfs.json("status")["resident"] is None
    callers = [subprocess.Popen([*KEEPFS, "recall", "mascot"], cwd=root, stdout=subprocess.PIPE) for _ in range(5)]
    most = 0
    while any(caller.poll() is None for caller in callers):
        most = max(most, len(resident.processes()))
        time.sleep(0.01)
    assert all(HERON.encode() in caller.communicate()[0] for caller in callers)
    pid = resident.start()
    assert most <= 1
    assert resident.processes() == [pid]
    assert keepfs.json("status")["resident"]["stores"] == [str(root)]
    assert f"process {pid}" in keepfs("status").stdout
    assert keepfs.json("resident", "stop") == {"stopped": True}
    until(lambda: not is_alive(pid))


def test_a_command_gives_the_same_bytes_and_status_in_either_process(resident, keepfs, root):
    (root / ".keepfs/memory/shared/broken.md").write_text("---\nkind: [\n---\n")
    resident.start()
    for *arguments, stdin, status in [
        ("recall", "mascot", "", 0),
        ("recall", "-", "which heron, café?", 0),
        ("recall", "nothing like it", "", 0),
        ("recall", "mascot", "--as-of", "someday", "", 2),
        ("recall", "--help", "", 0),
        ("context", "", 0),
        ("list", "", 0),
        ("--json", "show", "zzzzzz", "", 1),
        ("remember", HERON, "", 0),
        ("remember", "The key is AKIAQ3EGRJ5TZ7W2XK4M", "", 3),
        ("hook", "claude", "Stop", "not JSON", 0),
    ]:

        def run(env=None, arguments=arguments, stdin=stdin, status=status):
            done = keepfs(*arguments, stdin=stdin, status=status, env=env)
            return done.stdout, done.stderr

        assert resident.answers(run) == run(ALONE), arguments


def test_a_terminal_gets_its_colours(resident, root):
    def on_a_terminal():
        ours, theirs = pty.openpty()
        subprocess.run([*KEEPFS, "recall", "mascot"], cwd=root, stdout=theirs, env={**os.environ, "TERM": "xterm"})
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal:
            return terminal.read(4096)

    resident.start()
    assert b"\x1b[" in resident.answers(on_a_terminal)


def test_each_call_has_its_callers_identity_folder_and_settings(resident, keepfs, tmp_path):
    keepfs("--agent", "ann", "remember", "Ann's mascot is a stoat.", "--namespace", "private", env=ALONE)
    with Memory.init(tmp_path / "other") as other:
        other.remember("The other mascot is an otter.")
    (tmp_path / "strict/keepfs").mkdir(parents=True)
    (tmp_path / "strict/keepfs/config.toml").write_text('[gate]\npersonal_data = "reject"\n')
    resident.start()

    def found(command, **env):
        return set(resident.answers(lambda: command.recall("mascot", env=env)))

    assert found(keepfs, KEEPFS_AGENT="ann") == {HERON, "Ann's mascot is a stoat."}
    assert found(keepfs, KEEPFS_AGENT="bob") == found(keepfs) == {HERON}
    assert found(Command(tmp_path / "other")) == {"The other mascot is an otter."}
    address = "Invoices go to billing@example.com."
    resident.answers(lambda: keepfs("remember", address, status=3, env={"XDG_CONFIG_HOME": str(tmp_path / "strict")}))
    saved = resident.answers(lambda: keepfs.json("remember", address, env={"LOGNAME": "kim"}))
    assert keepfs.json("show", saved["id"])["author"] == "kim"


def test_it_never_answers_from_an_outdated_file(resident, keepfs, shared):
    resident.start()
    (file,) = shared.glob("*.md")
    for bird in ("osprey", "kestrel", "plover"):
        with file.open("r+") as edited:
            edited.seek(edited.read().index("The mascot"))
            edited.write(f"The mascot of the team is a {bird}.\n")
            edited.truncate()
        assert keepfs.recall("mascot") == [f"The mascot of the team is a {bird}."]
    shutil.rmtree(shared)
    assert resident.answers(lambda: keepfs.recall("mascot")) == []


def test_it_ends_when_idle(resident, keepfs):
    keepfs("config", "set", "--user", "resident.idle", "1")
    keepfs("recall", "mascot")
    until(resident.processes)
    until(lambda: not resident.processes())


@pytest.mark.parametrize("what", ["its store", "its socket"])
def test_it_ends_when_something_is_deleted(resident, root, what):
    pid = resident.start()
    shutil.rmtree(root if what == "its store" else Path(resident.folder, f"keepfs-{os.geteuid()}"))
    until(lambda: not is_alive(pid))


def test_only_a_caller_brings_back_a_deleted_cache(resident, keepfs, root):
    resident.start()
    until(lambda: resident.about()["is_ready"])
    cache = Path(cache_folder(str(root)))
    shutil.rmtree(cache)
    (root / ".keepfs/memory/shared/news.md").write_text("The canteen is closed.")  # which it would index
    time.sleep(2.5)
    assert not cache.exists()
    assert resident.answers(lambda: keepfs.recall("mascot")) == [HERON]


def test_one_setting_turns_it_off(resident, keepfs, root):
    pid = resident.start()
    keepfs("config", "set", "--user", "resident.mode", "off")
    until(lambda: not is_alive(pid))
    assert keepfs.recall("mascot") == [HERON]
    keepfs("hook", "claude", "UserPromptSubmit", stdin=prompt(root, "s"))
    assert resident.processes() == []


def test_none_is_started_for_a_command_that_opens_no_store(resident, keepfs, tmp_path):
    keepfs("recall", "--help")
    Command(tmp_path)("hook", "claude", "UserPromptSubmit", stdin=prompt(tmp_path, "s"))
    assert resident.processes() == []


def test_another_installation_replaces_it(resident, keepfs, tmp_path):
    old = resident.start()
    shutil.copytree(Path(package.__file__).parent, tmp_path / "newer/keepfs")
    newer = {"PYTHONPATH": str(tmp_path / "newer")}
    assert keepfs.recall("mascot", env=newer) == [HERON]
    assert not is_alive(old)
    (new,) = until(resident.processes)
    assert b"newer" in Path(f"/proc/{new}/environ").read_bytes()


def test_a_frozen_one_delays_nobody_for_long_and_never_runs_what_it_missed(resident, keepfs):
    pid = resident.start()
    os.kill(pid, signal.SIGSTOP)
    saved = keepfs.json("remember", "The office is in Lille.")
    calls_missed = keepfs.recall("office")
    keepfs("forget", saved["id"])
    os.kill(pid, signal.SIGCONT)
    assert calls_missed == ["The office is in Lille."]
    assert resident.answers(lambda: keepfs.recall("office")) == []


def test_its_death_in_a_hook_loses_no_answer_and_doubles_no_receipt(resident, keepfs, root, memory):
    pid = resident.start()
    with memory._runtime.store.lock():  # the hook leaves its receipt, and then waits here to open the session
        hook = subprocess.Popen(
            [*KEEPFS, "hook", "claude", "UserPromptSubmit"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        hook.stdin.write(prompt(root, "s"))
        hook.stdin.close()
        until(memory.receipts.list)
        os.kill(pid, signal.SIGKILL)
    assert HERON in json.loads(hook.stdout.read())["hookSpecificOutput"]["additionalContext"]
    assert hook.wait() == 0
    assert len(memory.receipts.list()) == 1


@pytest.mark.parametrize("is_correction", [False, True])
def test_its_death_in_a_write_stores_the_memory_once(resident, keepfs, root, shared, is_correction):
    options = ["--supersedes", keepfs.json("list", env=ALONE)["memories"][0]["id"]] if is_correction else []
    pid = resident.start()
    writer = subprocess.Popen(
        [*KEEPFS, "--json", "remember", "The mascot is now an osprey.", *options], cwd=root, stdout=subprocess.PIPE
    )
    while len(list(shared.glob("*.md"))) < 2 and writer.poll() is None:
        pass
    os.kill(pid, signal.SIGKILL)
    saved = json.loads(writer.communicate()[0])
    assert writer.returncode == 0
    assert keepfs.json("show", saved["id"], env=ALONE)["text"] == "The mascot is now an osprey."
    assert len(list(shared.glob("*.md"))) == 2


def test_a_purge_ends_the_process_that_held_the_text(resident, memory):
    pid = resident.start()
    memory.purge(memory.list()[0].id)
    assert not is_alive(pid)


def test_so_does_a_purge_that_arrives_as_files(resident, root, tmp_path):
    shutil.copytree(root, tmp_path / "teammate")
    Command(tmp_path / "teammate")("purge", Memory.open(root).list()[0].id, "--yes", env=ALONE)
    pid = resident.start()
    shutil.copytree(tmp_path / "teammate/.keepfs/events", root / ".keepfs/events", dirs_exist_ok=True)
    until(lambda: not is_alive(pid))


def test_a_folder_that_others_can_enter_is_not_used(resident, keepfs):
    Path(resident.folder, f"keepfs-{os.geteuid()}").mkdir(mode=0o755)
    assert keepfs.recall("mascot") == [HERON]
    assert resident.processes() == []


def test_another_user_gets_no_answer_even_if_the_folder_is_opened_up(resident):
    need("root", os.geteuid() == 0)
    resident.start()
    socket = Path(resident.folder, "keepfs-0/socket")
    assert socket.parent.stat().st_mode & 0o077 == 0
    for path in (socket, socket.parent, socket.parent.parent):
        path.chmod(0o777)
    script = (
        "import marshal, os, socket, sys; os.setuid(int(sys.argv[2])); s = socket.socket(socket.AF_UNIX);"
        "s.connect(sys.argv[1]); m = marshal.dumps(('describe', '')); s.send(len(m).to_bytes(8) + m);"
        "print(s.recv(9999))"
    )

    def reply(user):
        return subprocess.run([sys.executable, "-c", script, socket, user], capture_output=True, text=True).stdout

    assert "stores" in reply("0")
    assert "stores" not in reply("65534")


def test_a_sandboxed_caller_does_its_own_work_and_a_sandboxed_process_makes_way(resident, keepfs, root):
    need("setpriv", shutil.which("setpriv"))
    need("a machine that is no sandbox itself", "NoNewPrivs:\t0" in Path("/proc/self/status").read_text())
    sandboxed = Command(root, prefix=["setpriv", "--no-new-privs"])
    confined = Resident(sandboxed, resident.folder).start()
    assert keepfs.recall("mascot") == [HERON]
    assert not is_alive(confined)
    free = resident.start()
    before = resident.about()["calls"]
    assert sandboxed.recall("mascot") == [HERON]
    assert (resident.about()["pid"], resident.about()["calls"]) == (free, before)
