"""Which files each host reads, and in which format. Also the MCP entry for clients that have no project files."""

from __future__ import annotations

from typing import Any, NamedTuple

from keepfs.agents.hosts import HOSTS, Host
from keepfs.agents.wiring.hooks import HookLists
from keepfs.agents.wiring.launcher import Words
from keepfs.agents.wiring.parts import Part
from keepfs.agents.wiring.rules import ClaudeRules, CursorRule, OpencodePlugin, OpencodeRules, RulesBlock
from keepfs.agents.wiring.servers import EVERYDAY, NAME, WORKSPACE, GeminiServer, JsonServer, OpencodeServer, TomlServer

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
    HookLists(_claude, "hooks", (".claude/settings.json",), personal=(".claude/settings.local.json",)),
    JsonServer(_claude, "MCP", (".mcp.json",)),
    RulesBlock(_codex, "rules", ("AGENTS.override.md", "AGENTS.md"), default="AGENTS.md"),
    HookLists(_codex, "hooks", (".codex/hooks.json",)),
    TomlServer(_codex, "MCP", (".codex/config.toml",)),
    CursorRule(_cursor, "rules", (".cursor/rules/keepfs.mdc",)),
    HookLists(_cursor, "hooks", (".cursor/hooks.json",), grouped=False, fixed=()),
    JsonServer(_cursor, "MCP", (".cursor/mcp.json",), options=_ROOTED),
    RulesBlock(_gemini, "rules", ("GEMINI.md",)),
    HookLists(_gemini, "hooks", (".gemini/settings.json",), fixed=(("name", NAME), ("type", "command"))),
    GeminiServer(_gemini, "MCP", (".gemini/settings.json",), fixed=()),
    RulesBlock(_copilot, "rules", (".github/copilot-instructions.md",)),
    HookLists(_copilot, "hooks", (".github/hooks/keepfs.json",), grouped=False),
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


def parts_of(host: Host) -> list[Part]:
    return [part for part in PARTS if part.host is host]


def client_entry(client: str, launcher: Words, root: str) -> dict[str, Any]:
    """The JSON that a person merges into the client's settings."""
    program, *words = launcher
    server = {"command": program, "args": [*words, "mcp", "--agent", client, *EVERYDAY, "--root", root]}
    return {CLIENTS[client].servers_key: {NAME: server}}
