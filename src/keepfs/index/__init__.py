"""A disposable SQLite copy of the store, in the user's cache folder, kept in step with the files."""
