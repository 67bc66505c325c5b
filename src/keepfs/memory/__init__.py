"""`Memory`, the one way in for every surface, and the operations behind it."""
