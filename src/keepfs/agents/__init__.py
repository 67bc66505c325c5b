"""Memory for the coding agents that people already use: hooks, MCP, and the files that wire them in."""
