"""Which errors a text explains, and what a signature leaves out."""

import subprocess
import sys

import pytest

from keepfs.cues import failures, shell

HELPER = "If npm test fails with Cannot find module ../js/helper, run npm run build first."
DOCKER = '"Cannot connect to the Docker daemon" means that colima is not started.'
PORT = "EADDRINUSE from the dev server: an old one is still running, so kill it."
DOCS = "When `make docs` fails with No such file or directory, create the out folder."
PYTEST = "pytest: command not found means that you forgot `uv run`."
GERMAN = "Bei ModuleNotFoundError: No module named 'yaml' zuerst die Umgebung aktivieren."
CHINESE = "出现“数据库连接超时”时，先启动VPN。"


def failure(line, output):
    return failures.failure_of(output, shell.parse(line), str)


@pytest.mark.parametrize(
    ("text", "line", "output", "explains"),
    [
        (HELPER, "npm test", "Error: Cannot find module '../js/helper'\nRequire stack:\n- /a/b.js", True),
        (HELPER, "node t.js", "\x1b[31mError: Cannot find module '/home/x/js/helper'\x1b[0m", True),
        (HELPER, "npm test", "Error: Cannot find module 'lodash'", False),
        (HELPER, "npm test", "> npm test\n1 test failed\nnpm ERR! Test failed. See above.", False),
        (DOCKER, "make up", "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is it running?", True),
        (DOCKER, "docker ps", "docker: unknown flag: --al", False),
        (PORT, "npm run dev", "ok\n" * 90_000 + "Error: listen EADDRINUSE: address already in use :::3000", True),
        (DOCS, "make docs", "cp: cannot create 'out/a': No such file or directory\nmake: *** [docs] Error 1", True),
        (DOCS, "ls src", "ls: cannot access 'src': No such file or directory", False),
        (PYTEST, "pytest -x", "/bin/bash: line 1: pytest: command not found", True),
        (PYTEST, "ruff check", "/bin/bash: line 1: ruff: command not found", False),
        (
            GERMAN,
            "python a.py",
            "Traceback (most recent call last):\nModuleNotFoundError: No module named 'yaml'",
            True,
        ),
        (GERMAN, "python a.py", "ModuleNotFoundError: No module named 'numpy'", False),
        (CHINESE, "./migrate", "错误：数据库连接超时", True),
        ("The parser is in src/app/parser.py.", "python src/app/parser.py", "Error: bad src/app/parser.py", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_a_text_explains(text, line, output, explains):
    assert (failures.score(text, failure(line, output)) >= failures.EXPLAINS_AT) == explains


def test_a_signature_is_the_same_in_another_place_and_differs_for_another_error():
    def signature(output, line="make"):
        return failure(line, output).signatures[0]

    one = signature("/home/a/x/db.py:12: error: lock /home/a/x/state.db held by pid 4411 (job 9f3c2a1b, 12:01:07)")
    assert one == signature("C:\\w\\db.py:98: error: lock C:\\w\\state.db held by pid 87 (job 77aa01fe, 09:15:44)")
    assert signature("Error: Cannot find module 'a/left'") != signature("Error: Cannot find module 'a/right'")
    assert signature("Permission denied", "docker ps") != signature("Permission denied", "git push")


@pytest.mark.slow
def test_real_tools_give_one_signature_for_each_error_wherever_they_run(tmp_path):
    scripts = {
        "module.py": "import no_such_module",
        "file.py": "import os; open(os.path.abspath('conf/app.toml'))",
        "table.py": "import sqlite3; sqlite3.connect(':memory:').execute('select * from orders')",
        "lock.py": "import os, uuid; raise RuntimeError(f'job {uuid.uuid4()} has pid {os.getpid()} in {os.getcwd()}')",
    }
    lines = [*(f"{sys.executable} {name}" for name in scripts), "git -C $PWD/gone status", "no-such-tool", "./file.py"]
    found = []
    for depth, name in enumerate(("shop", "other/shop-fix")):
        (folder := tmp_path / name).mkdir(parents=True)
        for file, code in scripts.items():
            (folder / file).write_text("\n" * 9 * depth + code)
        runs = (subprocess.run(["bash", "-c", line], cwd=folder, capture_output=True, text=True) for line in lines)
        outputs = (run.stderr.replace(str(folder), ".") for run in runs)  # as a hook does with the project's root
        found.append([failure(line, output).signatures[0] for line, output in zip(lines, outputs, strict=True)])
    assert found[0] == found[1]
    assert len(set(found[0])) == len(lines)
