"""Teams on the server: their members and keys, the replicas that `keepfs sync` talks to, and hosted MCP."""
