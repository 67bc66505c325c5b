"""The core of a disk: its tree and bytes in memory, and what sends and fetches them."""
