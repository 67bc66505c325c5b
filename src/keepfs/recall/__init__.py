"""From a query to ranked memories, and from those to text that fits a budget."""
