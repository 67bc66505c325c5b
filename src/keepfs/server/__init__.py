"""`keepfs serve`: the control plane, the data plane, and teams. All of its state is in a database and a chunk store."""
