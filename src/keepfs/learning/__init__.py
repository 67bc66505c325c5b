"""Whether a prompt holds something worth keeping. These are functions of a text, and touch no store."""
