"""`keepfs setup`, in a scratch home."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib

import anyio
import pytest
from mcp import Client, StdioServerParameters
from support import PROJECT, TOKEN, Command, git, need

from keepfs import __version__
from keepfs.agents.hosts import HOSTS
from keepfs.agents.wiring import launcher
from keepfs.cli.app import main

FILES = {
    "claude": [".claude/settings.json", ".claude.json"],
    "codex": [".codex/hooks.json", ".codex/config.toml"],
    "cursor": [".cursor/hooks.json", ".cursor/mcp.json"],
    "gemini": [".gemini/settings.json"],
    "copilot": [".copilot/hooks/keepfs.json", ".copilot/mcp-config.json"],
    "opencode": ["config/opencode/plugins/keepfs.js", "config/opencode/opencode.json"],
}
LIVED_IN = {
    ".claude/settings.json": '{\r\n\t"model": "opus",\r\n\t"hooks": {}\r\n}',
    ".claude.json": json.dumps({"mcpServers": {}, "projects": {"/a": {"history": ["x"]}}, "key": TOKEN}, indent=2),
    ".codex/config.toml": f'\ufeffmodel = "o5" # mine\n\n[mcp_servers.hub]\ncommand = "hub"\nenv = {{ T = "{TOKEN}" }}',
    ".cursor/mcp.json": json.dumps({"mcpServers": {"hub": {"headers": {"X": "hunter2"}}}}),
    ".gemini/settings.json": '// mine\n{"context": {"fileName": "AGENTS.md"},}\n',
    ".copilot/mcp-config.json": "",
    "config/opencode/opencode.jsonc": '{\n  // mine\n  "theme": "dark"\n}\n',
    "config/Code/User/settings.json": "{}",
}
_PWSH = os.environ.get("KEEPFS_TEST_PWSH") or shutil.which("pwsh")


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The one folder on PATH. It has keepfs and git, and no host."""
    script = put(tmp_path / "bin/keepfs", f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m keepfs "$@"\n')
    script.chmod(0o755)
    (script.parent / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(script.parent))
    return script.parent


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """The current folder: a repository with no store."""
    (folder := tmp_path / "repo").mkdir()
    git(folder, "init")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def run(programs, repo, capsys):
    def run(*arguments, status=0):
        assert main([*map(str, arguments)]) == status, capsys.readouterr()
        return capsys.readouterr()

    return run


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("host", HOSTS)
def test_a_host_is_set_up_once_and_removed_without_a_trace(run, home, repo, host):
    untouched = contents(repo)
    assert run("setup", host).err == ""
    assert files_in(home) - {"state/keepfs/wiring.json"} == set(FILES[host])
    assert {(home / name).stat().st_mode & 0o777 for name in FILES[host]} == {0o600}
    wired = contents(home)
    [again] = json.loads(run("setup", host, "--json").out)["hosts"]
    assert ({file["action"] for file in again["files"]}, contents(home)) == ({"unchanged"}, wired)
    run("setup", "--remove")
    assert (contents(home), contents(repo)) == ({}, untouched)
    assert "No host is set up" in run("setup", "--remove").out


def test_a_lived_in_home_gets_its_bytes_back_and_shows_no_secret(run, home):
    for name, text in LIVED_IN.items():
        put(home / name, text)
    before = contents(home)
    shown = run("setup", "--dry-run").out + run("setup", "--dry-run", "--json").out
    assert contents(home) == before
    assert ("keepfs hook gemini BeforeAgent" in shown, TOKEN in shown, "hunter2" in shown) == (True, False, False)
    assert run("setup").err == ""
    assert "keepfs" in json.loads((home / ".claude.json").read_text())["mcpServers"]
    assert "keepfs" in json.loads((home / "config/Code/User/mcp.json").read_text())["servers"]
    assert not (home / "config/opencode/opencode.json").exists()
    assert TOKEN not in (home / "state/keepfs/wiring.json").read_text()
    run("setup", "codex", "--remove")
    assert "keepfs" in (home / ".claude.json").read_text()
    run("setup", "--remove")
    assert contents(home) == before


def test_removal_keeps_what_the_host_wrote_meanwhile(run, home):
    run("setup", "claude")
    config = home / ".claude.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "history": ["A long prompt. " * 100] * 1000}))
    run("setup", "--remove")
    assert list(json.loads(config.read_text())) == ["history"]


def test_it_finds_a_host_by_its_program_or_its_folder(run, home, programs):
    assert "Found no agent host" in run("setup", status=1).err
    assert "Give any of claude, codex" in run("setup", "clod", status=2).err
    put(programs / "codex", "").chmod(0o755)
    (home / ".gemini").mkdir()
    assert [each["host"] for each in json.loads(run("setup", "--json").out)["hosts"]] == ["codex", "gemini"]
    run("setup", "--remove")
    assert contents(home) == {home / ".gemini": False}


@pytest.mark.parametrize(
    ("host", "variable", "names"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", {"settings.json", ".claude.json"}),
        ("codex", "CODEX_HOME", {"hooks.json", "config.toml"}),
        ("gemini", "GEMINI_CLI_HOME", {".gemini/settings.json"}),
        ("copilot", "COPILOT_HOME", {"hooks/keepfs.json", "mcp-config.json"}),
        ("opencode", "OPENCODE_CONFIG_DIR", {"plugins/keepfs.js", "opencode.json"}),
    ],
)
def test_each_hosts_own_variable_is_honoured(run, home, tmp_path, monkeypatch, host, variable, names):
    (folder := tmp_path / "else where").mkdir()
    monkeypatch.setenv(variable, str(folder))
    run("setup", host)
    assert (files_in(folder), files_in(home)) == (names, {"state/keepfs/wiring.json"})
    run("setup", "--remove")
    assert (list(folder.iterdir()), contents(home)) == ([], {})


def test_a_link_into_dotfiles_stays_a_link(run, home, tmp_path):
    real = put(tmp_path / "dotfiles/gemini.json", '{"theme": "dark"}\n')
    (home / ".gemini").mkdir()
    (link := home / ".gemini/settings.json").symlink_to(real)
    run("setup")
    assert (link.is_symlink(), "keepfs hook gemini" in real.read_text()) == (True, True)
    run("setup", "--remove")
    assert link.read_text() == '{"theme": "dark"}\n'


def test_a_broken_file_stops_only_its_own_host(run, home):
    put(home / ".claude.json", "{ broken")
    said = run("setup", "claude", "gemini", status=1).err
    assert ".claude.json: It is not valid JSON: line 1" in said
    assert files_in(home) == {".claude.json", ".gemini/settings.json"}


def test_the_plugin_takes_the_place_of_claudes_entries(run, home):
    run("setup", "claude")
    settings = home / ".claude/settings.json"
    plugins = {"enabledPlugins": {"keepfs@keepfs": True}}
    settings.write_text(json.dumps({**json.loads(settings.read_text()), **plugins}))
    assert json.loads(run("status", "--json").out)["hosts"] == {"claude": ["setup", "plugin"]}
    assert "has the keepfs plugin" in run("setup").out
    assert (json.loads(settings.read_text()), (home / ".claude.json").exists()) == (plugins, False)
    assert "The keepfs plugin is on" in run("doctor").out


def test_the_plugin_has_what_generate_writes(run, repo):
    run("init")
    run("generate", "agent", "claude")
    [listed] = json.loads((PROJECT / ".claude-plugin/marketplace.json").read_text())["plugins"]
    assert json.loads((PROJECT / listed["source"] / ".claude-plugin/plugin.json").read_text())["version"] == __version__
    for ours, generated in (("hooks/hooks.json", ".claude/settings.json"), (".mcp.json", ".mcp.json")):
        shipped = (PROJECT / listed["source"] / ours).read_text()
        assert shipped == (repo / generated).read_text(), "Run scripts/regenerate.py."


@pytest.mark.parametrize(
    ("host", "event"), [("gemini", "BeforeAgent"), ("gemini", "BeforeTool"), ("claude", "PreToolUse")]
)
def test_a_hook_that_can_refuse_does_not_where_keepfs_is_missing(run, home, programs, host, event):
    run("setup", host)
    [group] = json.loads((home / FILES[host][0]).read_text())["hooks"][event]
    (programs / "keepfs").unlink()
    done = subprocess.run(["/bin/sh", "-c", group["hooks"][0]["command"]], capture_output=True, text=True)
    assert (done.returncode, "not found" in done.stderr) == (0, True)


def test_an_earlier_versions_hooks_are_brought_up_to_date(run, home):
    handler = {"type": "command", "command": "keepfs hook claude PostToolUse"}
    groups = [{"matcher": each, "hooks": [handler]} for each in ("Read|Edit|MultiEdit|Write|NotebookEdit|Bash", "Grep")]
    settings = put(home / ".claude/settings.json", json.dumps({"hooks": {"PostToolUse": groups}}))
    run("setup")
    ours, theirs = (group["matcher"] for group in json.loads(settings.read_text())["hooks"]["PostToolUse"])
    assert ("PowerShell" in ours.split("|"), theirs) == (True, "Grep")


def test_codex_is_told_which_variables_the_server_reads(run, home):
    config = put(
        home / ".codex/config.toml", '[mcp_servers.keepfs]\ncommand = "keepfs"\nargs = ["mcp"]\nenv_vars = ["A"]'
    )
    put(home / "config/keepfs/config.toml", '[embedder]\nprovider = "openai"\napi_key_env = "OUR_KEY"\n')
    run("setup")
    names = tomllib.loads(config.read_text())["mcp_servers"]["keepfs"]["env_vars"]
    assert {"A", "OUR_KEY", "OPENAI_API_KEY", "VOYAGE_API_KEY", "XDG_DATA_HOME", "KEEPFS_ROOT"} <= set(names)
    assert "There is nothing to change" in run("setup", "--dry-run").out


@pytest.mark.slow
def test_status_and_doctor_know_of_it_with_or_without_a_store(run, home, repo, programs):
    run("setup", "gemini")
    assert "gemini (setup)" in run("status").out
    assert "only the wiring was checked. All is well." in run("doctor").out
    assert [path.name for path in repo.iterdir()] == [".git"]
    run("init")
    run("generate", "agent", "gemini")
    assert "gemini (project, setup)" in run("status").out
    (repo / ".gemini/settings.json").unlink()  # the rules remain, and the person's wiring serves them
    (programs / "keepfs").unlink()
    [problem] = {each["message"] for each in json.loads(run("doctor", "--json", status=1).out)["problems"]}
    assert problem.endswith("was not found. Install that, or: `keepfs setup gemini` writes it afresh.")


@pytest.mark.slow
@pytest.mark.parametrize("place", ["local", "personal"])
def test_an_editors_server_and_the_hooks_work_where_there_is_no_store(run, home, repo, tmp_path, place):
    (folder := (repo if place == "local" else tmp_path) / "src").mkdir()
    run("setup", "cursor")
    entry = json.loads((home / ".cursor/mcp.json").read_text())["mcpServers"]["keepfs"]
    arguments = [word.replace("${workspaceFolder}", str(folder)) for word in entry["args"]]
    fact = "The herons' fixtures are rebuilt with make herons."

    def briefing(session):
        payload = json.dumps({"conversation_id": session, "workspace_roots": [str(folder)]})
        done = Command(home)("hook", "cursor", "sessionStart", stdin=payload)
        assert done.stderr == ""
        return json.loads(done.stdout)

    async def save():
        server = StdioServerParameters(command=entry["command"], args=arguments, cwd=home, env=dict(os.environ))
        async with Client(server) as client:
            assert not (await client.call_tool("keepfs_context", {})).is_error
            assert not (await client.call_tool("keepfs_recall", {"query": "herons"})).is_error
            given = {"place": place} if place == "personal" else {}
            return (await client.call_tool("keepfs_remember", {"text": fact, **given})).content[0].text

    assert briefing("one") == {}
    assert f"It is {place}" in anyio.run(save)
    assert fact in briefing("two")["additional_context"]
    assert Command(folder).recall("herons") == [fact]
    assert (list(folder.iterdir()), git(repo, "status", "--porcelain", "--ignored")) == ([], "")


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["pwsh", "bash"])
def test_a_command_for_windows_runs_in_each_of_its_shells(tmp_path, shell):
    start = [need("PowerShell", _PWSH), "-NoProfile", "-Command"] if shell == "pwsh" else ["bash", "-c"]
    lines = []
    for folder in ("Program Files (x86)", "O'Brien & Sons", "Zoë, Ann", "a$b"):
        program = put(tmp_path / folder / "keepfs", '#!/bin/sh\necho "$#:$*"\n')
        program.chmod(0o755)
        words = (str(program), "hook", "two words")
        lines.append(launcher.quote_for_windows(words))
        assert launcher.split(lines[-1]) == words
    lines.append("no-such-keepfs hook gemini BeforeTool; exit 0")
    quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    done = subprocess.run([*start, "\n".join(lines)], env={**os.environ, **quiet}, capture_output=True)
    assert (done.stdout.decode().splitlines(), done.returncode) == (["2:hook two words"] * 4, 0), done.stderr
    assert launcher.quote_for_windows(["C:/Program Files/keepfs.exe", "mcp"]) == 'C:"/Program Files/keepfs.exe" mcp'
