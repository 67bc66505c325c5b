"""The memory API, for applications. `routes` parses, `service` calls `Memory`, and `shapes` has the JSON of both."""
