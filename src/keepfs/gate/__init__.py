"""The write gate. Every way into the store passes it: secrets, policy, trust, durability, duplicates, entities."""
