"""Answer the hooks of agent hosts."""
