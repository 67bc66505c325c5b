"""keepfs leaves out what it believes a host has loaded. The real hosts show whether that belief is right."""

import pytest
from hosts.harness import CLAUDE, HOSTS, call, patiently, write

from keepfs.agents.loaded import Loaded

pytestmark = pytest.mark.slow

NAMES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
EVERYWHERE = (
    *(f"{folder}{name}" for folder in ("", "web/", "web/cart/") for name in NAMES),
    *(
        "web/CLAUDE.local.md",
        "web/.claude/rules/always.md",
        ".claude/rules/always.md",
        "web/imported.md",
        "imported.md",
    ),
    *("~/.claude/CLAUDE.md", "~/.codex/AGENTS.md", "~/.gemini/GEMINI.md", "~/.config/opencode/AGENTS.md"),
)
ONLY_AGENTS = ("AGENTS.md", "web/AGENTS.md", "web/cart/AGENTS.md", "web/imported.md", "~/.claude/CLAUDE.md")
READERS = {"claude": ("Read", "file_path"), "gemini": ("read_file", "file_path"), "opencode": ("read", "filePath")}


@pytest.mark.parametrize(
    ("host", "names"),
    [*((host, EVERYWHERE) for host in HOSTS), (CLAUDE, ONLY_AGENTS)],
    ids=[*(host.name for host in HOSTS), "claude-with-only-agents-md"],
)
def test_a_rule_that_is_taken_for_loaded_was_sent_to_the_model(host, names, tmp_path, monkeypatch):
    def scenario(person):
        project = person.repository("shop")
        rules = {name: f"Obey rule number {number} of the shop." for number, name in enumerate(names)}
        for name, rule in rules.items():
            path = person.home / name[2:] if name[0] == "~" else project / name
            write(path, f"{rule}\n\n@./imported.md\n")
        write(file := project / "web/cart/total.py", "x = 1\n")
        steps = [call(READERS[host.name][0], **{READERS[host.name][1]: str(file)})] if host.name in READERS else []
        session = person.run(host, project / "web", "Say hello", *steps)
        monkeypatch.setenv("HOME", str(person.home))
        for variable in ("XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
            monkeypatch.delenv(variable, raising=False)
        for turn, used in ((session.turns[0], []), (session.turns[-1], [str(file)])):
            loaded = Loaded(host.name, str(project / "web"), str(project), used)
            believed = {name for name, rule in rules.items() if loaded.has(rule)}
            assert believed == {name for name, rule in rules.items() if rule in turn.text}

    patiently(scenario, tmp_path)
