"""Memory as a tree of paths. The mount and `keepfs ls|cat|write` sit on it; nothing here knows of FUSE."""
