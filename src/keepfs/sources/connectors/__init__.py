"""Connectors: their contract, how they are defined and run, and those that come with keepfs."""
