"""Memory for AI agents, kept as plain files."""

from keepfs.errors import KeepfsWarning as KeepfsWarning

__version__ = "0.1.0"
