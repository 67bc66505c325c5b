"""The MCP server. Importing this loads the SDK, which takes about a second."""

from keepfs.agents.mcp.server import create_hosted_server, create_server, serve_stdio

__all__ = ["create_hosted_server", "create_server", "serve_stdio"]
