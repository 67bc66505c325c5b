"""What a memory says about the project, where the project bears it out, and whether it still does."""
