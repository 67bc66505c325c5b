"""What a disk's client and its server agree on: messages, frames, chunks, and what counts against a grant."""
