"""The database and the chunk store, and what looks after them."""
