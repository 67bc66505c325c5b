"""The tree as a real file system, through FUSE."""
