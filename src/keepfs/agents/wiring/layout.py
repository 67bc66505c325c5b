"""Which files each host reads, in a project and in a person's home. Also the MCP entry for clients without hooks."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from typing import Any, NamedTuple

from keepfs.agents.hosts import HOSTS
from keepfs.agents.wiring.hooks import HookLists
from keepfs.agents.wiring.launcher import Words
from keepfs.agents.wiring.parts import Part, Role
from keepfs.agents.wiring.rules import ClaudeRules, CursorRule, OpencodePlugin, OpencodeRules, RulesBlock
from keepfs.agents.wiring.servers import (
    EVERYDAY,
    NAME,
    WORKSPACE,
    ClaudeServer,
    GeminiServer,
    JsonServer,
    OpencodeServer,
    TomlServer,
)

_claude = HOSTS["claude"]
_codex = HOSTS["codex"]
_cursor = HOSTS["cursor"]
_gemini = HOSTS["gemini"]
_copilot = HOSTS["copilot"]
_opencode = HOSTS["opencode"]
# An editor may start a server anywhere. A terminal host starts it in the project or below, where the store is found.
_ROOTED = ("--root", WORKSPACE)

PARTS: tuple[Part, ...] = (
    ClaudeRules(_claude, "rules", ("CLAUDE.md", ".claude/CLAUDE.md")),
    # Copilot runs Claude Code's hooks too, and so needs its guard there.
    HookLists(
        _claude, "hooks", (".claude/settings.json",), personal=(".claude/settings.local.json",), guarded=("before",)
    ),
    ClaudeServer(_claude, "MCP", (".mcp.json",)),
    RulesBlock(_codex, "rules", ("AGENTS.override.md", "AGENTS.md"), default="AGENTS.md"),
    HookLists(_codex, "hooks", (".codex/hooks.json",)),
    TomlServer(_codex, "MCP", (".codex/config.toml",)),
    CursorRule(_cursor, "rules", (".cursor/rules/keepfs.mdc",)),
    HookLists(_cursor, "hooks", (".cursor/hooks.json",), grouped=False, fixed=()),
    JsonServer(_cursor, "MCP", (".cursor/mcp.json",), options=_ROOTED),
    RulesBlock(_gemini, "rules", ("GEMINI.md",)),
    HookLists(
        _gemini,
        "hooks",
        (".gemini/settings.json",),
        fixed=(("name", NAME), ("type", "command")),
        guarded=("prompt", "before", "tool", "stop"),
    ),
    GeminiServer(_gemini, "MCP", (".gemini/settings.json",), fixed=()),
    RulesBlock(_copilot, "rules", (".github/copilot-instructions.md",)),
    HookLists(_copilot, "hooks", (".github/hooks/keepfs.json",), grouped=False, guarded=("before",)),
    JsonServer(_copilot, "MCP", (".github/mcp.json",)),
    JsonServer(_copilot, "MCP", (".vscode/mcp.json",), options=_ROOTED, under="servers"),
    OpencodeRules(_opencode, "rules", ("AGENTS.md", "CLAUDE.md")),
    OpencodePlugin(_opencode, "hooks", (".opencode/plugins/keepfs.js",)),
    OpencodeServer(
        _opencode, "MCP", ("opencode.jsonc", "opencode.json"), default="opencode.json", fixed=(("type", "local"),)
    ),
)


class Client(NamedTuple):
    """An MCP client that has no hooks and no files in the project."""

    servers_key: str
    settings: str
    """Where a person finds its settings."""


CLIENTS = {
    "claude-desktop": Client("mcpServers", "claude_desktop_config.json (Settings, Developer, Edit Config)"),
    "zed": Client("context_servers", "Zed's settings.json (the command `zed: open settings file`)"),
}


def host_folders() -> dict[str, str]:
    """The folder in which each host keeps this person's settings."""
    return {
        "claude": _folder("CLAUDE_CONFIG_DIR", "~/.claude"),
        "codex": _folder("CODEX_HOME", "~/.codex"),
        "cursor": os.path.expanduser("~/.cursor"),
        "gemini": f"{_folder('GEMINI_CLI_HOME', '~')}/.gemini",
        "copilot": _folder("COPILOT_HOME", "~/.copilot"),
        "opencode": _folder("OPENCODE_CONFIG_DIR", f"{_folder('XDG_CONFIG_HOME', '~/.config')}/opencode"),
    }


def personal_parts() -> tuple[Part, ...]:
    """The parts that wire a host for every project. They have the form of a project's, in other files.

    A host lets a project's server replace a person's of the same name. It would load both sets of rules, so there are
    none here: the tools' descriptions and the hooks say what they would.
    """
    claude, codex, cursor, gemini, copilot, opencode = map(host_folders().get, HOSTS)
    claude_json = f"{_folder('CLAUDE_CONFIG_DIR', '~')}/.claude.json"
    opencode_json = f"{opencode}/opencode.json"
    editor = _vs_code_folder()
    return (
        _moved(".claude/settings.json", "hooks", f"{claude}/settings.json"),
        _moved(".mcp.json", "MCP", f"{claude}/.config.json", claude_json),
        _moved(".codex/hooks.json", "hooks", f"{codex}/hooks.json"),
        _moved(".codex/config.toml", "MCP", f"{codex}/config.toml"),
        _moved(".cursor/hooks.json", "hooks", f"{cursor}/hooks.json"),
        _moved(".cursor/mcp.json", "MCP", f"{cursor}/mcp.json"),
        _moved(".gemini/settings.json", "hooks", f"{gemini}/settings.json"),
        _moved(".gemini/settings.json", "MCP", f"{gemini}/settings.json"),
        _moved(".github/hooks/keepfs.json", "hooks", f"{copilot}/hooks/keepfs.json"),
        _moved(".github/mcp.json", "MCP", f"{copilot}/mcp-config.json"),
        *([_moved(".vscode/mcp.json", "MCP", f"{editor}/mcp.json")] if os.path.isdir(editor) else []),
        _moved(".opencode/plugins/keepfs.js", "hooks", f"{opencode}/plugins/keepfs.js"),
        _moved("opencode.json", "MCP", f"{opencode_json}c", opencode_json),
    )


def _moved(name: str, role: Role, *paths: str) -> Part:
    """The part that a project has in the file `name`, in other files. The last is the one to create."""
    part = next(part for part in PARTS if part.role == role and name in part.paths)
    if isinstance(part, JsonServer) and part.options:  # the open folder may have its store above it, or none
        part = replace(part, options=("--folder", WORKSPACE))
    return replace(part, paths=paths, default=paths[-1], personal=())


def _folder(variable: str, default: str) -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get(variable) or default))


def _vs_code_folder() -> str:
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Application Support/Code/User")
    return f"{_folder('APPDATA' if os.name == 'nt' else 'XDG_CONFIG_HOME', '~/.config')}/Code/User"


def client_entry(client: str, launcher: Words, root: str) -> dict[str, Any]:
    """The JSON that a person merges into the client's settings."""
    program, *words = launcher
    server = {"command": program, "args": [*words, "mcp", "--agent", client, *EVERYDAY, "--root", root]}
    return {CLIENTS[client].servers_key: {NAME: server}}
