"""An agent does what a prompt says to the letter, so these tests do too."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib

import pytest
import yaml
from support import PROJECT, TOKEN, need

from keepfs.agents import prompts
from keepfs.cli.app import COMMANDS, command_parser


@pytest.fixture(autouse=True)
def _on_path(tmp_path, monkeypatch):
    script = tmp_path / "bin/keepfs"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m keepfs "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}{os.pathsep}{os.defpath}")


def blocks(prompt):
    return [textwrap.dedent(block).strip() for block in re.findall(r"```sh\n(.*?)```", prompt, re.DOTALL)]


def shell(line, folder):
    done = subprocess.run(["sh", "-ec", line], cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.mark.parametrize("store", ["default", "Pat's tickets"])
@pytest.mark.slow
def test_every_command_of_the_usage_prompt_works(keepfs, root, store):
    prompt = keepfs("generate", "prompt", "usage", "--store", store, "--agent", "support").stdout
    *unmounted, _ = blocks(prompt)
    last, outputs = "", []
    for line in "\n".join(unmounted).splitlines():
        outputs.append(shell(line.replace(" ID", f" {last}"), root))
        last = outputs[-1].split()[1] if " remember " in line else last
    assert "short commit messages" in outputs[-3]
    assert "Tag the release" in outputs[-1]
    namespace = "shared" if store == "default" else f"stores/{store}"
    written = [m for m in keepfs.json("list", "--all", "--namespace", namespace)["memories"] if "Tag" not in m["text"]]
    assert [(m["author"], m["channel"]) for m in written] == [("support", "agent")] * 3


def test_the_usage_prompts_mounted_commands_work(keepfs, root, tmp_path):
    mount = tmp_path / "my memory"
    prompt = keepfs("generate", "prompt", "usage", "--mount", mount).stdout
    need("FUSE", os.access("/dev/fuse", os.W_OK))
    shell(re.search(r"Once `(.*?)`", prompt)[1], root)
    try:
        assert "tabs in Makefiles" in shell(blocks(prompt)[-1], root)
    finally:
        keepfs("unmount", mount)


@pytest.mark.slow
def test_the_install_prompt_names_its_source_and_its_steps_work(keepfs, tmp_path):
    prompt = keepfs("generate", "prompt", "install", "--source", "git+https://git.example/a b.git").stdout
    assert "git clone -- 'https://git.example/a b.git' ." in prompt
    installing, *steps = blocks(prompt)
    extras = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert re.findall(r'pip" install "\.\[(\w+)\]"', installing)[0] in extras
    assert prompt.count("bin/pip") == 1
    (tmp_path / "new").mkdir()
    assert "All is well" in shell("\n".join(steps).replace("HOST", "codex"), tmp_path / "new")
    assert TOKEN not in keepfs("generate", "prompt", "install", "--source", f"https://{TOKEN}@x/y", status=3).stderr


def test_the_skill_meets_the_specification(keepfs):
    _, head, body = keepfs("generate", "prompt", "skill", "--project-name", "Shop: {{mount}}").stdout.split("---\n", 2)
    fields = yaml.safe_load(head)
    assert (set(fields), fields["name"]) == ({"name", "description", "compatibility"}, "keepfs")
    assert (len(fields["description"]) <= 1024, body.count("\n") < 500) == (True, True)
    assert re.findall(r".*\{\{.*", body) == ["# Memory for Shop: {{mount}}"]


def test_the_rules_name_real_commands_and_tools():
    rules = prompts.fill("rules.md", project="shop", keepfs="keepfs")
    commands = [shlex.split(command) for command in re.findall(r"`keepfs (.*?)`", rules)]
    assert [command_parser(name).parse_args(rest).run.__name__ for name, *rest in commands] == [c[0] for c in commands]
    assert {name for name, *_ in commands} == set(re.findall(r"`keepfs_(\w+)`", rules)) <= set(COMMANDS)
