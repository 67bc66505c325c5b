"""What a disk's client and its server agree on: messages, chunks, limits, and what counts against a grant."""
