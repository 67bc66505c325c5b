import re
import subprocess
import sys

import pytest
from support import PROJECT

import keepfs


@pytest.mark.slow
def test_the_demo_runs_the_real_product():
    done = subprocess.run([sys.executable, PROJECT / "examples/demo/demo.py"], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    shown = (
        'learned (local): "Add a line',
        "works now, after 2 failures",
        "Known about this error",
        "was 40 and is 60",
    )
    assert [text for text in shown if text not in done.stdout] == []
    assert "$ git status --short\n\n" in done.stdout
    assert "password in a URL" in done.stderr


@pytest.mark.slow
def test_keepfs_beats_plain_fts5_on_project_notes():
    command = [sys.executable, PROJECT / "benchmarks/recall", PROJECT / "benchmarks/data/notes"]
    _, _, plain, ours = subprocess.check_output(command, text=True).splitlines()[-1].strip("| ").split("|")
    assert float(ours) >= 0.77 > float(plain) + 0.1


def test_every_exported_name_exists():
    assert [getattr(keepfs, name).__name__ for name in keepfs.__all__] == keepfs.__all__


def possessively_repeated_groups(line):
    """The groups in a line of source that `*+`, `++`, `?+` or `{n,m}+` follows."""
    line = re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]", "_", line)  # a parenthesis that is escaped, or in a class, is no group's
    opened = []
    for mark in re.finditer(r"\(|\)((?:[*+?]|\{+[\d,]+\}+)\+)?", line):
        if mark[0] == "(":
            opened.append(mark.start())
        else:
            start = opened.pop() if opened else 0
            if mark[1]:
                yield line[start : mark.end()]


def test_a_group_that_repeats_possessively_is_atomic():
    """Before Python 3.11.5 (Debian 12 has 3.11.2), `(?:...)*+` keeps the text that a failed repetition consumed.

    The atomic `(?>...)*+` does not.
    """
    lines = [line for path in (PROJECT / "src").rglob("*.py") for line in path.read_text(encoding="utf-8").splitlines()]
    groups = [group for line in lines if "+" in line for group in possessively_repeated_groups(line)]
    assert groups
    assert [group for group in groups if not group.startswith("(?>")] == []
