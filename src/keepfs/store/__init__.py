"""The files under `.keepfs/`, which are the only truth. Nothing here ranks, judges or indexes."""
