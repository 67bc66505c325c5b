"""`keepfs learn`: distil past transcripts into proposals, which wait in `review`."""
