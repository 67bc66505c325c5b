"""Put keepfs into an agent host's own files, take it out again, and check that it works there."""
