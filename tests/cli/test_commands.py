import json
import os
import pty
import subprocess
import sys

import pytest
from support import KEEPFS, TOKEN, Command

import keepfs as package
from keepfs.cli.app import COMMANDS, command_parser


@pytest.mark.slow
def test_a_first_session(tmp_path):
    keepfs = Command(tmp_path)
    assert keepfs("--version").stdout == f"keepfs {package.__version__}\n"
    assert "keepfs remember" in keepfs("init", "--project-name", 'The "Shop"').stdout
    saved = keepfs.json("remember", "Use D1 for tenant metadata.", "--kind", "decision", "--tag", "db")
    assert saved["outcome"] == "stored"
    assert (tmp_path / saved["path"]).is_file()
    (hit,) = keepfs.json("recall", "tenant", "-k", "3", "metadata", "--tag", "db")["hits"]
    assert {"id", "ref", "text", "kind", "path", "score"} <= hit.keys()
    assert hit["status"] == {"validity": "current", "dispute": "none", "drift": "none", "lifecycle": "active"}
    briefing = keepfs.json("context", "tenant", "--task-type", "debug", "--budget", "500")
    assert (briefing["ids"], briefing["text"].splitlines()[0]) == ([saved["id"]], '# Memory of The "Shop"')
    assert keepfs("show", saved["id"]).stdout.endswith("\nUse D1 for tenant metadata.\n")
    assert keepfs("list").stdout.split("\t")[::4] == [saved["id"], "Use D1 for tenant metadata.\n"]
    assert "keepfs restore" in keepfs("forget", saved["id"]).stdout
    assert keepfs.json("status")["retired"] == 1
    keepfs("restore", saved["id"])
    (tmp_path / ".keepfs/core.md").write_text("Mine.")
    assert "1 memory" in keepfs("init").stdout
    assert (tmp_path / ".keepfs/core.md").read_text() == "Mine."


def test_global_options_go_before_or_after_or_in_the_environment(root, tmp_path):
    outside = Command(tmp_path)
    outside("--root", root, "--agent=ann", "remember", "First heron.")
    outside("remember", "Second heron.", "--root", root, "--agent", "bob")
    outside("remember", "-", stdin="\ufeffThird heron.\r\n", env={"KEEPFS_ROOT": str(root), "KEEPFS_AGENT": "cy"})
    listed = json.loads(outside("list", "--root", root, "--json").stdout)["memories"]
    assert [(m["author"], m["text"]) for m in listed] == [
        ("cy", "Third heron."),
        ("bob", "Second heron."),
        ("ann", "First heron."),
    ]
    (root / "sub").mkdir()
    assert "No keepfs store" in outside("list", "--root", root / "sub", status=1).stderr


def test_the_writer_is_told_each_outcome_and_what_to_do(keepfs):
    old = keepfs.json("remember", "Timeout is 30 s")["id"]
    assert f"--supersedes {old}" in keepfs("remember", "Timeout is 60 s").stdout
    assert "duplicate" in keepfs("remember", "Timeout is 60 s").stdout
    assert "--durable" in keepfs("remember", "I am rerunning the tests now").stdout
    assert "Stored" in keepfs("remember", "I am rerunning the tests now", "--durable").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["show", "nothing"], 1, "no memory 'nothing'"),
        (["import", "missing.jsonl"], 1, "missing.jsonl"),
        (["export", "no/such/folder.jsonl"], 1, "no such file or folder"),
        (["recal", "x"], 2, "`recall`"),
        (["recall"], 2, "Give a query"),
        (["recall", "x", "-k", "many"], 2, "-k"),
        (["remember", "two", TOKEN], 2, "Quote a text"),
        (["write", "/stores/default/_add.txt", "Likes tea."], 2, "echo TEXT | keepfs write PATH"),
        (["forget"], 2, "never means everything"),
        (["forget", ""], 2, "id must have"),
        (["forget", "--tag", ""], 2, "empty"),
        (["context", "--task-type", "party"], 2, "Use one of"),
        (["config", "set", "colour", "red"], 2, "no setting"),
        (["config", "set", "decay.note", "soon"], 2, "whole number"),
        (["remember", f"my key is {TOKEN}"], 3, "GitHub token"),
        (["config", "set", "embedder.base_url", "http://127.0.0.1:1"], 3, "--user"),
    ],
)
@pytest.mark.slow
def test_errors_have_a_status_a_message_and_a_json_form(keepfs, arguments, status, message):
    done = keepfs(*arguments, "--json", status=status)
    assert message in done.stderr
    assert message in json.loads(done.stdout)["error"]
    assert TOKEN not in done.stdout + done.stderr


def test_text_that_looks_like_an_option(keepfs):
    keepfs("remember", "--", "--no-verify")
    assert keepfs.recall("--no-verify") == keepfs.recall("--", "--no-verify") == ["--no-verify"]


def test_endless_input_is_refused(root):
    with open("/dev/zero", "rb") as endless:
        done = subprocess.run([*KEEPFS, "remember", "-"], cwd=root, stdin=endless, capture_output=True, text=True)
    assert (done.returncode, "512 KiB" in done.stderr) == (2, True)


def test_config_keeps_comments_and_the_store_overrides_the_user(keepfs, root):
    path = root / ".keepfs/config.toml"
    path.write_text("format = 1  # ours\n")
    keepfs("config", "set", "--user", "decay.note", "5")
    keepfs("config", "set", "decay.note", "90")
    assert "# ours" in path.read_text()
    assert keepfs("config", "get", "decay.note").stdout == "90\n"
    keepfs("config", "unset", "decay.note")
    assert keepfs.json("config")["decay.note"] == 5


def test_export_pipes_into_import(keepfs, tmp_path):
    keepfs("remember", "Zoë's heron\u2028nests.", env={"LC_ALL": "C", "PYTHONIOENCODING": "ascii"})
    exported = keepfs("export", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert len(exported.splitlines()) == 1
    keepfs("init", tmp_path / "copy")
    assert keepfs("import", "-", "--root", tmp_path / "copy", stdin=exported).stdout == "1 added.\n"
    assert keepfs.json("export", "out.jsonl", "--root", tmp_path / "copy")["exported"] == 1
    assert (keepfs.folder / "out.jsonl").read_text() == exported


def on_a_terminal(root, *arguments):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*KEEPFS, *arguments], cwd=root, stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ):
        os.close(theirs)
        output = b""
        try:
            while chunk := os.read(ours, 65536):
                output += chunk
        except OSError:  # Linux ends a terminal's output this way
            pass
    os.close(ours)
    return output.decode()


@pytest.mark.slow
def test_colour_and_progress_on_a_terminal_and_none_in_a_pipe(keepfs, root):
    keepfs("remember", "The heron \x1b]0;owned\x07 nests.")
    for command in (["recall", "heron"], ["list"]):
        shown = on_a_terminal(root, *command)
        assert "\x1b[36m" in shown
        assert "\x1b]" not in shown
        assert "\x1b" not in keepfs(*command).stdout
    (root / "many.jsonl").write_text("".join(f'{{"text": "line {n}"}}\n' for n in range(6000)))
    assert "Importing" in on_a_terminal(root, "import", "many.jsonl")
    with subprocess.Popen([*KEEPFS, "export"], cwd=root, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as export:
        export.stdout.close()  # as `| head` does
        assert (export.stderr.read(), export.wait()) == (b"", 0)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_examples_and_explains_its_options(name):
    parser = command_parser(name)
    assert f"keepfs {name}" in parser.format_help().partition("examples:")[2]
    assert all(action.help for action in parser.actions)


def test_the_help_lists_each_command_once_under_its_job(keepfs):
    text = keepfs("--help").stdout
    commands = text[text.index("everyday:") : text.index("options:")]
    listed = [line.split()[0] for line in commands.splitlines() if line.startswith("  ")]
    assert sorted(listed) == sorted(COMMANDS)
    assert listed[:4] == ["setup", "init", "remember", "recall"]


def test_recall_imports_nothing_heavy(keepfs, root):
    keepfs("remember", "The heron nests here.")
    script = "import sys; from keepfs.cli import main; main(['recall', 'heron']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()
    assert "heron" in loaded
    assert {"yaml", "numpy", "asyncio", "dataclasses", "tomlkit", "dateutil", "tree_sitter", "ctypes"}.isdisjoint(
        loaded
    )


def test_the_core_runs_without_what_only_unix_has(tmp_path):
    script = """
import os, sys
sys.modules.update(dict.fromkeys(["fcntl", "pwd", "grp", "termios", "resource", "inotify_simple"]))
for name in ("O_NOFOLLOW", "O_DIRECTORY", "fork", "getuid", "fchmod", "sync", "uname", "fdatasync"):
    vars(os).pop(name, None)
os.supports_fd.clear()
from keepfs import Memory
memory = Memory.init(".")
memory.remember("The heron nests here.")
memory.import_({"text": f"line {n}"} for n in range(50))
print(sum(len(memory.recall("heron")) for _ in range(5)), memory.doctor().ok)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "5 True\n"
