"""What a command runs, what its output says went wrong, and whether a memory's plain text speaks of either."""
