"""`memory.receipts`: what hooks told an agent, and why."""

from keepfs.memory.parts import Part


class Receipts(Part):
    """What hooks told an agent, and why."""
