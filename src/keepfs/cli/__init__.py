"""The `keepfs` command. It parses, calls `Memory` and prints, and holds no rule of its own."""

from keepfs.cli.app import main

__all__ = ["main"]
