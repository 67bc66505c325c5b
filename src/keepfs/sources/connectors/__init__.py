"""The connectors that come with keepfs."""
