"""Each completion script, run in its own shell."""

import shutil
import subprocess
import sys

import pytest
from support import Command, need, unavailable

from keepfs.cli.app import COMMANDS

CASES = {
    "keepfs ": {*COMMANDS},
    "keepfs rec": {"recall"},
    "keepfs --agent scout rem": {"remember"},
    "keepfs recall --as": {"--as-of"},
    "keepfs recall --ro": {"--root"},
    "keepfs remember text --kind de": {"decision"},
    "keepfs session co": {"complete"},
    "keepfs config set recall.": {"recall.mode"},
    "keepfs export --format m": {"markdown"},
    "keepfs import no": {"notes.md"},
}


@pytest.fixture
def script(tmp_path):
    def script(shell):
        (tmp_path / "notes.md").touch()
        (path := tmp_path / "_keepfs").write_text(Command(tmp_path)("completion", shell).stdout)
        return path

    return script


def offered(path, *command):
    done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, check=True, timeout=60)
    assert done.stderr == ""
    return {line.partition("\t")[0] for line in done.stdout.splitlines()}


def test_bash(script):
    if not shutil.which("bash"):
        unavailable("bash is not installed")
    press_tab = """
        source ./_keepfs
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        [[ $(complete -p keepfs) =~ -F\\ ([^ ]+) ]] && "${BASH_REMATCH[1]}"
        printf '%s\\n' "${COMPREPLY[@]}"
    """
    path = script("bash")
    assert {line: offered(path, "bash", "-c", press_tab, "bash", *line.split(" ")) for line in CASES} == CASES


def test_fish(script):
    need("fish", shutil.which("fish"))
    path, press_tab = script("fish"), "source ./_keepfs; complete --do-complete $argv[1]"
    for line, expected in CASES.items():  # fish adds looser matches of its own
        assert offered(path, "fish", "--no-config", "-c", press_tab, line) >= expected, line


def test_zsh_finds_it_on_the_fpath(script):
    need("zsh", shutil.which("zsh"))
    load = "zsh -n _keepfs && fpath=($PWD $fpath) && autoload -U compinit && compinit -u -D && print $_comps[keepfs]"
    assert offered(script("zsh"), "zsh", "-f", "-c", load) == {"_keepfs"}


def test_other_commands_do_not_load_it(root):
    command = [sys.executable, "-X", "importtime", "-m", "keepfs", "recall", "anything"]
    imports = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stderr
    assert "keepfs.cli.app" in imports
    assert "shtab" not in imports
