"""One reader for each format: `read(path, context)` yields each record or error, with its place."""
