"""How a memory stands at a given moment. Computed from the files on each read, so it follows `git checkout`."""
