"""A disk through Linux's FUSE, spoken to the kernel directly.

libfuse's path-based API, which the pure-Python bindings wrap, gives each hard link an inode of its own, so link counts,
locks and mmap go wrong. The inode-based binding needs a compiler, and spends most of the time that a create may take.
"""
