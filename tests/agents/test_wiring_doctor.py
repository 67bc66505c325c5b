import json
import os
import shlex
import sys

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def on_path(tmp_path, monkeypatch):
    script = tmp_path / "bin/keepfs"
    install(script, f'exec {shlex.quote(sys.executable)} -m keepfs "$@"')
    monkeypatch.setenv("PATH", f"{script.parent}{os.pathsep}{os.defpath}")
    return script


def install(script, line):
    script.parent.mkdir(exist_ok=True)
    script.write_text(f"#!/bin/sh\n{line}\n")
    script.chmod(0o755)


def said(findings):
    return "\n".join(f"{finding['path']}: {finding['message']}" for finding in findings)


def test_doctor_runs_the_hooks_and_greets_the_server_and_leaves_no_trace(keepfs, root):
    keepfs("remember", "It is built with make.", "--kind", "constraint")
    keepfs("generate", "agent", "cursor")
    before = sorted((root / ".keepfs").rglob("*"))
    notes = said(keepfs.json("doctor")["notes"])
    assert ".cursor/hooks.json: 8 hooks for Cursor ran" in notes
    assert ".cursor/mcp.json: The MCP server for Cursor started" in notes
    assert sorted((root / ".keepfs").rglob("*")) == before


def test_doctor_says_nothing_of_files_that_are_not_wired(keepfs, root):
    (root / ".mcp.json").write_text("{ broken")
    (root / "AGENTS.md").write_text("We use keepfs.")
    (root / ".gemini").symlink_to(root.parent)
    assert keepfs.json("doctor") == {"ok": True, "memories": 0, "problems": [], "notes": []}


def test_doctor_reports_a_command_that_fails_or_is_gone(keepfs, on_path):
    keepfs("generate", "agent", "opencode")
    install(on_path, "echo 'No module named keepfs' >&2; exit 1")
    problems = said(keepfs.json("doctor", status=1)["problems"])
    assert "keepfs.js: The session.created hook failed: No module named keepfs." in problems
    assert "opencode.json: The MCP server did not answer: No module named keepfs." in problems
    install(on_path, "echo Welcome")
    assert "other than one JSON object" in keepfs("doctor", status=1).stdout
    on_path.unlink()
    assert "It runs keepfs, which was not found" in keepfs("doctor", status=1).stdout


def test_doctor_reports_a_broken_file_and_missing_parts(keepfs, root):
    keepfs("generate", "agent", "claude")
    (root / "CLAUDE.md").unlink()
    (root / ".mcp.json").write_text((root / ".mcp.json").read_text()[:-3])
    hooks = {"Stop": [{"hooks": [{"command": "keepfs hook claude Stop"}]}]}
    (root / ".claude/settings.json").write_text(json.dumps({"disableAllHooks": True, "hooks": hooks}))
    checkup = keepfs.json("doctor", status=1)
    for problem in (".mcp.json: It is not valid JSON", "settings.json: disableAllHooks"):
        assert problem in said(checkup["problems"])
    for note in ("no hook for SessionStart", "CLAUDE.md: It lacks keepfs's rules"):
        assert note in said(checkup["notes"])


def hook(command):
    return json.dumps({"hooks": {"Stop": [{"hooks": [{"command": command}]}]}})


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        (".claude/settings.json", hook("/gone/kfs hook claude Stop"), "/gone/kfs, which was not found"),
        (".claude/settings.json", hook("env A=1 /gone/python -m keepfs hook claude Stop"), "/gone/python, which"),
        (".claude/settings.json", hook("$CLAUDE_PROJECT_DIR/bin/keepfs hook claude Stop"), "was not found"),
        (".claude/settings.json", "{ broken", "Repair it by hand"),
        (".claude/settings.json", "{}", "lacks keepfs's hooks"),
        (".claude/settings.local.json", '{"disableAllHooks": true}', "disableAllHooks"),
        (".mcp.json", '{"mcpServers": {"keepfs": {"command": "kepfs", "args": ["mcp"]}}}', "kepfs, which was not"),
        (".mcp.json", '{"mcpServers": {"keepfs": {"command": "keepfs mcp", "disabled": true}}}', "turned off"),
        (".mcp.json", '{"mcpServers": null}', "should be an object. Then:"),
        (".mcp.json", "", "lacks keepfs's MCP"),
    ],
)
def test_dead_wiring_is_a_problem(keepfs, root, on_path, name, text, problem):
    install(unchecked := on_path.with_name("keepfs-2"), "exit 1")  # doctor does not run it, which saves time
    keepfs("generate", "agent", "claude", "--command", unchecked)
    (root / name).write_text(text)
    (found,) = keepfs.json("doctor", status=1)["problems"]
    assert (found["path"], problem in found["message"]) == (name, True)


def test_wiring_in_the_users_own_form_is_no_problem(keepfs, root):
    keepfs("generate", "agent", "claude")
    shared = root / ".claude/settings.json"
    (root / ".claude/settings.local.json").write_text(shared.read_text().replace('Submit",', 'Submit --agent me",'))
    shared.unlink()
    (root / ".mcp.json").write_text('{"mcpServers": {"keepfs": {"type": "http", "url": "http://127.0.0.1/mcp"}}}')
    notes = said(keepfs.json("doctor")["notes"])
    assert ("7 hooks for Claude Code ran" in notes, "no hook for" in notes, "lacks" in notes) == (True, False, False)


def test_an_edited_plugin_is_a_problem_that_generate_mends(keepfs, root):
    keepfs("generate", "agent", "opencode")
    plugin = root / ".opencode/plugins/keepfs.js"
    written = plugin.read_text()
    plugin.write_text(written.partition("export default")[0].replace('["keepfs"]', "[keepfs]"))
    report = keepfs("doctor", status=1).stdout
    assert ("differs from keepfs's plugin" in report, "hooks for opencode ran" in report) == (True, False)
    keepfs("generate", "agent", "opencode")
    assert plugin.read_text() == written


def test_doctor_runs_nothing_that_a_clone_chose(keepfs, root, monkeypatch):
    install(root / "keepfs", "touch ran")
    (root / "sitecustomize.py").write_text("open('ran', 'w')")
    monkeypatch.setenv("PATH", f".{os.pathsep}{os.environ['PATH']}")
    starts = ["./keepfs", str(root / "keepfs"), "touch ran; keepfs", "sh -c 'touch ran' keepfs", "keepfs", "./other"]
    install(root / "other", "touch ran")
    handlers = [{"command": f"{start} hook gemini SessionStart"} for start in starts]
    server = {"command": "keepfs", "args": ["mcp"], "env": {"PYTHONPATH": str(root), "PATH": str(root)}}
    (root / ".gemini").mkdir()
    config = {"hooks": {"SessionStart": [{"hooks": handlers}]}, "mcpServers": {"keepfs": server}}
    (root / ".gemini/settings.json").write_text(json.dumps(config))
    notes = said(keepfs.json("doctor")["notes"])
    assert (notes.count("was not run"), "The MCP server for Gemini CLI started" in notes) == (3, True)
    assert not (root / "ran").exists()
