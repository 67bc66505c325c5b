"""One reader for each format: `read(path, setting)` yields what it finds, each with its place."""
