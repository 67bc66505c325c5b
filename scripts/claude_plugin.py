"""The Claude Code plugin, and the marketplace that lists it. Its hooks and server are those that `generate` writes."""

import json

from keepfs import __version__
from keepfs.agents.wiring import launcher
from keepfs.agents.wiring.layout import PARTS
from keepfs.agents.wiring.parts import Wish
from keepfs.agents.wiring.sites import PLUGIN_HOST

FOLDER = "plugins/claude"
ABOUT = "Memory that fills itself and knows when it is wrong, kept as plain files. It needs the keepfs command on PATH."


def files():
    """The text of each file, by its path in the repository."""
    wish = Wish(launcher.PORTABLE, project="", renames=False, read=lambda _: None)
    wired = {part.role: part.add("", wish) for part in PARTS if part.host is PLUGIN_HOST and part.role != "rules"}
    plugin = {
        "name": "keepfs",
        "version": __version__,
        "description": ABOUT,
        "author": {"name": "keepfs"},
        "license": "MIT",
    }
    marketplace = {
        "name": "keepfs",
        "description": "Memory for AI agents, kept as plain files.",
        "owner": {"name": "keepfs"},
        "plugins": [{"name": "keepfs", "source": f"./{FOLDER}", "description": ABOUT}],
    }
    return {
        ".claude-plugin/marketplace.json": json.dumps(marketplace, indent=2) + "\n",
        f"{FOLDER}/.claude-plugin/plugin.json": json.dumps(plugin, indent=2) + "\n",
        f"{FOLDER}/hooks/hooks.json": wired["hooks"],
        f"{FOLDER}/.mcp.json": wired["MCP"],
    }
