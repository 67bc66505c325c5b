"""The database and the chunk store, with garbage collection, fsck and backups."""
