import json
import os
import re
import shlex
import subprocess
import sys
import tomllib

import pytest
from support import TOKEN, git

from keepfs.cli.app import main

FILES = {
    "claude": ["CLAUDE.md", ".claude/settings.json", ".mcp.json"],
    "codex": ["AGENTS.md", ".codex/hooks.json", ".codex/config.toml"],
    "cursor": [".cursor/rules/keepfs.mdc", ".cursor/hooks.json", ".cursor/mcp.json"],
    "gemini": ["GEMINI.md", ".gemini/settings.json"],
    "copilot": [".github/copilot-instructions.md", ".github/hooks/keepfs.json", ".github/mcp.json", ".vscode/mcp.json"],
    "opencode": ["AGENTS.md", ".opencode/plugins/keepfs.js", "opencode.json"],
}


@pytest.fixture
def generate(root, tmp_path, monkeypatch, capsys):
    """Runs `keepfs generate agent` in this process, as it does for someone with keepfs on PATH."""
    script = put(tmp_path / "bin/keepfs", f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m keepfs "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}{os.pathsep}{os.defpath}")
    monkeypatch.chdir(root)

    def generate(*arguments, status=0):
        assert main(["generate", "agent", *arguments]) == status
        return capsys.readouterr()

    return generate


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def read(path):
    return json.loads(path.read_text())


def contents(root):
    """The bytes of each file outside the store, and False for each folder."""
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*") if ".keepfs" not in path.parts}


@pytest.mark.parametrize("host", FILES)
def test_a_host_is_wired_once_and_unwired_without_a_trace(generate, root, host):
    said = generate(host, "--project-name", "Web shop")
    assert ("Automatic in" in said.out, "Not automatic:" in said.out, said.err) == (True, True, "")
    wired = contents(root)
    assert {path for path in wired if path.is_file()} == {root / name for name in FILES[host]}
    assert "## Memory for Web shop" in (root / FILES[host][0]).read_text()
    again = json.loads(generate(host, "--json").out)
    assert ({file["action"] for file in again["files"]}, contents(root)) == ({"unchanged"}, wired)
    assert "is unwired" in generate(host, "--remove").out
    assert contents(root) == {}
    assert "is not wired" in generate(host, "--remove").out


def test_each_file_has_its_hosts_shape(generate, root):
    for host in FILES:
        generate(host)
    command = {"type": "command", "command": "keepfs hook claude SessionStart", "timeout": 10}
    assert read(root / ".claude/settings.json")["hooks"]["SessionStart"] == [{"hooks": [command]}]
    assert read(root / ".codex/hooks.json")["hooks"]["SessionEnd"][0]["hooks"][0]["timeout"] <= 3
    assert read(root / ".gemini/settings.json")["hooks"]["BeforeAgent"][0]["hooks"][0]["timeout"] == 10_000
    cursor = read(root / ".cursor/hooks.json")
    assert (cursor["version"], cursor["hooks"]["stop"]) == (1, [{"command": "keepfs hook cursor stop", "timeout": 10}])
    assert read(root / ".github/hooks/keepfs.json")["hooks"]["Stop"][0]["command"] == "keepfs hook copilot Stop"
    assert "\nalwaysApply: true\n---\n" in (root / ".cursor/rules/keepfs.mdc").read_text()
    server = {"type": "stdio", "command": "keepfs", "args": ["mcp", "--agent", "claude", "--tools", "everyday"]}
    assert read(root / ".mcp.json") == {"mcpServers": {"keepfs": {**server, "alwaysLoad": True}}}
    assert read(root / ".vscode/mcp.json")["servers"]["keepfs"]["args"][-2:] == ["--root", "${workspaceFolder}"]
    local = {"type": "local", "command": ["keepfs", "mcp", "--agent", "opencode", "--tools", "everyday"]}
    assert read(root / "opencode.json") == {"mcp": {"keepfs": local}}
    assert "act as the agent claude" in generate("copilot").err


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_dry_run_prints_a_patch_that_does_what_the_run_does(generate, root, tmp_path, ending):
    long = ending.join(f"Rule {n}." for n in range(300))
    put(root / "AGENTS.md", long)
    before = contents(root)
    patch = put(tmp_path / "patch", generate("codex", "--dry-run").out)
    assert contents(root) == before
    git(root, "apply", patch)
    assert (root / "AGENTS.md").read_bytes().startswith(long.encode())
    assert generate("codex", "--dry-run") == ("", "There is nothing to change.\n")
    git(root, "apply", put(patch, generate("codex", "--remove", "--dry-run").out))
    assert contents(root) == before


@pytest.mark.parametrize(
    ("host", "name", "text", "cause"),
    [
        ("claude", ".mcp.json", '{\n"a": 1\n"b": 2}', "line 3, column 1"),
        ("claude", ".mcp.json", "[]", "one JSON object"),
        ("claude", ".mcp.json", "[" * 5000, "nesting"),
        ("claude", ".mcp.json", " " * 2**21, "over the limit"),
        ("claude", ".claude/settings.json", '{"hooks": {"Stop": {}}}', '"hooks.Stop" should be a list'),
        ("gemini", ".gemini/settings.json", '{"mcpServers": null}', '"mcpServers" should be an object'),
        ("codex", ".codex/config.toml", "model = ", "not valid TOML"),
        ("codex", ".codex/config.toml", "mcp_servers = 1", "should be a table"),
        ("codex", "AGENTS.md", "<!-- keepfs:end -->\n", "one begin line"),
        ("codex", "AGENTS.md", "<!-- keepfs:2 begin, for codex. -->\n", "Upgrade keepfs"),
        ("codex", "AGENTS.md", b"\x89PNG\0", "not text"),
        ("opencode", ".opencode/plugins/keepfs.js", "// mine\n", "did not write it"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_stops_everything(generate, root, host, name, text, cause):
    put(root / name, text)
    before = contents(root)
    error = generate(host, status=1).err
    assert (error.startswith(f"error: {name}: "), cause in error, contents(root)) == (True, True, before)


def test_edits_made_since_survive_a_new_command_and_removal(generate, root):
    generate("claude")
    settings, servers = read(root / ".claude/settings.json"), read(root / ".mcp.json")
    settings["hooks"]["Stop"][0]["hooks"][0]["timeout"] = 99
    settings["hooks"]["Stop"][0]["hooks"].append({"command": "notify"})
    settings["hooks"]["Retired"] = [{"hooks": [{"command": "keepfs hook claude Retired"}]}]
    servers["mcpServers"]["keepfs"]["args"].append("--read-only")
    put(root / ".claude/settings.json", json.dumps(settings))
    put(root / ".mcp.json", json.dumps(servers))
    put(root / "CLAUDE.md", f"Above.\n\n{(root / 'CLAUDE.md').read_text()}\nBelow.\n")
    assert "replaces the command `keepfs`" in generate("claude", "--command", "env A=1 keepfs").err
    hooks = read(root / ".claude/settings.json")["hooks"]
    ours = {"type": "command", "command": "env A=1 keepfs hook claude Stop", "timeout": 99}
    assert (hooks["Stop"], "Retired" in hooks) == ([{"hooks": [ours, {"command": "notify"}]}], False)
    arguments = read(root / ".mcp.json")["mcpServers"]["keepfs"]["args"]
    assert arguments == ["A=1", "keepfs", "mcp", "--agent", "claude", "--tools", "everyday", "--read-only"]
    generate("claude", "--remove")
    assert read(root / ".claude/settings.json") == {"hooks": {"Stop": [{"hooks": [{"command": "notify"}]}]}}
    assert (root / "CLAUDE.md").read_text() == "Above.\n\nBelow.\n"


def test_a_users_options_variables_and_groups_stay(generate, root):
    generate("claude")
    hooks = read(path := root / ".claude/settings.json")["hooks"]
    for event, command in {
        "SessionStart": 'keepfs --agent reviewer --root "$CLAUDE_PROJECT_DIR" hook claude SessionStart',
        "UserPromptSubmit": "keepfs hook claude user-prompt-submit --agent reviewer",
        "Stop": "KEEPFS_AGENT='a b' keepfs --root=/x hook --agent=me claude Stop",
    }.items():
        hooks[event][0]["hooks"][0]["command"] = command
    hooks["PostToolUse"].append({**hooks["PostToolUse"][0], "matcher": "mcp__fs__read"})
    hooks["SubagentStop"] = hooks["Stop"]
    put(path, edited := json.dumps({"hooks": hooks}))
    assert (generate("claude").err, path.read_text()) == ("", edited)
    generate("claude", "--command", "uv run keepfs")
    assert path.read_text() == edited.replace("keepfs ", "uv run keepfs ")
    local = put(root / ".claude/settings.local.json", edited)
    assert "settings.local.json: It has keepfs hooks" in generate("claude", "--remove").err
    assert (path.exists(), local.read_text()) == (False, edited)


@pytest.mark.slow
def test_the_rules_shell_commands_run_as_an_agent(generate, root, memory):
    def run(name, fact):
        commands = re.findall(r"`(keepfs --agent .*?)`", (root / name).read_text())
        script = "\n".join(commands).replace("QUESTION", "salary").replace("FACT", fact)
        assert "My salary" not in subprocess.check_output(["sh", "-ec", script], text=True)
        return [(entry.author, entry.channel) for entry in memory.list() if entry.text == fact]

    memory.remember("My salary is not for agents.", namespace="private")
    generate("codex")
    alone = contents(root)
    assert run("AGENTS.md", "Builds read $HOME with `ls`.") == [("codex", "agent")]
    generate("opencode")
    assert run("AGENTS.md", "We deploy from main only.") == [("agent", "agent")]
    generate("opencode", "--remove")
    assert contents(root) == alone


@pytest.mark.parametrize("hosts", [("opencode", "codex"), ("codex", "opencode")])
def test_a_new_agents_md_points_to_the_teams_claude_md(generate, root, hosts):
    put(root / "CLAUDE.md", "Use tabs.\n")
    generate(hosts[0])
    assert '"instructions": ["CLAUDE.md"]' in generate(hosts[1]).err
    agents = (root / "AGENTS.md").read_text()
    assert ("for codex opencode." in agents, "Read `CLAUDE.md` too" in agents) == (True, True)
    assert (root / "CLAUDE.md").read_text() == "Use tabs.\n"
    assert [generate(host, "--dry-run").out for host in hosts] == ["", ""]
    for host in hosts:
        generate(host, "--remove")
    assert contents(root) == {root / "CLAUDE.md": b"Use tabs.\n"}


@pytest.mark.slow
def test_an_agents_md_written_later_is_imported(generate, keepfs, root):
    generate("claude")
    put(root / "AGENTS.md", "Use tabs.\n")
    text = (root / "CLAUDE.md").read_text()
    assert "\n@AGENTS.md\n" in text
    put(root / "CLAUDE.md", text.replace("@AGENTS.md\n\n", ""))  # as an earlier keepfs wrote it
    assert "CLAUDE.md: It hides AGENTS.md" in keepfs("doctor").stdout
    generate("claude")
    assert "\n@AGENTS.md\n" in (root / "CLAUDE.md").read_text()


def test_codexs_table_is_updated_and_removed_among_later_ones(generate, root):
    generate("codex")
    config, later = root / ".codex/config.toml", '\n# Mine.\n[mcp_servers.db]\ncommand = "db"\n'
    put(config, f'{config.read_text()}\n[mcp_servers.keepfs.env]\nA = "1"\n{later}')
    generate("codex", "--command", "env keepfs")
    entry = tomllib.loads(config.read_text())["mcp_servers"]["keepfs"]
    assert "XDG_DATA_HOME" in entry.pop("env_vars")
    assert entry == {
        "command": "env",
        "args": ["keepfs", "mcp", "--agent", "codex", "--tools", "everyday"],
        "env": {"A": "1"},
        "omit_tools_from": ["deferred"],
    }
    generate("codex", "--remove")
    assert config.read_text().strip() == later.strip()


def test_a_hook_that_joins_keepfs_to_another_command_is_the_users(generate, root):
    mine = {"version": 1, "hooks": {"stop": [{"command": "./lint.sh && keepfs hook cursor stop"}]}}
    put(root / ".cursor/hooks.json", json.dumps(mine))
    generate("cursor")
    assert read(root / ".cursor/hooks.json")["hooks"]["stop"] == mine["hooks"]["stop"]
    assert "which still run" in generate("cursor", "--remove").err
    assert read(root / ".cursor/hooks.json") == mine


def test_gemini_set_to_read_other_rules_is_pointed_out(generate, root):
    put(root / ".gemini/settings.json", '{"context": {"fileName": ["AGENTS.md"]}}')
    assert "Add GEMINI.md to context.fileName" in generate("gemini").err


def test_another_server_named_keepfs_is_left_alone(generate, root):
    hosted = '{"mcpServers": {"keepfs": {"type": "http", "url": "https://memory.example/mcp"}}}'
    put(root / ".mcp.json", hosted)
    assert "left as it is" in generate("claude").err
    generate("claude", "--remove")
    assert contents(root) == {root / ".mcp.json": hosted.encode()}


def test_what_was_empty_before_stays_and_no_value_is_noted(generate, root):
    (root / ".claude").mkdir()
    put(root / "CLAUDE.md", "")
    put(root / ".mcp.json", f'{{"token": "{TOKEN}", "mcpServers": {{ }}}}')
    put(root / "GEMINI.md", b"caf\xe9\n").chmod(0o600)
    before = contents(root)
    for host in ("claude", "gemini"):
        generate(host)
    assert TOKEN not in (root / ".keepfs/local/wiring.json").read_text()
    for host in ("gemini", "claude"):
        generate(host, "--remove")
    assert (contents(root), (root / "GEMINI.md").stat().st_mode & 0o777) == (before, 0o600)
    assert not (root / ".keepfs/local/wiring.json").exists()


def test_a_new_rules_file_never_hides_the_one_that_is_read(generate, root):
    put(root / "AGENTS.md", "Use tabs.\n")
    generate("claude")
    assert "\n@AGENTS.md\n" in (root / "CLAUDE.md").read_text()
    assert generate("claude", "--dry-run").out == ""
    generate("claude", "--remove")
    (root / "AGENTS.md").rename(root / "CLAUDE.md")
    generate("opencode")
    assert ("for opencode." in (root / "CLAUDE.md").read_text(), (root / "AGENTS.md").exists()) == (True, False)
    put(root / "AGENTS.override.md", "word " * 7000)
    assert "AGENTS.override.md: Codex reads only the first 32 KiB" in generate("codex").err


def test_opencodes_newer_config_gets_its_own_shape(generate, root):
    put(root / "opencode.jsonc", '{"mcp": {"servers": {"db": {"type": "local"}}}}')
    generate("opencode")
    assert list(read(root / "opencode.jsonc")["mcp"]["servers"]) == ["db", "keepfs"]


def test_a_link_out_of_the_project_is_not_written_through(generate, root, tmp_path):
    outside = put(tmp_path / "dotfiles/rules.md", "Mine.\n")
    (root / "CLAUDE.md").symlink_to(outside)
    assert "CLAUDE.md: A symbolic link leads out" in generate("claude").err
    (root / ".gemini").symlink_to(outside.parent)
    assert ".gemini/settings.json: A symbolic link leads out" in generate("gemini", status=1).err
    generate("claude", "--remove")
    assert contents(outside.parent) == {outside: b"Mine.\n"}


def test_a_project_name_stays_text(generate, root):
    generate("gemini", "--project-name", r"@notes.md \1 {{keepfs}} <!-- keepfs:end -->")
    assert r"## Memory for \@notes.md \1 {{keepfs}} \<!-- keepfs:end -->" in (root / "GEMINI.md").read_text()
    assert generate("gemini", "--dry-run").out == ""
    assert TOKEN not in generate("gemini", "--project-name", TOKEN, status=3).err


def test_without_keepfs_on_path_the_hooks_still_run_from_a_subfolder(keepfs, root):
    keepfs("remember", "We deploy from main only.", "--kind", "constraint")
    activated = {"PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.defpath}"}
    said = keepfs("generate", "agent", "claude", env=activated if sys.prefix != sys.base_prefix else {"PATH": ""})
    assert "only on this machine" in said.stderr
    assert "deploy from main" in run_first_hook(root)


def test_a_command_with_spaces_and_quotes_is_quoted(generate, root, tmp_path, memory):
    memory.remember("We deploy from main only.", kind="constraint")
    folder = (tmp_path / "bin").rename(tmp_path / "Pat's $tools; x")
    generate("claude", "--command", str(folder / "keepfs"))
    assert "deploy from main" in run_first_hook(root)
    generate("claude", "--remove")
    assert [path.name for path in contents(root)] == ["sub"]


def run_first_hook(root):
    command = read(root / ".claude/settings.json")["hooks"]["SessionStart"][0]["hooks"][0]["command"]
    (root / "sub").mkdir()
    event = json.dumps({"session_id": "s", "cwd": str(root / "sub"), "source": "startup"})
    env = {**os.environ, "PATH": os.defpath}
    return subprocess.check_output(command, shell=True, cwd=root / "sub", input=event, text=True, env=env)


@pytest.mark.parametrize(("client", "key"), [("claude-desktop", "mcpServers"), ("zed", "context_servers")])
def test_a_desktop_client_gets_an_entry_that_needs_no_path_or_folder(generate, root, tmp_path, client, key):
    said = generate(client)
    entry = {
        "command": str(tmp_path / "bin/keepfs"),
        "args": ["mcp", "--agent", client, "--tools", "everyday", "--root", str(root)],
    }
    assert (json.loads(said.out), contents(root)) == ({key: {"keepfs": entry}}, {})
    assert "Nothing is automatic" in said.err


def test_mistakes_name_the_fix(generate, root):
    assert "Give one of claude, codex" in generate("emacs", status=2).err
    assert "Say which agent" in generate(status=2).err
    assert "--remove does not apply" in generate("zed", "--remove", status=2).err
    assert "must end in the keepfs program" in generate("claude", "--command", "python", status=2).err
    assert "was not found" in generate("claude", "--command", "nowhere run keepfs").err
    (root / ".keepfs").rename(root.parent / "gone")
    assert "keepfs init" in generate("claude", status=1).err
    generate("claude", "--remove")
    assert list(root.iterdir()) == []
