"""`Memory.connect`: the calls of `Memory` that an application needs, answered by a server's memory API."""
