"""What a memory is: its fields, their limits, and the names of things. No input or output."""
